"""What is wrong with a service's workloads: failing pods, refused pods, or none at all."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from graph.ranking import weights as w
from graph.ranking.kubernetes import weights as k
from graph.ranking.kubernetes.cluster import Controller, is_ready, last_edit
from graph.ranking.kubernetes.faults import ClusterFault
from graph.ranking.kubernetes.pods import PodTrouble, ended_at, ended_badly, quoted, trouble_of
from graph.ranking.kubernetes.rollouts import Rollout, change_of, last_rollout, scale_down
from graph.ranking.kubernetes.subjects import Subjects
from graph.records.manifests import ENDPOINTS_CHANGED, LAST_APPLIED, Fields, applied_replicas
from graph.text import count

_STARTING = ("probe_failing", "unavailable", "crash_loop")
"""How the pods of any rollout may look for a while."""
_REFUSAL = re.compile(
    r"^.*?(?:is forbidden|Error creating|failed error): (?:pods .*? is forbidden: )?"
)


class Replicas(NamedTuple):
    ready: int
    wanted: int

    def __str__(self) -> str:
        return f"{self.ready} of {count(self.wanted, 'replica')} ready"

    @property
    def is_whole(self) -> bool:
        return self.ready >= self.wanted


def workload_faults(
    subjects: Subjects, name: str, excused: Collection[int]
) -> Iterator[ClusterFault]:
    """Yield a service's faults. `excused` has the ids of pods that a node accounts for."""
    workloads = subjects.workloads[name]
    size = replicas_of(workloads)
    if not size.wanted:
        yield from _scaled_to_zero(subjects, name, [one for one in workloads if one.body])
        return
    for workload in workloads:
        rollout = last_rollout(subjects, workload)
        alike = defaultdict(list)
        for trouble, pod in _troubles(subjects, workload, rollout, excused):
            if not (trouble.passing and trouble.mechanism in _STARTING and size.is_whole):
                alike[trouble.mechanism].append((trouble, pod))
        for troubles in alike.values():
            yield _fault(subjects, workload, rollout, troubles, size)
        silent = not alike and not any(id(pod) in excused for pod in workload.pods)
        if silent and workload.wanted and not size.ready:
            since = None if workload.pods else _unavailable_since(workload)
            yield ClusterFault(
                name, "unavailable", str(size), since, firm=False, could_be_inherited=True
            )


def replicas_of(workloads: Sequence[Controller]) -> Replicas:
    return Replicas(sum(one.ready for one in workloads), sum(one.wanted for one in workloads))


def _fault(
    subjects: Subjects,
    workload: Controller,
    rollout: Rollout | None,
    troubles: Sequence[tuple[PodTrouble, Fields]],
    size: Replicas,
) -> ClusterFault:
    """Sum up the pods of a workload that have one kind of trouble."""
    first = min((one for one, _ in troubles), key=lambda one: (one.passing, one.since or 0.0))
    pods = [pod for _, pod in troubles if pod]
    # A pod that is ready between two crashes serves nobody for long.
    serving = size.ready - sum(is_ready(pod) for one, pod in troubles if pod and not one.passing)
    text = f"{count(len(pods), 'pod')} {first.text}" if pods else first.text
    if not size.is_whole:
        text += f"; {size}"
    elif not any(map(is_ready, pods)):
        text += "; its other pods serve on"
    brought = rollout if rollout and _brought(rollout, first, pods) else None
    since = first.since
    if since and not brought and not size.ready:
        # The outage may be older than the pods that show it now.
        since = min(since, _unavailable_since(workload) or since)
    lasting = not first.passing or (not size.ready and first.mechanism not in _STARTING)
    return ClusterFault(
        subject=subjects.of[workload],
        mechanism=first.mechanism,
        text=text,
        since=since,
        firm=lasting and serving < size.wanted,
        disabling=2 * serving <= size.wanted,
        could_be_inherited=first.could_be_inherited,
        change=change_of(subjects, brought) if brought else None,
    )


def _troubles(
    subjects: Subjects, workload: Controller, rollout: Rollout | None, excused: Collection[int]
) -> Iterator[tuple[PodTrouble, Fields]]:
    for pod in workload.pods:
        if id(pod) in excused:
            continue
        if pod in workload.live:
            made = rollout if rollout and workload.runs(pod, rollout.new) else None
            found = trouble_of(subjects, pod, made)
        else:
            found = ended_badly(pod) if subjects.is_current(ended_at(pod)) else None
        if found:
            yield found, pod
    if refusal := _refusal(subjects, workload):
        yield refusal, Fields()


