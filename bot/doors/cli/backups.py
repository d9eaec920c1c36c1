"""`firstcause backup` and `firstcause restore`."""

from pathlib import Path
from typing import Annotated

import typer

from bot.context import store_for
from bot.doors.cli.shell import Config, Json, print_json, run, settings_from, tell
from graph.queries.leadership import is_led
from graph.records.base import BadInput
from graph.records.time import system_clock
from graph.store import backups
from graph.store.damage import mending

File = Annotated[Path, typer.Argument(show_default=False)]


def register(app: typer.Typer) -> None:
    app.command()(backup)
    app.command()(restore)


def backup(
    file: File,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite the file.")] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Write the whole graph to a file. It works while the bot is serving."""
    exists = file.exists()

    async def work() -> backups.Label:
        if exists and not replace:
            raise BadInput(f"{file}: it exists. Choose another name, or add --replace.")
        async with store_for(settings_from(config)) as store:
            return await backups.back_up(store, file, system_clock())

    label = run(work())
    if as_json:
        print_json(label)
    else:
        tell(f"Wrote {file} ({label.size / 1e6:.1f} MB).")


def restore(
    file: File,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace a graph that holds data, after saving it.")
    ] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Check a backup, and make it the graph. Stop the bot first."""

    async def work() -> tuple[backups.Label, Path | None]:
        settings, saved = settings_from(config), None
        label, dump = backups.read_backup(file)
        if (tenant := label.graph.removeprefix("firstcause-")) != settings.tenant:
            raise BadInput(f"{file}: it is tenant {tenant}'s. Set FIRSTCAUSE_TENANT={tenant}.")
        async with mending(settings.data, settings.tenant), store_for(settings) as store:
            if await is_led(store):
                raise BadInput("A bot is serving this graph. Stop it first. Nothing was changed.")
            if await backups.holds_data(store):
                if not replace:
                    raise BadInput(
                        f"The graph at {store.place} holds data. Nothing was changed. "
                        "Add --replace to save it and then replace it."
                    )
                now = system_clock()
                saved = settings.own_data / f"replaced-{now:%Y%m%dT%H%M%S%fZ}{backups.SUFFIX}"
                await backups.back_up(store, saved, now)
            await backups.restore(store, dump)
        return label, saved

    label, saved = run(work())
    if as_json:
        print_json({"restored": label, "saved": saved})
        return
    tell(f"Restored the graph as it was at {label.made_at:%Y-%m-%d %H:%M:%S} UTC.")
    if saved:
        tell(f"What it replaced is in {saved}.")
