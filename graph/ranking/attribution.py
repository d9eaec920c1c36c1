"""Attribution along the graph: whose trouble is its own, and whose is inherited."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from graph.ranking import weights as w
from graph.ranking.candidate import Candidate
from graph.ranking.detectors import changes, checks, neighbours
from graph.ranking.findings import Finding
from graph.ranking.inheritance import impact, own_symptoms
from graph.ranking.scene import Scene

type Candidates = dict[str, Candidate]


def attribute(scene: Scene) -> tuple[Candidates, list[Candidate]]:
    """Return every service with anything for or against it, and the suspect nodes and zones."""
    symptomatic = own_symptoms(scene)
    found = _with_checks(scene, _bystanders(scene) | symptomatic)
    showing = {name: found[name] for name in symptomatic}
    above = defaultdict(list)
    for name in showing:
        if scene.condition(name).is_proven:
            continue
        for callee in scene.next_below(name):
            if callee in found:
                above[callee].append(name)
    for name, candidate in found.items():
        lines = () if name in showing else (symptomatic[head].victims for head in above[name])
        candidate = replace(
            candidate,
            victims=candidate.victims.union(*lines),
            findings=(*candidate.findings, *neighbours.detect(scene, candidate, showing)),
        )
        found[name] = _with_changes(scene, candidate, [showing[head] for head in above[name]])
    for name, candidate in showing.items():
        if neighbours.unseen_waits(scene, candidate):
            found[name] = replace(found[name], own=candidate.own * w.EITHER_END)
    places = neighbours.shared_places(scene, showing)
    return found | _credit_silent_causes(scene, found, places, above), places


def _bystanders(scene: Scene) -> Candidates:
    """Return those without clear symptoms that a faint one, a caller or a change brings in."""
    names = [callee for name in sorted(scene.showing) for callee in scene.callees(name)]
    names += [name for name in scene.changes if scene.on_path(name)]
    names += [hint.service for hint in scene.case.hints]
    found = {name: Candidate(name) for name in names}
    for name in scene.faint:
        if scene.on_path(name):
            faint = scene.condition(name).strength(*scene.condition(name).findings)
            found[name] = Candidate(name, own=faint, impact=impact(scene, name))
    return found


def _with_checks(scene: Scene, before: Candidates) -> Candidates:
    """Blame the deepest failed check, and write off what it explains above it."""
    found = dict(before)
    failing = [name for name in scene.failing if name not in scene.case.ruled_out]
    troubled = {*failing, *scene.sick} - scene.case.ruled_out
    for name in failing:
        candidate = found.get(name) or Candidate(name)
        blames = candidate.blames
        if name in scene.sick:
            # The metrics have already said how much of its trouble is its own.
            failed = candidate.own / candidate.shown
            if _deepest(scene, name, set(failing)):
                failed = min(failed, 1 - w.INHERITED)
        else:
            blames = _deepest(scene, name, troubled)
            failed = 1 - w.INHERITED if blames else 1.0
        findings = tuple(checks.detect(scene, name))
        found[name] = replace(candidate, findings=findings, failed=failed, blames=blames)
    roots = {name for name in failing if not found[name].blames}
    for name in {*scene.alerting, *failing}.difference(scene.sick) if roots else ():
        if root := _deepest(scene, name, roots):
            own = min(found[name].own, found[name].shown * (1 - w.INHERITED))
            found[name] = replace(found[name], own=own, blames=root)
            found[root] = replace(found[root], victims=found[root].victims | {root, name})
    text = "a service that depends on it fails a check, and no check has tested it"
    for name in {o for r in roots.difference(scene.sick) for o in checks.untested_below(scene, r)}:
        untested = Finding(name, "untested", w.UNTESTED, text, "circumstantial")
        found[name] = found[name].with_finding(untested)
    return found


def _deepest(scene: Scene, name: str, among: set[str]) -> str | None:
    """Return the deepest of these below a service. Members of a cycle do not excuse each other."""
    below, above = scene.topology.below(name), scene.topology.above(name)
    deeper = [other for other in among if other in below and other not in above]
    return max(deeper, key=lambda other: (below[other], other), default=None)


def _with_changes(scene: Scene, candidate: Candidate, above: Sequence[Candidate]) -> Candidate:
    name = candidate.name
    findings = changes.detect(scene, name)
    troubled = (candidate.shown and not candidate.blames) or candidate.shared >= w.TELLING
    if troubled and scene.on_path(name) and scene.lone_flag and name not in scene.seen.nodes:
        findings.append(changes.weighed(scene, name, scene.lone_flag, w.BY_TIMING))
    unseen = candidate.failed and not candidate.blames and name not in scene.sick
    last = changes.last_change(scene, name) if unseen else None
    if last and all(finding.strength < w.BLAME for finding in findings):
        findings = [replace(changes.weighed(scene, name, last), strength=w.OLD_CHANGE)]
    if not findings:
        return candidate
    # A responder who names it vouches for it as a failed check would.
    told = any(hint.service == name and not hint.caller for hint in scene.case.hints)
    untested = [finding.strength for finding in candidate.of_kind("untested")]
    fit = max(_fit(scene, candidate, above), candidate.failed, w.FAIR * told, *untested)
    return replace(candidate, findings=(*candidate.findings, *findings), fit=fit)


def _fit(scene: Scene, candidate: Candidate, above: Sequence[Candidate]) -> float:
    """Rate, from 0 to 1, how well its health and its position suit a bad change to it."""
    name = candidate.name
    # Its dependents' trouble ties a change to a healthy service only if that was seen to follow it.
    healthy = scene.condition(name).state == "healthy"
    traced = scene.case.spans.error and scene.seen.is_well_traced(name)
    healthy |= bool(traced) and name not in scene.sick
    shared = candidate.shared if scene.onset.step or not healthy else 0.0
    if candidate.shown and healthy:
        # It alerts, but nothing of its own went wrong after the change.
        return max(w.CHANGED_HEALTHY * candidate.own / candidate.shown, shared)
    if candidate.shown:
        return float((candidate.own / candidate.shown) ** 1.5)
    # Somebody above it must have symptoms that nothing else accounts for.
    fit = max(
        (c.own / c.shown * scene.next_below(c.name)[name] for c in above), default=w.NOBODY_HURT
    )
    sound = scene.state(name) == "healthy" or scene.seen.is_well_traced(name)
    fit *= w.CHANGED_HEALTHY if sound else w.CHANGED_UNSEEN
    if len(callers := scene.callers(name)) > w.HUB:
        hurt = len(candidate.victims.intersection(callers)) / len(callers)
        fit *= min(1.0, w.HUB_LEAST + w.HUB_SLOPE * hurt)
    return max(fit, shared)


def _credit_silent_causes(
    scene: Scene, found: Candidates, places: list[Candidate], above: Mapping[str, list[str]]
) -> Candidates:
    """Discount the services whose symptoms a silent dependency, node or zone accounts for."""
    best: dict[str, tuple[float, Candidate]] = {}
    for cause in (*found.values(), *places):
        if cause.name in scene.case.ruled_out or (cause.name in scene.showing and not cause.place):
            continue
        shared, change = cause.shared, cause.change
        for name in cause.dependents if shared >= change else above[cause.name]:
            if scene.condition(name).is_proven and not cause.place:
                continue
            # A service's own change is a better account than a change to a silent dependency.
            weight = max(shared, change * (1 - found[name].closeness))
            if weight >= w.SICK and weight > best.get(name, (0.0,))[0]:
                best[name] = weight, cause
    return {name: _discounted(found[name], *account) for name, account in best.items()}


def _discounted(victim: Candidate, weight: float, cause: Candidate) -> Candidate:
    return replace(
        victim,
        own=max(victim.own * (1 - w.INHERITED * weight), victim.direct * (1 - w.PILED_UP * weight)),
        fit=victim.fit * (1 - w.INHERITED * cause.shared),
        blames=victim.blames or (cause.name if weight >= w.FAIR else None),
    )
