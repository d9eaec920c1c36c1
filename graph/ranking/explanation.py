"""The explanation: the findings that made a score, in the words that a card shows."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import pairwise

from graph.ranking import weights as w
from graph.ranking.candidate import Candidate
from graph.ranking.confidence import (
    changed_beside,
    rival_changes,
    strays_beside,
    unseen_dependencies,
    wrong_answer_from,
)
from graph.ranking.detectors.changes import alibi, dated
from graph.ranking.detectors.checks import untested_below
from graph.ranking.detectors.neighbours import dependents_text
from graph.ranking.findings import REQUESTS
from graph.ranking.mechanisms import MechanismAccount
from graph.ranking.scene import Scene
from graph.ranking.timing import closeness
from graph.records.diagnosis import Reason
from graph.records.signals import Alert, Change, tally
from graph.records.time import format_duration
from graph.text import count, format_list

_VERBS = {
    "node": "is in trouble",
    "image_pull": "cannot pull its image",
    "missing_config": "lacks its configuration",
    "admission": "has its pods refused",
    "disk_full": "has a full volume",
    "memory_leak": "leaks memory",
    "out_of_memory": "is killed for memory",
    "crash_loop": "keeps crashing",
    "unschedulable": "has pods that fit on no node",
    "routing": "has a wrong address, port or selector",
    "credentials": "has bad credentials",
    "probe_failing": "fails its probes",
    "unavailable": "has no ready replica",
    "down": "is not answering",
    "flood": "floods it with calls",
    "overload": "is overloaded",
    "cpu_saturation": "is at its CPU limit",
    "unanswered": "is not reached by calls",
    "network": "is slow to reach",
    "errors": "fails requests",
    "failing": "fails requests",
    "latency": "is slow",
    "own_time": "is slow",
    "skipping": "leaves work undone",
    "erring": "logs new errors",
    "logged": "logs new errors",
    "accused": "fails requests",
    "silent": "has gone quiet in its logs",
    "stopped": "has gone quiet in its logs",
    "shortage": "is short of replicas",
    "contention": "has an exhausted pool",
    "stalled": "is not keeping up with it",
    "backlog": "has a backlog",
    "traffic_drop": "has stopped sending",
    "starved": "gets far fewer requests",
    "cpu": "is using far more CPU",
    "memory": "is using far more memory",
    "named": "is off its usual level",
}
"""Each kind of finding in a few words, the most telling first."""


def explained(scene: Scene, candidate: Candidate) -> Sequence[Alert]:
    if candidate.place:
        return candidate.place.alerts
    above = set(scene.entries_above(candidate.name))
    return [alert for alert in scene.alerts if alert.service in above]


def headline(scene: Scene, candidate: Candidate, account: MechanismAccount) -> str:
    """Say what happened, with its numbers, to follow the candidate's name."""
    told = [one.text for one in candidate.of_kind("told")]
    if told and candidate.name not in scene.sick and not candidate.changes:
        return told[0]
    return "; ".join([_happened(scene, candidate, account), *told])


def _happened(scene: Scene, candidate: Candidate, account: MechanismAccount) -> str:
    name, finding = candidate.name, account.finding
    if candidate.place and not finding:
        return candidate.of_kind("place")[0].text
    if candidate.blames and not finding:
        return _excuse(scene, name, candidate.blames)
    changed = [one.text for one in candidate.blamed[:1]]
    if candidate.failed and name not in scene.sick:
        return ", with ".join([f"fails the check {scene.failing[name][0].check}", *changed])
    if finding:
        felt = [one.text for one in scene.condition(name).shown if one.kind in REQUESTS]
        felt = felt[:1] if finding.kind in ("cpu", "cpu_saturation", "contention") else []
        felt += [one.text for one in candidate.of_kind("place")]
        return "; ".join([finding.text, *felt, *(() if finding.change else changed)])
    if name in scene.sick:
        shown = scene.condition(name).shown
        warming = all(one.warm_up for one in shown)
        doubt = ", which may be only its new pods warming up" if warming else ""
        return "; ".join([*changed, _measurements(scene, name)[0] + doubt])
    if changed:
        return changed[0]
    if name in scene.alerting:
        if scene.condition(name).state == "healthy":
            return f"{_trouble(scene, name)}, but its metrics look normal"
        return f"{_trouble(scene, name)}, and no dependency explains it"
    if delays := candidate.of_kind("delay"):
        return delays[0].text
    if len(candidate.dependents) > 1 and candidate.shared >= candidate.own:
        return f"raises no alert itself, but {_dependents(scene, candidate)}"
    if faint := scene.condition(name).findings:
        return f"{next(iter(faint.values())).text}, which may be noise"
    if candidate.dependents:
        return f"raises no alert itself, but {candidate.dependents[0]} depends on it"
    return dated(scene, scene.changes[name][0], name) if name in scene.changes else "shows nothing"


