"""A made-up shop in a cluttered cluster. Times are seconds after the fault."""

import copy
from datetime import UTC, datetime

import pytest

from graph.ranking.ranker import rank

FAULT = 1_800_000_000
LONG_AGO = -5 * 86400
NOW = 930
CALLS = {
    "frontend": ["checkout", "catalog"],
    "checkout": ["payment", "orders"],
    "payment": ["fraud-check"],
    "catalog": [],
    "orders": [],
    "fraud-check": [],
    "notify": ["orders"],
}


def stamp(seconds):
    return datetime.fromtimestamp(FAULT + seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Shop:
    """`payment` runs as the Deployment `payment-api`, and every pod has a sidecar."""

    def __init__(self, system):
        self.system = system(" ".join(f"{a}>{b}" for a in CALLS for b in CALLS[a]))
        self.system.alert("frontend", after=900).now = NOW
        self.objects, self.namespace = [], "shop-staging"
        for node in ("node-a", "node-b"):
            ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": stamp(NOW)}
            self.add("Node", node, status={"conditions": [ready], "allocatable": {"cpu": "4"}})
        self._install()
        self.waiting("orders", "ImagePullBackOff")
        self.service("catalog")["spec"]["selector"] = {"app": "nothing"}
        self.namespace = "shop"
        self._install()
        self._clutter()

    def _install(self):
        for name, callees in CALLS.items():
            self.workload(name, {f"{c.upper().replace('-', '_')}_ADDR": f"{c}:80" for c in callees})

    def _clutter(self):
        self.workload("reports", {"UNUSED_ADDR": "gone:80"})
        self.crash("reports", restarts=1400)
        self.add("Service", "vendor", spec={"type": "ExternalName", "externalName": "a.example"})
        self.add("Service", "orders-canary", spec={"selector": {"app": "orders", "track": "new"}})
        peers = {"clusterIP": "None", "selector": {"app": "orders"}, "ports": [{"port": 7000}]}
        self.add("Service", "orders-peers", spec=peers)
        job = self.add("Pod", "migrate-x", status={"phase": "Failed"}, spec={})
        job["metadata"] |= {"labels": {"app": "orders"}, "ownerReferences": [_owner("Job", "m")]}
        [pod, _] = self.pods("catalog")
        ended = {"reason": "OOMKilled", "exitCode": 137, "finishedAt": stamp(-86400)}
        self.status(pod).update(restartCount=7, lastState={"terminated": ended})
        self.event(pod, "Unhealthy", "Readiness probe failed: timeout", -3000)

    def add(self, kind, name, at=LONG_AGO, **parts):
        metadata = {"name": name, "namespace": self.namespace, "creationTimestamp": stamp(at)}
        self.objects.append({"kind": kind, "metadata": metadata, **parts})
        return self.objects[-1]

    def find(self, kind, app):
        return [
            one
            for one in self.objects
            if (one["kind"], one["metadata"]["namespace"]) == (kind, self.namespace)
            if app in (one["metadata"]["name"], one["metadata"].get("labels", {}).get("app"))
        ]

    def deployment(self, name):
        return self.find("Deployment", name)[0]

    def service(self, name):
        return self.find("Service", name)[0]

    def pods(self, name):
        return [pod for pod in self.find("Pod", name) if pod["spec"]]

    def remove(self, *objects):
        self.objects = [one for one in self.objects if not any(one is gone for gone in objects)]

    def edited(self, one, at=0, manager="kubectl"):
        one["metadata"]["managedFields"] = [{"manager": manager, "time": stamp(at)}]
        return one

    def event(self, about, reason, message, at=NOW - 20):
        involved = {"kind": about["kind"], "name": about["metadata"]["name"]}
        times = {"firstTimestamp": stamp(min(at, 5)), "lastTimestamp": stamp(at)}
        self.add("Event", "e", involvedObject=involved, reason=reason, message=message, **times)

    def workload(self, name, variables):
        main = {
            "name": "app",
            "image": f"shop/{name}:v1",
            "env": [{"name": key, "value": value} for key, value in variables.items()],
            "ports": [{"name": "http", "containerPort": 8080}],
            "resources": {"limits": {"memory": "512Mi"}},
            "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}},
            "livenessProbe": {"httpGet": {"path": "/live", "port": 8080}},
        }
        main["env"] += [{"name": "DB_PASSWORD", "value": "first-hunter2"}]
        containers = [{"name": "istio-proxy", "image": "istio/proxyv2:1"}, main]
        template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": containers}}
        own = "payment-api" if name == "payment" else name
        deployment = self.add("Deployment", own, spec={"replicas": 2, "template": template})
        deployment["metadata"]["labels"] = {"app": name}
        ports = [{"port": 80, "targetPort": 8080}]
        self.add("Service", name, spec={"selector": {"app": name}, "ports": ports})
        self._start(self._replica_set(name, LONG_AGO), LONG_AGO, 2)

    def roll(self, name, at=0, *, stuck=False, pods=2, env=None, spec=None, **container):
        """Roll out a changed template, and return its pods. If it is stuck, the old ones stay."""
        template = self.deployment(name)["spec"]["template"]
        main = template["spec"]["containers"][1]
        main |= container
        variables = {one["name"]: one["value"] for one in main["env"]} | (env or {})
        main["env"] = [{"name": key, "value": value} for key, value in variables.items()]
        template["spec"] |= spec or {}
        if not stuck:
            self.remove(*self.pods(name))
        return self._start(self._replica_set(name, at), at, 1 if stuck else pods)

    def roll_back(self, name, at=0):
        first, *_ = sets = self.find("ReplicaSet", name)
        first["metadata"]["annotations"] = {
            "deployment.kubernetes.io/revision": str(len(sets) + 1),
            "deployment.kubernetes.io/revision-history": "1",
        }
        self.deployment(name)["spec"]["template"] = copy.deepcopy(first["spec"]["template"])
        self.remove(*self.pods(name))
        return self._start(first, at, 2)

    def scale_to_zero(self, name, at=0):
        self.deployment(name)["spec"]["replicas"] = 0
        self.remove(*self.pods(name))
        current = self.find("ReplicaSet", name)[-1]["metadata"]["name"]
        said = f"Scaled down replica set {current} from 2 to 0"
        self.event(self.deployment(name), "ScalingReplicaSet", said, at)

    def _replica_set(self, name, at):
        deployment, number = self.deployment(name), len(self.find("ReplicaSet", name)) + 1
        own = deployment["metadata"]["name"]
        made = self.add(
            "ReplicaSet", f"{own}-r{number}", at, spec=copy.deepcopy(deployment["spec"])
        )
        made["metadata"] |= {
            "labels": {"app": name},
            "annotations": {"deployment.kubernetes.io/revision": str(number)},
            "ownerReferences": [_owner("Deployment", own)],
        }
        return made

    def _start(self, replica_set, at, count):
        name, pods = replica_set["metadata"]["name"], []
        for node in ("node-a", "node-b")[:count]:
            template = copy.deepcopy(replica_set["spec"]["template"])
            running = {"ready": True, "state": {"running": {"startedAt": stamp(at)}}}
            status = {
                "phase": "Running",
                "conditions": [_condition("Ready", "True", at)],
                "containerStatuses": [{"name": n, **running} for n in ("istio-proxy", "app")],
            }
            spec = template["spec"] | {"nodeName": node}
            pods.append(self.add("Pod", f"{name}-{node[-1]}", at, spec=spec, status=status))
            pods[-1]["metadata"] |= template["metadata"]
            pods[-1]["metadata"]["ownerReferences"] = [_owner("ReplicaSet", name)]
        return pods

    def status(self, pod):
        return pod["status"]["containerStatuses"][1]

    def unready(self, pods, at=0, said=None):
        pods = self.pods(pods) if isinstance(pods, str) else pods
        for pod in pods:
            pod["status"]["conditions"] = [_condition("Ready", "False", at)]
            self.status(pod)["ready"] = False
            if said:
                self.event(pod, "Unhealthy", said)
        return pods

    def waiting(self, pods, reason, message="", at=0, event=None):
        for pod in (pods := self.unready(pods, at)):
            self.status(pod)["state"] = {"waiting": {"reason": reason, "message": message}}
            pod["status"]["phase"] = "Pending"
            if event:
                self.event(pod, *event)
        return pods

    def crash(self, pods, code=1, reason="Error", restarts=6, lived=2, event=None, **ended):
        ended |= {"exitCode": code, "reason": reason, "finishedAt": stamp(NOW - 60)}
        for pod in self.waiting(pods, "CrashLoopBackOff", event=event):
            last = {"terminated": ended | {"startedAt": stamp(NOW - 60 - lived)}}
            self.status(pod).update(restartCount=restarts, lastState=last)
            pod["status"]["phase"] = "Running"

    def pending(self, pods, why):
        for pod in self.pods(pods) if isinstance(pods, str) else pods:
            said = _condition("PodScheduled", "False", 0) | {"message": why}
            pod["metadata"]["creationTimestamp"] = stamp(0)
            pod["status"] = {"phase": "Pending", "conditions": [said]}
            del pod["spec"]["nodeName"]

    def node(self, name, kind, status, at=0):
        [node] = [one for one in self.objects if one["metadata"]["name"] == name]
        others = [one for one in node["status"]["conditions"] if one["type"] != kind]
        node["status"]["conditions"] = [*others, _condition(kind, status, at)]
        return node

    def case(self):
        return self.system.case(kubernetes=self.objects)

    def rank(self):
        return rank(self.case())


def _owner(kind, name):
    return {"kind": kind, "name": name, "controller": True}


def _condition(kind, status, at):
    return {"type": kind, "status": status, "lastTransitionTime": stamp(at)}


@pytest.fixture
def shop(system):
    return Shop(system)
