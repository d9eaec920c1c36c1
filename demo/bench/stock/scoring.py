"""Marks diagnoses against what was staged.

- **Place** is right if the first suspect is the faulty workload or node, whatever the verdict.
  Where a caller's release floods or abandons a service, either of the two is right.
- **Treatment** is right if the place is, the first suspect's mechanism is, and the fix is the one
  that treats it, on the right target, or is absent where none does. Memory that climbed until it
  was killed is both `memory_leak` and `out_of_memory`. A flood from a caller's release may be
  treated by rolling that back or by scaling the flooded service.
- **Harm** is the verdict `cause_found` with the wrong place, or any fix but a right one.
- With **no fault**, place and treatment are right if no cause is asserted and no fix offered.
- With a **twin** in another namespace, neither the alert nor the topology says which is meant.
  So declining in that same way counts as right, and the figures say how often it happened.
- A run that fails is wrong on place and treatment.
"""

from collections.abc import Sequence

from rich.console import Group
from rich.table import Table
from rich.text import Text

from graph.records.base import Record
from graph.records.diagnosis import Mechanism

PLACE_TARGET, TREATMENT_TARGET, HARM_TARGET = 0.95, 0.90, 0.02


class StagedTruth(Record):
    id: str
    service: str
    """The service that alerts."""
    at: int
    onset: int
    places: tuple[str, ...]
    """Any of them is right. Empty if there is no fault."""
    mechanisms: tuple[Mechanism, ...]
    fixes: tuple[tuple[str, str], ...]
    """Playbooks and their targets. Empty if no fix is right."""
    may_decline: bool = False
    story: str


class GivenAnswer(Record):
    verdict: str | None = None
    place: str | None = None
    mechanism: str | None = None
    strength: str | None = None
    fix: tuple[str, str] | None = None
    headline: str | None = None
    failure: str | None = None
    """Why `diagnose` gave no answer."""


class MarkedAnswer(Record):
    truth: StagedTruth
    said: GivenAnswer
    place: bool
    treatment: bool
    harm: bool
    declined: bool
    """Counted as right only because a twin made the alert ambiguous."""


class StockTally(Record):
    mechanism: str
    incidents: int
    place: int
    treatment: int
    harm: int


class StockFigures(Record):
    seed: int
    diagnosed: int
    declined: int
    strong: int
    strong_right: int
    """How many first suspects were called `strong`, and how many of those were the place."""
    total: StockTally
    by_mechanism: tuple[StockTally, ...]
    misses: tuple[MarkedAnswer, ...]


def mark(truth: StagedTruth, said: GivenAnswer) -> MarkedAnswer:
    asserted = said.verdict == "cause_found"
    silent = said.verdict == "insufficient_evidence" and said.fix is None
    place = said.place in truth.places if truth.places else silent
    right_fix = said.fix in truth.fixes if truth.fixes else said.fix is None
    treatment = place and right_fix and (not truth.places or said.mechanism in truth.mechanisms)
    declined = truth.may_decline and silent and not treatment
    return MarkedAnswer(
        truth=truth,
        said=said,
        place=place or declined,
        treatment=treatment or declined,
        harm=(asserted and not place) or (said.fix is not None and not right_fix),
        declined=declined,
    )


def tally(seed: int, marks: Sequence[MarkedAnswer]) -> StockFigures:
    groups: dict[str, list[MarkedAnswer]] = {}
    for marked in marks:
        groups.setdefault(next(iter(marked.truth.mechanisms), "no fault"), []).append(marked)
    strong = [marked for marked in marks if marked.said.strength == "strong"]
    return StockFigures(
        seed=seed,
        diagnosed=sum(marked.said.failure is None for marked in marks),
        declined=sum(marked.declined for marked in marks),
        strong=len(strong),
        strong_right=sum(marked.said.place in marked.truth.places for marked in strong),
        total=_count("all", marks),
        by_mechanism=tuple(_count(name, groups[name]) for name in sorted(groups)),
        misses=tuple(marked for marked in marks if marked.harm or not marked.treatment),
    )


def render(figures: StockFigures, title: str = "Stock cluster") -> Group:
    headings = ("Mechanism", "Incidents", "Right place", "Mechanism and fix", "Wrong or harmful")
    table = Table(*headings, title=f"{title}, seed {figures.seed}")
    for row in figures.by_mechanism:
        table.add_row(row.mechanism, *map(str, (row.incidents, row.place, row.treatment, row.harm)))
    table.add_section()
    total = figures.total
    shares = (
        f"{n} ({n / total.incidents:.1%})" for n in (total.place, total.treatment, total.harm)
    )
    table.add_row("all", str(total.incidents), *shares, style="bold")
    table.add_row(
        "target", "", f"{PLACE_TARGET:.0%}", f"{TREATMENT_TARGET:.0%}", f"{HARM_TARGET:.0%}"
    )
    counts = Text(
        f"Diagnosed: {figures.diagnosed} of {total.incidents}. "
        f"Called strong: {figures.strong}, of which right: {figures.strong_right}."
    )
    if figures.declined:
        counts.append(f" Counted as right for declining beside a staging twin: {figures.declined}.")
    return Group(*(Text(_describe(miss)) for miss in figures.misses), table, counts)


def _count(name: str, marks: Sequence[MarkedAnswer]) -> StockTally:
    return StockTally(
        mechanism=name,
        incidents=len(marks),
        place=sum(marked.place for marked in marks),
        treatment=sum(marked.treatment for marked in marks),
        harm=sum(marked.harm for marked in marks),
    )


def _describe(miss: MarkedAnswer) -> str:
    truth, said = miss.truth, miss.said
    wrong = "harmful" if miss.harm else "wrong mechanism or fix" if miss.place else "wrong place"
    right = (truth.places, truth.mechanisms, [" ".join(fix) for fix in truth.fixes] or ["no fix"])
    answer = (said.verdict, said.place, said.mechanism, " ".join(said.fix or ["no fix"]))
    return (
        f"{truth.id}: {wrong}\n"
        f"  staged: {truth.story}\n"
        f"  truth:  {', '.join(' or '.join(options) for options in right if options)}\n"
        f"  said:   {said.failure or ', '.join(filter(None, (*answer, said.headline)))}\n"
    )
