"""What an incident cost its users, and the traffic that this is worked out from."""

from collections.abc import Mapping
from typing import NamedTuple

from graph.records.base import Record
from graph.records.time import Instant


class TrafficSlice(NamedTuple):
    """What one service served in the `seconds` up to `end`, which is in Unix seconds."""

    end: float
    seconds: float
    requests: float
    failed: float
    down: float = 0
    """For how many of its seconds it did not answer, so that nothing was counted."""
    latency: float | None = None


class TrafficLog(Record):
    """The traffic around an incident, kept because its source may forget it or go down."""

    slices: Mapping[str, tuple[TrafficSlice, ...]] = {}
    read_at: Instant | None = None
    gaps: tuple[str, ...] = ()
    """What went wrong with the last read, in words."""


class ServiceImpact(Record):
    service: str
    failed: float = 0
    """Requests that failed, beyond the usual share."""
    requests: float = 0
    seconds: float = 0
    """All requests while errors were raised, and for how long that was."""
    first: Instant | None = None
    last: Instant | None = None
    usual_share: float | None = None
    """The share that failed before the incident. None if that was not measured."""
    ongoing: bool = False
    """Errors were still raised in the newest sample."""
    down_seconds: float = 0
    quiet_seconds: float = 0
    """For how long it got under a quarter of its usual traffic."""
    unmeasured_seconds: float = 0
    latency: tuple[float, float] | None = None
    """Its usual and its worst mean latency, if it slowed markedly."""

    @property
    def harmed(self) -> bool:
        return bool(self.failed or self.down_seconds)


class Impact(Record):
    edges: tuple[ServiceImpact, ...] = ()
    """Where requests were counted. None of them calls another, so they can be added."""
    behind: tuple[ServiceImpact, ...] = ()
    """Harmed services that face users too, but whose requests may be those of an edge."""
    user_facing: bool = False
    """Otherwise the edges are only the outermost services that are measured."""
    unmeasured: tuple[str, ...] = ()
    """Services that face users, could have been hit, and have no request series."""
    gaps: tuple[str, ...] = ()

    @property
    def failed(self) -> float | None:
        """The failed requests at all edges, or None if nothing was measured."""
        return sum(edge.failed for edge in self.edges) if self.edges else None
