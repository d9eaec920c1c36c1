from pathlib import Path

import httpx
import pytest
import yaml

from bot.settings import Settings
from bot.setup.cluster import _best, _dumped, _settings
from bot.setup.reach import ways_in
from bot.setup.rules import without_thresholds
from graph.records.time import system_clock
from integrations.http import Unsendable, send_request, shared_client
from integrations.kubernetes.client import ClusterOptions
from integrations.kubernetes.monitoring import monitors_among
from integrations.kubernetes.proxy import proxy_mounts


def service(name, *ports, labels=None, **spec):
    spec["ports"] = [p if isinstance(p, dict) else {"port": p} for p in ports]
    return {"metadata": {"name": name, "namespace": "m", "labels": labels}, "spec": spec}


@pytest.mark.parametrize(
    ("given", "product", "rest"),
    [
        (service("kps-kube-prometheus-stack-prometheus", 9090, 8080), "Prometheus", "9090"),
        (service("prometheus-k8s", 8080, 9090), "Prometheus", "9090"),
        (service("prometheus-server", {"port": 80, "targetPort": 9090}), "Prometheus", "80"),
        (service("metrics", 9090, labels={"app": "prometheus"}), "Prometheus", "9090"),
        (service("thanos-query", 10901, 10902), "Thanos", "10902"),
        (service("mimir-nginx", 80), "Mimir", "80/prometheus"),
        (service("vmselect-main", 8481), "VictoriaMetrics", "8481/select/0/prometheus"),
        (service("kps-kube-prometheus-stack-alertmanager", 9093, 8080), "Alertmanager", "9093"),
        (service("loki-gateway", 80), "Loki", "80"),
        (service("logs-loki", 3100, 9095), "Loki", "3100"),
        (service("tempo", 4317, 3100, 3200), "Tempo", "3200"),
        (service("tempo-query-frontend", 3100), "Tempo", "3100"),
        (service("jaeger-query", 16685, 16686), "Jaeger", "16686"),
        (service("jaeger-query", {"port": 80, "targetPort": "query"}), "Jaeger", "80"),
        (service("tracing", {"port": 80, "targetPort": 16686}), "Jaeger", "80"),
    ],
)
def test_monitoring_is_known_by_name_and_port(given, product, rest):
    [found] = monitors_among([given])
    assert (found.product, found.url) == (product, f"http://{found.name}.m.svc:{rest}")


def test_look_alikes_are_passed_over_and_a_headless_service_comes_last():
    found = monitors_among(
        [
            service("prometheus-operated", 9090, clusterIP="None"),
            service("kps-prometheus-node-exporter", 9100),
            service("prometheus-pushgateway", 9091),
            service("kps-kube-prometheus-stack-operator", 443),
            service("loki-canary", 3500),
            service("loki-write", 3100),
            service("tempo-distributor", 3200),
            service("jaeger-collector", 14268),
            service("payments", 9090),
            service("prometheus", 9090, type="ExternalName"),
            service("z-prometheus", 9090),
        ]
    )
    assert [one.name for one in found] == ["z-prometheus", "prometheus-operated"]


@pytest.mark.parametrize(
    ("method", "path", "headers", "why"),
    [
        ("POST", "/deploy", {}, "only to read"),
        ("GET", "/api/v1/query", {"Authorization": "Bearer x"}, "passes on no credentials"),
        ("GET", "/api/v1/query", {}, "absent"),
    ],
)
async def test_the_proxy_says_why_it_sent_nothing(tmp_path, method, path, headers, why):
    mounts = proxy_mounts(ClusterOptions(kubeconfig=Path("absent")), tmp_path, {}, system_clock)
    async with shared_client(mounts) as http:
        with pytest.raises(Unsendable, match=why):
            await send_request(http, method, f"http://a.b.svc{path}", seconds=5, headers=headers)


def test_the_way_round_a_forbidden_proxy_keeps_the_path_and_needs_no_root():
    url = httpx.URL("http://mimir-nginx.m.svc:80/prometheus")
    _, lines = ways_in(url, "telemetry.prometheus", ClusterOptions(context="a b"))
    assert lines[0].endswith("--verb=get --resource=services/proxy --resource-name=mimir-nginx:80")
    assert lines[2:] == (
        "kubectl --context 'a b' -n m port-forward service/mimir-nginx 3080:80 &",
        "export FIRSTCAUSE_TELEMETRY__PROMETHEUS__URL=http://127.0.0.1:3080/prometheus",
    )


@pytest.mark.parametrize(
    ("query", "quiet"),
    [
        ('a{b!="c",d=~"<|>"} >= 1', 'a{b!="c",d=~"<|>"} >= bool 1'),
        ("a == 0 and b != on (c) d", "a == bool 0 and b != bool on (c) d"),
        ("(a >= bool 1) < 2", "(a >= bool 1) < bool 2"),
    ],
)
def test_a_rule_is_asked_without_its_thresholds(query, quiet):
    assert without_thresholds(query) == quiet


@pytest.mark.parametrize(("tracing", "port"), [("tempo", 3200), ("jaeger", 16686)])
async def test_what_answers_becomes_settings_that_load(tracing, port):
    """Two Prometheuses answer, and the one that knows the cluster's pods is taken."""

    def answer(request):
        pods = "7" if request.url.host.startswith("b-") else "0"
        if "loki" in request.url.host:
            return httpx.Response(200, json={"data": ["namespace", "container", "app"]})
        return httpx.Response(200, json={"data": {"result": [{"value": [0, pods]}]}})

    names = {"a-prometheus": 9090, "b-prometheus": 9090, "loki": 3100, tracing: port}
    monitors = monitors_among(service(*named) for named in names.items())
    async with httpx.AsyncClient(transport=httpx.MockTransport(answer)) as http:
        probes = {role: await _best(http, role, monitors) for role in ("metrics", "logs", "traces")}
    settings = Settings.model_validate(yaml.safe_load(_dumped(_settings({}, probes, {}))))
    assert settings.telemetry.prometheus.url.host == "b-prometheus.m.svc"
    assert (settings.logs.loki.url.host, settings.logs.loki.label) == ("loki.m.svc", "app")
    assert getattr(settings.traces, tracing).url.port == port
