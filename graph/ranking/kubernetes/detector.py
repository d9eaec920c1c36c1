"""Weighs a cluster's faults against each other and the alerts, and reports them as findings."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from graph.ranking import weights as w
from graph.ranking.findings import Finding, Findings, Onset, symptoms_of
from graph.ranking.kubernetes import weights as k
from graph.ranking.kubernetes.faults import ClusterFault
from graph.ranking.kubernetes.nodes import node_faults
from graph.ranking.kubernetes.routes import Routes
from graph.ranking.kubernetes.subjects import Subjects
from graph.ranking.kubernetes.workloads import workload_faults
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
    faults = _faults(subjects)
    scales = _Scales(seen, found, subjects, faults)
    dated = any(one.since for name in seen.alerting for one in symptoms_of(found, name))
    for name, fault in faults.items():
        strength = scales.strength(fault)
        inherited = scales.is_inherited(fault)
        # Only trouble that surely hurts may date the incident alone, and so clear later changes.
        dates = strength >= (w.FAIR if dated else w.CLEAR) and subjects.same_clock and not inherited
        since = fault.since if dates and not subjects.is_old(fault.since) else None
        change = fault.change if strength >= w.SICK and not inherited else None
        finding = Finding(
            subject=name,
            kind=fault.mechanism,
            strength=strength,
            text=f"since {since_change(change)}, {fault.text}"
            if change and change.kind != "scale"
            else fault.text,
            scope="inheritable" if inherited else "own",
            since=Onset(since, k.STEP) if since else None,
            mechanism=fault.mechanism,
            change=change,
            disabling=fault.disabling,
            burdens=fault.burdens,
            stated=True,
            replicas=fault.replicas,
        )
        measured = found.get(name, {}).get(fault.mechanism)
        if measured and measured.metric and measured.strength >= w.SICK:
            finding = replace(
                finding,
                metric=measured.metric,
                limit=measured.limit,
                since=measured.since or finding.since,
                burdens=tuple(sorted({*measured.burdens, *fault.burdens})),
            )
        yield finding
        if fault.burdens and strength >= w.CLEAR:
            yield from _on_a_failed_node(subjects, fault, faults)


def _faults(subjects: Subjects) -> dict[str, ClusterFault]:
    nodes = list(node_faults(subjects))
    excused = {id(pod) for _, pods in nodes for pod in pods}
    every = [fault for fault, _ in nodes] + list(Routes(subjects).faults())
    every += [
        one for name in subjects.workloads for one in workload_faults(subjects, name, excused)
    ]
    by_subject = defaultdict(list)
    for fault in every:
        by_subject[fault.subject].append(fault)
    return {name: _chief(subjects, by_subject[name]) for name in sorted(by_subject)}


def _chief(subjects: Subjects, faults: Sequence[ClusterFault]) -> ClusterFault:
    """Choose the fault that accounts for a subject's others."""
    fresh = [one for one in faults if not subjects.is_old(one.since)] or faults
    # Pods that fail as they would without a dependency confirm a doubtful address.
    if any(one.could_be_inherited and one.firm for one in fresh):
        fresh = [replace(one, firm=True) if one.misaddressed else one for one in fresh]
    return min(fresh, key=lambda one: (not one.firm, _CAUSES_FIRST.index(one.mechanism)))


def _on_a_failed_node(
    subjects: Subjects, node: ClusterFault, faults: Mapping[str, ClusterFault]
) -> Iterator[Finding]:
    """Yield what a node's fault does to each service, so that a line of symptoms leads to it."""
    for name in node.burdens:
        workloads = subjects.workloads[name]
        ready, wanted = sum(one.ready for one in workloads), sum(one.wanted for one in workloads)
        if name not in faults and ready < wanted:
            text = f"{ready} of {wanted} ready, for want of {node.subject}"
            yield Finding(
                name, "shortage", w.SHORTAGE, text, "inheritable", disabling=not ready, stated=True
            )


