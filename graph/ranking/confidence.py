"""How sure the ranker is of each suspect, and which have the evidence to act on."""

from collections.abc import Sequence
from typing import NamedTuple

from graph.ranking import weights as w
from graph.ranking.candidate import Candidate
from graph.ranking.detectors.checks import still_due, untested_below
from graph.ranking.findings import REQUESTS
from graph.ranking.scene import Scene
from graph.ranking.score import Scored
from graph.ranking.timing import closeness
from graph.records.diagnosis import Strength

_RESOURCES = (
    "cpu",
    "memory",
    "cpu_saturation",
    "memory_leak",
    "out_of_memory",
    "disk_full",
    "node",
)
_ANY_RELEASE = ("cpu", "memory")


class Confidence(NamedTuple):
    strength: Strength
    cause: bool


def assess(scene: Scene, ranked: Sequence[Scored]) -> list[Confidence]:
    """Judge each candidate. Only the first, and those independent of it, can be causes."""
    found: list[Confidence] = []
    causes: list[Candidate] = []
    everyone = [one.candidate for one in ranked]
    for candidate, score in ranked:
        strength: Strength = "weak"
        if not found or (causes and all(_apart(scene, candidate, cause) for cause in causes)):
            rivals = [
                points
                for other, points in ranked
                if other is not candidate and not _apart(scene, other, candidate)
                if other.blames != candidate.name or points * w.ABOVE_VICTIM < score
            ]
            lead = score / max(rivals, default=1e-9)
            strength = _strength(scene, candidate, lead)
        doubted = strength != "weak" and bool(
            strays_beside(scene, candidate) or rival_changes(scene, candidate, everyone)
        )
        unproven = _rests_on_alerts(scene, candidate) or wrong_answer_from(scene, candidate)
        if strength == "strong" and (doubted or unproven or changed_beside(scene, candidate)):
            strength = "moderate"
        if told := bool(candidate.of_kind("told")):
            strength = "moderate"
        if strength != "weak":
            causes.append(candidate)
        cause = strength != "weak" and not doubted and _actionable(scene, candidate, strength)
        found.append(Confidence(strength, cause or told))
    return found


def awaits_checks(scene: Scene, causes: Sequence[Candidate]) -> bool:
    """Tell whether to wait a moment for checks, rather than page someone on timing alone."""
    return still_due(scene) and not any(c.failed or c.name in scene.sick for c in causes)


def unseen_dependencies(scene: Scene, candidate: Candidate) -> list[str]:
    """Return the dependencies that could have its symptom unseen, and pass it on."""
    symptoms = {"errors", "latency"}.intersection(scene.condition(candidate.name).symptoms[:1])
    return [
        callee
        for callee in scene.callees(candidate.name)
        if callee not in scene.showing
        and callee not in scene.case.ruled_out
        and (scene.state(callee) != "healthy" or not symptoms <= scene.condition(callee).measured)
    ]


def _apart(scene: Scene, one: Candidate, other: Candidate) -> bool:
    """Tell whether `one` is a fault of its own, and not another account of the same symptoms."""
    if one.blames or one.name in other.victims or other.name in one.victims:
        return False
    if any(name in scene.alerting for name in one.victims - other.victims):
        return True
    # Under the same alerts, like symptoms may be one fault seen through a link that we lack.
    if not scene.on_path(one.name) or min(map(_own_trouble, (one, other))) < w.FAIR:
        return False
    if scene.is_late(one.name) and one.name not in scene.alerting:
        return False
    if one.change >= w.FAIR:
        return not set(one.changes) & set(other.changes)
    if _is_faint_trace(scene, one) or _is_faint_trace(scene, other):
        return False
    first, second = (scene.condition(c.name).symptoms[:1] for c in (one, other))
    distinct = first != second or len(one.victims - other.victims) > 1
    return one.direct >= w.CLEAR or (distinct and min(one.own, other.own) >= w.PLAIN)


