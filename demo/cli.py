"""The demo's commands, added to `firstcause` through an entry point."""

import typer


def register(app: typer.Typer) -> None:
    pass
