"""What each service shows by itself, before the graph is considered."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median

from graph.ranking.shifts import Shift, find_shifts
from graph.ranking.wording import movement
from graph.records.diagnosis import Case
from graph.records.signals import HealthLimits

SICK = 0.3
"""The strength from which a sign is called a symptom."""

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
_HALF_STRENGTH = 0.5
_ENOUGH_REQUESTS = 5.0


@dataclass(frozen=True)
class Sign:
    """One kind of symptom, read from the metric that shows it best."""

    metric: str
    shift: Shift
    strength: float
    """From 0 to 1."""

    @property
    def rise(self) -> float:
        return (self.shift.level or 0.0) - (self.shift.normal or 0.0)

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
    def symptoms(self) -> list[str]:
        return [symptom for symptom, sign in self.signs.items() if sign.strength >= SICK]


UNMEASURED = Reading()


def read_services(case: Case, alerted: float) -> dict[str, Reading]:
    shifts = find_shifts(case.series, alerted, case.now.timestamp())
    rates = [found["requests"].normal for found in shifts.values() if "requests" in found]
    typical = median([rate for rate in rates if rate] or [0.0])
    return {name: _read(found, typical, case.limits) for name, found in shifts.items()}


def _read(shifts: Mapping[str, Shift], typical_rate: float, limits: HealthLimits) -> Reading:
    requests = shifts.get("requests")
    idle = requests is not None and requests.level == 0
    busy = _busyness(requests, typical_rate)
    signs, measured, over_limit = {}, set(), False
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
            if strength := trust * _strength(shift, limit):
                found.append(Sign(metric, shift, strength))
        if found:
            best = max(found, key=lambda sign: sign.strength)
            weight = busy if symptom in ("latency", "errors") else 1.0
            # People know their mean latency, so it is the one quoted when it tells the same story.
            shown = next(sign for sign in found if sign.strength >= 0.8 * best.strength)
            signs[symptom] = Sign(shown.metric, shown.shift, best.strength * weight)
    if idle:
        measured -= {"errors", "latency"}
    signs = dict(sorted(signs.items(), key=lambda item: -item[1].strength))
    if over_limit or any(sign.strength >= SICK for sign in signs.values()):
        state = "sick"
    elif idle:
        state = "idle"
    elif measured & {"errors", "latency"} or (measured and set(shifts) == {"up"}):
        state = "healthy"
    else:
        state = "unknown"
    return Reading(signs, frozenset(measured), state, shifts)


def _limit(metric: str, limits: HealthLimits) -> float:
    if metric in ("latency", "latency_p50", "latency_p90", "latency_client"):
        return limits.latency_seconds
    return {"error_rate": limits.error_rate, "up": 0.5}.get(metric, math.inf)


def _strength(shift: Shift, limit: float) -> float:
    if shift.excess:
        strength = shift.excess / (shift.excess + _HALF_STRENGTH)
        return strength if shift.raised > 1 else strength * 0.7
    # Past the limit for as long as we can see: news if that is not long, and chronic if it is.
    return 0.6 if (shift.level or 0.0) > limit and shift.history < 10 else 0.0


def _busyness(requests: Shift | None, typical_rate: float) -> float:
    """Near 0 for a service so idle that a request or two decide its latency and errors."""
    if requests is None or not typical_rate:
        return 1.0
    rate = max(requests.normal or 0.0, requests.level or 0.0)
    enough = max(rate * requests.step / _ENOUGH_REQUESTS, rate / typical_rate)
    return math.sqrt(min(1.0, max(enough, 0.04)))