def _excuse(scene: Scene, name: str, other: str) -> str:
    """Say why a service is more likely a victim."""
    mine = _trouble(scene, name)
    if other in scene.failing and name not in scene.sick:
        return f"{mine}, but its dependency {other} fails the check {scene.failing[other][0].check}"
    if other in scene.seen.nodes and other in scene.sick:
        return f"{mine}, but it runs on {other}, which is in trouble"
    if other not in scene.next_below(name) and not (name in scene.failing and other in scene.sick):
        return f"{mine}, like the other services on {other}"
    if against := [one for one in scene.condition(other).shown if name in one.burdens]:
        return f"{mine}, but {other} {_VERBS[against[0].kind]}"
    if other not in scene.showing:
        return f"{mine}, but its dependency {other} would explain that"
    theirs = _trouble(scene, other)
    return f"{mine}, but its dependency {other} {theirs}{' too' if mine == theirs else ''}"


def reasons(scene: Scene, candidate: Candidate, ranked: Sequence[Candidate]) -> Iterator[Reason]:
    name = candidate.name
    alerts = explained(scene, candidate)
    yield from (Reason(term="responder", text=one.text) for one in candidate.of_kind("told"))
    yield from _told_links(scene, name)
    yield from _checks(scene, candidate)
    if alerts:
        yield Reason(
            term="coverage",
            text=f"explains {tally(alerts):,} of {count(tally(scene.alerts), 'alert')}",
            services=tuple(sorted({alert.service for alert in alerts if alert.service})),
        )
    elif scene.alerting:
        yield Reason(term="coverage", text="no known path leads to it", supports=False)
    if candidate.place:
        text = f"{format_list(candidate.dependents, 3)} share this {candidate.place.kind}"
        yield Reason(term="place", text=text, services=candidate.dependents)
    elif name in scene.seen.nodes:
        yield from _health(scene, name)
        if hurt := candidate.dependents:
            text = f"it runs pods of {format_list(hurt, 3)}, also in trouble"
            yield Reason(term="place", text=text, services=hurt)
    else:
        yield from _health(scene, name)
        yield from _dependencies(scene, candidate)
        if len(scene.callers(name)) > 1 and (name in scene.sick or not candidate.failed):
            yield Reason(
                term="dependents",
                text=_dependents(scene, candidate),
                supports=2 * len(candidate.dependents) >= len(scene.callers(name)),
                services=candidate.dependents,
            )
    for finding in candidate.blamed[:3]:
        yield Reason(term="change", text=finding.text, services=(name,))
    if scene.lone_flag and scene.lone_flag in candidate.changes:
        text = f"only its timing points at {scene.lone_flag.target}: what it affects is not known"
        yield Reason(term="change", text=text, supports=False)
    elif scene.unplaced_flags and not candidate.changes:
        text = f"{dated(scene, scene.unplaced_flags[0])}, and what it affects is not known"
        yield Reason(term="change", text=text, supports=False)
    if strays := strays_beside(scene, candidate):
        text = f"{format_list(strays, 3)} fell sick too, and the graph may lack a link to there"
        yield Reason(term="coverage", text=text, supports=False, services=tuple(strays))
    if asked := wrong_answer_from(scene, candidate):
        text = f"it goes wrong after an answer from {asked}, which may be a wrong one"
        yield Reason(term="dependencies", text=text, supports=False, services=(asked,))
    if candidate is ranked[0] and (others := changed_beside(scene, candidate)):
        text = f"{format_list(others, 3)} changed too, and a bad canary can hide in its totals"
        yield Reason(term="change", text=text, supports=False, services=tuple(others))
    for rival in rival_changes(scene, candidate, ranked)[:2]:
        text = f"without metrics, {rival.name} is as likely: {rival.blamed[0].text}"
        yield Reason(term="change", text=text, supports=False, services=(rival.name,))


