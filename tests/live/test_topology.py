import asyncio
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
import yaml

from graph.catalogue.merge import merge_facts
from graph.records.time import system_clock
from integrations.pollers.interface import PollContext, SourceFailed
from integrations.pollers.registry import POLLERS
from tests.live import servers
from tests.live.kubernetes import TOOLS, workload
from tests.live.kubernetes import kubernetes as kubernetes
from tests.processes import free_port

pytestmark = pytest.mark.live
RISING = """\
traces_service_graph_request_total{client="web",server="cart",env="prod"}
traces_service_graph_request_total{client="user",server="web",env="prod"}
traces_service_graph_request_total{client="web",server="beta",env="test"}
istio_requests_total{source_workload="cart",source_workload_namespace="shop",\
destination_workload="pay",destination_workload_namespace="shop",env="prod"}
istio_requests_total{source_workload="unknown",destination_workload="web",env="prod"}
response_total{direction="outbound",deployment="pay",namespace="shop",\
dst_deployment="bank",dst_namespace="ext",env="prod"}"""
STILL = 'traces_service_graph_request_total{client="web",server="old",env="prod"} 5\n'


async def read(kind, **options):
    async with httpx.AsyncClient() as http:
        source = POLLERS[kind]
        fetched = await source.fetch(
            source.options(**options), PollContext("it", http, system_clock)
        )
    catalogue, _ = merge_facts(fetched.facts)
    return catalogue, {(link.caller, link.callee) for link in catalogue.dependencies}


class Counters(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        lines = "".join(f"{series} {time.monotonic()}\n" for series in RISING.split("\n"))
        self.wfile.write((lines + STILL).encode())


async def test_a_real_prometheus_gives_the_calls_whose_counters_rise(tmp_path):
    port = free_port()
    with HTTPServer(("127.0.0.1", 0), Counters) as target:
        threading.Thread(target=target.serve_forever, daemon=True).start()
        job = {
            "job_name": "a",
            "static_configs": [{"targets": [f"127.0.0.1:{target.server_port}"]}],
        }
        config = yaml.safe_dump({"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]})
        options = {"url": f"http://127.0.0.1:{port}", "match": {"env": "prod"}}
        try:
            with servers.prometheus(tmp_path, port, config):
                async with asyncio.timeout(40):
                    while len((found := await read("prometheus", **options))[1]) < 3:
                        await asyncio.sleep(0.3)
                with pytest.raises(SourceFailed, match="refused the query"):
                    await read("prometheus", **options, queries=["sum("])
        finally:
            target.shutdown()
    assert found[1] == {("web", "cart"), ("cart", "pay"), ("pay", "bank")}


async def test_a_real_cluster_gives_workloads_calls_and_owners(kubernetes):
    shop, admin = kubernetes.namespace(), kubernetes.namespace()
    web = workload("web", "web", replicas=0, labels={"team": "sales"})
    web["spec"]["template"]["spec"]["containers"][0] |= {
        "envFrom": [{"configMapRef": {"name": "web"}}],
        "args": [f"--admin=api.{admin}.svc:8080"],
    }
    data = {"API_URL": "http://api", "DB_URL": "postgres://app:hunter2@db/shop"}
    spec = {"selector": {"app": "pg"}, "ports": [{"port": 5432}]}
    for manifest in (
        web,
        workload("api", "api", replicas=0),
        workload("pg", "postgres:16", "StatefulSet", replicas=0),
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}, "data": data},
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "db"}, "spec": spec},
        {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "Ingress",
            "metadata": {"name": "web"},
            "spec": {"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}},
        },
    ):
        kubernetes.create(manifest, shop)
    kubernetes.create(workload("api", "api", replicas=0), admin)

    options = {"kubeconfig": kubernetes.kubeconfig(), "namespaces": [shop, admin]}
    catalogue, edges = await read("kubernetes", **options)
    calls = {("web", f"{shop}/api"), ("web", f"{admin}/api"), ("web", "pg")}
    assert edges == {*calls, ("ingress", "web")}
    assert (catalogue.team_of("web"), catalogue.services["pg"].kind) == ("sales", "datastore")
    everything, _ = await read("kubernetes", kubeconfig=options["kubeconfig"])
    assert everything.service_named("web", shop)

    kubernetes.create(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "a"}}, shop
    )
    options["kubeconfig"] = kubernetes.kubeconfig(token=kubernetes.token_for(shop, "a"))
    with pytest.raises(SourceFailed, match="403"):
        await read("kubernetes", **options)


async def test_a_real_cluster_gives_the_samples_answer(kubernetes, shared):
    folder, namespace = shared / "samples/topology", kubernetes.namespace()
    text = (folder / "online-boutique/kubernetes-manifests.yaml").read_text()
    for manifest in filter(None, yaml.safe_load_all(text)):
        kubernetes.create(manifest, namespace)
    expected = yaml.safe_load((folder / "online-boutique.expected.json").read_text())
    found, edges = await read(
        "kubernetes", kubeconfig=kubernetes.kubeconfig(), namespaces=namespace
    )
    assert (list(found.services), sorted(map(list, edges))) == (
        expected["services"],
        expected["edges"],
    )


async def test_the_shipped_reader_role_is_enough_for_both_sources(kubernetes):
    shop = kubernetes.namespace()
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "firstcause"}}
    kubernetes.create(account, shop)
    role = (TOOLS.parent / "deploy/kubernetes/reader.yaml").read_text()
    for manifest in yaml.safe_load_all(role.replace("namespace: firstcause", f"namespace: {shop}")):
        kubernetes.create(manifest)
    for name, kind in (("till", "Deployment"), ("safe", "StatefulSet")):
        kubernetes.rolled_out(kubernetes.create(workload(name, "app:1", kind), shop))
    kubeconfig = kubernetes.kubeconfig(token=kubernetes.token_for(shop, "firstcause"))

    catalogue, _ = await read("kubernetes", kubeconfig=kubeconfig)
    assert {"till", "safe"} <= catalogue.services.keys()
    async with httpx.AsyncClient() as http:
        source = POLLERS["rollouts"]
        options = source.options(kubeconfig=kubeconfig, namespaces=[shop])
        fetched = await source.fetch(options, PollContext("it", http, system_clock))
    assert {change.target.name for change in fetched.changes} == {"till", "safe"}