def _refusal(subjects: Subjects, workload: Controller) -> PodTrouble | None:
    """Say why a workload's controller cannot create the pods that it lacks."""
    cluster = subjects.cluster
    makers = [workload.body, *(one.body for one in workload.revisions[-1:])]
    for condition in (maker.condition("ReplicaFailure") for maker in makers):
        if condition.text("status") == "True" and condition.text("reason") != "FailedDelete":
            return _refused(condition.text("message"), condition.time("lastTransitionTime"))
    listed = workload.pods_listed
    made = len(workload.live) if listed else workload.body.number("status", "replicas")
    for revision in workload.revisions[-1:] if listed and workload.kind == "Deployment" else ():
        own = sum(workload.runs(pod, revision) for pod in workload.live)
        made = made if own >= revision.body.number("spec", "replicas") else 0
    if made >= workload.wanted or (not workload.pods and workload.ready >= workload.wanted):
        return None
    events = [
        event
        for maker in makers
        for event in cluster.events_of(maker, "FailedCreate", "SuccessfulCreate")
    ]
    failures = [e for e in events if e.reason == "FailedCreate" and subjects.is_current(e.last)]
    # A StatefulSet also makes no further pod while an earlier one is unready.
    if failures and (events[-1] in failures or workload.ready == made):
        return _refused(
            failures[-1].message, min(filter(None, (e.first for e in failures)), default=None)
        )
    for quota in cluster.quotas if workload.ready == made else ():
        hard, used = quota.labels("status", "hard"), quota.labels("status", "used")
        full = [
            key for key in hard if used.get(key) == hard[key] and re.search("pods|cpu|memory", key)
        ]
        if full and quota.namespace == workload.namespace:
            return _refused(f"the quota {quota.name} has no {full[0]} left", None)
    return None


def _refused(message: str, since: float | None) -> PodTrouble:
    why = quoted(_REFUSAL.sub("", message[:2000]))
    return PodTrouble("admission", f"its new pods are refused: {why}".removesuffix(": "), since)


def _brought(rollout: Rollout, trouble: PodTrouble, pods: Sequence[Fields]) -> bool:
    """Tell whether only a rollout's pods have a trouble, and have had it from their start."""
    if not all(rollout.workload.runs(pod, rollout.new) for pod in pods):
        return False
    return not (rollout.at and trouble.since) or abs(trouble.since - rollout.at) <= w.SETTLING


def _unavailable_since(workload: Controller) -> float | None:
    available = workload.body.condition("Available")
    return available.time("lastTransitionTime") if available.text("status") == "False" else None


def _scaled_to_zero(
    subjects: Subjects, name: str, workloads: Sequence[Controller]
) -> Iterator[ClusterFault]:
    scalings = [(scale_down(subjects, one), one) for one in workloads if one.kind != "DaemonSet"]
    if not scalings:
        return
    scaled, workload = max(scalings, key=lambda pair: (pair[0] and pair[0].at) or 0.0)
    told = [
        one for one in subjects.changes.get(name, ()) if (one.kind, one.after) == ("scale", "0")
    ]
    change = max(told, key=lambda one: one.at, default=None)
    applied = applied_replicas(workload.body.text("metadata", "annotations", LAST_APPLIED))
    before = (scaled and scaled.before) or applied
    if change and (change.before or "").isdecimal():
        before = int(change.before or 0)
    since = (
        scaled.at
        if scaled
        else change.at.timestamp()
        if change
        else _emptied_at(subjects, workload)
    )
    # Some workloads are meant to be off. With no date, no size is guessed for a button.
    recent = since or not subjects.is_old(workload.body.created)
    yield ClusterFault(
        subject=name,
        mechanism="unavailable",
        text=f"scaled from {count(before, 'replica')} to 0"
        if before
        else "scaled to 0 replicas, from a number that is not known",
        since=since,
        change=change,
        replicas=before or (1 if recent else None),
        firm=bool(since),
    )


def _emptied_at(subjects: Subjects, workload: Controller) -> float | None:
    """Date a scaling to zero that no Event reports."""
    cluster = subjects.cluster
    times = [
        last_edit(one.body) for one in workload.revisions[-1:] if workload.kind == "Deployment"
    ]
    times += [pod.time("metadata", "deletionTimestamp") for pod in workload.pods]
    for key, selected in cluster.selected.items():
        for one in cluster.endpoints_of(cluster.services[key]) if workload in selected else ():
            changed = one.time("metadata", "annotations", ENDPOINTS_CHANGED)
            # A pod's deletion sets no trigger time, so an old one proves nothing.
            times += [last_edit(one), None if subjects.is_old(changed) else changed]
    if (at := max(filter(None, times), default=None)) or not cluster.has_routine_events:
        return at
    return subjects.alerted - k.OLD - k.STALE  # Its Event has expired.
