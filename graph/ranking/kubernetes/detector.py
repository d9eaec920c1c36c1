"""Weighs a cluster's faults against each other and the alerts, and reports them as findings."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from graph.ranking import weights as w
from graph.ranking.findings import Finding, Findings, Onset, first_start, symptoms_of
from graph.ranking.kubernetes import weights as k
from graph.ranking.kubernetes.faults import ClusterFault
from graph.ranking.kubernetes.nodes import node_faults
from graph.ranking.kubernetes.routes import Routes
from graph.ranking.kubernetes.subjects import Subjects
from graph.ranking.kubernetes.workloads import replicas_of, workload_faults
from graph.ranking.measurements import Measurements
from graph.ranking.wording import since_change

# A cause comes before its effects: a wrong address crashes a pod, and a crashing pod is unready.
_CAUSES_FIRST = (
    *("node", "image_pull", "missing_config", "admission", "disk_full", "out_of_memory"),
    *("unschedulable", "routing", "crash_loop", "probe_failing", "unavailable"),
)


def detect(seen: Measurements, found: Findings) -> Iterator[Finding]:
    """Report at most one fault of each service and node: the one that accounts for its others."""
    if not seen.case.kubernetes:
        return
    subjects = Subjects(seen.case)
    weighing = _Weighing(seen, found, subjects, _faults(subjects))
    dated = any(one.since for name in seen.alerting for one in symptoms_of(found, name))
    for name, fault in weighing.faults.items():
        strength, inherited = weighing.strength(fault), name in weighing.victims
        # Only trouble that surely hurts may date the incident alone, and so clear later changes.
        dates = strength >= (w.FAIR if dated else w.CLEAR) and subjects.same_clock and not inherited
        since = fault.since if dates and not subjects.is_old(fault.since) else None
        change = fault.change if strength >= w.SICK and not inherited else None
        rolled = f"since {since_change(change)}, " if change and change.kind != "scale" else ""
        finding = Finding(
            subject=name,
            kind=fault.mechanism,
            strength=strength,
            text=rolled + fault.text,
            scope="inheritable" if inherited else "own",
            since=Onset(since, k.STEP) if since else None,
            mechanism=fault.mechanism,
            change=change,
            disabling=fault.disabling,
            burdens=fault.burdens,
            stated=True,
            replicas=fault.replicas,
        )
        yield _with_its_series(finding, found)
        for other in fault.burdens if strength >= w.CLEAR else ():
            # A line of symptoms must lead to the node, though it accounts for all their pods.
            size = replicas_of(subjects.workloads[other])
            if other not in weighing.faults and not size.is_whole:
                text, down = f"{size}, for want of {name}", not size.ready
                yield Finding(
                    other, "shortage", w.SHORTAGE, text, "inheritable", disabling=down, stated=True
                )


def _with_its_series(finding: Finding, found: Findings) -> Finding:
    """Keep the chart and the onset of a series that shows the same."""
    measured = found.get(finding.subject, {}).get(finding.kind)
    if not measured or not measured.metric or measured.strength < w.SICK:
        return finding
    return replace(
        finding,
        metric=measured.metric,
        limit=measured.limit,
        since=measured.since or finding.since,
        burdens=tuple(sorted({*measured.burdens, *finding.burdens})),
    )


def _faults(subjects: Subjects) -> dict[str, ClusterFault]:
    nodes = list(node_faults(subjects))
    excused = {id(pod) for _, pods in nodes for pod in pods}
    by_subject = defaultdict(list)
    for fault in chain(
        (fault for fault, _ in nodes),
        Routes(subjects).faults(),
        *(workload_faults(subjects, name, excused) for name in subjects.workloads),
    ):
        by_subject[fault.subject].append(fault)
    return {name: _chief(subjects, by_subject[name]) for name in sorted(by_subject)}


def _chief(subjects: Subjects, faults: Sequence[ClusterFault]) -> ClusterFault:
    """Choose the fault that accounts for a subject's others."""
    fresh = [one for one in faults if not subjects.is_old(one.since)] or faults
    # Pods that fail as they would without a dependency confirm a doubtful address.
    if any(one.could_be_inherited and one.firm for one in fresh):
        fresh = [replace(one, firm=True) if one.misaddressed else one for one in fresh]
    return min(fresh, key=lambda one: (not one.firm, _CAUSES_FIRST.index(one.mechanism)))


