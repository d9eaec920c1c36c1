"""What each service shows by itself, before the graph is considered."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from graph.ranking.shifts import Shift, find_shifts
from graph.ranking.wording import movement
from graph.records.diagnosis import Case
from graph.records.signals import HealthLimits

SICK = 0.3
"""The strength from which a sign is called a symptom."""
FAINT = 0.1
"""The strength from which a sign can order suspects, when nothing clearer does."""

# Each symptom's metrics, and how far each is trusted. Tails and memory move for little reason.
_SOURCES: Mapping[str, Mapping[str, float]] = {
    "down": {"up": 1.0},
    "errors": {"error_rate": 1.0},
    "latency": {
        "latency": 1.0,
        "latency_p50": 1.0,
        "latency_p90": 0.9,
        "latency_client": 1.0,
        "latency_p99": 0.5,
    },
    "cpu": {"cpu": 1.0},
    "memory": {"memory": 0.6},
}
# The excess over the normal range, as a log, at which a sign has half its full strength.
_HALF_STRENGTH = 0.5
# The share of a sample's requests that decide each latency figure.
_DECIDED_BY = {"latency_p90": 0.3, "latency_p99": 0.1}
# How far, as a log, a figure from a single request strays by chance.
_CHANCE = 1.0
# A dependency with far more traffic than its caller has other callers, not more calls a request.
_MOST_CALLS = 3.0
# With fewer normal samples than this, being past a limit is evidence by itself.
_LONG = 10
_PAST_LIMIT = 0.6
_UNFELT = 0.6


@dataclass(frozen=True)
class Sign:
    """One kind of symptom, read from the metric that shows it best."""

    metric: str
    shift: Shift
    strength: float
    """From 0 to 1."""

    def __str__(self) -> str:
        normal = self.shift.normal if self.shift.excess else None
        return movement(self.metric, normal, self.shift.level or 0.0)


@dataclass(frozen=True)
class Reading:
    signs: Mapping[str, Sign] = field(default_factory=dict)
    """By symptom, strongest first."""
    measured: frozenset[str] = frozenset()
    """The symptoms that would have been seen if it had them."""
    state: str = "unknown"
    shifts: Mapping[str, Shift] = field(default_factory=dict)

    def strength(self, *symptoms: str) -> float:
        return max((self.signs[s].strength for s in symptoms if s in self.signs), default=0.0)

    @property
    def rate(self) -> float | None:
        """Requests a second during the incident."""
        requests = self.shifts.get("requests")
        return requests.level if requests else None

    @property
    def waiting(self) -> float:
        """From 0 to 1: how much of its added latency is spent in the calls that it makes."""
        calls = self.shifts.get("latency_outbound")
        if calls is None or calls.normal is None or "latency" not in self.symptoms:
            return 0.0
        return min(1.0, calls.rise / (0.25 * max(self.signs["latency"].shift.rise, 1e-9)))

    @property
    def timed_by_callers(self) -> bool:
        shift = self.shifts.get("latency_client")
        return shift is not None and shift.level is not None

    def harm_beside(self, other: "Reading", symptom: str) -> float:
        """Its added failures or waiting a second, as a share of the other's."""
        mine, theirs = self._adding(symptom), other._adding(symptom)
        size = self.shifts[mine].rise / max(other.shifts[theirs].rise, 1e-9)
        if self.rate is None or not other.rate:
            return size
        # A percentile moves when only its tail of requests is hit.
        hit = _DECIDED_BY.get(theirs, 1.0) / math.sqrt(_DECIDED_BY.get(mine, 1.0))
        return size * min(self.rate / (other.rate * hit), _MOST_CALLS)

    def _adding(self, symptom: str) -> str:
        """Means add up along a call chain and percentiles do not, so the mean is preferred."""
        mean = self.shifts.get("latency")
        return (
            "latency" if symptom == "latency" and mean and mean.rise else self.signs[symptom].metric
        )

    @cached_property
    def symptoms(self) -> list[str]:
        return [symptom for symptom, sign in self.signs.items() if sign.strength >= SICK]


UNMEASURED = Reading()


def read_services(case: Case, alerted: float) -> dict[str, Reading]:
    shifts = find_shifts(case.series, alerted, case.now.timestamp())
    longest = max((s.history for found in shifts.values() for s in found.values()), default=0)
    return {name: _read(found, case.limits, longest) for name, found in shifts.items()}


def _read(shifts: Mapping[str, Shift], limits: HealthLimits, longest_history: int) -> Reading:
    requests = shifts.get("requests")
    idle = requests is not None and requests.level == 0
    # Nobody called it until the incident: its caller is what changed, and it has no normal.
    newcomer = longest_history >= _LONG and requests is not None and not requests.normal
    signs: dict[str, Sign] = {}
    measured, over_limit = set(), False
    for symptom, metrics in _SOURCES.items():
        found = []
        for metric, trust in metrics.items():
            shift = shifts.get(metric)
            if shift is None or shift.level is None:
                continue
            limit = _limit(metric, limits)
            over_limit |= shift.level > limit
            if shift.normal is not None or limit < math.inf:
                measured.add(symptom)
            strength = _strength(metric, shift, requests)
            if not shift.excess and shift.level > limit and shift.history < _LONG:
                # Past the limit for as long as we can see: news if that is not long.
                strength = FAINT if newcomer and metric != "up" else _PAST_LIMIT
            if strength := trust * strength:
                found.append(Sign(metric, shift, strength))
        if found:
            strength = max(sign.strength for sign in found)
            # People know their mean latency, so it is the one quoted when it tells the same story.
            shown = next(sign for sign in found if sign.strength >= 0.8 * strength)
            if (
                symptom in ("cpu", "memory")
                and measured
                and all(sign.strength < SICK for kind, sign in signs.items() if kind != "cpu")
            ):
                # Busy, but its requests do not suffer for it.
                strength *= _UNFELT
            signs[symptom] = Sign(shown.metric, shown.shift, strength)
    if idle:
        measured -= {"errors", "latency"}
    signs = dict(sorted(signs.items(), key=lambda item: -item[1].strength))
    if over_limit or any(sign.strength >= SICK for sign in signs.values()):
        state = "sick"
    elif idle:
        state = "idle"
    elif measured & {"errors", "latency"} or (measured and "up" in shifts and not requests):
        state = "healthy"
    else:
        state = "unknown"
    return Reading(signs, frozenset(measured), state, shifts)


def _limit(metric: str, limits: HealthLimits) -> float:
    if metric in ("latency", "latency_p50", "latency_p90", "latency_client"):
        return limits.latency_seconds
    return {"error_rate": limits.error_rate, "up": 0.5}.get(metric, math.inf)


def _strength(metric: str, shift: Shift, requests: Shift | None) -> float:
    excess = shift.excess
    if requests and metric == "cpu":
        # More traffic takes more CPU.
        excess -= requests.excess
    elif requests and metric.startswith(("latency", "error")):
        # In a nearly idle service a request or two decide the figure.
        served = (requests.level or 0.0) * requests.step * _DECIDED_BY.get(metric, 1.0)
        excess -= _CHANCE / math.sqrt(max(served, 0.5))
    strength = max(excess, 0.0) / (max(excess, 0.0) + _HALF_STRENGTH)
    return strength if shift.raised > 1 else strength * 0.7
