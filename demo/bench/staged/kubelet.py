"""A stand-in for every node's kubelet. It runs nothing, and writes what a real one would."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from random import Random
from threading import RLock, Thread
from typing import Literal
from uuid import uuid4

from demo.bench.staged.control_plane import STRATEGIC, ControlPlane, Manifest
from graph.records.base import BadInput

EVENT_SECONDS = 3600
"""How long an API server keeps an Event."""
PHASE_SECONDS = 40
_NODE_CONDITIONS = {
    "MemoryPressure": ("KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
    "DiskPressure": ("KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
    "PIDPressure": ("KubeletHasSufficientPID", "kubelet has sufficient PID available"),
    "Ready": ("KubeletReady", "kubelet is posting ready status"),
}
_NORMAL = ("Pulling", "Pulled", "Created", "Started", "Killing", "NodeNotReady", "NodeHas")

type Reach = Literal["old", "new", "all"]
"""The pods that run now, those made from now on, or both."""


@dataclass(frozen=True)
class Ailment:
    """What is wrong with a pod. With none of the first three, it runs and is not ready.

    Messages may hold {image}, {container}, {pod}, {namespace}, {uid}, {ip} and {port}.
    """

    waiting: tuple[str, str] | None = None
    """The reason and message of a container that never starts."""
    exit: tuple[int, str, str] | None = None
    """The code, reason and message with which it keeps ending."""
    evicted: str | None = None
    events: tuple[tuple[str, str], ...] = ()
    container: Literal["main", "init", "sidecar"] = "main"
    lives: int = 2
    """Seconds from each start to its exit."""
    once: bool = False
    """It ended once, and has been well since."""
    delay: int = 0


@dataclass
class StoryClock:
    """Spreads the seconds that staging takes over the days that a case's story takes."""

    phases: list[int]
    """When each phase begins in the story."""
    now: int
    began: list[int] = field(default_factory=list)
    """When each phase so far really began."""

    def told(self, real: float) -> int:
        phase = max(0, sum(real >= start for start in self.began) - 1)
        into = max(0.0, real - self.began[phase])
        return self.phases[phase] + int(PHASE_SECONDS * into / (into + PHASE_SECONDS))


