"""Each system's public cases, scored with weights that were chosen on the other systems alone."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean
from unittest.mock import patch

from rich.table import Table

from demo.bench.rca import Labelled, labelled_cases
from graph.ranking import weights
from graph.ranking.ranker import rank
from graph.records.base import BadInput, Record

RANGES: Mapping[str, tuple[float, float]] = {
    "LEAST_IMPACT": (0.1, 1.0),
    "HALF_STRENGTH": (0.25, 1.0),
    "UNFELT": (0.3, 1.0),
    "INHERITED": (0.6, 0.95),
    "ENOUGH_HARM": (0.15, 0.7),
    "DIRECT": (0.2, 1.0),
    "MASS": (0.2, 0.8),
    "DELAY": (0.4, 1.0),
    "BY_LUCK": (2.0, 7.0),
    "HALF_SURPRISE": (2.0, 8.0),
    "SLOW_CALL": (2.0, 5.0),
    "TELLING_SLOW": (0.1, 0.6),
    "USUAL_STEP": (0.8, 0.98),
    "LOGGED": (0.4, 1.0),
}
"""The weights that these cases bear on, each with the values that a person might have given it."""


class HeldOutScore(Record):
    folder: str
    dataset: str
    cases: int
    top1: float
    """The mean over the draws that did best on the other systems."""
    worst: float
    """The lowest of all draws, chosen or not."""
    strong: float
    strong_right: float


class HeldOutFigures(Record):
    draws: int
    scores: tuple[HeldOutScore, ...]


type _Outcome = tuple[bool, bool]
"""Whether the first suspect is right, and whether it is strong."""


def measure(folders: Sequence[Path], draws: int, seed: int) -> HeldOutFigures:
    """Draw weights at random, without the shipped ones. Raises BadInput."""
    sets = {(f.name, name): cases for f in folders for name, cases in labelled_cases(f).items()}
    if len({name for _, name in sets}) < 2:
        raise BadInput("holding one data set out needs at least two; give more folders")
    luck = random.Random(seed)
    outcomes: defaultdict[tuple[str, str], list[list[_Outcome]]] = defaultdict(list)
    for _ in range(draws):
        with patch.dict(
            vars(weights), {name: luck.uniform(*ends) for name, ends in RANGES.items()}
        ):
            for key, cases in sets.items():
                outcomes[key].append([_outcome(one) for one in cases])
    right = {key: [sum(ok for ok, _ in run) for run in runs] for key, runs in outcomes.items()}
    scores = []
    for key, cases in sets.items():
        others = [sum(right[k][draw] for k in sets if k[1] != key[1]) for draw in range(draws)]
        chosen = [run for run, n in zip(outcomes[key], others, strict=True) if n == max(others)]
        scores.append(
            HeldOutScore(
                folder=key[0],
                dataset=key[1],
                cases=len(cases),
                top1=mean(ok for run in chosen for ok, _ in run),
                worst=min(right[key]) / len(cases),
                strong=mean(sum(strong for _, strong in run) for run in chosen),
                strong_right=mean(sum(map(all, run)) for run in chosen),
            )
        )
    return HeldOutFigures(draws=draws, scores=tuple(scores))


def render(figures: HeldOutFigures) -> Table:
    title = f"Weights chosen on the other systems, from {figures.draws} draws"
    table = Table("Data set", "Top-1", "Worst draw", "Strong and right", title=title)
    for one in figures.scores:
        strong = f"{one.strong_right:.1f} of {one.strong:.1f}"
        name = f"{one.folder}/{one.dataset} ({one.cases})"
        table.add_row(name, f"{one.top1:.2f}", f"{one.worst:.2f}", strong)
    return table


def _outcome(labelled: Labelled) -> _Outcome:
    case, truth = labelled
    firsts = rank(case).suspects[:1]
    return any(s.service == truth for s in firsts), any(s.strength == "strong" for s in firsts)
