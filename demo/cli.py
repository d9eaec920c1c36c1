"""The demo's commands, added to `firstcause` through an entry point."""

from typing import Annotated, Literal

import typer

from bot.doors.cli.shell import Config, Json, run


def register(app: typer.Typer) -> None:
    app.command()(demo)


def demo(
    scenario: Annotated[str, typer.Option(help="The fault to stage.")] = "flag",
    platform: Annotated[Literal["slack", "discord"], typer.Option(help="The chat.")] = "slack",
    repeat: Annotated[int, typer.Option(min=1, max=100, help="How many rounds.")] = 1,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Break a small live shop, and play the incident through a local stand-in for chat."""
    from demo.show import show  # Loads the web and chat libraries, which other commands skip.

    if not run(show(scenario, platform, repeat, as_json=as_json)):
        raise typer.Exit(1)
