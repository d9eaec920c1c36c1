import asyncio
import shutil

import pytest

from bot.app.bootstrap import open_bot
from bot.app.server import run_app
from bot.settings import Settings
from graph.records.base import BadInput
from graph.store import backups
from graph.store.errors import StoreDown


@pytest.mark.parametrize("file", ["monday.backup", "data/snapshots/{}/1.backup"])
async def test_the_bot_does_not_start_empty_beside_its_backup(store, tmp_path, file):
    tenant, url = store.name.removeprefix("firstcause-"), f"unix://{store.server.socket}"
    settings = Settings(data=tmp_path / "data", graph_url=url, tenant=tenant, listen="127.0.0.1:0")
    async with open_bot(settings, {}) as bot:
        await bot.store.write("CREATE (:Note)")
        await backups.back_up(bot.store, kept := tmp_path / file.format(store.name), bot.clock())
        await bot.store.write("MATCH (n:Note) DELETE n")

    with pytest.raises(BadInput, match=f"(?s)restore {kept}.*start afresh"):
        async with run_app(settings, {}, []):
            pass

    shutil.move(kept, tmp_path / "old")
    async with run_app(settings, {}, []) as app:
        assert not await backups.holds_data(app.bot.store)


async def test_a_store_that_comes_up_late_and_empty_stops_the_bot(store, tmp_path, monkeypatch):
    tenant, url = store.name.removeprefix("firstcause-"), f"unix://{store.server.socket}"
    settings = Settings(data=tmp_path, graph_url=url, tenant=tenant, listen="127.0.0.1:0")
    (tmp_path / "archive" / tenant / "old").mkdir(parents=True)
    up, holds_data = asyncio.Event(), backups.holds_data

    async def late(store):
        if not up.is_set():
            raise StoreDown("away")
        return await holds_data(store)

    monkeypatch.setattr(backups, "holds_data", late)
    with pytest.raises(BadInput, match="held data"):
        async with run_app(settings, {}, []) as app:
            up.set()
            await asyncio.wait_for(app.bot.leading.wait(), 20)
