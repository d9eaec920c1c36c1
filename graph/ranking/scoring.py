"""The ranker's terms, and how they add up to a score for each candidate."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from graph.ranking.readings import FAINT, SICK, Reading
from graph.ranking.scene import Scene
from graph.ranking.timing import BLAME
from graph.records.services import Dependency
from graph.records.signals import Alert, Change
from graph.records.topology import Topology

# An alert as evidence against its own service, and the same when its metrics show nothing.
_ALERT = 0.55
_ALERT_WITHOUT_TRACE = 0.15
# How much of a symptom is written off when a dependency accounts for it.
_INHERITED = 0.85
# What a sick service keeps of its score when no known path leads to it.
_OFF_PATH = 0.35
_ENOUGH = 0.35
_LEAST_IMPACT = 0.3
_FULL_IMPACT = 1.0
_MASS = 0.5
_BUSY = 0.05
_CHOICE = 0.5
_WAITING = 0.8

_PLACE_LABELS = {
    **dict.fromkeys(("node", "nodename", "node_name", "kubernetes_node", "k8s_node_name"), "node"),
    **dict.fromkeys(("hostname", "host_name", "kubernetes_io_hostname"), "node"),
    **dict.fromkeys(("zone", "az", "availability_zone", "cloud_availability_zone"), "zone"),
    **dict.fromkeys(("topology_kubernetes_io_zone", "label_topology_kubernetes_io_zone"), "zone"),
}


@dataclass
class Candidate:
    name: str
    shown: float = 0.0
    """How clear its symptoms are."""
    own: float = 0.0
    """The part of them that no dependency accounts for."""
    direct: float = 0.0
    """The part that cannot be inherited: down, CPU, memory."""
    impact: float = 1.0
    """Low when it carries too little traffic to account for what the alerting services show."""
    blames: str | None = None
    """The dependency, node or zone that best accounts for its symptoms."""
    shared: float = 0.0
    """How strongly the otherwise unexplained symptoms of its dependents point at it."""
    dependents: tuple[str, ...] = ()
    """Those that show symptoms."""
    choices: int = 0
    """If it waits on its calls for no known reason, how many dependencies could be the one."""
    delayed: tuple[str, ...] = ()
    """Those that wait on their calls while no dependency of theirs measures slow."""
    place: str | None = None
    """`node` or `zone`, if it is one that the alerts' labels share."""
    alerts: list[Alert] = field(default_factory=list)
    """The alerts that carry it as a label."""
    changes: tuple[Change, ...] = ()
    closeness: float = 0.0
    """The weight of its best change."""
    change: float = 0.0
    """That weight, less what its health and its position say against it."""
    victims: frozenset[str] = frozenset()
    """The services that show symptoms in an unbroken line above it, itself included."""
    score: float = 0.0


def score_candidates(scene: Scene) -> list[Candidate]:
    """Every service with anything for or against it, best first."""
    found = {name: _symptoms(scene, name) for name in sorted(scene.showing)}
    spread = _discount_victims(scene, found)
    showing = dict(found)
    for name in scene.faint:
        if scene.on_path(name) and name not in showing:
            signs = scene.reading(name).signs
            found[name] = Candidate(
                name, own=scene.reading(name).strength(*signs), impact=_impact(scene, name)
            )
    for name in showing:
        for callee in scene.callees(name):
            found.setdefault(callee, Candidate(callee))
    for name in scene.changes:
        if scene.on_path(name):
            found.setdefault(name, Candidate(name))
    above = defaultdict(list)
    for name in showing:
        for callee in scene.next_below(name):
            if callee in found:
                above[callee].append(name)
    lines = _lines(spread, showing)
    for name, candidate in found.items():
        heads = [name] if name in showing else above[name]
        candidate.victims = frozenset().union(*(lines[head] for head in heads))
        _weigh_dependents(scene, candidate, showing)
        _weigh_changes(scene, candidate, [showing[caller] for caller in above[name]])
    for candidate in showing.values():
        if candidate.choices:
            candidate.own *= 0.5
    places = _places(scene, showing)
    _credit_silent_causes(scene, [*found.values(), *places], showing, above)
    weights = {
        name: c.shown * c.impact + 0.5 * (name in scene.alerting) for name, c in showing.items()
    }
    mass = {name: math.fsum(weights[v] for v in c.victims) for name, c in found.items()}
    most = max(mass.values(), default=0.0) or 1.0
    for name, candidate in found.items():
        explained = (0.3 + 0.7 * scene.coverage(name)) * (1 - _MASS + _MASS * mass[name] / most)
        position = scene.trail(name) ** 0.5 or _OFF_PATH
        evidence = (
            max(candidate.own * candidate.impact, candidate.shared)
            + 0.5 * candidate.direct
            + candidate.change
        )
        candidate.score = evidence * explained * position
    for place in places:
        place.score = place.shared * (0.2 + 0.8 * len(place.alerts) / len(scene.alerts))
        if known := found.get(place.name):
            place.score += known.score
            place.own, place.direct, place.changes = known.own, known.direct, known.changes
        found[place.name] = place
    precedents = scene.case.precedents
    return sorted(
        (candidate for candidate in found.values() if candidate.score > 0),
        key=lambda c: (-round(c.score, 3), c.name not in precedents, -round(c.score, 9), c.name),
    )