class Kubelet:
    def __init__(self, api: ControlPlane) -> None:
        self.api = api
        self.clocks: dict[str, StoryClock] = {}
        """By namespace."""
        self.alive: set[str] = set()
        """The nodes whose kubelet answers."""
        self.pods: dict[str, Manifest] = {}
        self._ailments: dict[tuple[str, str], Ailment] = {}
        self._started: dict[str, int] = {}
        self._lock, self._stirred = RLock(), time.monotonic()
        self._failure: Exception | None = None
        for job in (self._watch, self._keep_beating):
            Thread(target=self._repeat, args=(job,), daemon=True).start()

    def is_idle(self) -> bool:
        """Tell whether every pod has been seen to, and none has changed for a while."""
        if self._failure:
            raise BadInput(f"the stand-in kubelet failed: {self._failure!r}")
        with self._lock:
            judged = all(pod["status"].get("conditions") for pod in self.pods.values())
            return judged and time.monotonic() - self._stirred > 2

    def register(self, name: str, labels: dict[str, str], cores: int) -> None:
        room = {"cpu": str(cores), "memory": f"{cores * 4}Gi", "pods": "250"}
        room["ephemeral-storage"] = "100Gi"
        conditions = [
            _condition(kind, kind == "Ready", time.time(), reason=reason, message=message)
            for kind, (reason, message) in _NODE_CONDITIONS.items()
        ]
        status = {"capacity": room, "allocatable": room, "conditions": conditions}
        metadata = {"name": name, "labels": {"kubernetes.io/hostname": name, **labels}}
        node = {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}
        self.api.create(node)
        self.alive.add(name)

    def beat(self) -> None:
        for name in self.alive.copy():
            beat = [{"type": "Ready", "lastHeartbeatTime": stamp(time.time())}]
            self._send("PATCH", f"/api/v1/nodes/{name}/status", {"status": {"conditions": beat}})

    def afflict_node(self, name: str, kind: str, reason: str, message: str, event: str) -> None:
        """Turn one of a node's conditions bad."""
        condition = _condition(kind, kind != "Ready", time.time(), reason=reason, message=message)
        body = {"status": {"conditions": [condition]}}
        node = self.api.call("PATCH", f"/api/v1/nodes/{name}/status", body, STRATEGIC)
        now = int(time.time())
        self._event(node, event, f"Node {name} status is now: {event}", now, now)

    def pods_of(self, namespace: str, workload: str = "", node: str = "") -> list[Manifest]:
        with self._lock:
            return [
                pod
                for pod in self.pods.values()
                if pod["metadata"]["namespace"] == namespace
                and workload in ("", _workload(pod))
                and node in ("", pod["spec"].get("nodeName"))
                and pod["spec"].get("nodeName") in self.alive
                and pod["status"]["phase"] != "Failed"
            ]

    def afflict(self, namespace: str, workload: str, ailment: Ailment, reach: Reach) -> None:
        since = self.clocks[namespace].told(time.time()) + ailment.delay
        with self._lock:
            if reach != "old":
                self._ailments[namespace, workload] = ailment
            for pod in self.pods_of(namespace, workload) if reach != "new" else ():
                self.report(pod, ailment, since)

    def report(self, pod: Manifest, ailment: Ailment | None, since: int) -> None:
        """Write a pod's status and Events as they will stand at the end of its story."""
        meta, spec = pod["metadata"], pod["spec"]
        now, rng = self.clocks[meta["namespace"]].now, Random(meta["uid"])
        fresh = meta["uid"] not in self._started
        born = self._started.setdefault(meta["uid"], since)
        inits, mains = spec.get("initContainers", []), spec["containers"]
        sick = (
            ailment and {"main": mains, "init": inits, "sidecar": mains[1:]}[ailment.container][0]
        )
        subject = sick or mains[0]
        ip = f"10.244.{rng.randrange(1, 250)}.{rng.randrange(2, 250)}"
        words = {
            **{key: meta[key] for key in ("namespace", "uid")},
            "pod": meta["name"],
            "container": subject["name"],
            "image": subject["image"],
            "ip": ip,
            "port": mains[0]["ports"][0]["containerPort"],
        }
        statuses = {one["name"]: _container(one, born + 3) for one in mains}
        for one in inits:
            done = {"terminated": _ended(0, "Completed", "", born + 1, born + 2)}
            statuses[one["name"]] = _container(one, born) | {"state": done, "started": False}
        status: Manifest = {"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}]}
        events = [] if not fresh or (ailment and ailment.waiting) else _starting(words, born, rng)
        ready, changed, initialized = True, born + 8, True
        if ailment:
            own = statuses[subject["name"]]
            own.update(_ailing(ailment, words, since, now, rng))
            ready, changed = own["ready"], since + ailment.once * 20
            initialized = ailment.container != "init"
            unmounted = bool(ailment.waiting and ailment.waiting[0] == "ContainerCreating")
            if unmounted or not initialized:
                reason = "ContainerCreating" if initialized else "PodInitializing"
                for one in mains:
                    statuses[one["name"]] |= _never_started({"reason": reason})
            if ailment.waiting or not initialized:
                status = {"phase": "Pending"} if unmounted else status | {"phase": "Pending"}
            if ailment.evicted:
                said = ailment.evicted.format_map(words)
                status |= {"phase": "Failed", "reason": "Evicted", "message": said}
            last = since + 2 if ailment.once or ailment.evicted else now - rng.randrange(5, 50)
            events += [
                (reason, text.format_map(words), since + 2, last)
                for reason, text in _complaints(ailment)
            ]
        unready = " ".join(one["name"] for one in mains if not statuses[one["name"]]["ready"])
        why = {
            "reason": "PodFailed" if status["phase"] == "Failed" else "ContainersNotReady",
            "message": f"containers with unready status: [{unready}]",
        }
        status |= {
            "startTime": stamp(born),
            "containerStatuses": [statuses[one["name"]] for one in mains],
            "initContainerStatuses": [statuses[one["name"]] for one in inits],
            "conditions": [
                _condition("PodReadyToStartContainers", "podIP" in status, born + 1),
                _condition("Initialized", initialized, born),
                *(
                    _condition(kind, ready, changed, **({} if ready else why))
                    for kind in ("Ready", "ContainersReady")
                ),
            ],
        }
        self._send("PATCH", f"{_path(pod)}/status", {"status": status})
        for reason, message, first, last in events:
            if last > now - EVENT_SECONDS:
                part = "containers" if initialized else "initContainers"
                self._event(pod, reason, message, first, last, f"spec.{part}{{{subject['name']}}}")

    def _repeat(self, job: Callable[[], None]) -> None:
        try:
            while not self.api.http.is_closed:
                job()
        except Exception as error:  # Raised by `is_idle`, unless the cluster was being stopped.
            self._failure = error

    def _keep_beating(self) -> None:
        self.beat()
        time.sleep(4)

    def _watch(self) -> None:
        with self.api.http.stream("GET", "/api/v1/pods?watch=1", timeout=None) as stream:
            for change in map(json.loads, stream.iter_lines()):
                with self._lock:
                    if change["type"] == "DELETED":
                        self.pods.pop(change["object"]["metadata"]["uid"], None)
                    elif change["type"] != "ERROR":
                        self._sync(change["object"])
                    self._stirred = time.monotonic()

    def _sync(self, pod: Manifest) -> None:
        meta = pod["metadata"]
        self.pods[meta["uid"]] = pod
        if pod["spec"].get("nodeName") not in self.alive:
            return
        at = self.clocks[meta["namespace"]].told(time.time())
        if meta.get("deletionGracePeriodSeconds"):
            self._event(pod, "Killing", f"Stopping container {_workload(pod)}", at, at)
            self._send("DELETE", f"{_path(pod)}?gracePeriodSeconds=0")
        elif meta["uid"] not in self._started:
            ailment = self._ailments.get((meta["namespace"], _workload(pod)))
            self.report(pod, ailment, at)

    def _event(
        self, about: Manifest, reason: str, message: str, first: int, last: int, part: str = ""
    ) -> None:
        meta = about["metadata"]
        host = about["spec"].get("nodeName", meta["name"])
        involved = {key: meta[key] for key in ("name", "namespace", "uid") if key in meta}
        normal = reason.startswith(_NORMAL) or message.startswith("Back-off pulling")
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": f"{meta['name']}.{uuid4().hex[:16]}"},
            "involvedObject": {"apiVersion": "v1", "kind": about["kind"], **involved}
            | ({} if reason in ("FailedMount", "Evicted") else {"fieldPath": part}),
            "type": "Normal" if normal else "Warning",
            "reason": reason,
            "message": message,
            "firstTimestamp": stamp(first),
            "lastTimestamp": stamp(max(first, last)),
            "count": 1 + max(0, last - first) // 20,
            "source": {"component": "kubelet", "host": host},
            "reportingComponent": "kubelet",
            "reportingInstance": host,
        }
        self.api.create(event, meta.get("namespace", "default"))

    def _send(self, method: str, path: str, body: object = None) -> None:
        reply = self.api.http.request(method, path, json=body, headers={"Content-Type": STRATEGIC})
        if not reply.is_success and reply.status_code != 404:  # It may be gone by now.
            raise BadInput(f"{method} {path}: {reply.text}")


def stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _path(pod: Manifest) -> str:
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def _workload(pod: Manifest) -> str:
    owner = pod["metadata"]["ownerReferences"][0]
    return str(owner["name"].rpartition("-")[0] if owner["kind"] == "ReplicaSet" else owner["name"])


def _condition(kind: str, holds: bool, since: float, **more: str) -> Manifest:
    return {"type": kind, "status": str(holds), "lastTransitionTime": stamp(since), **more}


def _container(spec: Manifest, started: int) -> Manifest:
    return {
        "name": spec["name"],
        "image": spec["image"],
        "restartCount": 0,
        "ready": True,
        "started": True,
        "state": {"running": {"startedAt": stamp(started)}},
        "imageID": f"{spec['image'].rpartition(':')[0]}@sha256:"
        + Random(spec["image"]).randbytes(32).hex(),
    }


def _never_started(waiting: dict[str, str]) -> Manifest:
    return {"state": {"waiting": waiting}, "ready": False, "started": False, "imageID": ""}


def _ended(code: int, reason: str, message: str, started: int, finished: int) -> Manifest:
    times = {"startedAt": stamp(started), "finishedAt": stamp(finished)}
    return {"exitCode": code, "reason": reason, "message": message, **times}


def _ailing(ailment: Ailment, words: Manifest, since: int, now: int, rng: Random) -> Manifest:
    """Return what the ailment changes in its container's status."""
    if ailment.waiting:
        reason, message = ailment.waiting
        return _never_started({"reason": reason, "message": message.format_map(words)})
    if ailment.evicted:
        ended = _ended(137, "Error", "", since - 60, since)
        return {"state": {"terminated": ended}, "ready": False, "started": False}
    if not ailment.exit:
        return {"ready": False}
    restarts, ended_at, pause = 0, since + 4, 10
    while not ailment.once and ended_at + pause + ailment.lives < now:
        restarts, ended_at = restarts + 1, ended_at + pause + ailment.lives
        pause = min(300, pause * 2)
    last = {"terminated": _ended(*ailment.exit, ended_at - ailment.lives, ended_at)}
    if ailment.once or ended_at + pause < now:
        running = {"running": {"startedAt": stamp(ended_at + pause)}}
        again = {"state": running, "lastState": last, "restartCount": restarts + 1}
        return again | {"ready": ailment.once}
    wait = f"{pause // 60}m{pause % 60}s" if pause > 60 else f"{pause}s"
    message = "back-off {wait} restarting failed container={container} pod={pod}_{namespace}({uid})"
    waiting = {"reason": "CrashLoopBackOff", "message": message.format(wait=wait, **words)}
    # Just after an exit, the kubelet has not yet written that it is backing off.
    state = last if rng.random() < 0.15 else {"waiting": waiting}
    down = {"ready": False, "started": False}
    return {"state": state, "lastState": last, "restartCount": restarts, **down}


def _complaints(ailment: Ailment) -> list[tuple[str, str]]:
    found = list(ailment.events)
    if ailment.evicted:
        found += [("Evicted", ailment.evicted), ("Killing", "Stopping container {container}")]
    if ailment.exit and not ailment.once:
        looping = "Back-off restarting failed container {container} in pod {pod}_{namespace}({uid})"
        found.append(("BackOff", looping))
    return found


def _starting(words: Manifest, born: int, rng: Random) -> list[tuple[str, str, int, int]]:
    said = [
        ("Pulled", 'Container image "{image}" already present on machine'),
        ("Created", "Created container: {container}"),
        ("Started", "Started container {container}"),
    ]
    if rng.random() < 0.4:  # A healthy pod often fails its first probe.
        refused = "Readiness probe failed: dial tcp {ip}:{port}: connect: connection refused"
        said.append(("Unhealthy", refused))
    return [(why, text.format_map(words), born + n, born + n) for n, (why, text) in enumerate(said)]
