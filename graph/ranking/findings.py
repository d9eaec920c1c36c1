"""What a detector reports: one piece of evidence about one service, node or zone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from graph.ranking import weights as w
from graph.records.diagnosis import Mechanism
from graph.records.signals import Change

type Scope = Literal["own", "inheritable", "circumstantial"]
"""Trouble that is the subject's own, trouble that a dependency could cause, or no trouble of the
subject's at all: a change to it, or the state of those around it."""

REQUESTS = ("errors", "latency")
"""The kinds of finding that say that a service's requests suffer."""


FAILING = ("failing", "erring", "skipping", "unanswered", "accused", "logged", "stopped")
SLOWED = ("own_time", "network")
"""The kinds that say the same from spans and logs."""


class Onset(NamedTuple):
    at: float
    step: float | None = None
    """The sampling step, if metrics showed the start. None if only an alert dates it."""


@dataclass(frozen=True)
class Finding:
    subject: str
    kind: str
    strength: float
    """From 0 to 1."""
    text: str
    """As the card says it, after the subject's name."""
    scope: Scope
    since: Onset | None = None
    """When it began to hurt. None unless that was seen."""
    refs: tuple[str, ...] = ()
    """The other services that it was read from."""
    mechanism: Mechanism | None = None
    metric: str | None = None
    """The series that shows it. None if no series does."""
    limit: float | None = None
    began: float | None = None
    """When the trend started that led to it."""
    change: Change | None = None
    """The change that it is about, or at which its trend started."""
    disabling: bool = False
    """The subject cannot serve in full, which accounts for any symptom of those that need it."""
    burdens: tuple[str, ...] = ()
    """Those that suffer from it although the graph does not say that they need its subject."""
    warm_up: bool = False
    """It looks like new pods starting, and nothing more."""
    trace: str | None = None
    """The id of one trace that shows it."""
    releases: tuple[str, ...] = ()
    """Which of the releases that ran side by side have it."""
    after: str | None = None
    """The dependency whose answer came last before it, and may have been a wrong one."""
    stated: bool = False
    """The cluster itself reports it."""
    replicas: int | None = None
    """How many replicas would treat it."""


type Findings = Mapping[str, Mapping[str, Finding]]
"""By subject and kind."""


def symptoms_of(found: Findings, name: str, *kinds: str) -> list[Finding]:
    """Return a subject's findings that are strong enough to be symptoms, of these kinds or any."""
    held = found.get(name, {}).values()
    return [one for one in held if one.strength >= w.SICK and (not kinds or one.kind in kinds)]


def first_start(findings: list[Finding]) -> Onset | None:
    """Return the earliest start that was seen, leaving out findings far weaker than the rest."""
    least = w.MINOR * max((one.strength for one in findings if one.since), default=0.0)
    starts = [one.since for one in findings if one.since and one.strength >= least]
    return min(starts, key=lambda start: (start.at, start.step or 0.0), default=None)