def _symptoms(scene: Scene, name: str) -> Candidate:
    reading = scene.reading(name)
    direct = reading.strength("down", "cpu", "memory")
    shown = max(reading.strength("errors", "latency"), direct, _alert(scene, name))
    direct = direct if direct >= SICK else 0.0
    return Candidate(name, shown=shown, own=shown, direct=direct, impact=_impact(scene, name))


def _impact(scene: Scene, name: str) -> float:
    reading = scene.reading(name)
    if name in scene.alerting or not scene.alerting or reading.strength("down"):
        return 1.0
    most = 0.0
    for entry in scene.entries_above(name) or scene.entries:
        felt = scene.reading(entry)
        traffic = reading.rate / felt.rate if felt.rate and reading.rate is not None else 1.0
        kinds = [kind for kind in ("errors", "latency") if felt.strength(kind) >= FAINT]
        shares = [
            _passed_on(kind, felt, reading, scene, _FULL_IMPACT)
            * felt.strength(kind)
            / felt.strength(*kinds)
            for kind in kinds
        ]
        most = max(most, max(shares, default=1.0) * min(1.0, traffic / _BUSY))
        if most == 1:
            break
    return _LEAST_IMPACT + (1 - _LEAST_IMPACT) * most


def _alert(scene: Scene, name: str) -> float:
    if name not in scene.alerting:
        return 0.0
    reading = scene.reading(name)
    if reading.strength("errors", "latency") >= SICK:
        return 0.0  # The measurements say the same, and more exactly.
    return _ALERT_WITHOUT_TRACE if reading.state == "healthy" else _ALERT


def _discount_victims(scene: Scene, showing: Mapping[str, Candidate]) -> Topology:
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
    cycle = {name: i for i, members in enumerate(spread.components) for name in members}
    for name, candidate in showing.items():
        causes = [
            callee
            for callee in scene.next_below(name)
            if callee in showing
            and callee not in scene.case.ruled_out
            # In a cycle everyone could blame the next, so only an earlier or worse one is blamed.
            and (cycle[callee] != cycle[name] or _badness(scene, callee) > _badness(scene, name))
        ]
        inherited = {
            kind: max((shares[name, callee][kind] for callee in causes), default=0.0)
            for kind in parts[name]
        }
        left = [part * (1 - _INHERITED * inherited[kind]) for kind, part in parts[name].items()]
        # A caller that waits on a slow dependency piles up requests, and memory with them.
        if not scene.reading(name).strength("down"):
            candidate.direct *= 1 - 0.5 * max(inherited.values(), default=0.0)
        candidate.own = max([candidate.direct, *left])
        if causes and candidate.own < 0.7 * candidate.shown:
            candidate.blames = max(causes, key=lambda c: taken[name, c] * showing[c].shown)
        elif scene.reading(name).waiting >= 0.75 and candidate.direct < 0.5:
            candidate.choices = sum(not _timed_by_callers(scene, c) for c in scene.callees(name))
    return spread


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


def _lines(spread: Topology, showing: Mapping[str, Candidate]) -> dict[str, frozenset[str]]:
    lines: dict[str, frozenset[str]] = {}
    for members in spread.components:
        callers = {caller for name in members for caller in spread.callers[name]}
        line = frozenset(members).union(*(lines.get(caller, ()) for caller in callers))
        lines.update(dict.fromkeys(members, line))
    return lines


def _weigh_dependents(scene: Scene, candidate: Candidate, showing: Mapping[str, Candidate]) -> None:
    """A silent dependency is suspect when most of its dependents fail for no other reason."""
    name = candidate.name
    callers = scene.callers(name)
    candidate.dependents = tuple(caller for caller in callers if caller in showing)
    if not candidate.dependents:
        return
    unexplained = sorted(
        scene.carries(caller, name) * _unexplained(scene, showing[caller], name)
        for caller in candidate.dependents
    )
    share = len(candidate.dependents) / len(callers)
    # One failing dependent is no coincidence to explain. Each further one is.
    others = sum(unexplained[:-1])
    together = min(1.0, share / 0.6) ** 2 * others / (others + 0.4)
    alone = 0.3 * share * max(showing[caller].own for caller in candidate.dependents)
    if scene.state(name) == "healthy":
        # A queue can stall, and a network can delay, unseen by the service's own metrics.
        alerting = sum(caller in scene.alerting for caller in candidate.dependents) > 1
        together, alone = together * (0.85 if alerting else 0.6), alone * 0.5
    candidate.shared = max(together, alone, _delay(scene, candidate, showing))
    if candidate.shown:
        candidate.shared *= candidate.own / candidate.shown


