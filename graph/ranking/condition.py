"""What each service shows by itself, before the graph is considered."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from graph.ranking import weights as w
from graph.ranking.anomalies import Anomaly
from graph.ranking.detectors.shifts import measures
from graph.ranking.findings import REQUESTS, Finding, Findings
from graph.ranking.measurements import Measurements, limit_of
from graph.records.signals import HealthLimits


@dataclass(frozen=True)
class Condition:
    findings: Mapping[str, Finding] = field(default_factory=dict)
    """By kind, strongest first."""
    anomalies: Mapping[str, Anomaly] = field(default_factory=dict)
    limits: HealthLimits | None = None

    def strength(self, *kinds: str) -> float:
        return max((self.findings[k].strength for k in kinds if k in self.findings), default=0.0)

    @property
    def own(self) -> float:
        """The strength of the trouble that it cannot have from a dependency."""
        return max((f.strength for f in self.findings.values() if f.scope == "own"), default=0.0)

    @cached_property
    def symptoms(self) -> list[str]:
        return [kind for kind, found in self.findings.items() if found.strength >= w.SICK]

    @cached_property
    def measured(self) -> frozenset[str]:
        """The symptoms that would have been seen if it had them."""
        limits = self.limits
        seen = {kind for kind in w.TRUST if limits and measures(kind, self.anomalies, limits)}
        return frozenset(seen - {"errors", "latency"} if self.rate == 0 else seen)

    @cached_property
    def state(self) -> str:
        over_limit = self.limits and any(
            (one.level or 0.0) > limit_of(metric, self.limits)
            for metric, one in self.anomalies.items()
        )
        if over_limit or self.symptoms:
            return "sick"
        if self.rate == 0:
            return "idle"
        # CPU, memory and a health check say nothing of whether its answers are slow or wrong.
        return "healthy" if self.measured.intersection(REQUESTS) else "unknown"

    @property
    def shown(self) -> list[Finding]:
        """Its symptoms, strongest first."""
        return [self.findings[kind] for kind in self.symptoms]

    @property
    def disabled(self) -> bool:
        return any(finding.disabling for finding in self.shown)

    @property
    def is_measured_sick(self) -> bool:
        """Some record shows its trouble, and not only an alert's name."""
        return any(
            finding.metric or finding.since or finding.stated or finding.trace
            for finding in self.shown
        )

    @property
    def is_proven(self) -> bool:
        """Objects, spans or logs put the fault in it, so no silent dependency excuses it."""
        return any(
            one.scope == "own" and not one.metric and not one.after
            for one in self.shown
            if one.stated or (one.since and one.strength >= w.CLEAR)
        )

    @property
    def times_out(self) -> bool:
        """Its requests fail because they take too long, as far as its series can tell."""
        if not set(REQUESTS) <= set(self.symptoms):
            return False
        slow = self.anomaly("latency")
        return bool(self.limits and (slow.level or 0.0) >= w.TIMEOUT * self.limits.latency_seconds)

    def anomaly(self, kind: str) -> Anomaly:
        """Return the series that a shift was read from."""
        return self.anomalies[self.findings[kind].metric or kind]

    @property
    def rate(self) -> float | None:
        """Requests a second during the incident."""
        requests = self.anomalies.get("requests")
        return requests.level if requests else None

    @property
    def waiting(self) -> float:
        """From 0 to 1: how much of its added latency is spent in the calls that it makes."""
        calls = self.anomalies.get("latency_outbound")
        if calls is None or calls.normal is None or "latency" not in self.symptoms:
            return 0.0
        return min(1.0, calls.rise / (w.CALLS_SHARE * max(self.anomaly("latency").rise, 1e-9)))

    @property
    def timed_by_callers(self) -> bool:
        timing = self.anomalies.get("latency_client")
        return timing is not None and timing.level is not None

    def harm_beside(self, other: "Condition", symptom: str) -> float:
        """Return its added failures or waiting a second, as a share of the other's."""
        mine, theirs = self._adding(symptom), other._adding(symptom)
        size = self.anomalies[mine].rise / max(other.anomalies[theirs].rise, 1e-9)
        if self.rate is None or not other.rate:
            return size
        # A percentile moves when only its tail of requests is hit.
        hit = w.DECIDED_BY.get(theirs, 1.0) / math.sqrt(w.DECIDED_BY.get(mine, 1.0))
        return size * min(self.rate / (other.rate * hit), w.MOST_CALLS)

    def _adding(self, symptom: str) -> str:
        """Choose the metric to compare: means add up along a call chain, and percentiles do not."""
        mean = self.anomalies.get("latency")
        if symptom == "latency" and mean and mean.rise:
            return "latency"
        return self.findings[symptom].metric or symptom


UNMEASURED = Condition()


def conditions_of(seen: Measurements, found: Findings) -> dict[str, Condition]:
    def strongest_first(name: str) -> dict[str, Finding]:
        return dict(sorted(found.get(name, {}).items(), key=lambda item: -item[1].strength))

    return {
        name: Condition(strongest_first(name), seen.anomalies.get(name, {}), seen.case.limits)
        for name in {*seen.anomalies, *found}
    }
