"""`firstcause bench NAME`. Each benchmark is loaded only when it is run."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bot.doors.cli.shell import Json, print_json, run

if TYPE_CHECKING:
    from rich.console import RenderableType


def register(app: typer.Typer) -> None:
    bench = typer.Typer(help="Measure how right and how fast it is.", no_args_is_help=True)
    for command in (rca,):
        bench.command()(command)
    app.add_typer(bench, name="bench")


def rca(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Case files with a `truth`.")],
    as_json: Json = False,
) -> None:
    """Score the ranker on labelled cases, beside simple baselines."""
    from demo.bench.rca import measure, render

    _report(lambda: measure(folder), render, as_json=as_json)


def _report[Figures](
    measure: Callable[[], Awaitable[Figures] | Figures],
    render: Callable[[Figures], "RenderableType"],
    *,
    as_json: bool,
) -> None:
    import logging

    from rich.console import Console

    from bot.logs import configure_logs

    async def work() -> Figures:
        figures = measure()
        return await figures if isinstance(figures, Awaitable) else figures

    configure_logs({}, logging.WARNING)
    figures = run(work())
    if as_json:
        print_json(figures)
    else:
        Console().print(render(figures))
