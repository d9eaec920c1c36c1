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