class _Scales:
    """Weighs each fault by what else could account for the alerts."""

    def __init__(
        self,
        seen: Measurements,
        found: Findings,
        subjects: Subjects,
        faults: Mapping[str, ClusterFault],
    ) -> None:
        self._seen, self._subjects, self._faults = seen, subjects, faults
        self._topology = seen.topology
        self._fresh = [one for one in faults.values() if not subjects.is_old(one.since)]
        firm = [one for one in self._fresh if one.firm and not self.is_inherited(one, firmly=True)]
        self._accounts = {one.subject: self._alerts_above(_touched(one)) for one in firm}
        for name, held in found.items():
            clear = [one for one in held.values() if one.strength >= w.CLEAR]
            if name not in faults and any(one.scope == "own" for one in clear):
                self._accounts[name] = self._alerts_above([name])
        self._explained = set[str]().union(*self._accounts.values())
        self._sick = [
            name
            for name, held in found.items()
            if name not in seen.alerting and any(one.strength >= w.CLEAR for one in held.values())
        ]

    def strength(self, fault: ClusterFault) -> float:
        name, alerting = fault.subject, self._seen.alerting
        alerts = self._alerts_above(_touched(fault))
        # An alert on its own pods says that somebody cares, however old or harmless it looks.
        rules = (self._seen.rules.get(alert.id) for alert in alerting.get(name, ()))
        if any(rule and rule.own for rule in rules):
            return k.STATED
        settled = bool(self._explained) and (alerts or alerting.keys()) <= self._explained
        if self._subjects.is_old(fault.since):
            rivals = self._fresh_on_a_path() or self._sick or self._has_recent_change()
            return k.OUTRANKED if settled or rivals or not alerts else k.LAST_RESORT
        if fault.firm:
            return k.ASIDE if settled and not alerts else k.STATED
        if self.is_inherited(fault):
            return k.TENTATIVE
        return k.OUTRANKED if settled or self._is_measured_elsewhere(fault) else k.TENTATIVE

    def is_inherited(self, fault: ClusterFault, *, firmly: bool = False) -> bool:
        """Tell whether a service's pods fail only because something that they need is down."""
        if not fault.could_be_inherited:
            return False
        # What a rollout brought is excused only by what its pods call themselves.
        reach = 1 if fault.change else w.LONGEST_GAP
        below = self._topology.below(fault.subject)
        for other in self._fresh:
            hops = min(below.get(name, 0) or reach + 1 for name in _touched(other))
            if other is fault or hops > reach or not other.disabling or (firmly and not other.firm):
                continue
            if other.since and fault.since and other.since > fault.since + w.BACK_OFF:
                continue
            if fault.change and not other.firm:
                continue
            mutual = other.could_be_inherited and fault.subject in self._topology.below(
                other.subject
            )
            if not mutual or (other.since or 0.0) < (fault.since or 0.0):
                return True
        return False

    def _alerts_above(self, names: Iterable[str]) -> set[str]:
        """Return the alerting services that need any of these. With none, all is on one path."""
        if not self._seen.alerting:
            return {""}
        return self._topology.above(*names).keys() & self._seen.alerting.keys()

    def _fresh_on_a_path(self) -> bool:
        return bool(
            self._alerts_above(name for one in self._fresh for name in _touched(one))
        ) and bool(self._fresh)

    def _has_recent_change(self) -> bool:
        alerted = self._seen.alerted
        changed = [
            name
            for name, changes in self._seen.changes.items()
            if any(0 <= alerted - change.at.timestamp() <= k.CURRENT for change in changes)
        ]
        return bool(changed and self._alerts_above(changed))

    def _is_measured_elsewhere(self, fault: ClusterFault) -> bool:
        """Tell whether a service on the alerts' paths measures sick, and does not need this one."""
        needing = self._topology.above(*_touched(fault))
        others = [name for name in self._sick if name not in needing]
        return bool(others and self._alerts_above(others))


def _touched(fault: ClusterFault) -> tuple[str, ...]:
    return fault.subject, *fault.burdens
