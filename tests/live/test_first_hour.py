"""From an empty folder and a kubeconfig to the card for a past fault, with no file edited.

The API server, its service proxy, RBAC, helm, kubectl and Prometheus are real. The pod network is a
stand-in, which leads the API server's connections to loopback.
"""

import shlex
import socket
import socketserver
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Thread

import pytest
import yaml

from bot.settings import Settings
from tests.live.backfill import HOUR, MINUTE, Past
from tests.live.kubernetes import fetched, workload
from tests.live.kubernetes import kubernetes as kubernetes
from tests.live.test_manifests import CHART, helm
from tests.processes import Program

pytestmark = pytest.mark.live
PLACE, POD_IP = "tickets", "10.244.0.90"
RELEASE, MENDED = -3 * HOUR, -3 * HOUR + 25 * MINUTE
BLIP = -HOUR
CALLS = {"box-office": "booking", "booking": "seat-map", "seat-map": None, "receipts": None}
RATIO = (
    'sum by ({0}) (rate(http_requests_total{{code=~"5.."}}[5m]))'
    " / sum by ({0}) (rate(http_requests_total[5m])) > 0.05"
)
RULES = [
    {
        "alert": "HighErrorRate",
        "expr": RATIO.format("namespace, service"),
        "labels": {"severity": "critical"},
        "annotations": {"summary": "{{ $labels.service }} fails over 5% of requests"},
    },
    {"alert": "SiteErrors", "expr": RATIO.format("namespace"), "labels": {"severity": "warning"}},
    {"alert": "Watchdog", "expr": "vector(1)", "for": "1h"},
]


def the_past():
    """A release of seat-map fails requests for 25 minutes. Later, receipts alerts for no reason."""
    past = Past(since=-5 * HOUR, now=int(time.time()))
    for name in CALLS:
        old, new = f"{name}-5d9c7b8f64", f"{name}-7f8b6c5d49"
        lives = [(old, "v1", past.since, 0)]
        if name == "seat-map":
            lives = [(old, "v1", past.since, RELEASE + 30), (new, "v2", RELEASE, 0)]
        for owner, tag, start, end in lives:
            pod = f"{owner}-x2x9k"
            past.replica_set(owner, RELEASE if tag == "v2" else -100 * HOUR, PLACE)
            past.pod(pod, owner, f"tickets/{name}:{tag}", start, end, namespace=PLACE)
            own = {"job": name, "service": name, "pod": pod, "namespace": PLACE}
            own |= {"start": start, "end": end}

            def failing(at, name=name):
                return 8 if name != "receipts" and RELEASE + 40 < at < MENDED else 0.01

            past.gauge("up", 1, **own)
            past.counter("http_requests_total", failing, code="500", **own)
            past.counter("http_requests_total", lambda at: 20 - failing(at), code="200", **own)
            past.counter("http_request_duration_seconds_count", 20, **own)
            past.counter("http_request_duration_seconds_sum", 1, **own)

    def alert(name, start, end, **labels):
        past.gauge("ALERTS", 1, start - 300, start, alertname=name, alertstate="pending", **labels)
        past.gauge("ALERTS", 1, start, end, alertname=name, alertstate="firing", **labels)

    critical = {"namespace": PLACE, "severity": "critical"}
    for late, name in enumerate(("box-office", "booking", "seat-map")):
        alert("HighErrorRate", RELEASE + (6 + late) * MINUTE, MENDED, service=name, **critical)
    alert("SlowMail", BLIP, BLIP + 60, service="receipts", namespace=PLACE, severity="warning")
    alert("Watchdog", -4 * HOUR, 0, severity="none")
    return past


def deploy(kubernetes):
    for namespace in (PLACE, "telescope", "bot"):
        kubernetes.namespace(namespace)

    def service(name, namespace, port, **spec):
        spec["ports"] = [{"name": "http-web", "port": port}]
        manifest = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}
        kubernetes.create(manifest, namespace)

    for name, callee in (CALLS | {"ticket-queue": None}).items():
        image = "rabbitmq:4" if name == "ticket-queue" else f"tickets/{name}:v1"
        labels = {"team": "sales"} if name in ("box-office", "booking", "seat-map") else {}
        manifest = workload(name, image, replicas=0, labels=labels)
        variables = {"NEXT_URL": f"http://{callee}:8080"} if callee else {}
        variables |= {"AMQP_URL": "amqp://ticket-queue:5672"} if name == "receipts" else {}
        container = manifest["spec"]["template"]["spec"]["containers"][0]
        container["env"] = [{"name": key, "value": value} for key, value in variables.items()]
        kubernetes.create(manifest, PLACE)
        service(name, PLACE, 8080, selector={"app": name})

    # As kube-prometheus-stack names them. Only Prometheus has a pod.
    service("prometheus-operated", "telescope", 9090, clusterIP="None")
    service("kps-prometheus-node-exporter", "telescope", 9100)
    service("kps-kube-prometheus-stack-alertmanager", "telescope", 9093)
    service(name := "kps-kube-prometheus-stack-prometheus", "telescope", 9090)
    pod = workload("prometheus-0", "prometheus")["spec"]["template"]
    pod["metadata"] |= {"name": "prometheus-0"}
    owner = {"apiVersion": "example.com/v1", "kind": "Operator", "name": "kps", "uid": "1"}
    pod["metadata"]["ownerReferences"] = [owner]
    path = kubernetes.create({"apiVersion": "v1", "kind": "Pod", **pod}, "telescope")
    kubernetes.patch(f"{path}/status", {"status": {"podIP": POD_IP, "podIPs": [{"ip": POD_IP}]}})
    target = {"kind": "Pod", "name": "prometheus-0", "namespace": "telescope"}
    subset = {
        "addresses": [{"ip": POD_IP, "targetRef": target}],
        "ports": [{"name": "http-web", "port": 9090}],
    }
    endpoints = {"metadata": {"name": name}, "subsets": [subset]}
    kubernetes.call("POST", "/api/v1/namespaces/telescope/endpoints", endpoints)


