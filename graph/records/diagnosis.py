"""What the ranker is given and what it concludes, with the mechanisms that it can name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from graph.records.base import Record
from graph.records.catalogue import Catalogue
from graph.records.checks import Observation
from graph.records.logs import Logs, NewLog
from graph.records.signals import Alert, Change, HealthLimits, Metrics, NamedSeries, Series
from graph.records.spans import Spans
from graph.records.time import Instant

type Mechanism = Literal[
    "bad_change",
    "crash_loop",
    "image_pull",
    "probe_failing",
    "missing_config",
    "memory_leak",
    "out_of_memory",
    "cpu_saturation",
    "overload",
    "traffic_drop",
    "contention",
    "unavailable",
    "disk_full",
    "node",
    "unschedulable",
    "admission",
    "routing",
    "external",
    "credentials",
    "network",
    "slow",
    "errors",
]


type Strength = Literal["strong", "moderate", "weak"]


type KubernetesObject = Mapping[str, Any]
"""As `kubectl get -o json` gives it, with its `kind`."""


class Hint(Record):
    """What a responder says: that a service is the cause, or that `caller` depends on it."""

    service: str
    by: str
    """Their name, as the card shows it."""
    caller: str | None = None


@dataclass(frozen=True)
class Case:
    """Everything that is known about one incident at one moment."""

    catalogue: Catalogue
    alerts: Sequence[Alert]
    now: datetime
    changes: Sequence[Change] = ()
    """Recent changes anywhere, without the bot's own fixes and their echoes."""
    series: Mapping[str, Metrics] = field(default_factory=dict)
    """By service or node, finely sampled, from before the onset until now."""
    ruled_out: frozenset[str] = frozenset()
    """Services that a responder has ruled out."""
    precedents: frozenset[str] = frozenset()
    """Confirmed causes of similar past incidents. They only break ties."""
    limits: HealthLimits = field(default_factory=HealthLimits)
    observations: Sequence[Observation] = ()
    history: Mapping[str, Metrics] = field(default_factory=dict)
    """The hours before `series`, coarsely sampled, so that a slow trend shows."""
    seasons: Mapping[str, Mapping[str, Metrics]] = field(default_factory=dict)
    """The hours of `series` on `yesterday` and `last_week`, with their times moved to today."""
    nodes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Each node, and the services that had a pod on it at any time in `series`."""
    named: Mapping[str, NamedSeries] = field(default_factory=dict)
    """How to read each metric that a user named."""
    spans: Spans = field(default_factory=Spans)
    logs: Logs = field(default_factory=Logs)
    kubernetes: Sequence[KubernetesObject] = ()
    """The neighbourhood's workloads, pods, Services, claims, quotas and Events, and the nodes."""
    hints: Sequence[Hint] = ()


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
    """The changes to it, or to flags that affect it, that are blamed. Likeliest first."""
    symptoms: tuple[str, ...] = ()
    """What it shows itself: any of `alerting`, `errors`, `latency`, `down`, `cpu`, `memory`.

    Or `check`, if it fails one and measures normal.
    """
    cause: bool = False
    """Has the evidence to act on. Two independent faults give two causes."""
    metric: str | None = None
    """Its most telling metric, with up to 120 samples of it in `series`."""
    series: Series | None = None
    limit: float | None = None
    """The value of `metric` at which it is killed, throttled or full."""
    unit: str | None = None
    """The unit of `metric`, if a user named that."""
    mechanism: Mechanism | None = None
    """What went wrong. None only in a ranking that was stored without one."""
    since: Instant | None = None
    """When its own trouble began. A leak begins long before the symptoms do."""
    replicas: int | None = None
    """How many replicas would treat it, if scaling would and its present number is known."""
    place: Literal["node", "zone"] | None = None
    """Set if `service` names a node or a zone."""
    trace: str | None = None
    """The id of one trace that shows its trouble."""
    trace_url: str | None = None
    differences: tuple[str, ...] = ()
    """How the blamed rollout's pods differ from those before: "memory limit 512Mi → 64Mi"."""

    def ties_with(self, other: "Suspect") -> bool:
        """Tell whether the evidence cannot tell the two suspects apart."""
        return abs(self.score - other.score) <= 0.001


class Cleared(Record):
    service: str
    why: str


class ClearedChange(Record):
    change: Change
    why: str
    """Follows the change: "it came 6 min after the trouble began"."""


class Diagnosis(Record):
    verdict: Literal["cause_found", "insufficient_evidence"]
    onset: Instant
    suspects: tuple[Suspect, ...] = ()
    """At most ten, best first, whatever the verdict."""
    cleared: tuple[Cleared, ...] = ()
    """The likeliest services that were considered and ruled out."""
    cleared_changes: tuple[ClearedChange, ...] = ()
    """Recent changes on a path from the alerts that are not to blame. Nearest the alert first."""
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
    logs: tuple[NewLog, ...] = ()
    """For the first suspects, worst first."""
    observed: tuple[tuple[str, str], ...] = ()
    """Links on the suspects' paths that the graph lacks, and the evidence shows: caller, callee."""
