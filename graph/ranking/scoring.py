"""The ranker's terms, and how they add up to a score for each candidate."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from graph.ranking.readings import SICK, Reading
from graph.ranking.scene import Scene
from graph.ranking.timing import BLAME
from graph.records.services import Dependency
from graph.records.signals import Alert, Change
from graph.records.topology import Topology

# An alert as evidence against its own service, and the same when its metrics show nothing.
_ALERT = 0.55
_ALERT_WITHOUT_TRACE = 0.25
# How much of a symptom is written off when a dependency accounts for it.
_INHERITED = 0.85
# What a sick service keeps of its score when no known path leads to it.
_OFF_PATH = 0.35

_PLACES = {
    "node": ("node", "nodename", "node_name", "kubernetes_node", "k8s_node_name", "host", "hostname",
             "host_name", "kubernetes_io_hostname"),
    "zone": ("zone", "availability_zone", "az", "cloud_availability_zone",
             "topology_kubernetes_io_zone", "label_topology_kubernetes_io_zone"),
}  # fmt: skip


@dataclass
class Candidate:
    name: str
    shown: float = 0.0
    """How clear its symptoms are."""
    own: float = 0.0
    """The part of them that no dependency accounts for."""
    direct: float = 0.0
    """The part that cannot be inherited: down, CPU, memory."""
    blames: str | None = None
    """The dependency, node or zone that best accounts for its symptoms."""
    shared: float = 0.0
    """How strongly the otherwise unexplained symptoms of its dependents point at it."""
    dependents: tuple[str, ...] = ()
    """Those that show symptoms."""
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
    places = _places(scene, showing)
    _credit_silent_causes(scene, [*found.values(), *places], showing, above)
    total = sum(candidate.shown for candidate in showing.values()) or 1.0
    for name, candidate in found.items():
        symptoms = sum(showing[victim].shown for victim in sorted(candidate.victims)) / total
        explained = 0.2 + 0.4 * scene.coverage(name) + 0.4 * symptoms
        position = scene.trail(name) ** 0.5 or _OFF_PATH
        evidence = max(candidate.own, candidate.shared) + 0.5 * candidate.direct + candidate.change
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
    return Candidate(name, shown=shown, own=shown, direct=direct if direct >= SICK else 0.0)


def _alert(scene: Scene, name: str) -> float:
    if name not in scene.alerting:
        return 0.0
    reading = scene.reading(name)
    return _ALERT_WITHOUT_TRACE if reading.state == "healthy" or reading.symptoms else _ALERT


def _discount_victims(scene: Scene, showing: Mapping[str, Candidate]) -> Topology:
    """Write off what each service has from its dependencies. Returns the links that faults took."""
    links = [
        Dependency(caller=name, callee=callee)
        for name in showing
        for callee in scene.next_below(name)
        if callee in showing
    ]
    spread = Topology(showing, links)
    cycle = {name: i for i, members in enumerate(spread.components) for name in members}
    for name, candidate in showing.items():
        reading = scene.reading(name)
        parts = {kind: reading.strength(kind) for kind in ("errors", "latency")}
        parts["alerting"] = _alert(scene, name)
        inherited = dict.fromkeys(parts, 0.0)
        most = 0.0
        for callee in spread.callees[name]:
            if callee in scene.case.ruled_out:
                continue
            link = scene.next_below(name)[callee]
            # In a cycle everyone could blame the next, so only a worse or earlier one is blamed.
            if cycle[callee] == cycle[name] and _badness(scene, callee) <= _badness(scene, name):
                continue
            for kind, part in parts.items():
                share = link * _accounts_for(kind, reading, scene, showing[callee])
                inherited[kind] = max(inherited[kind], share)
                if share >= 0.4 and share * part * showing[callee].shown > most:
                    most, candidate.blames = share * part * showing[callee].shown, callee
        left = max(part * (1 - _INHERITED * inherited[kind]) for kind, part in parts.items())
        # A caller that waits on a slow dependency piles up requests, and memory with them.
        candidate.direct *= 1 - 0.5 * max(inherited["latency"], inherited["errors"])
        candidate.own = max(left, candidate.direct)
        if candidate.own > 0.7 * candidate.shown:
            candidate.blames = None
    return spread


def _badness(scene: Scene, name: str) -> tuple[float, float]:
    signs = scene.reading(name).signs.values()
    return -scene.onset_of(name).at, max((sign.shift.excess for sign in signs), default=0.0)


def _accounts_for(kind: str, caller: Reading, scene: Scene, callee: Candidate) -> float:
    """From 0 to 1: how fully the callee's trouble would produce this symptom in its caller."""
    theirs = scene.reading(callee.name)
    clear = min(1.0, callee.shown / 0.5)
    if kind == "alerting" or not theirs.symptoms or theirs.strength("down"):
        return clear
    if kind not in caller.signs:
        return 0.0
    if kind not in theirs.measured:
        return clear * (1.0 if callee.name in scene.alerting else 0.8)
    share = 0.0
    if kind in theirs.signs:
        # A request may call a dependency several times, so a part of the rise is enough.
        size = theirs.signs[kind].rise / max(caller.signs[kind].rise, 1e-9)
        share = min(1.0, size / 0.25) * min(1.0, theirs.strength(kind) / 0.4)
    if kind == "errors" and "latency" in theirs.symptoms:
        # Timeouts: the callee now takes about as long as the caller's whole answer.
        answer = caller.shifts.get(theirs.signs["latency"].metric)
        allowed = answer.level if answer and answer.level else scene.case.limits.latency_seconds
        share = max(share, clear * min(1.0, theirs.signs["latency"].rise / (0.5 * allowed)))
    if kind == "latency" and "errors" in theirs.symptoms:
        # Retries.
        share = max(share, clear * (0.9 if "errors" in caller.symptoms else 0.5))
    return share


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
    alone = 0.2 * share * unexplained[-1]
    healthy = scene.state(name) == "healthy"
    candidate.shared = max(together * (0.8 if healthy else 1.0), alone * (0.5 if healthy else 1.0))


def _unexplained(scene: Scene, caller: Candidate, but_for: str) -> float:
    if caller.name in scene.alerting:
        left = 1.0 if caller.blames in (None, but_for) else caller.own / caller.shown / 2
    else:
        left = caller.own
    return left * (1 - caller.direct)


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
    kinds = {label: kind for kind, labels in _PLACES.items() for label in labels}
    for alert in scene.alerts:
        named = {
            value: kinds[label]
            for key, value in alert.labels.items()
            if value and (label := key.replace(".", "_").replace("/", "_").lower()) in kinds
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
