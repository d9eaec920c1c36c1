"""Failed checks as evidence. A wrong answer passes through services whose metrics stay healthy."""

from collections.abc import Sequence

from graph.ranking.candidate import INHERITED, Candidate
from graph.ranking.scene import Scene
from graph.ranking.timing import touched
from graph.records.signals import Change

OLD_CHANGE = 0.3
"""The weight of the last change to a service that fails a check, however long ago it was made."""


def weigh_checks(scene: Scene, found: dict[str, Candidate]) -> None:
    """Blame the deepest failure, and write off what it explains above it."""
    failing = [name for name in scene.failing if name not in scene.case.ruled_out]
    troubled = {*failing, *scene.sick} - scene.case.ruled_out
    for name in failing:
        candidate = found.setdefault(name, Candidate(name))
        if name in scene.sick:
            # The metrics have already said how much of its trouble is its own.
            candidate.failed = candidate.own / candidate.shown
            if _deepest(scene, name, set(failing)):
                candidate.failed = min(candidate.failed, 1 - INHERITED)
        elif deeper := _deepest(scene, name, troubled):
            candidate.failed, candidate.blames = 1 - INHERITED, deeper
        else:
            candidate.failed, candidate.blames = 1.0, None
    roots = {name for name in failing if not found[name].blames}
    for name in {*scene.alerting, *failing}.difference(scene.sick) if roots else ():
        if root := _deepest(scene, name, roots):
            victim = found[name]
            victim.own = min(victim.own, victim.shown * (1 - INHERITED))
            victim.blames = root
            found[root].victims |= {root, name}
    for name in roots.difference(scene.sick):
        for other in untested_below(scene, name):
            found[other].untested = True


def untested_below(scene: Scene, name: str) -> list[str]:
    """Dependencies that changed lately, with no check to say that the fault is not theirs."""
    tested = {one.service for one in scene.observations if one.outcome in ("passed", "failed")}
    return [
        other
        for other in scene.topology.below(name)
        if other in scene.changes and other not in tested and other not in scene.case.ruled_out
    ]


def awaited(scene: Scene, causes: Sequence[Candidate]) -> bool:
    """Whether to wait a moment for checks, rather than page someone on timing alone."""
    coming = any(
        one.outcome == "due" or (one.stale and one.outcome == "failed")
        for one in scene.case.observations
    )
    return coming and not any(cause.failed or cause.name in scene.sick for cause in causes)


def last_change(scene: Scene, name: str) -> Change | None:
    """People report wrong answers long after they begin, so the report's time clears nothing."""
    earlier = [
        change
        for change in scene.case.changes
        if change.kind in ("deploy", "flag", "config") and change.proposal is None
        if change.at.timestamp() <= scene.alerted and name in touched(change, scene.case.catalogue)
    ]
    return max(earlier, key=lambda change: (change.at, change.id), default=None)


def _deepest(scene: Scene, name: str, among: set[str]) -> str | None:
    """Members of one cycle do not excuse each other."""
    below, above = scene.topology.below(name), scene.topology.above(name)
    deeper = [other for other in among if other in below and other not in above]
    return max(deeper, key=lambda other: (below[other], other), default=None)
