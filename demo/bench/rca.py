"""How often the ranker names the labelled cause, and whether its strength can be believed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from rich.console import Group
from rich.table import Table
from rich.text import Text

from demo.bench.baselines import BASELINES, Ranker
from graph.ranking.ranker import rank
from graph.records.base import BadInput, Record
from graph.records.diagnosis import Case, Diagnosis, Strength
from graph.records.signals import Series
from integrations.cases import case_paths, read_case

LATE = timedelta(seconds=120)
OURS = "firstcause"
_STRENGTHS: tuple[Strength, ...] = ("strong", "moderate", "weak")

type Labelled = tuple[Case, str]


class Accuracy(Record):
    method: str
    dataset: str
    cases: int
    top1: float
    top3: float
    late_top1: float
    """With every alert 120 s later, and the same samples."""


class Calibration(Record):
    """How often first suspects of one strength are right."""

    strength: Strength
    cases: int
    precision: float | None
    coverage: float


class NoFault(Record):
    """What the ranker finds when an alert is raised on each case's normal window."""

    dataset: str
    windows: int
    strong: int
    cause_found: int


class RcaFigures(Record):
    accuracy: tuple[Accuracy, ...]
    strengths: tuple[Calibration, ...]
    no_fault: tuple[NoFault, ...]


def labelled_cases(folder: Path) -> dict[str, list[Labelled]]:
    """Read the cases under a folder, by data set. Raises BadInput if one is bad or unlabelled."""
    datasets: defaultdict[str, list[Labelled]] = defaultdict(list)
    for path in case_paths(folder):
        file = read_case(path)
        if file.truth is None or file.truth.service is None:
            raise BadInput(f'{path}: cannot be scored; add "truth": {{"service": "NAME"}}')
        datasets[file.dataset or path.parent.name].append((file.case, file.truth.service))
    return datasets


def measure(folder: Path, baselines: Mapping[str, Ranker] = BASELINES) -> RcaFigures:
    """Score every case under a folder. Raises BadInput."""
    datasets = labelled_cases(folder)
    accuracy: list[Accuracy] = []
    firsts: list[tuple[Strength, bool]] = []
    for dataset, cases in datasets.items():
        found = [rank(case).suspects for case, _ in cases]
        firsts += [
            (first.strength, first.service == truth)
            for suspects, (_, truth) in zip(found, cases, strict=True)
            for first in suspects[:1]
        ]
        names = [[suspect.service for suspect in suspects] for suspects in found]
        accuracy.append(_accuracy(OURS, _suspects, dataset, cases, names))
        for method, ranker in baselines.items():
            names = [ranker(case) for case, _ in cases]
            accuracy.append(_accuracy(method, ranker, dataset, cases, names))
    total = sum(map(len, datasets.values()))
    return RcaFigures(
        accuracy=tuple(accuracy),
        strengths=tuple(
            _calibration(strength, [right for found, right in firsts if found == strength], total)
            for strength in _STRENGTHS
        ),
        no_fault=tuple(_no_fault(dataset, cases) for dataset, cases in datasets.items()),
    )


def render(figures: RcaFigures) -> Group:
    accuracy = Table("Data set", "Method", "Top-1", "Top-3", "Top-1, late", title="Root cause")
    for row in figures.accuracy:
        ours = row.method == OURS
        if ours:
            accuracy.add_section()
        accuracy.add_row(
            Text(f"{row.dataset} ({row.cases})" if ours else ""),
            row.method,
            *(f"{share:.2f}" for share in (row.top1, row.top3, row.late_top1)),
            style="bold" if ours else None,
        )
    strengths = Table("Strength", "Cases", "Right", "Coverage", title="First suspect")
    for level in figures.strengths:
        right = "-" if level.precision is None else f"{level.precision:.0%}"
        strengths.add_row(level.strength, str(level.cases), right, f"{level.coverage:.0%}")
    quiet = Table("Data set", "Windows", "Strong", "Cause found", title="No fault")
    for found in figures.no_fault:
        counts = (found.windows, found.strong, found.cause_found)
        quiet.add_row(Text(found.dataset), *map(str, counts))
    return Group(accuracy, strengths, quiet)


def alerted_late(case: Case) -> Case:
    alerts = [a.model_copy(update={"started_at": a.started_at + LATE}) for a in case.alerts]
    return replace(case, alerts=alerts, now=max([case.now, *(a.started_at for a in alerts)]))


def without_fault(case: Case) -> Case | None:
    """Cut a case down to its normal window, or return None if that is too short.

    The alert is raised as long before the window's end as the real one lasted, and leaves two
    thirds of any spans as the normal.
    """
    if not case.alerts:
        return None
    first = min(case.alerts, key=lambda alert: alert.started_at)
    end = first.started_at.timestamp()
    times = max(
        (s.t for found in case.series.values() for s in found.values()), key=len, default=()
    )
    normal = [at for at in times if at < end]
    length = len(times) - len(normal)
    if not 0 < 2 * length <= len(normal):
        return None
    series = {
        service: {metric: _before(samples, end) for metric, samples in metrics.items()}
        for service, metrics in case.series.items()
    }
    # Between two samples, as the real one is.
    early = timedelta(seconds=end - (normal[-length] + normal[-length - 1]) / 2)
    if case.spans:
        early = min(early, timedelta(seconds=(end - min(case.spans.start)) / 3))
    alert = first.model_copy(update={"started_at": first.started_at - early})
    return replace(case, alerts=[alert], now=first.started_at, changes=(), series=series)


def _before(series: Series, end: float) -> Series:
    kept = sum(at < end for at in series.t)
    return Series(t=series.t[:kept], v=series.v[:kept])


def _suspects(case: Case) -> list[str]:
    return [suspect.service for suspect in rank(case).suspects]


def _accuracy(
    method: str,
    ranker: Ranker,
    dataset: str,
    cases: Sequence[Labelled],
    on_time: Sequence[list[str]],
) -> Accuracy:
    """Score a method's rankings of the cases, and rank each again with late alerts."""
    ranked = [
        (names, ranker(alerted_late(case)), truth)
        for names, (case, truth) in zip(on_time, cases, strict=True)
    ]
    return Accuracy(
        method=method,
        dataset=dataset,
        cases=len(cases),
        top1=sum(truth in names[:1] for names, _, truth in ranked) / len(cases),
        top3=sum(truth in names[:3] for names, _, truth in ranked) / len(cases),
        late_top1=sum(truth in late[:1] for _, late, truth in ranked) / len(cases),
    )


def _calibration(strength: Strength, right: Sequence[bool], total: int) -> Calibration:
    return Calibration(
        strength=strength,
        cases=len(right),
        precision=sum(right) / len(right) if right else None,
        coverage=len(right) / total,
    )


def _no_fault(dataset: str, cases: Sequence[Labelled]) -> NoFault:
    found: list[Diagnosis] = [rank(quiet) for case, _ in cases if (quiet := without_fault(case))]
    return NoFault(
        dataset=dataset,
        windows=len(found),
        strong=sum(any(s.strength == "strong" for s in each.suspects) for each in found),
        cause_found=sum(each.verdict == "cause_found" for each in found),
    )
