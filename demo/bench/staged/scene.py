"""One case's plan: a system in a namespace, and what is done to it in each phase."""

from collections import defaultdict
from collections.abc import Callable
from enum import IntEnum
from random import Random

from demo.bench.staged.control_plane import STRATEGIC, Manifest, collection
from demo.bench.staged.kubelet import PHASE_SECONDS, Ailment, Kubelet, Reach, StoryClock
from demo.bench.staged.systems import make_up, versions

HOUR = 3600
_REGISTRIES = ("registry.example.com/apps", "images.example.net:5000/prod", "cr.example.org/team")
_ADDRESSES = (
    ("{NAME}_URL", "{scheme}://{name}:{port}"),
    ("{NAME}_ADDR", "{name}:{port}"),
    ("{NAME}_ENDPOINT", "{scheme}://{name}.{namespace}.svc.cluster.local:{port}/v1"),
    ("UPSTREAM_{NAME}", "{name}.{namespace}:{port}"),
)
_NODES = (
    "ip-10-{a}-{b}-{n}.eu-west-1.compute.internal",
    "gke-prod-pool-{a}-{b:x}f3c-x{n}k",
    "aks-pool{a}-{b}4071-vmss00000{n}",
    "worker-{a}{b}-{n}",
)

type Step = Callable[[Kubelet], object]


class Phase(IntEnum):
    """Days before the onset, hours, minutes, just before, the onset, since, and the alert."""

    BASE, CHRONIC, BEFORE, ARM, FAULT, AFTER, NOW = range(7)