def _is_faint_trace(scene: Scene, candidate: Candidate) -> bool:
    """Tell whether only some odd traces speak for it. Every system has a few such at any time."""
    shown = scene.condition(candidate.name).shown
    return bool(shown) and all(one.trace and one.strength < w.PLAIN for one in shown)


def _own_trouble(candidate: Candidate) -> float:
    changed = min(candidate.own, candidate.change)
    return max(candidate.own * candidate.impact, candidate.direct, changed)


def _strength(scene: Scene, candidate: Candidate, lead: float) -> Strength:
    name = candidate.name
    if not (candidate.place or scene.on_path(name)) or not _hurts(scene, candidate):
        return "weak"
    if candidate.blames and not candidate.place:
        return "weak"
    if _only_fails_checks(scene, candidate):
        located = candidate.change >= w.FAIR and not untested_below(scene, name)
        return "strong" if located and lead >= w.STRONG_LEAD else "moderate"
    measured = candidate.own * candidate.impact**0.5 if name in scene.sick else 0.0
    measured = max(measured, candidate.direct)
    if lead < w.FAIR_LEAD:
        # A service this plainly at fault is worth acting on even if another is too.
        return "moderate" if measured >= w.PLAIN and lead >= 1 else "weak"
    changed = candidate.change if candidate.changes else 0.0
    # Something besides the symptom itself must say that the fault is here and not further down.
    located = (
        changed >= w.FAIR or candidate.direct >= w.FAIR or not _could_be_deeper(scene, candidate)
    )
    felt = len(candidate.victims) > 1 or name in scene.alerting
    if lead >= w.STRONG_LEAD and (
        (measured >= w.CLEAR and located and (felt or candidate.direct >= w.CLEAR))
        or (changed >= w.CLEAR and candidate.own >= w.FAIR and len(candidate.victims) > 1)
        or candidate.shared >= w.MANY_TOGETHER
    ):
        placed = candidate.changes and candidate.changes[0] != scene.lone_flag
        return "moderate" if scene.unplaced_flags and not placed else "strong"
    if max(measured, changed, candidate.shared) >= w.FAIR:
        return "moderate"
    return "moderate" if candidate.own >= w.FAIR and len(candidate.victims) > 1 else "weak"


def strays_beside(scene: Scene, candidate: Candidate) -> list[str]:
    """Return those on no known path that fell sick with it, if only symptoms speak for it.

    The graph may lack the link through which one of them hurts it.
    """
    name = candidate.name
    if max(candidate.direct, candidate.shared) >= w.FAIR or candidate.changes or candidate.failed:
        return []
    symptom = scene.condition(name).symptoms[:1]
    strays = [
        other
        for other in scene.sick
        if not scene.on_path(other)
        if (theirs := scene.condition(other)).symptoms[:1] == symptom
        or (
            scene.in_step(name, other)
            and (theirs.disabled or theirs.strength(*REQUESTS) >= w.CLEAR)
        )
    ]
    above = scene.topology.above(name) if strays else {}
    return [other for other in strays if other not in above]


def rival_changes(
    scene: Scene, candidate: Candidate, ranked: Sequence[Candidate]
) -> list[Candidate]:
    """Return those whose change fits as well, if only an alert's time points at its own.

    Alerts are late by an unknown time, so being nearer to one settles nothing.
    """
    if not candidate.changes or scene.onset.step or candidate.failed or candidate.direct >= w.FAIR:
        return []
    return [
        other
        for other in ranked
        if set(other.changes) - set(candidate.changes)
        if w.CHANGE_KINDS[other.changes[0].kind] >= w.TIGHT
        if other.fit >= w.AS_PLAUSIBLE * candidate.fit and not _apart(scene, other, candidate)
    ]


def wrong_answer_from(scene: Scene, candidate: Candidate) -> str | None:
    """Return the dependency whose answer came last, if all its own trouble follows that answer."""
    own = [one for one in scene.condition(candidate.name).shown if one.scope == "own"]
    return own[0].after if own and all(one.after for one in own) else None


