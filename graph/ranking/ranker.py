"""The one ranker, behind the live card, the tools and recorded cases.

case → detectors → findings → attribution → score → confidence, mechanism → explanation
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice, pairwise
from typing import Literal

from graph.ranking import explanation, kubernetes
from graph.ranking.attribution import attribute
from graph.ranking.candidate import Candidate
from graph.ranking.confidence import Confidence, assess, awaits_checks, changed_beside
from graph.ranking.detectors import (
    alerts,
    logs,
    memory,
    named,
    nodes,
    releases,
    saturation,
    shifts,
    spans,
    steps,
    traffic,
    workloads,
)
from graph.ranking.findings import FAILING, SLOWED, Finding, Findings
from graph.ranking.hints import heeded
from graph.ranking.measurements import Measurements
from graph.ranking.mechanisms import account_of, replicas_for
from graph.ranking.scene import Scene
from graph.ranking.score import Scored, score
from graph.ranking.timing import touched
from graph.records.diagnosis import Case, Cleared, ClearedChange, Diagnosis, Suspect
from graph.records.logs import NewLog
from graph.records.signals import Change, Series

DETECTORS: Sequence[Callable[[Measurements, Findings], Iterable[Finding]]] = (
    shifts.detect,
    releases.detect,
    named.detect,
    workloads.detect,
    memory.detect,
    saturation.detect,
    nodes.detect,
    logs.detect,
    spans.detect,
    steps.detect,
    kubernetes.detect,
    alerts.detect,
    traffic.detect,
)
"""Each is given the findings of those before it."""

_MOST = 10
_LOGGED = 3
_SAMPLES = 120
# A playbook's `when.symptoms` knows these words, and no others.
_SYMPTOMS: Mapping[str, str] = {
    **{kind: kind for kind in ("errors", "latency", "down", "cpu", "memory")},
    **dict.fromkeys(FAILING, "errors"),
    **dict.fromkeys(SLOWED, "latency"),
    "unavailable": "down",
    "cpu_saturation": "cpu",
    "memory_leak": "memory",
    "out_of_memory": "memory",
}


def rank(case: Case) -> Diagnosis:
    """Return the likeliest causes, best first. The same case always gives the same diagnosis."""
    case = kubernetes.with_cluster(case)
    seen = Measurements(case)
    scene = Scene(seen, _detect(seen))
    services, places = attribute(scene)
    everyone = heeded(scene, score(scene, services, places))
    best = [one for one in everyone if one.candidate.name not in case.ruled_out][:_MOST]
    ranked = [one.candidate for one in best]
    judged = list(zip(best, assess(scene, best), strict=True))
    if waiting := awaits_checks(scene, [one.candidate for one, sure in judged if sure.cause]):
        judged = [(one, sure._replace(cause=False)) for one, sure in judged]
    # A second cause goes before the victims of the first.
    judged[1:] = sorted(judged[1:], key=lambda pair: not pair[1].cause)
    suspects = tuple(_suspect(scene, *pair, ranked) for pair in judged)
    found = any(suspect.cause for suspect in suspects)
    blamed = {change.id for suspect in suspects for change in suspect.changes}
    others = [change for change in scene.recent if change.id not in blamed]
    changed = {suspect.service for suspect in suspects if suspect.changes}
    off_path = [
        change
        for change in others
        if not any(scene.on_path(n) or n in changed for n in touched(change, case.catalogue))
    ]
    unconnected = _unconnected(scene)
    doubted = changed_beside(scene, ranked[0]) if ranked else []
    others = [c for c in others if not set(touched(c, case.catalogue)).intersection(doubted)]
    shown = [name for suspect in suspects for name in suspect.path]
    for first in ranked[:1]:
        shown += [*scene.callers(first.name), *scene.callees(first.name)]
    return Diagnosis(
        verdict="cause_found" if found else "insufficient_evidence",
        onset=datetime.fromtimestamp(scene.onset.at, UTC),
        suspects=suspects,
        cleared=tuple(c for c in _cleared(scene, everyone, suspects) if c.service not in doubted),
        cleared_changes=_cleared_changes(scene, others, services),
        off_path=tuple(off_path[:_MOST]),
        unconnected=unconnected,
        health={name: "sick" if name in scene.failing else scene.state(name) for name in shown},
        observations=tuple(one for one in case.observations if waiting or one.outcome != "due"),
        next_checks=() if found else tuple(explanation.next_checks(scene, ranked, unconnected)),
        logs=_new_logs(scene, suspects),
        observed=_observed(scene, suspects),
    )


def _detect(seen: Measurements) -> Findings:
    """Run every detector, keeping each subject's strongest finding of each kind."""
    found: dict[str, dict[str, Finding]] = {}
    for detect in DETECTORS:
        for finding in list(detect(seen, found)):
            known = found.get(finding.subject, {}).get(finding.kind)
            if finding.strength > (known.strength if known else 0.0):
                found.setdefault(finding.subject, {})[finding.kind] = finding
    return found


