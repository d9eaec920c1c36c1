"""What the ranker is given, and what it concludes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from graph.records.base import Record
from graph.records.catalogue import Catalogue
from graph.records.checks import Observation
from graph.records.signals import Alert, Change, HealthLimits, Metrics, Series
from graph.records.time import Instant

type Strength = Literal["strong", "moderate", "weak"]


@dataclass(frozen=True)
class Case:
    """Everything that is known about one incident at one moment."""

    catalogue: Catalogue
    alerts: Sequence[Alert]
    now: datetime
    changes: Sequence[Change] = ()
    """Recent changes anywhere, without the bot's own fixes and their echoes."""
    series: Mapping[str, Metrics] = field(default_factory=dict)
    ruled_out: frozenset[str] = frozenset()
    """Services that a responder has ruled out."""
    precedents: frozenset[str] = frozenset()
    """Confirmed causes of similar past incidents. They only break ties."""
    limits: HealthLimits = field(default_factory=HealthLimits)
    observations: Sequence[Observation] = ()


class Reason(Record):
    """One piece of evidence, in the words that the card shows."""

    term: str
    """Which of the ranker's terms it comes from, such as `coverage` or `change`."""
    text: str
    supports: bool = True
    services: tuple[str, ...] = ()
    """The services that it was read from."""


class Suspect(Record):
    service: str
    strength: Strength
    score: float
    """Orders suspects. It is no probability, and is never shown."""
    path: tuple[str, ...]
    """From the outermost symptom to this service."""
    headline: str
    """Follows the name: "flag fraud_model_v2 turned on 88 s before the first alert"."""
    reasons: tuple[Reason, ...] = ()
    explains: tuple[str, ...] = ()
    """Ids of the alerts that it accounts for."""
    changes: tuple[Change, ...] = ()
    """Changes to it, or to flags that affect it, recent enough to blame. Likeliest first."""
    symptoms: tuple[str, ...] = ()
    """What it shows itself: any of `alerting`, `errors`, `latency`, `down`, `cpu`, `memory`.

    Or `check`, if it fails one and measures normal.
    """
    cause: bool = False
    """Has the evidence to act on. Two independent faults give two causes."""
    metric: str | None = None
    """Its most telling metric, with up to 120 samples of it in `series`."""
    series: Series | None = None

    def ties_with(self, other: "Suspect") -> bool:
        """The evidence cannot tell them apart."""
        return abs(self.score - other.score) <= 0.001


class Cleared(Record):
    service: str
    why: str


class Diagnosis(Record):
    verdict: Literal["cause_found", "insufficient_evidence"]
    onset: Instant
    suspects: tuple[Suspect, ...] = ()
    """At most ten, best first, whatever the verdict."""
    cleared: tuple[Cleared, ...] = ()
    """The likeliest services that were considered and ruled out."""
    off_path: tuple[Change, ...] = ()
    """Recent changes that no known path connects to the alerts. Nearest the onset first."""
    unconnected: tuple[str, ...] = ()
    """Sick services that no known path connects to the alerts."""
    health: Mapping[str, str] = {}
    """A `Health.state` for each service on a suspect's path or next to the first suspect."""
    observations: tuple[Observation, ...] = ()
    """What the checks had seen when it was ranked."""
    next_checks: tuple[str, ...] = ()
    """What a person could look at, when the evidence is not enough."""
