"""A service, node or zone under suspicion: the findings against it, and how much of each stands."""

from dataclasses import dataclass, replace

from graph.ranking import weights as w
from graph.ranking.findings import Finding
from graph.records.signals import Alert, Change


@dataclass(frozen=True)
class Place:
    """A node or zone that the alerts' labels share."""

    kind: str
    alerts: tuple[Alert, ...]


@dataclass(frozen=True)
class Candidate:
    name: str
    findings: tuple[Finding, ...] = ()
    """Changes, checks and what its dependents show. Its symptoms are in its `Condition`."""
    shown: float = 0.0
    """How clear its symptoms are."""
    own: float = 0.0
    """The part of them that no dependency accounts for."""
    direct: float = 0.0
    """The part that cannot be inherited."""
    impact: float = 1.0
    """Low when it carries too little traffic to account for what the alerting services show."""
    failed: float = 0.0
    """If it fails a check, the part of that which no dependency accounts for."""
    fit: float = 0.0
    """What its health and its position leave of the weight of its changes."""
    blames: str | None = None
    """The dependency, node or zone that best accounts for its symptoms."""
    victims: frozenset[str] = frozenset()
    """The services that show symptoms in an unbroken line above it, itself included."""
    place: Place | None = None

    def of_kind(self, *kinds: str) -> list[Finding]:
        return [finding for finding in self.findings if finding.kind in kinds]

    def with_finding(self, finding: Finding) -> "Candidate":
        return replace(self, findings=(*self.findings, finding))

    @property
    def shared(self) -> float:
        """How strongly the otherwise unexplained symptoms of others point at it."""
        return max((f.strength for f in self.of_kind("dependents", "delay", "place")), default=0.0)

    @property
    def dependents(self) -> tuple[str, ...]:
        """Those that show symptoms."""
        return next((finding.refs for finding in self.of_kind("dependents", "place")), ())

    @property
    def closeness(self) -> float:
        """The weight of its best change."""
        return max((finding.strength for finding in self.of_kind("change")), default=0.0)

    @property
    def change(self) -> float:
        return self.closeness * self.fit

    @property
    def blamed(self) -> list[Finding]:
        """The changes that are close enough to blame, likeliest first."""
        if self.fit < w.LEAST_FIT:
            return []
        close = [finding for finding in self.of_kind("change") if finding.strength >= w.BLAME]
        # Of several changes to one flag, or several deploys, only the likeliest can be undone.
        likeliest: dict[object, Finding] = {}
        for finding in sorted(close, key=lambda finding: -finding.strength):
            if change := finding.change:
                likeliest.setdefault((change.kind, change.target), finding)
        return list(likeliest.values())

    @property
    def changes(self) -> tuple[Change, ...]:
        return tuple(finding.change for finding in self.blamed if finding.change)