class Scene:
    def __init__(self, name: str, rng: Random, number: int) -> None:
        self.id, self.rng, self.system = name, rng, make_up(rng, rng.randint(4, 6))
        self.namespace = f"{rng.choice(('prod', 'live', 'apps', 'team', 'core'))}-{number}"
        self.steps: defaultdict[Phase, list[Step]] = defaultdict(list)
        self.awaited: list[Step] = []
        """What must be true before the onset's phase is over."""
        self.deploys: list[tuple[Phase, Manifest]] = []
        """Those that a pipeline reported."""
        self.notes: list[str] = []
        self.nodes: list[str] = []
        self.onset = 1_750_000_000 + rng.randrange(10**7)
        self.lag = rng.choice((rng.randint(200, 400), rng.randint(400, 1200), 930))
        """Seconds from the onset to the alert."""
        self.target = rng.choice(self.system.services[1:])
        self.place: str | None = None
        """The node at fault, if it is not the target that is."""
        self.rolled = False
        self.outage = True
        """Whether the target stops serving altogether, so that its callers can go unready."""
        self.frozen = False
        """Whether no new pod could start after the onset."""
        self.label = rng.choice(("app", "app.kubernetes.io/name"))
        self._reported, self._registry = rng.random() < 0.65, rng.choice(_REGISTRIES)
        self._address, self._sidecar = rng.choice(_ADDRESSES), rng.random() < 0.2
        self._main = rng.choice(("", "", "app", "server"))
        self._versions: dict[str, list[str]] = defaultdict(lambda: versions(rng))
        self.ports = {name: port for name, (_, port) in self.system.stores.items()}
        for name in (*self.system.services, *self.system.spare):
            self.ports[name] = rng.choice((8080, 8080, 3000, 8000, 9000, 50051))
        self.workloads: dict[str, Manifest] = {}
        self.services: dict[str, Manifest] = {}
        for name in (*self.system.services, *self.system.stores):
            self.add(name)

    def add(self, name: str) -> None:
        """Add a workload and its Service."""
        port, store = self.ports[name], self.system.stores.get(name)
        probe = {"tcpSocket": {"port": port}} if store else http_probe("/ready", port)
        container = {
            "name": store[0] if store else self._main or name,
            "image": f"{store[0]}:{self.rng.randint(7, 16)}" if store else self.image(name),
            "ports": [{"name": "main", "containerPort": port}],
            "env": [self.address(callee) for callee in self.system.callees(name)],
            "resources": resources(memory=self.rng.choice(("256Mi", "512Mi", "1Gi"))),
            "readinessProbe": probe,
            "livenessProbe": probe if store else http_probe("/healthz", port),
        }
        labels = {self.label: name}
        spec: Manifest = {
            "replicas": 1 if store else self.rng.choice((1, 1, 2)),
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": dict(labels)}, "spec": {"containers": [container]}},
        }
        if store:
            container["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
            claim = {"metadata": {"name": "data"}, "spec": _storage("resources")}
            spec |= {"serviceName": name, "volumeClaimTemplates": [claim]}
        self.workloads[name] = manifest("StatefulSet" if store else "Deployment", name, spec=spec)
        if self._sidecar and not store:
            self.add_sidecar(name)
        ports = [{"name": "main", "port": port, "targetPort": self.rng.choice((port, "main"))}]
        self.services[name] = manifest("Service", name, spec={"selector": labels, "ports": ports})

    def add_sidecar(self, name: str) -> None:
        proxy = {"name": "proxy", "image": "envoyproxy/envoy:v1.31.2", "resources": resources()}
        self.pod(name)["containers"][1:] = [proxy]

    def pod(self, name: str = "") -> Manifest:
        """Return the first pod spec of a workload, or of the target, to edit before it is made."""
        spec: Manifest = self.workloads[name or self.target]["spec"]["template"]["spec"]
        return spec

    def image(self, name: str) -> str:
        return f"{self._registry}/{name}:{self._versions[name][0]}"

    def address(self, callee: str, host: str = "", port: int = 0) -> dict[str, str]:
        """Return the variable by which a caller finds `callee`."""
        scheme = self.system.stores.get(callee, ("http",))[0].replace("mongo", "mongodb")
        key, value = self._address
        where = {"name": host or callee, "port": port or self.ports[callee], "scheme": scheme}
        return {
            "name": key.format(NAME=callee.upper().replace("-", "_")),
            "value": value.format(namespace=self.namespace, **where),
        }

    def clock(self) -> StoryClock:
        rng, onset = Random(self.id), self.onset
        before = [rng.randint(72, 900) * HOUR, rng.randint(3 * HOUR, 50 * HOUR)]
        before += [rng.choice((rng.randint(130, 300), rng.randint(300, 900))), 60, 0]
        after = 350 if self.lag > 400 else self.lag - 60
        now = onset + self.lag + 60
        return StoryClock([*(onset - n for n in before), onset + after, now - PHASE_SECONDS], now)

    def build(self, kubelet: Kubelet) -> None:
        """Create the namespace and the healthy system."""
        api = kubelet.api
        api.create(manifest("Namespace", self.namespace))
        for name in {
            self.pod(name).get("serviceAccountName", "default") for name in self.workloads
        }:
            api.create(manifest("ServiceAccount", name), self.namespace)
        for name in self.system.stores:
            claim = {"namespace": self.namespace, "name": f"data-{name}-0"}
            spec = _storage("capacity") | {"claimRef": claim, "hostPath": {"path": "/mnt/data"}}
            api.create(manifest("PersistentVolume", f"pv-{self.namespace}-{name}", spec=spec))
        for one in (*self.services.values(), *self.workloads.values()):
            api.create(one, self.namespace)

    def own_nodes(self) -> None:
        """Run the system on three nodes that no other case uses."""
        self.nodes = node_names(self.rng, 3)
        for name in self.workloads:
            self.pod(name).setdefault("nodeSelector", {})["pool"] = self.namespace

    def path(self, kind: str, name: str = "") -> str:
        return f"{collection(_version(kind), kind, self.namespace)}/{name}".rstrip("/")

    def create(self, phase: Phase, kind: str, name: str, **body: object) -> None:
        within = None if kind.startswith("Validating") else self.namespace
        self.steps[phase].append(lambda k: k.api.create(manifest(kind, name, **body), within))

    def patch(self, phase: Phase, path: str, **body: object) -> None:
        self.steps[phase].append(lambda k: k.api.call("PATCH", path, body, STRATEGIC))

    def delete(self, phase: Phase, path: str) -> None:
        self.steps[phase].append(lambda k: k.api.call("DELETE", path))

    def edit(self, name: str, phase: Phase = Phase.FAULT, **spec: object) -> None:
        self.patch(phase, self.path(self.workloads[name]["kind"], name), spec=spec)

    def afflict(
        self, ailment: Ailment, reach: Reach = "all", name: str = "", phase: Phase = Phase.FAULT
    ) -> None:
        name = name or self.target
        self.steps[phase].append(lambda k: k.afflict(self.namespace, name, ailment, reach))

    def release(
        self,
        name: str,
        phase: Phase,
        container: Manifest | None = None,
        pod: Manifest | None = None,
        labels: dict[str, str] | None = None,
        new_image: bool = True,
    ) -> None:
        """Roll a workload out with edits to its main container, its pod spec and its labels."""
        main = {"name": self.pod(name)["containers"][0]["name"]}
        if new_image:
            previous = self._versions[name].pop(0)
            main["image"] = self.image(name)
            deploy = {"service": name, "version": self._versions[name][0], "previous": previous}
            self.deploys += [(phase, {"kind": "deploy", **deploy})] * self._reported
        spec = {"containers": [main | (container or {})], **(pod or {})}
        self.edit(name, phase, template={"metadata": {"labels": labels or {}}, "spec": spec})

    def roll(
        self,
        ailment: Ailment | None = None,
        pod: Manifest | None = None,
        labels: dict[str, str] | None = None,
        **container: object,
    ) -> None:
        """Cause the fault by a rollout, with a strategy that stops old pods before new ones run."""
        self.rolled, spec = True, self.workloads[self.target]["spec"]
        surge = {"maxSurge": 0, "maxUnavailable": self.rng.choice((1, "100%"))}
        spec["strategy"] = self.rng.choice(({"type": "Recreate"}, {"rollingUpdate": surge}))
        self.outage = spec["replicas"] == 1 or surge["maxUnavailable"] != 1
        if ailment:
            self.afflict(ailment, "new")
        new_image = not (pod or labels or container) or self.rng.random() < 0.6
        new_image &= "image" not in container
        self.release(self.target, Phase.FAULT, container, pod, labels, new_image)

    def replace_pods(self, ailment: Ailment | None = None) -> None:
        """Delete the target's pods at the onset, as a drain would, so that new ones are needed."""
        if ailment:
            self.afflict(ailment, "new")
        self.delete(Phase.FAULT, f"{self.path('Pod')}?labelSelector={self.label}%3D{self.target}")


def manifest(kind: str, name: str, **body: object) -> Manifest:
    return {"apiVersion": _version(kind), "kind": kind, "metadata": {"name": name}, **body}


def resources(cpu: str = "100m", memory: str = "128Mi") -> Manifest:
    return {"requests": {"cpu": cpu, "memory": memory}, "limits": {"memory": memory}}


def http_probe(path: str, port: int) -> Manifest:
    return {"httpGet": {"path": path, "port": port}}


def node_names(rng: Random, count: int) -> list[str]:
    style, a, b = rng.choice(_NODES), rng.randrange(1, 99), rng.randrange(16, 250)
    return [style.format(a=a, b=b, n=n) for n in range(1, count + 1)]


def _version(kind: str) -> str:
    if kind.startswith("Validating"):
        return "admissionregistration.k8s.io/v1"
    return "apps/v1" if kind in ("Deployment", "StatefulSet", "ReplicaSet") else "v1"


def _storage(key: str) -> Manifest:
    size = {"storage": "20Gi"}
    amount = {"requests": size} if key == "resources" else size
    return {"accessModes": ["ReadWriteOnce"], "storageClassName": "standard", key: amount}
