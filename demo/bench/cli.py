"""`firstcause bench NAME`. Each benchmark is loaded only when it is run."""

import os
from collections.abc import Callable, Coroutine
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bot.adapters.cli.shell import JsonOption, print_json, run, warn
from graph.records.base import BadInput

if TYPE_CHECKING:
    from rich.console import RenderableType

    from demo.bench.stock.scoring import StockFigures

_SeedOption = Annotated[int, typer.Option(min=0, help="Another seed gives a fresh batch.")]
_KeepOption = Annotated[
    Path | None,
    typer.Option(metavar="FOLDER", help="Keep the cases and their truths here, to score again."),
]
_RerankOption = Annotated[
    bool, typer.Option("--rerank", help="Score the kept cases again, without making them.")
]


def register(app: typer.Typer) -> None:
    bench = typer.Typer(help="Measure how right and how fast it is.", no_args_is_help=True)
    accuracy = (rca, stock, cluster, evidence, held_out, scenarios)
    for command in (
        *accuracy,
        evidence_size,
        scale,
        memory,
        questions,
        chaos,
        load,
        storm,
        backtest,
    ):
        bench.command()(command)
    bench.command("import")(import_)
    app.add_typer(bench, name="bench")


def rca(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Case files with a `truth`.")],
    as_json: JsonOption = False,
) -> None:
    """Score the ranker on labelled cases, beside simple baselines."""
    from demo.bench.rca import measure, render

    _report(lambda: measure(folder), render, as_json=as_json)


def stock(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="Has a subfolder for each topology to import.")
    ],
    seed: _SeedOption = 1,
    incidents: Annotated[int, typer.Option(min=1, max=500)] = 66,
    keep: _KeepOption = None,
    again: _RerankOption = False,
    as_json: JsonOption = False,
) -> None:
    """Diagnose generated incidents on a stock Kubernetes cluster's metrics. Takes minutes.

    Needs `prometheus` and `promtool` on PATH.
    """
    from demo.bench.stock.batch import measure

    work = partial(measure, folder, seed, incidents, keep)
    _report_batch("Stock cluster", work, seed, keep, again, as_json)


def cluster(
    seed: _SeedOption = 1,
    keep: _KeepOption = None,
    again: _RerankOption = False,
    as_json: JsonOption = False,
) -> None:
    """Diagnose faults staged on a real Kubernetes control plane, with no metrics. Takes minutes.

    Needs the programs that `scripts/fetch-servers` fetches.
    """
    from demo.bench.staged.batch import measure
    from demo.bench.staged.cluster import stage

    work = partial(measure, stage, seed, keep)
    _report_batch("Kubernetes faults", work, seed, keep, again, as_json)


def evidence(
    seed: _SeedOption = 1,
    keep: _KeepOption = None,
    again: _RerankOption = False,
    as_json: JsonOption = False,
) -> None:
    """Diagnose simulated faults that take spans or logs to solve. Takes about a minute."""
    from demo.bench.staged.batch import measure
    from demo.bench.staged.evidence import stage

    work = partial(measure, stage, seed, keep)
    _report_batch("Spans and logs", work, seed, keep, again, as_json)


def held_out(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Case files with a `truth`.")
    ],
    draws: Annotated[int, typer.Option(min=1)] = 16,
    seed: _SeedOption = 1,
    as_json: JsonOption = False,
) -> None:
    """Score each data set with weights chosen without it. Takes minutes."""
    from demo.bench.held_out import measure, render

    _report(lambda: measure(folders, draws, seed), render, as_json=as_json)


def evidence_size(
    case: Annotated[Path, typer.Argument(help="A case with spans and logs.")],
    as_json: JsonOption = False,
) -> None:
    """Time the ranker as a case grows in spans and log lines."""
    from demo.bench.evidence_size import measure, render

    _report(lambda: measure(case), render, as_json=as_json)


