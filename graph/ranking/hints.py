"""A responder's word that a service is the cause. It goes first, but it is no measurement."""

from collections.abc import Sequence

from graph.ranking import weights as w
from graph.ranking.candidate import Candidate
from graph.ranking.findings import Finding
from graph.ranking.scene import Scene
from graph.ranking.score import Scored
from graph.records.diagnosis import Case, Hint


def named_cause(case: Case) -> Hint | None:
    """Return the last such word that nobody has since ruled out."""
    said = (one for one in reversed(case.hints) if not one.caller)
    return next((one for one in said if one.service not in case.ruled_out), None)


def heeded(scene: Scene, ranked: Sequence[Scored]) -> list[Scored]:
    """Put the service that a responder named first."""
    if not (hint := named_cause(scene.case)):
        return list(ranked)
    name = hint.service
    known = next((one.candidate for one in ranked if one.candidate.name == name), Candidate(name))
    told = Finding(name, "told", w.FAIR, f"{hint.by} says that it is the cause", "circumstantial")
    others = [one for one in ranked if one.candidate is not known]
    lead = w.STRONG_LEAD * max((one.score for one in ranked), default=w.FAIR)
    return [Scored(known.with_finding(told), lead), *others]
