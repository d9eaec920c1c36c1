"""Stages Kubernetes faults on a real control plane, and reads each namespace back as a case.

The cases go through each phase together. Their timestamps are then moved, so that phases which
took seconds lie minutes, hours and days apart, and Events that would have expired are dropped.
"""

import json
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from datetime import datetime
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from bot.adapters.cli.shell import warn
from demo.bench.staged.batch import StagedCase
from demo.bench.staged.cluster_faults import ClusterFault, plan, playbook_for
from demo.bench.staged.control_plane import ControlPlane, Manifest
from demo.bench.staged.kubelet import EVENT_SECONDS, Kubelet, StoryClock, stamp
from demo.bench.staged.scene import Phase, Scene, node_names
from demo.bench.stock.scoring import StagedTruth
from graph.records.base import BadInput
from graph.records.diagnosis import Mechanism

_MANAGER = (
    "--controllers=deployment,replicaset,statefulset,endpoint,resourcequota,nodelifecycle,"
    "persistentvolume-binder",
    "--node-monitor-grace-period=20s",
    "--node-monitor-period=1s",
    "--node-eviction-rate=100",
    "--pvclaimbinder-sync-period=3s",
)
_WORKLOADS = ("Deployment", "StatefulSet", "ReplicaSet")
_KINDS = (*_WORKLOADS, "Pod", "Service", "Endpoints", "PersistentVolumeClaim", "ResourceQuota")
_STAMP = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(\.\d+)?Z")
_ALERTS = ("HighErrorRate", "ErrorBudgetBurn", "SyntheticCheckFailing", "Http5xxRatio")


def stage(seed: int, only: Callable[[ClusterFault], bool] = lambda _: True) -> Iterator[StagedCase]:
    """Yield a case for each fault. Raises BadInput if one does not show in the objects."""
    planned = [(scene, mechanism, fault) for scene, mechanism, fault in plan(seed) if only(fault)]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="firstcause-cluster-")))
        api = ControlPlane(folder, stack, _MANAGER, "StorageObjectInUseProtection")
        api.start_scheduler()
        kubelet = Kubelet(api)
        *shared, broken = node_names(Random(seed), 7)
        # Faults of nodes come second, or the scheduler would cite them in every other case.
        for apart in (False, True):
            if not (batch := [one for one in planned if bool(one[0].nodes) == apart]):
                continue
            scenes = [scene for scene, _, _ in batch]
            _play(kubelet, scenes, [] if apart else [*shared, broken])
            for scene, mechanism, fault in batch:
                nodes = scene.nodes or shared + [broken] * (scene.rng.random() < 0.3)
                yield _case(kubelet, scene, nodes, mechanism, fault)


def _play(kubelet: Kubelet, scenes: Sequence[Scene], shared: Sequence[str]) -> None:
    """Take the scenes through every phase. The last shared node has never been ready."""
    began: list[int] = []
    for scene in scenes:
        kubelet.clocks[scene.namespace] = clock = scene.clock()
        clock.began = began
    for phase in Phase:
        warn(f"Staging {len(scenes)} cases: phase {phase + 1} of {len(Phase)}…")
        time.sleep(1 - time.time() % 1)  # Timestamps are in whole seconds.
        began.append(int(time.time()))
        if phase == Phase.BASE:
            _build(kubelet, scenes, shared)
        elif phase == Phase.NOW:
            kubelet.beat()
        elif not any(scene.steps[phase] for scene in scenes):
            continue
        for scene in scenes:
            for step in scene.steps[phase]:
                step(kubelet)
        for done in (done for scene in scenes for done in scene.awaited if phase == Phase.FAULT):
            kubelet.api.wait(partial(done, kubelet), "a node to be missed")
        time.sleep(1.5)  # For the controllers' first reactions.
        kubelet.api.wait(lambda: _is_settled(kubelet), "the controllers to settle", 600)


