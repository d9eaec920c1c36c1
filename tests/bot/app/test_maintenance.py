from pathlib import Path

import yaml
from structlog.testing import capture_logs

from bot.app.bootstrap import open_bot
from bot.app.maintenance import snapshot, warn_if_empty
from bot.settings import Settings
from graph.store import backups

DEPLOY = Path(__file__).parents[3] / "deploy"


async def test_an_external_server_has_snapshots_and_its_loss_names_the_newest(store, tmp_path):
    tenant = store.name.removeprefix("firstcause-")
    settings = Settings(data=tmp_path, graph_url=f"unix://{store.server.socket}", tenant=tenant)
    async with open_bot(settings, {}) as bot:
        await bot.store.write("CREATE (:Note)")
        await snapshot(bot, "")
        [kept] = backups.snapshots(tmp_path / "snapshots" / store.name)
        with capture_logs() as logged:
            await warn_if_empty(bot)
            await bot.store.write("MATCH (n:Note) DELETE n")
            await warn_if_empty(bot)
    [warning] = logged
    assert str(kept) in warning["command"]


def test_the_compose_file_keeps_the_data_folder():
    assert (
        "files:/data"
        in yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["firstcause"][
            "volumes"
        ]
    )


async def test_a_first_start_has_its_snapshot_within_a_minute_of_its_data(store, tmp_path):
    tenant, url = store.name.removeprefix("firstcause-"), f"unix://{store.server.socket}"
    async with open_bot(Settings(data=tmp_path, graph_url=url, tenant=tenant), {}) as bot:
        again = await snapshot(bot, "")
        assert (again - bot.clock()).total_seconds() <= 60
        assert not backups.snapshots(tmp_path / "snapshots" / store.name)
        await bot.store.write("CREATE (:Note)")
        await snapshot(bot, "")
        assert len(backups.snapshots(tmp_path / "snapshots" / store.name)) == 1