def scenarios(
    only: Annotated[
        list[str] | None, typer.Option("--scenario", help="Play only this one. May be repeated.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, max=4, help="Rounds of each scenario.")] = 4,
    otel_demo: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A checkout of the OpenTelemetry Demo.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Play every scenario in the demo's shop, and count clean fixes. Takes several minutes.

    With ANTHROPIC_API_KEY set, it also puts each scenario to Claude twice, at your cost.
    """
    from demo.bench.scenarios import measure, render

    _report(lambda: measure(only or (), rounds, otel_demo, os.environ), render, as_json=as_json)


def scale(
    services: Annotated[
        list[int] | None,
        typer.Option(
            min=100, max=50_000, help="May be repeated.", show_default="200, 1000 and 10000"
        ),
    ] = None,
    incidents: Annotated[int, typer.Option(min=1, max=200, help="At each size.")] = 20,
    as_json: JsonOption = False,
) -> None:
    """Time the way from a webhook to a posted card, and the ranker, on made-up systems."""
    from demo.bench.scale import SIZES, measure, render

    _report(lambda: measure(services or SIZES, incidents), render, as_json=as_json)


def memory(
    seed: Annotated[int, typer.Option(help="Another seed gives another company.")] = 1,
    as_json: JsonOption = False,
) -> None:
    """Score recall over generated incidents with look-alikes, beside text alone, and time it."""
    from demo.bench.memory import measure, render

    _report(lambda: measure(seed=seed), render, as_json=as_json)


def questions(as_json: JsonOption = False) -> None:
    """Score the answers to labelled questions. With ANTHROPIC_API_KEY set, Claude answers."""
    from demo.bench.questions import measure, render

    _report(measure, render, as_json=as_json)


def chaos(
    incidents: Annotated[int, typer.Option(min=1, max=1000)] = 200,
    seed: Annotated[int, typer.Option(help="Another seed gives other faults.")] = 1,
    as_json: JsonOption = False,
) -> None:
    """Kill two replicas and their store during incidents, and count the harm. Takes minutes."""
    from demo.bench.chaos import measure, render

    _report(lambda: measure(incidents, seed), render, as_json=as_json)


def load(
    seconds: Annotated[int, typer.Option(min=1, max=300, help="The storm's length.")] = 60,
    past: Annotated[int, typer.Option(min=1, max=5000, help="Past incidents.")] = 1000,
    as_json: JsonOption = False,
) -> None:
    """Measure memory, start times, a long history and an alert storm. Takes minutes."""
    from demo.bench.load import measure, render

    _report(lambda: measure(seconds, past), render, as_json=as_json)


def storm(
    warnings: Annotated[
        int, typer.Option(min=2, max=10_000, help="Each is on a service of its own.")
    ] = 1500,
    as_json: JsonOption = False,
) -> None:
    """Time a critical page in a storm of warnings, with Slack's rate limits on. Takes a minute."""
    from demo.bench.storm import measure, render

    _report(lambda: measure(warnings), render, as_json=as_json)


def backtest(
    days: Annotated[int, typer.Option(min=1, max=90)] = 30,
    services: Annotated[int, typer.Option(min=10, max=2000)] = 200,
    incidents: Annotated[int, typer.Option(min=1, max=2000)] = 300,
    as_json: JsonOption = False,
) -> None:
    """Time `backtest` over generated alerts and metrics in a real Prometheus. Takes minutes."""
    from demo.bench.backtest import measure, render

    _report(lambda: measure(days, services, incidents), render, as_json=as_json)


def import_(
    services: Annotated[
        list[int] | None,
        typer.Option(
            min=10, max=50_000, help="May be repeated.", show_default="1000, 5000 and 10000"
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Time imports of made-up catalogues, with five dependencies for each service."""
    from demo.bench.imports import SIZES, measure, render

    _report(lambda: measure(services or SIZES), render, as_json=as_json)


def _report_batch(
    title: str,
    measure: Callable[[], "StockFigures"],
    seed: int,
    keep: Path | None,
    again: bool,
    as_json: bool,
) -> None:
    from demo.bench.stock.batch import rerank
    from demo.bench.stock.scoring import render

    def work() -> "StockFigures":
        if not again:
            return measure()
        if not keep:
            raise BadInput("--rerank needs --keep FOLDER, from an earlier run with the same seed.")
        return rerank(keep, seed)

    _report(work, partial(render, title=title), as_json=as_json)


def _report[Figures](
    measure: Callable[[], Coroutine[Any, Any, Figures] | Figures],
    render: Callable[[Figures], "RenderableType"],
    *,
    as_json: bool,
) -> None:
    import logging

    from rich.console import Console

    from bot.logs import configure_logs

    configure_logs({}, logging.WARNING)
    try:  # Outside any event loop, since a plain `measure` may start its own.
        measured = measure()
    except BadInput as error:
        warn(f"firstcause: {error}")
        raise typer.Exit(2) from None
    figures = run(measured) if isinstance(measured, Coroutine) else measured
    if as_json:
        print_json(figures)
    else:
        Console().print(render(figures))
