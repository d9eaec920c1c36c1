import gzip
import json
from datetime import timedelta

import pytest

from bot.app.bootstrap import open_bot
from bot.history.retention import apply_retention, preview
from bot.settings import Settings
from graph.queries import alerts, incidents, memory, runs
from graph.records.base import BadInput
from graph.records.incidents import Event
from graph.records.memory import Memory
from graph.records.runs import Run
from graph.records.signals import Alert
from tests.world import Clock


@pytest.fixture
async def bot(data_folder, store):
    tenant = store.name.removeprefix("firstcause-")
    async with open_bot(Settings(data=data_folder, tenant=tenant), {}, clock=Clock()) as opened:
        yield opened


def alert(bot, name, status="resolved"):
    return Alert(
        id=name, fingerprint=name, source="t", name=name, status=status, started_at=bot.clock()
    )


def past(bot, incident):
    return Memory(incident=incident, title="t", at=bot.clock(), text="pool")


async def stored(bot, label, key="id"):
    return sorted(name for [name] in await bot.store.read(f"MATCH (x:{label}) RETURN x.{key}"))


def archived(folder, kind):
    files = folder.glob(f"{kind}-*.jsonl.gz")
    return [
        json.loads(line) for f in files for line in gzip.decompress(f.read_bytes()).splitlines()
    ]


async def test_it_previews_waits_a_day_archives_and_spares_what_is_cited(bot):
    store, now = bot.store, bot.clock()
    held = alert(bot, "held")
    await alerts.accept(store, [alert(bot, "loose"), held, alert(bot, "on", "firing")], now)
    draft = {"title": "t", "severity": 3, "opened_at": now}
    await incidents.create(store, draft, [held], Event(at=now, kind="opened", text="t"))
    await runs.begin(store, Run(id="asked", kind="question", began_at=now))
    await runs.begin(store, Run(id="dug", kind="dig", began_at=now, answer="It was the pool."))
    await store.write("MATCH (r:Run) CREATE (r)-[:HAS]->(:Step {id: r.id})")
    await memory.save(store, [past(bot, "INC-7"), past(bot, "INC-8")])
    assert set((await preview(bot)).aged.values()) == {0}

    bot.clock.ahead = timedelta(days=731)
    found = await preview(bot)
    assert (found.aged, found.waiting) == (
        {"alerts": 1, "runs": 1, "memories": 2, "messages": 0},
        (),
    )
    await apply_retention(bot)
    bot.clock.ahead += timedelta(hours=23)
    await memory.save(store, [past(bot, "INC-9")], cites=["INC-8"])
    assert await apply_retention(bot) - bot.clock() < timedelta(hours=1)
    assert not found.folder.exists()

    bot.clock.ahead += timedelta(hours=1)
    await apply_retention(bot)
    assert await stored(bot, "Alert") == ["held", "on"]
    assert await stored(bot, "Run") == await stored(bot, "Step") == ["dug"]
    assert await stored(bot, "Memory", "incident") == ["INC-8", "INC-9"]
    assert [row["id"] for row in archived(found.folder, "alerts")] == ["loose"]
    assert [row["steps"] for row in archived(found.folder, "runs")] == [[{"id": "asked"}]]
    assert [row["incident"] for row in archived(found.folder, "memories")] == ["INC-7"]
    assert (await preview(bot)).waiting == ()


async def test_nothing_leaves_the_graph_if_the_archive_cannot_be_written(bot):
    await alerts.accept(bot.store, [alert(bot, "loose")], bot.clock())
    folder = (await preview(bot)).folder
    folder.parent.mkdir(exist_ok=True)
    folder.write_text("in the way")
    bot.clock.ahead = timedelta(days=91)
    await apply_retention(bot)
    bot.clock.ahead += timedelta(days=1)
    with pytest.raises(BadInput, match="cannot be written"):
        await apply_retention(bot)
    assert await stored(bot, "Alert") == ["loose"]