def _told_links(scene: Scene, name: str) -> Iterator[Reason]:
    links = set(pairwise(scene.path_to(name))) if scene.case.hints else set()
    for hint in scene.case.hints:
        if hint.caller and (hint.caller, hint.service) in links:
            text = f"{hint.by} says that {hint.caller} calls {hint.service}"
            yield Reason(term="responder", text=text, services=(hint.caller, hint.service))


def why_change_cleared(scene: Scene, change: Change, candidate: Candidate) -> str | None:
    """Say why a change is not to blame. None unless there is evidence for that."""
    name = candidate.name
    if why := alibi(scene, name, change):
        return why
    doubted = candidate.failed or candidate.of_kind("untested")
    if scene.condition(name).state == "healthy" and not doubted:
        return f"the metrics of {name} have stayed normal since"
    if candidate.blames:
        return f"the trouble of {name} comes from {candidate.blames}"
    if doubted:
        return None
    onset = scene.onset_of(name)
    if closeness(change, onset) < w.BLAME and onset.step:
        gap = format_duration(timedelta(seconds=onset.at - change.at.timestamp()))
        return f"nothing went wrong for {gap} after it"
    return None


def why_cleared(scene: Scene, candidate: Candidate) -> str | None:
    """Say why a service is not the cause, if there is evidence. Having no data clears nobody."""
    name = candidate.name
    if name in scene.case.ruled_out:
        return "ruled out by a responder"
    if candidate.blames:
        return _excuse(scene, name, candidate.blames)
    if candidate.failed or candidate.of_kind("untested"):
        return None
    if scene.state(name) == "healthy":
        return "its metrics are normal"
    quiet = len(scene.callers(name)) - len(candidate.dependents)
    if name not in scene.showing and quiet > max(len(candidate.dependents), 2):
        return f"{quiet:,} of its {len(scene.callers(name)):,} dependents show no symptom"
    return None


def next_checks(scene: Scene, ranked: Sequence[Candidate], unconnected: Sequence[str]) -> list[str]:
    checks = []
    if any(alert.service is None for alert in scene.alerts) and not scene.alerting:
        checks.append(
            "Find which service the alerts are about: their labels name none that is known"
        )
    for candidate in ranked[:1]:
        if unseen := unseen_dependencies(scene, candidate):
            checks.append(f"Look at {format_list(unseen, 3)}, which {candidate.name} depends on: "
                          "there are not enough metrics to judge by")  # fmt: skip
    checks += [f"Review {c.name}: {c.blamed[0].text}" for c in ranked[:5] if c.changes][:2]
    checks += [f"Find what {c.target} affects: {dated(scene, c)}" for c in scene.unplaced_flags[:1]]
    if strays := [c.name for c in ranked if c.name in unconnected]:
        checks.append(
            f"Check for a dependency on {format_list(strays, 3, 'or')} that the graph lacks"
        )
    where = [c.name for c in ranked if c.name in scene.showing][:2]
    if where and scene.case.spans and scene.case.logs:
        checks.append(f"Try a request to {where[0]}: the sampled traces and logs do not settle it")
    elif where:
        checks.append(
            f"Read the logs and traces of {format_list(where)}: "
            "wrong answers and caught exceptions leave no trace in metrics"
        )
    if not scene.recent:
        checks.append("Ask whether anything was changed: no change in the last hour was reported")
    return checks or ["Find which services are affected: none is alerting or measured as sick"]


def _trouble(scene: Scene, name: str) -> str:
    symptoms = scene.condition(name).symptoms
    if not symptoms and name in scene.failing:
        return "fails a check"
    if not symptoms and all(alert.source == "person" for alert in scene.alerting.get(name, ())):
        return "was reported"
    if scene.condition(name).times_out and not scene.condition(name).disabled:
        return "times out"
    return next((verb for kind, verb in _VERBS.items() if kind in symptoms), "is alerting")


