"""A real Kubernetes API server, with etcd and the controller manager, on loopback.

Import the fixture: `from tests.live.kubernetes import kubernetes  # noqa: F401`. Every module gets
the same cluster, so each test takes a namespace of its own. There is no kubelet: pods stay Pending
until a test calls `run_pods` or `rolled_out`.
"""

from contextlib import ExitStack
from uuid import uuid4

import pytest
import yaml

from demo.bench.staged.control_plane import TOOLS, ControlPlane
from tests.processes import eventually

_RUNNING = pytest.StashKey()


def fetched(folder, name):
    path = TOOLS / folder / "bin" / name
    return path if path.exists() else pytest.fail(f"{name} is not fetched: run `make test-live`")


@pytest.fixture(scope="session")
def kubernetes(request, tmp_path_factory):
    # An imported fixture is set up once for each module that imports it.
    stash = request.config.stash
    if _RUNNING not in stash:
        stack = ExitStack()
        request.config.add_cleanup(stack.close)
        stash[_RUNNING] = Kubernetes(tmp_path_factory.mktemp("kubernetes"), stack)
    return stash[_RUNNING]


class Kubernetes(ControlPlane):
    """`http` is an administrator's client. `kubeconfig()` writes a file for the product."""

    def __init__(self, folder, stack):
        controllers = "--controllers=deployment,replicaset,statefulset,garbagecollector"
        super().__init__(folder, stack, [controllers], unadmitted="ServiceAccount")

    def namespace(self, name=None):
        name = name or f"shop-{uuid4().hex[:8]}"
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        return name

    def token_for(self, namespace, account):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.call("POST", path, {"spec": {}})["status"]["token"]

    def run_pods(self, namespace):
        """What a kubelet would report."""
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        pods = f"/api/v1/namespaces/{namespace}/pods"
        for pod in self.get(pods)["items"]:
            if pod["status"]["phase"] != "Running":
                self.http.patch(  # It may be gone by now.
                    f"{pods}/{pod['metadata']['name']}/status",
                    json={"status": status},
                    headers={"Content-Type": "application/merge-patch+json"},
                )

    def rolled_out(self, path):
        """Run a workload's pods until its rollout is over."""

        def over():
            self.run_pods(path.split("/")[5])
            found = self.get(path)
            status, wanted = found["status"], found["spec"]["replicas"]
            counts = {status.get(k, 0) for k in ("replicas", "updatedReplicas", "readyReplicas")}
            seen = status.get("observedGeneration") == found["metadata"]["generation"]
            return seen and counts == {wanted} and found

        return eventually(over, 60)


def workload(name, image, kind="Deployment", replicas=1, **metadata):
    template = {
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": [{"name": name, "image": image}]},
    }
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    metadata = {"name": name, **metadata}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}


class Deployed:
    """One workload in a namespace of its own, and a kubeconfig with only the shipped Role."""

    def __init__(self, kubernetes, *tags, name="payment", cluster_role=True, **details):
        self.cluster, self.name, self.namespace = kubernetes, name, kubernetes.namespace()
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "firstcause"}}
        kubernetes.create(account, self.namespace)
        role = (TOOLS.parent / "deploy/kubernetes/role.yaml").read_text()
        role = role.replace("namespace: firstcause", f"namespace: {self.namespace}")
        role = role.replace("firstcause-gitops", self.namespace)
        for manifest in yaml.safe_load_all(role):
            if not manifest["kind"].startswith("Cluster"):
                kubernetes.create(manifest, self.namespace)
            elif cluster_role:
                kubernetes.create(manifest)
        token = kubernetes.token_for(self.namespace, "firstcause")
        self.kubeconfig = kubernetes.kubeconfig(self.namespace, token=token)
        manifest = workload(name, self.image(tags[0]), **details)
        self.path = kubernetes.create(manifest, self.namespace)
        kubernetes.rolled_out(self.path)
        for tag in tags[1:]:
            self.deploy(tag)

    def image(self, tag):
        return f"registry.example:5000/shop/{self.name}:{tag}"

    def get(self):
        return self.cluster.get(self.path)

    @property
    def tag(self):
        return self.get()["spec"]["template"]["spec"]["containers"][0]["image"].rpartition(":")[2]

    def edit(self, *, finish=True, **spec):
        generation = self.cluster.patch(self.path, {"spec": spec})["metadata"]["generation"]
        if finish:
            self.cluster.rolled_out(self.path)
        eventually(lambda: self.get()["status"]["observedGeneration"] >= generation)

    def deploy(self, tag, *, finish=True, **container):
        containers = [{"name": self.name, "image": self.image(tag), **container}]
        self.edit(template={"spec": {"containers": containers}}, finish=finish)

    def restart(self):
        notes = {"kubectl.kubernetes.io/restartedAt": uuid4().hex}
        self.edit(template={"metadata": {"annotations": notes}})


def define(kubernetes, group, version, kind):
    """A custom resource with no schema, and no controller."""
    plural = f"{kind.lower()}s".replace("ys", "ies")
    name = f"{plural}.{group}"
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    if not kubernetes.http.get(f"{definitions}/{name}").is_success:
        kubernetes.call("POST", definitions, {"metadata": {"name": name}, "spec": spec})
    eventually(lambda: kubernetes.http.get(f"/apis/{group}/{version}/{plural}").is_success)