@contextmanager
def pod_network(kubernetes, routes):
    """Answer the API server's CONNECTs. `routes` has a loopback port for each pod's address."""

    def carry(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            address = self.request.recv(4096).split()[1].decode()
            with socket.create_connection(("127.0.0.1", routes[address])) as pod:
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                with ThreadPoolExecutor(1) as other_way:
                    other_way.submit(carry, pod, self.request)
                    carry(self.request, pod)

    class Network(socketserver.ThreadingUnixStreamServer):
        daemon_threads, request_queue_size = True, 64

    with Network(str(kubernetes.network), Tunnel) as network:
        Thread(target=network.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield
        finally:
            network.shutdown()
            kubernetes.network.unlink()


@pytest.mark.timeout(300)
def test_a_kubeconfig_alone_leads_to_the_card_for_a_past_fault(kubernetes, tmp_path):
    deploy(kubernetes)
    admin = ("--kubeconfig", kubernetes.kubeconfig())
    install = ("upgrade", "--install", "reader", CHART, "-n", "bot", *admin, "--set=replicas=0")
    assert (done := helm(tmp_path, *install)).returncode == 0, done.stderr
    kubeconfig = kubernetes.kubeconfig(token=kubernetes.token_for("bot", "reader"))
    (home := tmp_path / "home").mkdir()
    program = Program(home, KUBECONFIG=str(kubeconfig), FIRSTCAUSE_LISTEN="127.0.0.1:0")
    (tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": [{"name": "a", "rules": RULES}]}))

    with (
        the_past().served(tmp_path, "rule_files: [rules.yml]") as url,
        pod_network(kubernetes, {f"{POD_IP}:9090": int(url.rpartition(":")[2])}),
    ):
        # The kubeconfig only reads, so it may not use the proxy until init's own lines are run.
        made = program.json("init", "--cluster")
        found = {check["check"]: check for check in made["checks"]}
        assert "telescope/kps-kube-prometheus-stack-prometheus:9090" in found["metrics"]["text"]
        assert "Alertmanager at telescope/" in found["alerts"]["text"]
        [hook] = yaml.safe_load(made["alertmanager"])["receivers"][0]["webhook_configs"]
        assert hook["url"] == "http://firstcause.firstcause.svc:8400/hooks/alerts"
        for line in found["metrics"]["lines"][:2]:
            words = shlex.split(line.replace("YOUR_USER", "system:serviceaccount:bot:reader"))
            kubectl = [fetched("kustomize", "kubectl"), *admin, *words[1:]]
            subprocess.run(kubectl, check=True, capture_output=True, env={"HOME": str(tmp_path)})

        report = program.json("doctor")
        said = {c["check"]: c for c in reversed(report["checks"]) if c["status"] == "warning"}
        assert said["rules"]["names"] == ["SiteErrors"]
        assert "ticket-queue" in said["queue"]["text"]
        assert "errors" in report["signals"]["seat-map"]["found"]

        before = {path: path.read_bytes() for path in home.glob(".firstcause/appendonlydir/*")}
        result = program.json("backtest", "--since", "30d")
        assert before and before == {path: path.read_bytes() for path in before}

    blip, outage = result["incidents"]
    assert (result["alerts"], result["set_aside"], result["pages_saved"]) == (4, 1, 2)
    assert blip["verdict"] == "insufficient_evidence" and blip["fix"] is None
    first = outage["suspects"][0]
    assert (first["service"], first["strength"], first["team"]) == ("seat-map", "strong", "sales")
    assert first["path"] == ["box-office", "booking", "seat-map"]
    assert "roll seat-map back" in outage["fix"] and "v2" in outage["card"]
    page = (home / "backtest.html").read_text()
    assert "INC-1 · SEV2 · box-office fails over 5% of requests" in page
    assert "data covers only about the last" in page

    # The values are for a pod: no kubeconfig and no proxy, and the chart takes them.
    values = yaml.safe_load((home / "firstcause-values.yaml").read_text())
    inside = Settings.model_validate(values["settings"])
    assert not inside.service_proxy and "kubeconfig" not in str(values)
    assert str(inside.telemetry.prometheus.url).endswith("prometheus.telescope.svc:9090/")
    files = ("-f", home / "firstcause-values.yaml", f"--set-file=catalogue={home}/catalogue.yaml")
    assert (done := helm(tmp_path, *install, *files)).returncode == 0, done.stderr
