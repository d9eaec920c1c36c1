"""Nodes that are not ready, under pressure or cordoned, and the pods that they account for."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from graph.ranking.kubernetes.cluster import Controller, containers_in, is_ready, last_edit
from graph.ranking.kubernetes.faults import ClusterFault
from graph.ranking.kubernetes.pods import ended_at, ended_badly, quoted, scheduler_said
from graph.ranking.kubernetes.rollouts import last_rollout
from graph.ranking.kubernetes.subjects import Subjects
from graph.records.manifests import Fields
from graph.text import count, format_list

_CONDITIONS = {
    "MemoryPressure": "is short of memory",
    "DiskPressure": "is short of disk",
    "PIDPressure": "is short of process ids",
    "NetworkUnavailable": "has no network",
}
_OWN_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")
"""Kubernetes sets these for a node's state. Any other taint is somebody's choice."""
_KEPT_OFF = re.compile(r"taint|unschedulable|no nodes available|not ready")
_PLACEMENT = ("node selector", "affinity", "tolerations", "request", "topologySpread", "hostPort")
_UNITS = {"m": 1e-3, "": 1.0, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_UNITS |= {"Ki": 2.0**10, "Mi": 2.0**20, "Gi": 2.0**30, "Ti": 2.0**40}

type _Placed = tuple[Controller, Fields]


class _NodeState(NamedTuple):
    text: str
    since: float | None
    down: bool = False
    pressed: bool = False


def hosted(subjects: Subjects) -> Mapping[str, Sequence[_Placed]]:
    """Return the pods on each node, ended ones included."""
    found = defaultdict(list)
    for workload in subjects.of:
        for pod in workload.pods:
            if node := pod.text("spec", "nodeName"):
                found[node].append((workload, pod))
    return dict(found)


def node_faults(subjects: Subjects) -> Iterator[tuple[ClusterFault, Sequence[Fields]]]:
    """Yield each node's fault, with the pods whose trouble it accounts for."""
    placed, nodes = hosted(subjects), subjects.cluster.nodes
    evicted = {
        name: [(workload, pod) for workload, pod in pods if _was_evicted(subjects, pod)]
        for name, pods in placed.items()
    }
    states = {
        name: state
        for name in sorted(placed.keys() | nodes.keys())
        if (
            state := _state(subjects, nodes.get(name, Fields()))
            or _past_state(evicted.get(name, ()))
        )
    }
    stranded = _stranded(subjects, states)
    for name, state in states.items():
        pods, gone = placed.get(name, ()), evicted.get(name, [])
        hurt = [*stranded[name], *gone, *(one for one in pods if _suffers(one[1], state))]
        # Every node has its DaemonSets' pods, and they matter only to the other pods on it.
        hurt = [(workload, pod) for workload, pod in hurt if workload.kind != "DaemonSet"] or hurt
        burdened = hurt or (pods if state.pressed else ())
        if not burdened and not state.down:
            continue
        firm = any(one.ready < one.wanted or (state.down and pod in one.live) for one, pod in hurt)
        effects = ((gone, "evicted"), (stranded[name], "can run nowhere else"))
        said = (f"{count(len(some), 'pod')} {what}" for some, what in effects if some)
        fault = ClusterFault(
            subject=name,
            mechanism="node",
            text="; ".join([f"the node {state.text}", *said]),
            since=state.since,
            firm=firm,
            disabling=firm or state.down,
            burdens=tuple(sorted({subjects.of[workload] for workload, _ in burdened} - {name})),
        )
        yield fault, [] if subjects.is_old(state.since) else [pod for _, pod in hurt]


def _stranded(subjects: Subjects, states: Mapping[str, _NodeState]) -> Mapping[str, list[_Placed]]:
    """Return the pending pods that each node would take, but for its state."""
    found: dict[str, list[_Placed]] = {name: [] for name in states}
    # The cluster has learnt to do without a node that was lost long ago.
    lost = [name for name, state in states.items() if not subjects.is_old(state.since)]
    nodes = [subjects.cluster.nodes[name] for name in lost if name in subjects.cluster.nodes]
    for workload in subjects.of:
        for pod in (pod for pod in workload.live if not pod.text("spec", "nodeName")):
            fitting = [node.name for node in nodes if _is_kept_off(subjects, workload, pod, node)]
            failed = [name for name in fitting if states[name].down or states[name].pressed]
            # Of several cordoned nodes none is the cause, and the pod is simply left without one.
            for name in failed or (fitting if len(fitting) == 1 else ()):
                found[name].append((workload, pod))
    return found


