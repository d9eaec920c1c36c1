"""The score: the evidence against a candidate, times how well its position explains the alerts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from graph.ranking import weights as w
from graph.ranking.candidate import Candidate
from graph.ranking.scene import Scene


class Scored(NamedTuple):
    candidate: Candidate
    score: float


def score(
    scene: Scene, services: Mapping[str, Candidate], places: Sequence[Candidate]
) -> list[Scored]:
    """Score and order the candidates, best first."""
    weights = {
        name: services[name].shown * services[name].impact + w.ALERT_MASS * (name in scene.alerting)
        for name in scene.showing
    }
    mass = {n: math.fsum(weights.get(v, 0.0) for v in c.victims) for n, c in services.items()}
    most = max(mass.values(), default=0.0) or 1.0
    scored = {
        name: Scored(
            one, _evidence(one) * _position(scene, name) * (1 - w.MASS + w.MASS * mass[name] / most)
        )
        for name, one in services.items()
    }
    for place in places:
        coverage = len(place.place.alerts if place.place else ()) / len(scene.alerts)
        points = place.shared * (w.LEAST_PLACE_COVERAGE + (1 - w.LEAST_PLACE_COVERAGE) * coverage)
        if known := scored.get(place.name):
            also = known.candidate
            findings = (*place.findings, *also.of_kind("change"))
            place = replace(
                also, findings=findings, place=place.place, victims=place.victims | also.victims
            )
            points += known.score
        scored[place.name] = Scored(place, points)

    for one in list(scored.values()):
        _lift_above(scored, one)

    def order(one: Scored) -> tuple[float, bool, float, str]:
        name = one.candidate.name
        return -round(one.score, 3), name not in scene.case.precedents, -round(one.score, 9), name

    return sorted((one for one in scored.values() if one.score > 0), key=order)


def _lift_above(scored: dict[str, Scored], victim: Scored) -> None:
    """Raise the score of what explains a victim above the victim's own."""
    lifted = {victim.candidate.name}
    while (name := victim.candidate.blames) in scored and name not in lifted:
        lifted.add(name)
        cause = scored[name]
        victim = scored[name] = cause._replace(
            score=max(cause.score, victim.score * w.ABOVE_VICTIM)
        )


def _evidence(candidate: Candidate) -> float:
    trouble = max(candidate.own * candidate.impact, candidate.shared)
    return trouble + w.DIRECT * candidate.direct + candidate.change + candidate.failed


def _position(scene: Scene, name: str) -> float:
    """Rate, from 0 to 1, how well its place in the graph accounts for the alerts."""
    if scene.on_path(name):
        coverage = w.LEAST_COVERAGE + (1 - w.LEAST_COVERAGE) * scene.coverage(name)
        late = name not in scene.alerting and scene.is_late(name)
        return coverage * math.sqrt(scene.trail(name)) * (w.LATE if late else 1.0)
    onset = scene.onset_of(name)
    together = onset.step is not None and abs(onset.at - scene.onset.at) <= 2 * onset.step
    together |= any(one.stated and one.strength >= w.CLEAR for one in scene.condition(name).shown)
    return w.OFF_PATH if together else w.OFF_PATH_APART