def _measurements(scene: Scene, name: str) -> list[str]:
    """Word a service's symptoms: each specific finding, then its plain shifts on one line."""
    shown = scene.condition(name).shown
    shifts = [one.text for one in shown if one.kind in w.TRUST]
    # What it says itself is more use than what its callers say of it.
    ordered = sorted(shown, key=lambda one: one.kind in ("accused", "stopped"))
    specific = [one.text for one in ordered if one.kind not in w.TRUST]
    said = list(dict.fromkeys([*specific, *([", ".join(shifts[:3])] if shifts else [])]))
    return [text for text in said if not any(text in other for other in said if other != text)]


def _checks(scene: Scene, candidate: Candidate) -> Iterator[Reason]:
    name = candidate.name
    for finding in candidate.of_kind("check")[:3]:
        yield Reason(term="check", text=finding.text, services=(name,))
    unseen = candidate.failed and not candidate.blames and name not in scene.sick
    if unseen and (untested := untested_below(scene, name)):
        text = f"it depends on {format_list(untested, 3)}, changed lately and tested by no check"
        yield Reason(term="check", text=text, supports=False, services=tuple(untested))
    for finding in candidate.of_kind("untested"):
        yield Reason(term="check", text=finding.text, services=(name,))


def _health(scene: Scene, name: str) -> list[Reason]:
    if name in scene.sick:
        return [
            Reason(term="health", text=text, services=(name,))
            for text in _measurements(scene, name)
        ]
    if name in scene.failing and scene.condition(name).state == "healthy":
        return [Reason(term="health", text="its metrics do not show it", services=(name,))]
    text = {
        "healthy": "its metrics look normal",
        "sick": "it is past the limits, with no sign of a recent start",
        "idle": "it has no traffic to judge by",
        "unknown": "its errors and latency are not measured"
        if name in scene.case.series
        else "no metrics to judge it by",
    }[scene.condition(name).state]
    return [Reason(term="health", text=text, supports=False, services=(name,))]


def _dependencies(scene: Scene, candidate: Candidate) -> Iterator[Reason]:
    callees = scene.callees(candidate.name)
    if not candidate.blames and any(
        f.burdens or f.disabling for f in scene.condition(candidate.name).shown
    ):
        return  # Its trouble is plainly its own, whatever is below it.
    below = scene.next_below(candidate.name) if candidate.shown else callees
    sick = [name for name in below if name in scene.showing or name in scene.failing]
    if candidate.blames in scene.failing and candidate.blames not in sick:
        sick.append(candidate.blames)
    traced = scene.seen.visits.names if scene.seen.visits else ()
    unseen = [name for name in callees if scene.state(name) in ("unknown", "idle")]
    chronic = [name for name in callees if scene.state(name) == "sick"]
    if sick:
        text = f"it depends on {format_list(sick, 3)}, also in trouble"
        if candidate.shown and not candidate.blames:
            text += ", but not enough to explain this"
    elif chronic:
        text = f"it depends on {format_list(chronic, 3)}, long past the limits"
    elif unseen and all(name in traced for name in unseen):
        text = f"traces show nothing odd in {format_list(unseen, 3)}"
    elif unseen:
        what = "the requests to " if scene.case.series.keys() & unseen else ""
        text = f"no dependency of it alerts, but there is no data on {what}{format_list(unseen, 3)}"
    elif callees:
        text = "its own dependencies are healthy"
        if partly := unseen_dependencies(scene, candidate):
            symptom, names = scene.condition(candidate.name).symptoms[0], format_list(partly, 3)
            text = f"its dependencies look fine, but {symptom} at {names} went unmeasured"
    else:
        text = "it ends the chain: the graph has nothing below it"
    services = tuple(sick or chronic or unseen or callees)
    yield Reason(term="dependencies", text=text, supports=not sick, services=services)


def _dependents(scene: Scene, candidate: Candidate) -> str:
    return dependents_text(len(candidate.dependents), len(scene.callers(candidate.name)))