def _suffers(pod: Fields, state: _NodeState) -> bool:
    if pod.text("status", "phase") != "Running":
        return state.down and pod.text("status", "phase") == "Pending"
    return state.down or (state.pressed and not is_ready(pod) and _runs(pod))


def _state(subjects: Subjects, node: Fields) -> _NodeState | None:
    ready = node.condition("Ready")
    if ready.text("status") in ("False", "Unknown"):
        why = f": {quoted(ready.text('message'))}" if ready.text("message") else ""
        return _NodeState(f"is not ready{why}", ready.time("lastTransitionTime"), down=True)
    held = {
        kind: one for kind in _CONDITIONS if (one := node.condition(kind)).text("status") == "True"
    }
    if held:
        since = min(
            filter(None, (one.time("lastTransitionTime") for one in held.values())), default=None
        )
        text = format_list([_CONDITIONS[kind] for kind in held])
        return _NodeState(text, since, down="NetworkUnavailable" in held, pressed=True)
    if node.get("spec", "unschedulable"):
        times = [event.last for event in subjects.cluster.events_of(node, "NodeNotSchedulable")]
        times += [taint.time("timeAdded") for taint in node.parts("spec", "taints")]
        return _NodeState("is cordoned", max(filter(None, times), default=last_edit(node)))
    return None


def _past_state(evicted: Sequence[_Placed]) -> _NodeState | None:
    """Read pressure that has passed from its evictions, which are what relieved it."""
    if not evicted:
        return None
    said = quoted(evicted[0][1].text("status", "message").partition(". ")[0])
    since = min(filter(None, (ended_at(pod) for _, pod in evicted)), default=None)
    return _NodeState(f"was under pressure: {said}", since)


def _was_evicted(subjects: Subjects, pod: Fields) -> bool:
    if pod.text("status", "reason") != "Evicted" or ended_badly(pod):
        return False
    times = [ended_at(pod), *(e.last for e in subjects.cluster.events_of(pod, "Evicted"))]
    return subjects.is_current(max(filter(None, times), default=None))


def _runs(pod: Fields) -> bool:
    """Tell whether a pod's containers all run, so that it states no trouble of its own."""
    return all(one.get("state", "running") for one in pod.parts("status", "containerStatuses"))


def _is_kept_off(subjects: Subjects, workload: Controller, pod: Fields, node: Fields) -> bool:
    """Tell whether only a node's state keeps a pending pod from running on it."""
    if not _KEPT_OFF.search(scheduler_said(subjects, pod)):
        return False
    rollout = last_rollout(subjects, workload)
    if rollout and workload.runs(pod, rollout.new) and rollout.changed(*_PLACEMENT):
        return False
    labels = node.labels("metadata", "labels")
    required = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    terms = pod.parts("spec", *required, "nodeSelectorTerms")
    return (
        pod.labels("spec", "nodeSelector").items() <= labels.items()
        and (not terms or any(_matches(term, labels, node.name) for term in terms))
        and all(_is_tolerated(taint, pod) for taint in node.parts("spec", "taints"))
        and all(
            _requested(pod, resource) <= _quantity(amount)
            for resource, amount in node.labels("status", "allocatable").items()
        )
    )


def _matches(term: Fields, labels: Mapping[str, str], node: str) -> bool:
    facts = {**labels, "metadata.name": node}
    for rule in (*term.parts("matchExpressions"), *term.parts("matchFields")):
        value, values = facts.get(rule.text("key")), rule.texts("values")
        holds = {
            "In": value in values,
            "NotIn": value not in values,
            "DoesNotExist": value is None,
        }.get(rule.text("operator"), value is not None)
        if not holds:
            return False
    return True


def _is_tolerated(taint: Fields, pod: Fields) -> bool:
    if taint.text("key").startswith(_OWN_TAINTS) or taint.text("effect") == "PreferNoSchedule":
        return True
    return any(
        one.text("key") in ("", taint.text("key"))
        and (one.text("operator") == "Exists" or one.text("value") == taint.text("value"))
        for one in pod.parts("spec", "tolerations")
    )


def _requested(pod: Fields, resource: str) -> float:
    return sum(_quantity(c.text("resources", "requests", resource)) for c in containers_in(pod))


def _quantity(text: str) -> float:
    found = re.fullmatch(r"(\d{1,20}(?:\.\d{1,9})?)([A-Za-z]{0,2})", text)
    return float(found[1]) * _UNITS.get(found[2], 1.0) if found else 0.0
