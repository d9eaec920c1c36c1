"""How the time to rank grows with a case's spans and log lines."""

import time
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from rich.table import Table

from graph.ranking.ranker import rank
from graph.records.base import BadInput, Record
from graph.records.logs import Logs
from graph.records.spans import Spans
from integrations.cases import read_case

SIZES = ((25_000, 5_000), (100_000, 20_000), (400_000, 80_000))
_RUNS = 3


class RankingTime(Record):
    spans: int
    lines: int
    seconds: float
    """The median of three runs."""


class SizeFigures(Record):
    times: tuple[RankingTime, ...]


def measure(path: Path) -> SizeFigures:
    """Repeat a case's traces and lines up to each size, and rank it. Raises BadInput."""
    case = read_case(path).case
    if not case.spans or not case.logs:
        raise BadInput(f"{path}: has no spans or no logs to repeat; give a case with both")
    times = []
    for spans, lines in SIZES:
        grown = replace(case, spans=_repeated(case.spans, spans), logs=_repeated(case.logs, lines))
        runs = []
        for _ in range(_RUNS):
            began = time.perf_counter()
            rank(grown)
            runs.append(time.perf_counter() - began)
        times.append(RankingTime(spans=spans, lines=lines, seconds=sorted(runs)[_RUNS // 2]))
    return SizeFigures(times=tuple(times))


def render(figures: SizeFigures) -> Table:
    table = Table("Spans", "Log lines", "Seconds", title="Ranking one case")
    for one in figures.times:
        table.add_row(f"{one.spans:,}", f"{one.lines:,}", f"{one.seconds:.2f}")
    return table


def _repeated[T: (Spans, Logs)](table: T, size: int) -> T:
    columns: dict[str, Any] = {}
    for field in fields(table):
        column = getattr(table, field.name)
        if isinstance(column, list | tuple) and column:
            rows = (divmod(row, len(column)) for row in range(size))
            traced = field.name == "trace"
            columns[field.name] = [f"{n}-{column[i]}" if traced else column[i] for n, i in rows]
    return replace(table, **columns)
