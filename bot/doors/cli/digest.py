"""The digest, in the terminal."""

import os
from typing import Annotated

import typer

from bot.context import open_bot
from bot.doors.cli.shell import Config, Json, print_json, run, settings_from, tell
from graph.records.base import BadInput
from graph.records.time import parse_duration


def register(app: typer.Typer) -> None:
    app.command()(digest)


def digest(
    last: Annotated[str, typer.Option(help="How far back from now, like 24h or 30d.")] = "1w",
    team: Annotated[str | None, typer.Option(help="Only this team's part.")] = None,
    full: Annotated[bool, typer.Option("--all", help="In full, even if it was quiet.")] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Show the last week's incidents, times and gaps. Nothing is sent."""
    from bot.cards.digest import digest_card
    from bot.digest.gathering import digest_up_to_now

    async def work() -> None:
        try:
            length = parse_duration(last)
        except ValueError as error:
            raise BadInput(f"--last: {error}") from None
        settings = settings_from(config)
        # Reading needs no executor, and so none of their secrets.
        async with open_bot(settings.model_copy(update={"shadow": True}), os.environ) as bot:
            found = await digest_up_to_now(bot, length, team)
        if as_json:
            print_json(found)
        else:
            zone, slash = settings.digest.timezone, f"/{settings.command}"
            tell(str(digest_card(found, zone, slash, full=full)))

    run(work())
