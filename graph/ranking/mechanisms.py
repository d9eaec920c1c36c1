"""What went wrong: the most specific mechanism that a candidate's findings show."""

import math
from dataclasses import replace
from typing import NamedTuple

from graph.ranking import weights as w
from graph.ranking.anomalies import Anomaly
from graph.ranking.candidate import Candidate
from graph.ranking.detectors.traffic import surge, surge_senders
from graph.ranking.findings import FAILING, REQUESTS, SLOWED, Finding, first_start
from graph.ranking.samples import settling_time
from graph.ranking.scene import Scene
from graph.ranking.wording import movement
from graph.records.diagnosis import Mechanism
from graph.text import format_list

# A cause comes before its effects: a full disk crashes a pod, and a crashing pod is unready.
_MOST_SPECIFIC_FIRST: tuple[Mechanism, ...] = (
    *("node", "image_pull", "missing_config", "admission", "disk_full", "memory_leak"),
    *("out_of_memory", "crash_loop", "unschedulable", "routing", "credentials", "probe_failing"),
    *("unavailable", "overload", "cpu_saturation", "contention", "traffic_drop"),
)
_OUTWARD = ("crash_loop", "probe_failing", "unschedulable", "unavailable")
_BUSY = ("own_time", "cpu")
_LOAD = ("cpu_saturation", "contention")


class MechanismAccount(NamedTuple):
    mechanism: Mechanism
    finding: Finding | None = None
    """The one that shows it, unless only a change or the symptoms do."""


def account_of(scene: Scene, candidate: Candidate) -> MechanismAccount:
    """Name a candidate's mechanism."""
    if candidate.place and not scene.condition(candidate.name).symptoms:
        return MechanismAccount("node")
    if candidate.blames and not candidate.place:
        return MechanismAccount(_symptom(scene, candidate))
    finding = specific_finding(scene, candidate.name)
    tight = bool(candidate.blamed) and candidate.closeness >= w.TIGHT
    if (
        finding
        and finding.mechanism
        and (finding.strength >= w.CLEAR or finding.stated or not tight)
    ):
        return MechanismAccount(finding.mechanism, finding)
    if scene.seen.is_external(candidate.name):
        return MechanismAccount("external")
    if candidate.blamed:
        return MechanismAccount("bad_change")
    condition = scene.condition(candidate.name)
    lost = 0.0 if "own_time" in condition.symptoms else condition.strength("network")
    if condition.strength("cpu") >= max(w.SICK, w.MINOR * lost) and not scene.seen.ever(
        candidate.name, "cpu_limit"
    ):
        return MechanismAccount("cpu_saturation", condition.findings["cpu"])
    return MechanismAccount(
        "network" if _loses_time(scene, candidate) else _symptom(scene, candidate)
    )


def specific_finding(scene: Scene, name: str) -> Finding | None:
    """Return the finding that says most exactly what is wrong with a service itself."""
    shown = scene.condition(name).shown
    specific = [finding for finding in shown if finding.mechanism in _MOST_SPECIFIC_FIRST]
    if start := first_start(specific):
        # What began much later is an effect.
        latest = start.at + settling_time(start.step or 0.0)
        specific = [one for one in specific if one.began or not one.since or one.since.at <= latest]
    if any(one.stated and one.strength >= w.CLEAR for one in specific):
        # The objects know why a pod crashes, and the series only that it does.
        specific = [one for one in specific if one.stated or one.mechanism not in _OUTWARD]
    # A measurement goes before an alert's name, and clear evidence before a hint.
    best = min(
        specific,
        key=lambda one: (
            one.strength < w.CLEAR,
            not (one.metric or one.burdens or one.stated),
            _MOST_SPECIFIC_FIRST.index(one.mechanism or "node"),
        ),
        default=None,
    )
    if best and best.mechanism not in _LOAD:
        return best
    return _overload(scene, name, best, shown) or best


