"""The reader and the ranker, on what a real API server, scheduler and controllers write."""

import json
from datetime import UTC, datetime

import pytest
import yaml

from graph.ranking.ranker import rank
from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Case
from graph.records.services import Service
from graph.records.signals import Alert
from graph.records.time import system_clock
from integrations.kubernetes.client import ClusterOptions, KubernetesClient
from integrations.kubernetes.objects import read_objects
from tests.live.kubernetes import fetched, workload
from tests.live.kubernetes import kubernetes as kubernetes
from tests.live.servers import server
from tests.processes import eventually

pytestmark = pytest.mark.live
SCHEDULER = "evidence"
"""Its own name keeps it from the pods of the other tests, which share the cluster."""
LISTED = {
    "apps": ["deployments", "statefulsets", "daemonsets", "replicasets", "controllerrevisions"],
    "": ["pods", "services", "endpoints", "persistentvolumeclaims", "resourcequotas", "events"],
}


@pytest.fixture
def scheduler(kubernetes, tmp_path):
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(kubernetes.kubeconfig())},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": SCHEDULER}],
    }
    (tmp_path / "scheduler.yaml").write_text(yaml.safe_dump(config))
    room = {"allocatable": {"cpu": "2", "memory": "4Gi", "pods": "10"}}
    node = kubernetes.create(thing("v1", "Node", "small", status=room))
    kubernetes.patch(node, {"spec": {"taints": None}})
    program = fetched("kubernetes", "kube-scheduler")
    command = [program, f"--config={tmp_path / 'scheduler.yaml'}", "--secure-port=0"]
    with server(command, tmp_path / "scheduler.log", env={}):
        yield
    kubernetes.call("DELETE", node)


def thing(version, kind, name, **parts):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **parts}


class Shop:
    """`web` calls `api`, which only its variable tells. The reader's Role is for one namespace."""

    def __init__(self, kubernetes):
        self.cluster, self.namespace = kubernetes, kubernetes.namespace()
        for name, variable in (("web", ("API_ADDR", "api:80")), ("api", ("DB_PASS", "hunter2-a"))):
            manifest = workload(name, f"shop/{name}:v1")
            manifest["spec"]["strategy"] = {"type": "Recreate"}
            [container] = manifest["spec"]["template"]["spec"]["containers"]
            container["env"] = [dict(zip(("name", "value"), variable, strict=True))]
            applied = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(manifest)}
            manifest["metadata"]["annotations"] = applied
            self.api = self.create(manifest)
            spec = {"selector": {"app": name}, "ports": [{"port": 80}]}
            self.service = self.create(thing("v1", "Service", name, spec=spec))
            kubernetes.rolled_out(self.api)
        rbac = "rbac.authorization.k8s.io/v1"
        rules = [{"apiGroups": [g], "resources": r, "verbs": ["list"]} for g, r in LISTED.items()]
        self.create(thing("v1", "ServiceAccount", "reader"))
        self.create(thing(rbac, "Role", "reader", rules=rules))
        account = {"kind": "ServiceAccount", "name": "reader", "namespace": self.namespace}
        role = {"kind": "Role", "name": "reader"}
        self.create(thing(rbac, "RoleBinding", "reader", subjects=[account], roleRef=role))
        kubeconfig = kubernetes.kubeconfig(token=kubernetes.token_for(self.namespace, "reader"))
        self.reader = KubernetesClient(ClusterOptions(kubeconfig=kubeconfig), {}, system_clock, "")

    def create(self, manifest):
        return self.cluster.create(manifest, self.namespace)

    def roll(self, spec=None, **container):
        containers = [{"name": "api", "image": "shop/api:v1", **container}]
        template = {"spec": {"containers": containers, **(spec or {})}}
        self.cluster.patch(self.api, {"spec": {"template": template}})

    async def diagnose(self, once):
        """Return the first suspect and the listing, once an Event has these words."""
        events = f"/api/v1/namespaces/{self.namespace}/events"
        eventually(lambda: once in json.dumps(self.cluster.get(events)), 60)
        listing, now = await read_objects(self.reader, [self.namespace]), datetime.now(UTC)
        alert = Alert(
            id="a", fingerprint="a", source="t", name="Bad", started_at=now, service="web"
        )
        catalogue = Catalogue(services={"web": Service(name="web")})
        return rank(Case(catalogue, [alert], now, kubernetes=listing.objects)).suspects[0], listing


async def test_pod_that_fits_no_node(kubernetes, scheduler):
    shop = Shop(kubernetes)
    shop.roll(
        {"schedulerName": SCHEDULER},
        resources={"requests": {"cpu": "64"}},
        env=[{"name": "DB_PASS", "value": "hunter2-b"}],
    )
    first, listing = await shop.diagnose(once="Insufficient cpu")
    assert (first.service, first.mechanism, first.cause) == ("api", "unschedulable", True)
    assert "Insufficient cpu" in first.headline
    assert {"env DB_PASS changed", "CPU request none → 64"} <= set(first.differences)
    assert "hunter2" not in json.dumps(listing.objects)
    assert listing.gaps == ("could not read nodes: grant `list` in the bot's Role",)


async def test_pod_that_pod_security_refuses(kubernetes):
    shop = Shop(kubernetes)
    labels = {"pod-security.kubernetes.io/enforce": "baseline"}
    kubernetes.patch(f"/api/v1/namespaces/{shop.namespace}", {"metadata": {"labels": labels}})
    shop.roll({"hostPID": True})
    first, _ = await shop.diagnose(once="FailedCreate")
    assert (first.service, first.mechanism, first.cause) == ("api", "admission", True)
    assert "refused: violates PodSecurity" in first.headline


async def test_scaling_to_zero(kubernetes):
    shop = Shop(kubernetes)
    kubernetes.patch(shop.api, {"spec": {"replicas": 0}})
    first, _ = await shop.diagnose(once="Scaled down")
    assert (first.service, first.mechanism, first.replicas) == ("api", "unavailable", 1)
    assert [(one.kind, one.before, one.after) for one in first.changes] == [("scale", "1", "0")]


async def test_selector_that_leads_nowhere(kubernetes):
    shop = Shop(kubernetes)
    kubernetes.patch(shop.service, {"spec": {"selector": {"app": "apy"}}})
    first, _ = await shop.diagnose(once="")
    assert (first.service, first.mechanism, first.path) == ("api", "routing", ("web", "api"))


async def test_server_that_is_too_slow_is_one_gap(kubernetes):
    options = ClusterOptions(kubeconfig=kubernetes.kubeconfig())
    listing = await read_objects(KubernetesClient(options, {}, system_clock, ""), ["a"], seconds=0)
    assert listing == ((), ("could not read the cluster's objects: Kubernetes took over 0 s",))