class _Weighing:
    """Weighs each fault by what else could account for the alerts."""

    def __init__(
        self,
        seen: Measurements,
        found: Findings,
        subjects: Subjects,
        faults: Mapping[str, ClusterFault],
    ) -> None:
        self._seen, self._subjects, self._topology = seen, subjects, seen.topology
        self.faults = dict(faults)
        self.victims: set[str] = set()
        """The services whose pods fail only because something that they need is down."""
        for fault in faults.values():
            causes = self._causes_below(fault, faults.values())
            if causes:
                self.victims.add(fault.subject)
            if fault.firm and not any(cause.firm for cause in causes):
                # A caller that fails for no other reason confirms what was doubtful below it.
                self.faults |= {one.subject: replace(one, firm=True) for one in causes}
        self._fresh = [one for one in self.faults.values() if not self._is_aged(one)]
        roots = [one for one in self._fresh if one.firm and one.subject not in self.victims]
        clear = {
            name: [one for one in held.values() if one.strength >= w.CLEAR]
            for name, held in found.items()
            if name not in faults
        }
        measured = [name for name in clear if any(one.scope == "own" for one in clear[name])]
        self._explained = self._alerts_above(chain(measured, *map(_touched, roots)))
        self._sick = {name: first_start(clear[name]) for name in clear if clear[name]}

    def strength(self, fault: ClusterFault) -> float:
        if self._is_alerted(fault):
            return k.STATED
        alerts = self._alerts_above(_touched(fault))
        everyone = self._seen.alerting.keys()
        settled = bool(self._explained) and (alerts or everyone) <= self._explained
        if self._is_aged(fault):
            if settled or not alerts or self._has_a_newer_rival(fault):
                return k.OUTRANKED
            return k.LAST_RESORT if self._subjects.is_old(fault.since) else k.TENTATIVE
        if fault.firm:
            return k.ASIDE if settled and not alerts else k.STATED
        outranked = settled or self._is_measured_elsewhere(fault)
        return k.OUTRANKED if outranked and fault.subject not in self.victims else k.TENTATIVE

    def _is_alerted(self, fault: ClusterFault) -> bool:
        """Tell whether an alert is about these very pods, however old or harmless they look."""
        if fault.mechanism == "routing" and not fault.firm:
            return False
        rules = (self._seen.rules.get(a.id) for a in self._seen.alerting.get(fault.subject, ()))
        return any(
            rule and rule.own and not rule.advisory and rule.indicates in (None, *_CAUSES_FIRST)
            for rule in rules
        )

    def _is_aged(self, fault: ClusterFault) -> bool:
        return fault.since is not None and fault.since < self._subjects.alerted - k.AGED

    def _causes_below(
        self, fault: ClusterFault, others: Iterable[ClusterFault]
    ) -> list[ClusterFault]:
        """Return the faults further down that would make a service's pods fail as they do."""
        if not fault.could_be_inherited:
            return []
        below, causes = self._topology.below(fault.subject), []
        for other in others:
            hops = min((below[name] for name in _touched(other) if below.get(name)), default=0)
            if other is fault or not hops or not other.disabling:
                continue
            if self._is_aged(other) and not self._is_aged(fault):
                continue
            later = other.since and fault.since and other.since > fault.since + w.BACK_OFF
            # What a rollout brought is excused only by a sure fault in what its pods call.
            plausible = hops <= (w.LONGEST_GAP if other.firm else 1) and not (later or fault.change)
            if (plausible or (hops == 1 and other.firm)) and not self._yields_to(other, fault):
                causes.append(other)
        return causes

    def _yields_to(self, one: ClusterFault, other: ClusterFault) -> bool:
        """Tell whether, of two in a cycle that could each excuse the other, `other` came first."""
        mutual = one.could_be_inherited and other.subject in self._topology.below(one.subject)
        return mutual and (one.since or 0.0) >= (other.since or 0.0)

    def _alerts_above(self, names: Iterable[str]) -> set[str]:
        """Return the alerting services that need any of these. With none, all is on one path."""
        above = self._topology.above(*names)
        return above.keys() & self._seen.alerting if self._seen.alerting or not above else {""}

    def _has_a_newer_rival(self, fault: ClusterFault) -> bool:
        alerted = self._seen.alerted
        changed = (
            name
            for name, changes in self._seen.changes.items()
            if any(0 <= alerted - change.at.timestamp() <= k.CURRENT for change in changes)
        )
        others = (one for one in self._fresh if one.subject not in self.victims)
        rivals = self._alerts_above(chain(changed, *map(_touched, others)))
        began = fault.since or 0.0
        later = (n for n, start in self._sick.items() if not start or start.at > began + k.CURRENT)
        return bool(rivals or self._alerts_above(later))

    def _is_measured_elsewhere(self, fault: ClusterFault) -> bool:
        """Tell whether a service on the alerts' paths measures sick, and does not need this one."""
        needing = self._topology.above(*_touched(fault))
        others = self._sick.keys() - needing.keys() - self._seen.alerting.keys()
        return bool(self._alerts_above(others))


def _touched(fault: ClusterFault) -> tuple[str, ...]:
    return fault.subject, *fault.burdens