def _build(kubelet: Kubelet, scenes: Sequence[Scene], shared: Sequence[str]) -> None:
    pools = [("general", shared, 96), *((scene.namespace, scene.nodes, 8) for scene in scenes)]
    for pool, nodes, cores in pools:
        for n, node in enumerate(nodes):
            zone = f"zone-{'abc'[n % 3]}"
            kubelet.register(node, {"pool": pool, "topology.kubernetes.io/zone": zone}, cores)
    for node in shared[-1:]:
        why = "container runtime network not ready: cni plugin not initialized"
        kubelet.afflict_node(node, "Ready", "KubeletNotReady", why, "NodeNotReady")

    def tainted() -> list[str]:
        nodes = kubelet.api.get("/api/v1/nodes")["items"]
        return [node["metadata"]["name"] for node in nodes if node["spec"].get("taints")]

    kubelet.api.wait(lambda: len(tainted()) <= 1, "the nodes to be taken into use")
    for scene in scenes:
        scene.build(kubelet)


def _is_settled(kubelet: Kubelet) -> bool:
    if not kubelet.is_idle():
        return False
    deployments = kubelet.api.get("/apis/apps/v1/deployments")["items"]
    seen = (
        d["status"].get("observedGeneration") == d["metadata"]["generation"] for d in deployments
    )
    return all(seen) and kubelet.is_idle()


def _case(
    kubelet: Kubelet,
    s: Scene,
    nodes: Sequence[str],
    mechanism: Mechanism | None,
    fault: ClusterFault,
) -> StagedCase:
    clock, front, alerted = kubelet.clocks[s.namespace], s.system.services[0], s.onset + s.lag
    objects = _objects(kubelet.api, s, nodes, clock)
    if fault.shows not in json.dumps(objects):
        raise BadInput(f"{s.id}: {fault.story}, but no object says {fault.shows!r}")
    playbook = playbook_for(s, mechanism)
    truth = StagedTruth(
        id=s.id,
        service=front,
        at=alerted,
        onset=s.onset,
        places=(s.place or s.target,) if mechanism else (),
        mechanisms=(mechanism, *fault.also) if mechanism else (),
        fixes=((playbook, s.target),) if playbook else (),
        story="; ".join((fault.story, *s.notes, f"the alert is {s.lag} s late")),
    )
    return truth, {
        "dataset": "cluster",
        "now": clock.now,
        "edges": s.system.edges,
        "kinds": dict.fromkeys(s.system.stores, "datastore"),
        "alert": {"service": front, "name": s.rng.choice(_ALERTS), "time": alerted},
        "changes": [deploy | {"at": clock.phases[phase]} for phase, deploy in s.deploys],
        "series": {},
        "kubernetes": objects,
    }


def _objects(
    api: ControlPlane, s: Scene, nodes: Sequence[str], clock: StoryClock
) -> list[Manifest]:
    """Return what `kubectl get -o json` would at the end of the story."""

    def listed(path: str) -> list[Manifest]:
        found = api.get(path)
        kind = {"apiVersion": found["apiVersion"], "kind": found["kind"].removesuffix("List")}
        return [kind | item for item in found["items"]]

    def move(found: re.Match[str]) -> str:
        real = datetime.fromisoformat(f"{found[1]}Z").timestamp()
        if real < clock.began[0]:  # The kubelet wrote it, in the story's time.
            return found[0]
        return f"{stamp(clock.told(real))[:-1]}{found[2] or ''}Z"

    def is_kept(one: Manifest) -> bool:
        if one["kind"] != "Event":
            return True
        last = one.get("series", {}).get("lastObservedTime") or one["lastTimestamp"]
        return str(last or one["eventTime"]) > stamp(clock.now - EVENT_SECONDS)

    objects = [node for node in listed("/api/v1/nodes") if node["metadata"]["name"] in nodes]
    objects += [one for kind in (*_KINDS, "Event") for one in listed(s.path(kind))]
    events = listed("/api/v1/namespaces/default/events")
    objects += [event for event in events if event["involvedObject"]["name"] in nodes]
    for one in objects:
        one["metadata"].pop("managedFields", None)
        if one["kind"] == "Event":
            one["metadata"]["creationTimestamp"] = one["firstTimestamp"] or one["eventTime"]
    return list(filter(is_kept, json.loads(_STAMP.sub(move, json.dumps(objects)))))