def _delay(scene: Scene, candidate: Candidate, showing: Mapping[str, Candidate]) -> float:
    """Network delay shows only at the callers: they wait, and no dependency of theirs is slow."""
    if (
        _timed_by_callers(scene, candidate.name)
        or "latency" in scene.reading(candidate.name).symptoms
    ):
        return 0.0
    waiting = [showing[name] for name in candidate.dependents if showing[name].choices]
    candidate.delayed = tuple(caller.name for caller in waiting)
    waited = sum(caller.own * caller.impact / caller.choices**_CHOICE for caller in waiting)
    busy = sum(scene.state(name) != "idle" for name in scene.callers(candidate.name))
    return min(1.0, _WAITING * waited * (len(candidate.dependents) / max(busy, 1)) ** 0.5)


def _timed_by_callers(scene: Scene, name: str) -> bool:
    shift = scene.reading(name).shifts.get("latency_client")
    return shift is not None and shift.level is not None


def _unexplained(scene: Scene, caller: Candidate, but_for: str) -> float:
    left = caller.shown if caller.blames == but_for else caller.own
    if caller.name in scene.alerting:
        left = (left / caller.shown) ** 2
    return left * caller.impact * (1 - caller.direct)


def _weigh_changes(scene: Scene, candidate: Candidate, above: list[Candidate]) -> None:
    name = candidate.name
    if name not in scene.changes:
        return
    onsets = {scene.onset_of(name)}
    if scene.onset.step is None or name not in scene.sick:
        onsets = {scene.onset} if scene.onset.step else {scene.onset, *onsets}
    elif scene.onset_of(name).step is None:
        onsets = {scene.onset}
    weighed = [(max(o.weigh(change) for o in onsets), change) for change in scene.changes[name]]
    weighed.sort(key=lambda pair: -pair[0])
    candidate.closeness = weighed[0][0]
    candidate.changes = tuple(change for weight, change in weighed if weight >= BLAME)
    if candidate.shown:
        plausible = (candidate.own / candidate.shown) ** 1.5
    else:
        # Somebody above it must have symptoms that nothing else accounts for.
        open_question = max(
            (c.own / c.shown * scene.next_below(c.name)[name] for c in above), default=0.3
        )
        plausible = open_question * (0.2 if scene.state(name) == "healthy" else 0.85)
        if len(scene.callers(name)) > 3:
            # A bad change to a hub would hurt more of those who use it.
            share = len(candidate.victims.intersection(scene.callers(name))) / len(
                scene.callers(name)
            )
            plausible *= min(1.0, 0.3 + 1.4 * share)
        plausible = max(plausible, candidate.shared)
    candidate.change = candidate.closeness * plausible


def _places(scene: Scene, showing: Mapping[str, Candidate]) -> list[Candidate]:
    """Nodes and zones on which several services alert that have no other reason to."""
    found: dict[str, Candidate] = {}
    for alert in scene.alerts:
        named = {
            value: _PLACE_LABELS[label]
            for key, value in alert.labels.items()
            if value and (label := key.replace(".", "_").replace("/", "_").lower()) in _PLACE_LABELS
        }
        for value, kind in sorted(named.items()):
            found.setdefault(value, Candidate(value, place=kind)).alerts.append(alert)
    for place in found.values():
        services = {alert.service for alert in place.alerts if alert.service} - {place.name}
        place.dependents, place.victims = tuple(sorted(services)), frozenset(services)
        separate = sum(0.3 if showing[name].blames else 1.0 for name in place.dependents)
        # An alert on the node itself names no service.
        separate += 2 * any(alert.service in (None, place.name) for alert in place.alerts)
        # Every alert has some node and zone, and a small cluster has few, so two prove nothing.
        beyond = max(separate - 2, 0.0) if len(services) > 1 else 0.0
        place.shared = beyond / (beyond + 1.5) * (1.0 if place.place == "node" else 0.8)
    return [place for place in found.values() if place.shared]


def _credit_silent_causes(
    scene: Scene,
    candidates: list[Candidate],
    showing: Mapping[str, Candidate],
    above: Mapping[str, list[str]],
) -> None:
    """Discount the services whose symptoms a silent dependency, node or zone accounts for."""
    best: dict[str, tuple[float, Candidate]] = {}
    for cause in candidates:
        if cause.name in scene.case.ruled_out or (cause.name in showing and not cause.place):
            continue
        for name in cause.dependents if cause.shared >= cause.change else above[cause.name]:
            # A service's own change is a better account than a change to a silent dependency.
            weight = max(cause.shared, cause.change * (1 - showing[name].closeness))
            if weight >= SICK and weight > best.get(name, (0.0,))[0]:
                best[name] = weight, cause
    for name, (weight, cause) in best.items():
        victim = showing[name]
        victim.own = max(victim.own * (1 - _INHERITED * weight), victim.direct * (1 - weight / 2))
        victim.change *= 1 - _INHERITED * cause.shared
        if weight >= 0.45:
            victim.blames = victim.blames or cause.name