def replicas_for(scene: Scene, name: str, account: MechanismAccount) -> int | None:
    """Return how many replicas would treat it, if scaling would and its present count is known."""
    if account.finding and account.finding.replicas:
        return account.finding.replicas
    wanted = scene.seen.samples(name, "replicas_wanted")
    if not wanted or account.mechanism not in ("unavailable", "cpu_saturation", "overload"):
        return None
    now, earlier = round(wanted.v[-1]), wanted.v[wanted.v != wanted.v[-1]]
    before = round(earlier[-1]) if len(earlier) else 0
    if account.mechanism == "unavailable":
        if now:
            return None
        return round(max(wanted.v[wanted.v > 0][-w.LONG_HISTORY :], default=0)) or None
    if before > now and account.mechanism == "cpu_saturation":
        return before
    requests = _surge_into(scene, name) if account.mechanism == "overload" else None
    times = (requests.level or 0.0) / (requests.normal or 1.0) if requests else w.SCALE_RANGE[0]
    return math.ceil(now * min(max(times, w.SCALE_RANGE[0]), w.SCALE_RANGE[1])) or None


def _surge_into(scene: Scene, name: str) -> Anomaly | None:
    """Return its own surge or, where its requests are not measured, its callers' greatest."""
    if "requests" in scene.condition(name).anomalies:
        return surge(scene.seen, name)
    surges = filter(None, (surge(scene.seen, c) for c in scene.seen.topology.callers.get(name, ())))
    return max(surges, key=lambda requests: requests.excess, default=None)


def _overload(
    scene: Scene, name: str, load: Finding | None, shown: list[Finding]
) -> Finding | None:
    requests = _surge_into(scene, name)
    strain = [load] if load else [one for one in shown if one.kind in (*REQUESTS, "cpu")]
    if not requests or not strain:
        return None
    hurt = first_start(strain)
    if hurt and requests.seen_start and requests.since > hurt.at + 2 * requests.step:
        return None
    callers, entrances = surge_senders(scene.seen, name)
    if not load and not entrances and not any(one.kind == "latency" for one in strain):
        return None  # Its callers only retry what fails.
    if entrances:
        others = [entrance for entrance in entrances if entrance != name]
        source = f"from outside, through {format_list(others, 2)}" if others else "from outside"
    else:
        names = sorted({caller.name for caller in callers}) or ["its callers"]
        source = f"from {format_list(names, 3, 'or')}"
    whose = "" if "requests" in scene.condition(name).anomalies else "its callers' "
    moved = movement("requests", requests.normal, requests.level or 0.0)
    return replace(
        strain[0],
        kind="overload",
        strength=max(strain[0].strength, w.CLEAR if load or entrances else w.FAIR),
        text=f"more traffic than usual {source}: {whose}{moved}; {strain[0].text}",
        mechanism="overload",
        metric=strain[0].metric if whose else "requests",
        limit=strain[0].limit if whose else None,
    )


def _loses_time(scene: Scene, candidate: Candidate) -> bool:
    """Tell whether its callers wait longer for it than it takes to answer."""
    condition = scene.condition(candidate.name)
    if "network" in condition.symptoms:
        # A process that is short of CPU is also slow to pick up a request.
        own = (f.strength for f in condition.shown if f.scope == "own" and f.kind in _BUSY)
        busy = max(own, default=0.0) >= w.MINOR * condition.strength("network")
        return not busy and condition.strength("network") > condition.strength(*FAILING)
    if "latency" not in condition.symptoms:
        return any(one.strength >= candidate.own for one in candidate.of_kind("delay"))
    served = [
        a for m, a in condition.anomalies.items() if m in ("latency", "latency_p50", "latency_p90")
    ]
    at_callers = condition.findings["latency"].metric == "latency_client"
    return at_callers and bool(served) and not any(anomaly.excess for anomaly in served)


def _symptom(scene: Scene, candidate: Candidate) -> Mechanism:
    """Choose between `slow` and `errors`, by its own requests, its alerts or its dependents'."""
    for name in (candidate.name, *candidate.dependents):
        condition = scene.condition(name)
        errors, slow = condition.strength("errors", "down"), condition.strength("latency", *SLOWED)
        errors = errors if errors >= w.SICK else condition.strength(*FAILING)
        if min(errors, slow) >= w.SICK and condition.times_out:
            return "slow"
        if max(errors, slow) >= w.SICK:
            return "errors" if errors >= w.SAME_STORY * slow else "slow"
        if condition.strength("stalled", "backlog", "cpu", "memory", "contention") >= w.SICK:
            return "slow"
        for alert in scene.alerting.get(name, ()):
            rule = scene.seen.rules.get(alert.id)
            if rule and rule.indicates in ("slow", "errors"):
                return rule.indicates
    return "slow" if scene.condition(candidate.name).strength("latency") else "errors"
