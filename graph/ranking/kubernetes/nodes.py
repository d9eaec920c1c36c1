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
    placed = hosted(subjects)
    waiting = [(w, p) for w in subjects.of for p in w.live if not p.text("spec", "nodeName")]
    for name in sorted(placed.keys() | subjects.cluster.nodes.keys()):
        node, pods = subjects.cluster.nodes.get(name, Fields()), placed.get(name, ())
        evicted = [(workload, pod) for workload, pod in pods if _was_evicted(subjects, pod)]
        state = _state(subjects, node) or _past_state(evicted)
        if not state:
            continue
        stranded = [(w, p) for w, p in waiting if _is_kept_off(subjects, w, p, node)]
        if subjects.is_old(state.since):
            stranded = []  # The cluster has long done without it.
        hurt = [*stranded, *evicted]
        if state.down:
            hurt += [
                (w, p) for w, p in pods if p.text("status", "phase") not in ("Failed", "Succeeded")
            ]
        elif state.pressed:
            hurt += [(w, p) for w, p in pods if p in w.live and not is_ready(p) and _runs(p)]
        # Every node has its DaemonSets' pods, and they matter only to the other pods on it.
        hurt = [(w, p) for w, p in hurt if w.kind != "DaemonSet"] or hurt
        burdened = hurt or (pods if state.pressed else ())
        if not burdened and not state.down:
            continue
        firm = any(w.ready < w.wanted or (state.down and p in w.live) for w, p in hurt)
        effects = [f"{count(len(evicted), 'pod')} evicted"] * bool(evicted)
        effects += [f"{count(len(stranded), 'pod')} can run nowhere else"] * bool(stranded)
        fault = ClusterFault(
            subject=name,
            mechanism="node",
            text="; ".join([f"the node {state.text}", *effects]),
            since=state.since,
            firm=firm,
            disabling=firm or state.down,
            burdens=tuple(sorted({subjects.of[workload] for workload, _ in burdened} - {name})),
        )
        yield fault, [pod for _, pod in hurt] if not subjects.is_old(state.since) else []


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
    if not node or not _KEPT_OFF.search(scheduler_said(subjects, pod)):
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
