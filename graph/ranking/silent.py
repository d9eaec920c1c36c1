"""Causes that show nothing themselves: a shared dependency, a slow link, a node or a zone."""

import math
from collections.abc import Mapping

from graph.ranking.candidate import INHERITED, Candidate
from graph.ranking.places import places_of
from graph.ranking.readings import SICK
from graph.ranking.scene import Scene

_DELAY = 0.8


def weigh_dependents(scene: Scene, candidate: Candidate, showing: Mapping[str, Candidate]) -> None:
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
        # Either would hurt all its dependents in the same way.
        kinds = [set(found) for c in candidate.dependents if (found := scene.reading(c).symptoms)]
        alike = not kinds or set.intersection(*kinds)
        together, alone = (
            together * (0.85 if alerting else 0.6) * (1 if alike else 0.3),
            alone * 0.5,
        )
    candidate.shared = max(together, alone, _delay(scene, candidate, showing))
    if candidate.shown:
        candidate.shared *= candidate.own / candidate.shown


def shared_places(scene: Scene, showing: Mapping[str, Candidate]) -> list[Candidate]:
    """Nodes and zones on which several services alert that have no other reason to."""
    found: dict[str, Candidate] = {}
    for alert in scene.alerts:
        for value, kind in sorted(places_of(alert).items()):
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


def credit_silent_causes(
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
        victim.own = max(victim.own * (1 - INHERITED * weight), victim.direct * (1 - weight / 2))
        victim.change *= 1 - INHERITED * cause.shared
        if weight >= 0.45:
            victim.blames = victim.blames or cause.name


def _delay(scene: Scene, candidate: Candidate, showing: Mapping[str, Candidate]) -> float:
    """Network delay shows only at the callers: they wait, and no dependency of theirs is slow."""
    if (
        scene.reading(candidate.name).timed_by_callers
        or "latency" in scene.reading(candidate.name).symptoms
    ):
        return 0.0
    waiting = [showing[name] for name in candidate.dependents if showing[name].choices]
    candidate.delayed = tuple(caller.name for caller in waiting)
    waited = sum(caller.own * caller.impact / math.sqrt(caller.choices) for caller in waiting)
    busy = sum(scene.state(name) != "idle" for name in scene.callers(candidate.name))
    return min(1.0, _DELAY * waited * (len(candidate.dependents) / max(busy, 1)) ** 0.5)


def _unexplained(scene: Scene, caller: Candidate, but_for: str) -> float:
    left = caller.shown if caller.blames == but_for else caller.own
    if caller.name in scene.alerting:
        left = (left / caller.shown) ** 2
    return left * caller.impact * (1 - caller.direct)
