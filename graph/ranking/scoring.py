"""How the terms add up to a score for each candidate."""

import math
from collections import defaultdict

from graph.ranking.candidate import Candidate
from graph.ranking.checks import OLD_CHANGE, last_change, weigh_checks
from graph.ranking.scene import Scene
from graph.ranking.silent import credit_silent_causes, shared_places, weigh_dependents
from graph.ranking.timing import BLAME
from graph.ranking.victims import discount_victims, impact, lines_above, weigh_symptoms

# What a sick service keeps of its score when no known path leads to it.
_OFF_PATH = 0.5
# How much of a score depends on the symptoms that stand in a line above the candidate.
_MASS = 0.5
# What a flag keeps of its weight when only its timing ties it to a service.
_BY_TIMING = 0.75
# What a change keeps of its weight on an untested dependency of a service that fails a check.
_UNTESTED = 0.5


def score_candidates(scene: Scene) -> list[Candidate]:
    """Every service with anything for or against it, best first."""
    found = {name: weigh_symptoms(scene, name) for name in sorted(scene.showing)}
    spread = discount_victims(scene, found)
    showing = dict(found)
    for name in scene.faint:
        if scene.on_path(name) and name not in showing:
            signs = scene.reading(name).signs
            found[name] = Candidate(
                name, own=scene.reading(name).strength(*signs), impact=impact(scene, name)
            )
    for name in showing:
        for callee in scene.callees(name):
            found.setdefault(callee, Candidate(callee))
    for name in scene.changes:
        if scene.on_path(name):
            found.setdefault(name, Candidate(name))
    weigh_checks(scene, found)
    above = defaultdict(list)
    for name in showing:
        for callee in scene.next_below(name):
            if callee in found:
                above[callee].append(name)
    lines = lines_above(spread, showing)
    for name, candidate in found.items():
        heads = [name] if name in showing else above[name]
        candidate.victims = candidate.victims.union(*(lines[head] for head in heads))
        weigh_dependents(scene, candidate, showing)
        _weigh_changes(scene, candidate, [showing[caller] for caller in above[name]])
    for candidate in showing.values():
        if candidate.choices:
            # The wait may be at either end of the link.
            candidate.own *= 0.5
    places = shared_places(scene, showing)
    credit_silent_causes(scene, [*found.values(), *places], showing, above)
    weights = {
        name: c.shown * c.impact + 0.5 * (name in scene.alerting) for name, c in showing.items()
    }
    mass = {name: math.fsum(weights.get(v, 0.0) for v in c.victims) for name, c in found.items()}
    most = max(mass.values(), default=0.0) or 1.0
    for name, candidate in found.items():
        evidence = max(candidate.own * candidate.impact, candidate.shared)
        evidence += 0.5 * candidate.direct + candidate.change + candidate.failed
        candidate.score = (
            evidence * _position(scene, name) * (1 - _MASS + _MASS * mass[name] / most)
        )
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


def _position(scene: Scene, name: str) -> float:
    """From 0 to 1: how well its place in the graph accounts for the alerts."""
    if scene.on_path(name):
        return (0.3 + 0.7 * scene.coverage(name)) * math.sqrt(scene.trail(name))
    # The graph may lack an edge. That is likelier if it fell sick when the others did.
    onset = scene.onset_of(name)
    together = onset.step is not None and abs(onset.at - scene.onset.at) <= 2 * onset.step
    return _OFF_PATH if together else _OFF_PATH / 3


def _at_the_root(scene: Scene, candidate: Candidate) -> bool:
    troubled = (candidate.shown and not candidate.blames) or candidate.shared >= 0.5
    return bool(troubled) and scene.on_path(candidate.name)


def _weigh_changes(scene: Scene, candidate: Candidate, above: list[Candidate]) -> None:
    name = candidate.name
    flag = scene.lone_flag if _at_the_root(scene, candidate) else None
    unseen = candidate.failed and not candidate.blames and name not in scene.sick
    last = last_change(scene, name) if unseen else None
    if name not in scene.changes and not flag and not last:
        return
    # A start seen in metrics beats an alert's time, and the service's own beats the incident's.
    own = scene.onset_of(name)
    onsets = [onset for onset in (own, scene.onset) if onset.step][:1] or [own, scene.onset]
    weighed = [
        (max(o.weigh(change) for o in onsets), change) for change in scene.changes.get(name, ())
    ]
    if flag:
        weighed.append((_BY_TIMING * max(o.weigh(flag) for o in onsets), flag))
    if last and all(weight < BLAME for weight, _ in weighed):
        weighed = [(OLD_CHANGE, last)]
    weighed.sort(key=lambda pair: -pair[0])
    candidate.closeness = weighed[0][0]
    # Of several changes to one flag, or several deploys, only the likeliest can be undone.
    likeliest = {(c.kind, c.target): c for weight, c in reversed(weighed) if weight >= BLAME}
    candidate.changes = tuple(change for _, change in weighed if change in likeliest.values())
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
    plausible = max(plausible, candidate.failed, _UNTESTED * candidate.untested)
    candidate.change = candidate.closeness * plausible