def _suspect(
    scene: Scene, scored: Scored, confidence: Confidence, ranked: Sequence[Candidate]
) -> Suspect:
    candidate = scored.candidate
    name, account = candidate.name, account_of(scene, candidate)
    condition = scene.condition(name)
    signs = [_SYMPTOMS[kind] for kind in condition.symptoms if kind in _SYMPTOMS]
    signs = list(dict.fromkeys(signs)) or ["check"] * (name in scene.failing)
    charted = next((f for f in (account.finding, *condition.shown) if f and f.metric), None)
    metric = charted.metric if charted else None
    declared = scene.seen.named.get(metric or "")
    trend = account.finding.began if account.finding else None
    since = trend or (scene.onset_of(name).at if condition.is_measured_sick else None)
    changes, shown = candidate.changes, confidence.strength != "weak" or candidate is ranked[0]
    trace = next((finding.trace for finding in condition.shown if finding.trace), None)
    return Suspect(
        service=name,
        strength=confidence.strength,
        cause=confidence.cause,
        score=round(scored.score, 4),
        path=_path(scene, candidate),
        headline=explanation.headline(scene, candidate, account),
        reasons=tuple(explanation.reasons(scene, candidate, ranked)),
        explains=tuple(alert.id for alert in explanation.explained(scene, candidate)),
        changes=changes,
        symptoms=(*["alerting"] * (name in scene.alerting), *signs),
        metric=metric,
        series=_excerpt(scene, charted) if charted else None,
        limit=charted.limit if charted else None,
        unit=(declared.unit or None) if declared else None,
        mechanism=account.mechanism,
        since=datetime.fromtimestamp(since, UTC) if since else None,
        replicas=replicas_for(scene, name, account),
        place=_place(scene, candidate),
        differences=kubernetes.differences(scene.case, changes[0]) if changes and shown else (),
        trace=trace,
        trace_url=trace and scene.case.spans.url_of(trace),
    )


def _place(scene: Scene, candidate: Candidate) -> Literal["node", "zone"] | None:
    if candidate.place and candidate.place.kind == "zone":
        return "zone"
    return "node" if candidate.place or candidate.name in scene.seen.nodes else None


def _path(scene: Scene, candidate: Candidate) -> tuple[str, ...]:
    """Return the way from the outermost alerting service to the candidate."""
    if candidate.place:
        return (candidate.dependents[0], candidate.name)
    return scene.path_to(candidate.name)


def _excerpt(scene: Scene, finding: Finding) -> Series:
    """Return the samples around the onset, or all of a trend, thinned if they are many."""
    name, metric = finding.subject, finding.metric or ""
    start, slow = scene.onset.at, finding.began is not None or finding.kind == "disk_full"
    series = scene.case.series[name].get(metric, Series())
    if slow and (whole := scene.seen.samples(name, metric, history=True)):
        # A long chart is thinned by time, since its older samples are further apart.
        start = finding.began or whole.t[0]
        first = max(whole.t[0], start - (whole.t[-1] - start) / 4)
        times = whole.t[(whole.t >= first)]
        slots = ((times - first) * (_SAMPLES - 1) / max(times[-1] - first, 1)).astype(int)
        kept = times[[*(slots[1:] != slots[:-1]), True]]
        return Series(t=tuple(kept.tolist()), v=tuple(whole.on(kept).tolist()))
    end = bisect_right(series.t, scene.case.now.timestamp())
    onset = bisect_left(series.t, start)
    begin = max(0, min(end - _SAMPLES, onset - max(_SAMPLES, end - onset) // 3))
    chosen = range(end - 1, begin - 1, (begin - end) // _SAMPLES or -1)[::-1]
    return Series(t=tuple(series.t[i] for i in chosen), v=tuple(series.v[i] for i in chosen))


def _cleared(
    scene: Scene, everyone: Sequence[Scored], suspects: Sequence[Suspect]
) -> tuple[Cleared, ...]:
    standing = {s.service for s in suspects if s.strength != "weak" or s is suspects[0]}
    return tuple(
        Cleared(service=candidate.name, why=why)
        for candidate, _ in everyone[: 3 * _MOST]
        if candidate.name not in standing and (why := explanation.why_cleared(scene, candidate))
    )[:_MOST]


def _cleared_changes(
    scene: Scene, changes: Sequence[Change], services: Mapping[str, Candidate]
) -> tuple[ClearedChange, ...]:
    """Return the changes that are cleared for every service on the path that they touch."""
    cleared = []
    for change in sorted(changes, key=lambda one: abs(one.at.timestamp() - scene.alerted)):
        names = [name for name in touched(change, scene.case.catalogue) if scene.on_path(name)]
        whys = [explanation.why_change_cleared(scene, change, services[name]) for name in names]
        if whys and all(whys):
            cleared.append(ClearedChange(change=change, why=whys[0] or ""))
        if len(cleared) == _MOST:
            break
    return tuple(cleared)


def _new_logs(scene: Scene, suspects: Sequence[Suspect]) -> tuple[NewLog, ...]:
    by_service = (
        [one for one in scene.seen.new_logs if one.service == s.service] for s in suspects
    )
    return tuple(one for logs in islice(by_service, _LOGGED) for one in logs[:_LOGGED])


def _observed(scene: Scene, suspects: Sequence[Suspect]) -> tuple[tuple[str, str], ...]:
    """Return the links on the suspects' paths that only traces show."""
    visits, known = scene.seen.visits, scene.case.catalogue.topology.links
    traced = {(one.caller, one.callee) for one in visits.dependencies()} if visits else set()
    links = dict.fromkeys(link for suspect in suspects for link in pairwise(suspect.path))
    return tuple(link for link in links if link in traced and link not in known)


def _unconnected(scene: Scene) -> tuple[str, ...]:
    strays = [name for name in scene.sick if not scene.on_path(name)]
    if not strays:
        return ()
    # One that depends on the incident's services is a victim, alert or no alert.
    victims = scene.topology.above(*(name for name in scene.showing if scene.on_path(name)))
    return tuple(name for name in strays if name not in victims)
