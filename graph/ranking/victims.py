"""Telling a service's own symptoms from those that it has from a dependency."""

from collections.abc import Mapping

from graph.ranking.candidate import INHERITED, Candidate
from graph.ranking.readings import FAINT, SICK, Reading
from graph.ranking.scene import Scene
from graph.records.services import Dependency
from graph.records.topology import Topology

# An alert as evidence against its own service, and the same when its metrics show nothing.
_ALERT = 0.55
_ALERT_WITHOUT_TRACE = 0.15
# Retries and queues amplify a fault, so this part of a caller's harm accounts for all of it.
_ENOUGH = 0.35
# Below this share of an alerting service's traffic, a dependency is an ever less likely cause.
_BUSY = 0.05
_LEAST_IMPACT = 0.3


def weigh_symptoms(scene: Scene, name: str) -> Candidate:
    reading = scene.reading(name)
    direct = reading.strength("down", "cpu", "memory")
    shown = max(reading.strength("errors", "latency"), direct, _alert(scene, name))
    direct = direct if direct >= SICK else 0.0
    return Candidate(name, shown=shown, own=shown, direct=direct, impact=impact(scene, name))


def impact(scene: Scene, name: str) -> float:
    reading = scene.reading(name)
    if name in scene.alerting or not scene.alerting or reading.strength("down"):
        return 1.0
    most = 0.0
    for entry in scene.entries_above(name) or scene.entries:
        felt = scene.reading(entry)
        traffic = reading.rate / felt.rate if felt.rate and reading.rate is not None else 1.0
        kinds = [kind for kind in ("errors", "latency") if felt.strength(kind) >= FAINT]
        shares = [
            _passed_on(kind, felt, reading, scene, 1.0)
            * felt.strength(kind)
            / felt.strength(*kinds)
            for kind in kinds
        ]
        most = max(most, max(shares, default=1.0) * min(1.0, traffic / _BUSY))
        if most == 1:
            break
    return _LEAST_IMPACT + (1 - _LEAST_IMPACT) * most


def discount_victims(scene: Scene, showing: Mapping[str, Candidate]) -> Topology:
    """Write off what each service has from its dependencies. Returns the links that faults took."""
    parts = {name: _parts(scene, name) for name in showing}
    shares: dict[tuple[str, str], dict[str, float]] = {}
    for name in showing:
        for callee, link in scene.next_below(name).items():
            if callee in showing:
                shares[name, callee] = {
                    kind: link * _accounts_for(kind, scene.reading(name), scene, showing[callee])
                    for kind in parts[name]
                }
    taken = {
        (name, callee): max((s * parts[name][kind] for kind, s in share.items()), default=0.0)
        / max(parts[name].values(), default=1.0)
        for (name, callee), share in shares.items()
    }
    spread = Topology(
        showing,
        (Dependency(caller=a, callee=b) for (a, b), share in taken.items() if share >= SICK),
    )
    badness = {name: _badness(scene, name) for name in showing}
    cycle = {name: i for i, members in enumerate(spread.components) for name in members}
    for name, candidate in showing.items():
        causes = [
            callee
            for callee in scene.next_below(name)
            if callee in showing
            and callee not in scene.case.ruled_out
            # In a cycle everyone could blame the next, so only an earlier or worse one is blamed.
            and (cycle[callee] != cycle[name] or badness[callee] > badness[name])
        ]
        inherited = {
            kind: max((shares[name, callee][kind] for callee in causes), default=0.0)
            for kind in parts[name]
        }
        left = [part * (1 - INHERITED * inherited[kind]) for kind, part in parts[name].items()]
        # A caller that waits on a slow dependency piles up requests, and memory with them.
        if not scene.reading(name).strength("down"):
            candidate.direct *= 1 - 0.5 * max(inherited.values(), default=0.0)
        candidate.own = max([candidate.direct, *left])
        if causes and candidate.own < 0.7 * candidate.shown:
            candidate.blames = max(causes, key=lambda c: taken[name, c] * showing[c].shown)
        elif scene.reading(name).waiting >= 0.75 and candidate.direct < 0.5:
            candidate.choices = sum(
                not scene.reading(c).timed_by_callers for c in scene.callees(name)
            )
    return spread


def lines_above(spread: Topology, showing: Mapping[str, Candidate]) -> dict[str, frozenset[str]]:
    lines: dict[str, frozenset[str]] = {}
    for members in spread.components:
        callers = {caller for name in members for caller in spread.callers[name]}
        line = frozenset(members).union(*(lines.get(caller, ()) for caller in callers))
        lines.update(dict.fromkeys(members, line))
    return lines


def _alert(scene: Scene, name: str) -> float:
    if name not in scene.alerting:
        return 0.0
    reading = scene.reading(name)
    if reading.strength("errors", "latency") >= SICK:
        return 0.0  # The measurements say the same, and more exactly.
    return _ALERT_WITHOUT_TRACE if reading.state == "healthy" else _ALERT


def _parts(scene: Scene, name: str) -> dict[str, float]:
    """The symptoms that it could have from a dependency."""
    reading = scene.reading(name)
    parts = {kind: reading.strength(kind) for kind in ("errors", "latency")}
    parts["alerting"] = _alert(scene, name)
    return {kind: strength for kind, strength in parts.items() if strength}


def _badness(scene: Scene, name: str) -> tuple[float, float]:
    signs = scene.reading(name).signs.values()
    return -scene.onset_of(name).at, max((sign.shift.excess for sign in signs), default=0.0)


def _accounts_for(kind: str, caller: Reading, scene: Scene, callee: Candidate) -> float:
    """From 0 to 1: how fully the callee's trouble would produce this symptom in its caller."""
    theirs = scene.reading(callee.name)
    clear = min(1.0, callee.shown / 0.5)
    if kind == "alerting":
        return clear * callee.impact
    if not theirs.symptoms or theirs.strength("down"):
        return clear
    if kind not in caller.signs:
        return 0.0
    if kind not in theirs.measured and callee.name in scene.alerting:
        return clear
    return clear * _passed_on(kind, caller, theirs, scene, _ENOUGH)


def _passed_on(kind: str, caller: Reading, callee: Reading, scene: Scene, enough: float) -> float:
    """The share of the caller's errors or latency that the callee's measurements are enough for."""
    share = 0.0
    if kind in callee.signs:
        share = callee.harm_beside(caller, kind) / enough
    elif kind not in callee.measured:
        share = 0.6 * callee.strength("cpu", "memory", "errors", "latency")
    traffic = callee.rate / caller.rate if caller.rate and callee.rate is not None else 1.0
    if kind == "errors" and "latency" in callee.symptoms:
        # Timeouts: the callee now takes about as long as the caller's whole answer.
        slow = callee.signs["latency"]
        answer = caller.shifts.get(slow.metric)
        allowed = answer.level if answer and answer.level else scene.case.limits.latency_seconds
        calls = min(1.0, traffic / max(_ENOUGH * caller.signs[kind].shift.rise, 1e-9))
        share = max(
            share,
            calls * min(1.0, slow.shift.rise / (0.5 * allowed)) * min(1.0, slow.strength / 0.6),
        )
    if kind == "latency" and "errors" in callee.symptoms and "errors" in caller.signs:
        # Retries.
        share = max(share, 0.9 * min(1.0, callee.harm_beside(caller, "errors") / _ENOUGH))
    return min(1.0, share)
