"""A real Kubernetes control plane on loopback, from the programs that `make test-live` fetches."""

import socket
import ssl
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import httpx
import yaml

from graph.records.base import BadInput

TOOLS = Path(__file__).parents[3] / ".tools"
MERGE, STRATEGIC = "application/merge-patch+json", "application/strategic-merge-patch+json"

type Manifest = dict[str, Any]


class ControlPlane:
    """etcd, the API server and the controller manager, which run until `stack` closes.

    `http` is an administrator's client. Raises BadInput if a program is missing or does not start.
    """

    def __init__(
        self, folder: Path, stack: ExitStack, manager: Sequence[str], unadmitted: str
    ) -> None:
        """Start with the controller manager's options, and the admission plugins to leave out."""
        self.folder, self._stack, self.token = folder, stack, uuid4().hex
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        port, etcd, peer = _free_port(), *(f"http://127.0.0.1:{_free_port()}" for _ in range(2))
        self.url, self.authority = f"https://127.0.0.1:{port}", folder / "apiserver.crt"
        # One key signs service accounts' tokens, and is an administrator's client certificate.
        self.key, self.certificate = folder / "client.key", folder / "client.crt"
        request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=admin/O=system:masters"
        command = [*request.split(), "-keyout", str(self.key), "-out", str(self.certificate)]
        subprocess.run(command, check=True, capture_output=True)
        (folder / "tokens.csv").write_text(f"{self.token},admin,1,system:masters\n")
        # The API server reaches pods by HTTP CONNECT on this socket, as through Konnectivity,
        # and so never dials a pod's address. A test may listen there.
        self.network = folder / "network.sock"
        transport = {"uds": {"udsName": str(self.network)}}
        connection = {"proxyProtocol": "HTTPConnect", "transport": transport}
        egress = {
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": connection}],
        }
        (folder / "egress.yaml").write_text(yaml.safe_dump(egress))
        self._start(
            "etcd",
            f"--data-dir={folder / 'etcd'}",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        self._start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port}",
            f"--cert-dir={folder}",
            f"--token-auth-file={folder / 'tokens.csv'}",
            f"--client-ca-file={self.certificate}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={self.key}",
            f"--service-account-signing-key-file={self.key}",
            f"--service-account-issuer={self.url}",
            "--service-cluster-ip-range=10.0.0.0/20",
            f"--egress-selector-config-file={folder / 'egress.yaml'}",
            f"--disable-admission-plugins={unadmitted}",
        )
        self.wait((folder / "apiserver.key").exists, "the API server's certificate")
        self.http = stack.enter_context(
            httpx.Client(
                base_url=self.url,
                verify=ssl.create_default_context(cafile=self.authority),
                headers={"Authorization": f"Bearer {self.token}"},
                timeout=60,
                trust_env=False,
            )
        )
        self.wait(lambda: self.http.get("/readyz").is_success, "the API server")
        volumes = f"--flex-volume-plugin-dir={folder / 'volumes'}"
        self._start_client("kube-controller-manager", volumes, *manager)

    def start_scheduler(self) -> None:
        self._start_client("kube-scheduler")

    def wait(self, done: Callable[[], object], what: str, seconds: float = 90) -> None:
        """Wait until `done` is true. Raises BadInput if a server stops or the time runs out."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if done():
                    return
            for name, process in self._running.items():
                if process.poll() is not None:
                    log = (self.folder / f"{name}.log").read_text()
                    raise BadInput(f"{name} stopped: {log[-2000:]}")
            time.sleep(0.2)
        raise BadInput(f"waited {seconds:g} s for {what}")

    def kubeconfig(self, namespace: str = "default", **user: object) -> Path:
        """Write an administrator's, unless given the keys of a user, such as `token`."""
        cluster = {"server": self.url, "certificate-authority": str(self.authority)}
        context = {"cluster": "test", "user": "test", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user or {"token": self.token}}],
            "contexts": [{"name": "test", "context": context}],
        }
        path = self.folder / f"kubeconfig-{uuid4().hex[:8]}"
        path.write_text(yaml.safe_dump(config))
        return path

    def call(
        self, method: str, path: str, body: object = None, content_type: str = "application/json"
    ) -> Any:
        reply = self.http.request(method, path, json=body, headers={"Content-Type": content_type})
        if not reply.is_success:
            raise BadInput(f"{method} {path}: {reply.text}")
        return reply.json()

    def get(self, path: str) -> Any:
        return self.call("GET", path)

    def patch(self, path: str, body: object) -> Any:
        return self.call("PATCH", path, body, MERGE)

    def create(self, manifest: Mapping[str, Any], namespace: str | None = None) -> str:
        """Create an object and return its path. Give no namespace for a kind that has none."""
        path = collection(manifest["apiVersion"], manifest["kind"], namespace)
        return f"{path}/{self.call('POST', path, manifest)['metadata']['name']}"

    def _start_client(self, name: str, *arguments: str) -> None:
        alone = ("--leader-elect=false", "--secure-port=0")
        unthrottled = ("--kube-api-qps=500", "--kube-api-burst=500")
        self._start(name, f"--kubeconfig={self.kubeconfig()}", *alone, *unthrottled, *arguments)

    def _start(self, name: str, *arguments: str) -> None:
        if not (program := TOOLS / "kubernetes" / "bin" / name).exists():
            raise BadInput(f"{name} is not fetched: run `scripts/fetch-servers`")
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen([program, *arguments], stdout=log, stderr=log, env={})
        self._running[name] = process
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)


def collection(version: str, kind: str, namespace: str | None = None) -> str:
    """Return the path at which objects of a kind are listed and created."""
    plural = kind if kind == "Endpoints" else f"{kind}es" if kind.endswith("s") else f"{kind}s"
    within = f"/namespaces/{namespace}" if namespace else ""
    root = "apis" if "/" in version else "api"
    return f"/{root}/{version}{within}/{plural.lower().replace('ys', 'ies')}"


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