def changed_beside(scene: Scene, candidate: Candidate) -> list[str]:
    """Return the others that changed as the trouble began, if its series alone speak for it.

    A canary serves so few requests that its service can look healthy while its callers suffer, and
    every new pod is busy for a while.
    """
    name = candidate.name
    shown = scene.condition(name).shown
    if candidate.failed or any(
        one.kind not in _ANY_RELEASE and one.scope == "own" for one in shown
    ):
        return []
    onset = scene.onset_of(name)
    changed = [
        other
        for other, changes in scene.changes.items()
        if other != name and scene.on_path(other) and other not in scene.case.ruled_out
        if any(closeness(one, onset) >= w.FAIR for one in changes if one not in candidate.changes)
    ]
    if len(changed) > 1:
        return changed
    below = scene.topology.below(name) if changed else {}
    return [other for other in changed if other in below or _is_strained(scene, other, candidate)]


def _is_strained(scene: Scene, name: str, cause: Candidate) -> bool:
    return name in scene.sick and (name not in cause.victims or scene.condition(name).own >= w.SICK)


def _rests_on_alerts(scene: Scene, candidate: Candidate) -> bool:
    """Tell whether no measurement or check shows its trouble, nor many dependents together."""
    shown = scene.condition(candidate.name).shown
    if shown and not candidate.failed and all(f.stated and f.strength < w.CLEAR for f in shown):
        return True  # The objects only suggest it.
    measured = scene.condition(candidate.name).is_measured_sick or candidate.failed
    return not measured and (bool(candidate.changes) or candidate.shared < w.MANY_TOGETHER)


def _hurts(scene: Scene, candidate: Candidate) -> bool:
    """Tell whether there is more to it than a warm-up, or a busy resource that nobody feels."""
    shown = scene.condition(candidate.name).shown
    if shown and all(finding.warm_up for finding in shown):
        return False
    if not shown or candidate.name in scene.alerting or candidate.failed or not scene.alerting:
        return True
    if any(finding.disabling or finding.kind not in _RESOURCES for finding in shown):
        return True
    others = candidate.victims - {candidate.name}
    return any(scene.condition(victim).state != "healthy" for victim in others)


def _only_fails_checks(scene: Scene, candidate: Candidate) -> bool:
    return bool(candidate.failed) and not candidate.blames and candidate.name not in scene.sick


def _could_be_deeper(scene: Scene, candidate: Candidate) -> bool:
    """Tell whether more than a third of its dependencies could be at fault unseen."""
    return 3 * _open_questions(scene, candidate) > len(scene.callees(candidate.name))


def _open_questions(scene: Scene, candidate: Candidate) -> int:
    """Count the dependencies that could be at fault unseen."""
    open_questions = 0
    for callee in unseen_dependencies(scene, candidate):
        callers = scene.callers(callee)
        requests = scene.condition(callee).anomalies.get("requests")
        unused = requests is not None and not requests.normal
        # If most of those who use it are fine, so is it.
        vouched_for = len(callers) > w.HUB and 2 * sum(c in scene.showing for c in callers) < len(
            callers
        )
        open_questions += not (unused or vouched_for)
    return open_questions


def _actionable(scene: Scene, candidate: Candidate, strength: Strength) -> bool:
    # Failing dependents show that the fault is at or below a service, which may be sick from below.
    silent = candidate.shared >= w.FAIR and (candidate.place or candidate.name not in scene.sick)
    if candidate.changes or silent or candidate.direct >= w.FAIR:
        return True
    if _only_fails_checks(scene, candidate):
        return not untested_below(scene, candidate.name)
    if any(
        finding.mechanism or finding.burdens for finding in scene.condition(candidate.name).shown
    ):
        return True
    unsure = candidate.name in scene.sick and strength != "strong"
    if _could_be_deeper(scene, candidate) or (unsure and _open_questions(scene, candidate)):
        return False
    # Requests stuck in a dependency are not counted until they end, so it looks idle at first.
    return "latency" not in scene.condition(candidate.name).symptoms or not any(
        scene.state(callee) == "idle" and scene.condition(callee).anomalies["requests"].normal
        for callee in scene.callees(candidate.name)
    )
