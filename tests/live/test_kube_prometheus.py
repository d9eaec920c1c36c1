"""What is read from a kube-prometheus stack, given only its address."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from bot.settings.telemetry import PrometheusSettings
from graph.records.catalogue import Catalogue
from graph.records.services import Service
from graph.records.signals import Alert, NamedSeries
from integrations.prometheus import Prometheus
from integrations.telemetry.interface import gather
from integrations.telemetry.prometheus import PrometheusTelemetry
from tests.live.backfill import DAY, HOUR, KUBELET, MINUTE, NOW, STATE, Past, push_histograms
from tests.processes import Program

pytestmark = pytest.mark.live

NAMES = "ledger cart search quota stuck undone scaled bare front grpc mailer twin slow silent"
SERVICES = {name: Service(name=name) for name in NAMES.split()}
SERVICES |= {"orders-db": Service(name="orders-db", kind="datastore")}
RELEASE, KILLS = -150 * MINUTE, (-70 * MINUTE, -10 * MINUTE)
SHOP = {"namespace": "shop"}


def at(seconds):
    return datetime.fromtimestamp(NOW + seconds, UTC)


def target(name, pod, namespace="shop"):
    return {"job": name, "service": name, "pod": pod, "endpoint": "metrics", "namespace": namespace}


def leak(past):
    """Released 150 minutes ago, killed twice, beside a sidecar that sits at 70% of its limit."""
    old, new = "ledger-5d9c7b8f64-x2x9k", "ledger-7f8b6c5d49-q7q4z"
    past.replica_set("ledger-5d9c7b8f64", -9 * DAY)
    past.replica_set("ledger-7f8b6c5d49", RELEASE)
    past.pod(old, "ledger-5d9c7b8f64", "shop/ledger:v1", end=RELEASE + 60, restarts=7)
    past.pod(
        new,
        "ledger-7f8b6c5d49",
        "shop/ledger:v2",
        RELEASE + 20,
        memory=lambda t: 200 + (t - max(k for k in (RELEASE, *KILLS) if k <= t)) / 6,
        restarts=lambda t: sum(t >= kill for kill in KILLS),
    )
    own = {"pod": new, **SHOP}
    past.container("istio-proxy", "istio/proxyv2:1.20", 90, 128, start=RELEASE + 20, **own)
    reason = "kube_pod_container_status_last_terminated_reason"
    past.gauge(reason, 1, KILLS[0], reason="OOMKilled", container="app", **own, **STATE)
    past.gauge("container_memory_working_set_bytes", 2**33, RELEASE + 20, **own, **KUBELET)
    past.counter("container_cpu_cfs_periods_total", 10, RELEASE, container="app", **own)
    past.counter("container_cpu_cfs_throttled_periods_total", 4, RELEASE, container="app", **own)
    past.gauge("kube_deployment_spec_replicas", 2, deployment="ledger", **SHOP, **STATE)
    past.gauge("kube_deployment_status_replicas_available", 1, deployment="ledger", **SHOP)
    for pod, start, end in (
        (old, -DAY - 2 * HOUR, -DAY + 600),
        (old, None, RELEASE),
        (new, RELEASE, 0),
    ):
        own = {"start": start, "end": end, "resets": KILLS, **target("ledger", pod)}
        past.counter(
            "shop_http_requests_total",
            5 if start and start < -DAY else 20,
            code="200",
            path="/pay",
            **own,
        )
        past.counter("shop_http_requests_total", 3, code="200", path="/healthz", **own)
        past.counter("shop_http_request_duration_seconds_count", 20, **own)
        past.counter("shop_http_request_duration_seconds_sum", 1, **own)
    past.gauge("up", 1, RELEASE, **target("ledger", new))
    past.gauge("up", 0, **target("ledger", "ledger-7f8b6c5d49-b5n8w"))


def rollouts(past):
    """cart crashes after an undated rollout, and the others each roll in another way."""
    past.pod("cart-5d9c7b8f64-x2x9k", "cart-5d9c7b8f64", "cart:1", node="node-b")
    past.pod(
        "cart-7f8b6c5d49-q7q4z",
        "cart-7f8b6c5d49",
        "cart:2",
        -1200,
        restarts=lambda t: 1 + (t + 1200) // 300,
    )
    own = {"pod": "cart-7f8b6c5d49-q7q4z", **SHOP, **STATE}
    waiting = "kube_pod_container_status_waiting_reason"
    past.gauge(
        waiting,
        lambda t: 1 if t % 300 < 200 else None,
        -1200,
        reason="CrashLoopBackOff",
        container="app",
        **own,
    )
    past.gauge("kube_pod_status_ready", 1, -1200, condition="false", **own)

    past.pod("search-0", "search", "search:8", end=-2 * HOUR - 100, kind="StatefulSet", restarts=3)
    past.pod("search-0", "search", "search:9", -2 * HOUR - 100, kind="StatefulSet")

    past.replica_set("quota-5d9c7b8f64", -DAY)
    past.replica_set("quota-7f8b6c5d49", -900)
    past.pod("quota-5d9c7b8f64-x2x9k", "quota-5d9c7b8f64", "quota:1")
    past.gauge("kube_deployment_spec_replicas", 1, deployment="quota", **SHOP)
    refused = {"condition": "ReplicaFailure", "status": "true", "deployment": "quota"}
    past.gauge("kube_deployment_status_condition", 1, -900, **refused, **SHOP)

    past.pod("stuck-5d9c7b8f64-x2x9k", "stuck-5d9c7b8f64", "stuck:1")
    past.pod("stuck-7f8b6c5d49-q7q4z", "stuck-7f8b6c5d49", "stuck:2", -1800, -600, dated=True)
    own = {"pod": "stuck-7f8b6c5d49-q7q4z", **SHOP, **STATE}
    past.gauge(waiting, 1, -1800, -600, reason="ImagePullBackOff", container="app", **own)

    past.replica_set("undone-5d9c7b8f64", -2 * DAY)
    past.replica_set("undone-7f8b6c5d49", -5 * HOUR)
    past.pod("undone-7f8b6c5d49-q7q4z", "undone-7f8b6c5d49", "undone:2", end=-900)
    past.pod("undone-5d9c7b8f64-x2x9k", "undone-5d9c7b8f64", "undone:1", -960, dated=True)

    past.replica_set("scaled-5d9c7b8f64", past.since)
    past.pod("scaled-5d9c7b8f64-x2x9k", "scaled-5d9c7b8f64", "scaled:1", end=-1800, restarts=4)
    past.pod("scaled-5d9c7b8f64-q7q4z", "scaled-5d9c7b8f64", "scaled:1", -1200, dated=True)
    own = {"pod": "scaled-5d9c7b8f64-b5n8w", "start": -600, **SHOP, **STATE}
    past.gauge("kube_pod_owner", 1, owner_kind="ReplicaSet", owner_name="scaled-5d9c7b8f64", **own)
    past.gauge("kube_pod_status_unschedulable", 1, **own)
    past.gauge("kube_pod_status_ready", 1, condition="false", **own)
    for pod, start, end in (
        ("bare-5d9c7b8f64-x2x9k", None, -600),
        ("bare-7f8b6c5d49-q7q4z", -660, 0),
    ):
        past.gauge("kube_pod_container_status_restarts_total", 0, start, end, pod=pod, **SHOP)


def requests(past):
    micrometer = {"app": "front", "job": "kubernetes-pods", "uri": "/", "every": 15, **SHOP}
    for part, size in (("count", 1), ("sum", 0.2)):
        name = f"http_server_requests_seconds_{part}"
        past.counter(name, 10 * size, end=-600, status="200", **micrometer)
    ingress = {"service": "ingress-nginx-metrics", "namespace": "ingress-nginx", "every": 15}
    ingress |= {"exported_service": "front", "exported_namespace": "shop"}
    for status, rate in (("200", lambda t: 8 * (t < -600)), ("503", lambda t: 8 * (t >= -600))):
        past.counter("nginx_ingress_controller_requests", rate, status=status, **ingress)
    mesh = {"reporter": "source", "destination_workload": "unknown", "response_code": "503"}
    mesh |= {"destination_service_name": "quota", "destination_service_namespace": "shop"}
    past.counter("istio_requests_total", 4, destination_workload_namespace="unknown", **mesh)
    own = {"job": "pods", "pod": "grpc-5d9c7b8f64-x2x9k", **SHOP}
    for code, rate in (("OK", 6), ("NotFound", 2), ("Unavailable", 2)):
        past.counter("grpc_server_handled_total", rate, grpc_code=code, grpc_service="a.B", **own)
    past.counter(
        "grpc_server_handled_total", 9, grpc_code="OK", grpc_service="grpc.health.v1.Health", **own
    )
    for namespace, rate in (("shop", 10), ("staging", 1)):
        past.counter(
            "http_requests_total", rate, status="200", **target("twin", "twin-0", namespace)
        )
    past.counter("jobs_done_total", 5, every=5, worker="silent")
    past.counter("jobs_failed_total", lambda t: 5 * (t > -30), every=5, worker="silent")
    for cluster, rate in (("eu", 3), ("us", 4)):
        past.counter("http_requests_total", rate, every=60, code="200", job="slow", cluster=cluster)


def datastores(past):
    past.pod("orders-db-0", "orders-db", "postgres:16", kind="StatefulSet", node="node-b")
    mounts = "kube_pod_spec_volumes_persistentvolumeclaims_info"
    past.gauge(mounts, 1, pod="orders-db-0", persistentvolumeclaim="pvc-17", **SHOP)
    for claim, free in (("pvc-17", lambda t: 5 - t / 200), ("data-search-0", 60)):
        own = {"persistentvolumeclaim": claim, **SHOP, "job": "kubelet"}
        past.gauge("kubelet_volume_stats_available_bytes", free, **own)
        past.gauge("kubelet_volume_stats_capacity_bytes", 100, **own)
    exporter = {"job": "orders-db", "service": "orders-db", "instance": "10.1.0.7:9187", **SHOP}
    past.gauge("up", 1, **exporter)
    past.gauge("pg_settings_max_connections", 100, **exporter)
    for state, count in (("active", 60), ("idle", 35)):
        past.gauge("pg_stat_activity_count", count, state=state, datname="orders", **exporter)
    for partition in "01":
        own = {"consumergroup": "mailer-group", "topic": "mail", "partition": partition}
        past.gauge("kafka_consumergroup_lag", 400, job="kafka-exporter", namespace="kafka", **own)
    for name, value in (("active", 5), ("max", 10)):
        past.gauge(f"hikaricp_connections_{name}", value, pool="main", application="front", **SHOP)
    past.gauge("kube_endpoint_info", 1, endpoint="cart", **SHOP)
    past.gauge("kube_endpoint_address", 1, end=-600, endpoint="cart", ready="true", ip="1", **SHOP)
    past.gauge("kube_endpoint_address", 1, -600, endpoint="cart", ready="false", ip="1", **SHOP)


def nodes(past):
    past.gauge("kube_node_info", 1, node="node-b", internal_ip="10.0.0.2", **STATE)
    for node, instance, ready in (("node-a", "node-a", 1), ("node-b", "10.0.0.2:9100", 0)):
        own = {"instance": instance, "job": "node-exporter", "namespace": "monitoring"}
        past.gauge("up", 1, **own)
        past.counter("node_cpu_seconds_total", 0.25, mode="idle", cpu="0", **own)
        past.gauge("node_memory_MemTotal_bytes", 100, **own)
        past.gauge("node_memory_MemAvailable_bytes", 10 + 50 * ready, **own)
        for mount, kind, free in (("/", "ext4", 70), ("/run", "tmpfs", 0)):
            past.gauge("node_filesystem_size_bytes", 100, mountpoint=mount, fstype=kind, **own)
            past.gauge("node_filesystem_avail_bytes", free, mountpoint=mount, fstype=kind, **own)
        for condition, holds in (("Ready", ready), ("MemoryPressure", 1 - ready)):
            own = {"node": node, "condition": condition, **STATE}
            past.gauge("kube_node_status_condition", holds, status="true", **own)
            past.gauge("kube_node_status_condition", 1 - holds, status="false", **own)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    past = Past()
    for part in (leak, rollouts, requests, datastores, nodes):
        part(past)
    with past.served(tmp_path_factory.mktemp("past")) as address:
        yield address


async def read(
    url, names=SERVICES, labels=None, known=SERVICES, start=-80 * MINUTE, end=0, hooks=(), **options
):
    settings, first = PrometheusSettings(url=url, **options), next(iter(names), None)
    alert = Alert(
        id="a",
        fingerprint="a",
        source="t",
        name="Bad",
        started_at=at(-120),
        service=first,
        labels=labels or {},
    )

    async def catalogue():
        return Catalogue(known)

    async with httpx.AsyncClient(event_hooks={"response": list(hooks)}) as http:
        source = PrometheusTelemetry(Prometheus(settings, http, {}, "t"), settings.plan, catalogue)
        asked = [known[name] for name in names], at(start), at(end), timedelta(seconds=60)
        return await gather([source], *asked, alerts=[alert], deep=True)


@pytest.fixture(scope="module")
def whole(url):
    return asyncio.run(read(url, labels={"cluster": "eu"}))


def last(readings, name):
    return {metric: series.v[-1] for metric, series in readings.series[name].items()}


def test_a_workload_has_every_signal_in_its_documented_unit(whole):
    assert whole.gaps == ()
    assert last(whole, "ledger") == pytest.approx(
        {"requests": 20, "error_rate": 0, "latency": 0.05, "up": 1}
        | {"cpu": 0.2, "cpu_limit": 1, "cpu_throttled": 0.4, "memory": 296, "memory_limit": 1024}
        | {"replicas_wanted": 2, "replicas_available": 1, "create_failing": 0}
        | {"restarts": 2, "oom_kills": 2, "crash_looping": 0, "image_pull_failing": 0}
        | {"config_missing": 0, "unschedulable": 0, "unready": 0},
        rel=0.02,
    )
    assert whole.origins["ledger"] == (
        "shop_http_requests_total",
        "shop_http_request_duration_seconds",
    )


def test_history_leads_into_the_series_and_seasons_are_moved_to_today(whole):
    before, since = whole.history["ledger"], whole.series["ledger"]
    assert 0 < since["memory"].t[0] - before["memory"].t[-1] <= 300
    assert (before["memory"].v[0], set(before["memory_limit"].v)) == (200, {1024})
    assert before["memory"].v[-1] == pytest.approx(850, abs=10)
    totals = [*before["restarts"].v, *since["restarts"].v]
    assert (totals[0], totals) == (0, sorted(totals))
    yesterday = whole.seasons["yesterday"]["ledger"]["requests"]
    assert (set(yesterday.v), set(whole.seasons)) == ({5}, {"yesterday"})
    assert yesterday.t[-1] == pytest.approx(NOW, abs=120)


def test_pods_that_come_and_go_add_no_restarts(whole):
    assert set(whole.series["scaled"]["restarts"].v) - {None} == {0}
    assert set(whole.series["search"]["restarts"].v) == {0}
    assert (last(whole, "cart")["restarts"], last(whole, "cart")["oom_kills"]) == (4, 0)


def test_pods_in_trouble_are_counted_once_and_without_flicker(whole):
    looping = whole.series["cart"]["crash_looping"]
    assert {v for t, v in zip(looping.t, looping.v, strict=True) if t > NOW - 1150} == {1}
    assert set(whole.series["cart"]["unready"].v) == {0}
    assert (last(whole, "scaled")["unschedulable"], last(whole, "scaled")["unready"]) == (1, 0)
    pulling = whole.series["stuck"]["image_pull_failing"].v
    assert (max(pulling), pulling[-1], last(whole, "quota")["create_failing"]) == (1, 0, 1)
    endpoints = whole.series["cart"]["endpoints"].v
    assert (endpoints[0], endpoints[-1]) == (1, 0)


def test_each_rollout_is_one_deploy_at_the_best_time_known(whole):
    found = [(c.target.name, c.before, c.after, c.at.timestamp() - NOW) for c in whole.changes]

    def about(seconds):
        return pytest.approx(seconds, abs=65)

    assert sorted(found, key=lambda one: (one[0], one[3])) == [
        ("bare", None, None, about(-660)),
        ("cart", "1", "2", about(-1200)),
        ("ledger", "v1", "v2", RELEASE),
        ("quota", "1", None, -900),
        ("search", "8", "9", about(-2 * HOUR - 100)),
        ("stuck", "1", "2", -1800),
        ("stuck", "2", "1", about(-600)),
        ("undone", "1", "2", -5 * HOUR),
        ("undone", "2", "1", -960),
    ]


def test_a_proxy_speaks_for_a_backend_that_is_down(whole):
    front = whole.series["front"]
    assert [front[m].v[20] for m in ("requests", "error_rate", "latency")] == [10, 0, 0.2]
    assert [front[m].v[-1] for m in ("requests", "error_rate", "latency")] == [8, 1, None]
    assert (last(whole, "quota")["requests"], last(whole, "quota")["error_rate"]) == (4, 1)
    assert last(whole, "grpc") == {"requests": 10, "error_rate": 0.2}


def test_volumes_pools_and_backlogs_land_on_their_service(whole):
    database = last(whole, "orders-db")
    assert (database["disk_used"], database["pool_used"]) == pytest.approx((0.95, 0.95), abs=0.01)
    assert "up" not in database
    assert (last(whole, "search")["disk_used"], last(whole, "front")["pool_used"]) == (0.4, 0.5)
    assert last(whole, "mailer") == {"consumer_lag": 800}
    assert {name: one.means for name, one in whole.named.items()} == {
        "consumer_lag": "backlog",
        "pool_used": "pool",
    }


def test_nodes_are_found_by_name_or_address(whole):
    assert whole.nodes["node-b"] == ("cart", "orders-db")
    usual = {"up": 1, "cpu_used": 0.75, "disk_used": 0.3}
    assert last(whole, "node-a") == usual | {"ready": 1, "pressure": 0, "memory_used": 0.4}
    assert last(whole, "node-b") == usual | {"ready": 0, "pressure": 1, "memory_used": 0.9}


async def test_an_alert_on_a_node_reads_what_runs_there(url):
    readings = await read(url, [], {"job": "node-exporter", "instance": "node-b"})
    assert readings.nodes["node-b"] == ("cart", "orders-db")
    assert {"node-b", "cart", "orders-db"} <= set(readings.series)


@pytest.mark.parametrize(
    ("name", "labels", "home", "expected"),
    [
        ("twin", {"namespace": "staging"}, "shop", 1),
        ("twin", {}, "shop", 10),
        ("slow", {"cluster": "us"}, None, 4),
        ("slow", {}, None, "set telemetry.prometheus.match.cluster"),
        ("slow", {"cluster": "asia"}, None, "only under another `cluster`"),
    ],
)
async def test_environments_are_never_added_together(url, name, labels, home, expected):
    readings = await read(url, [name], labels, {name: Service(name=name, namespace=home)})

    if isinstance(expected, str):
        assert (readings.series, expected in readings.gaps[0]) == ({}, True)
    else:
        assert (last(readings, name)["requests"], readings.gaps) == (expected, ())


async def test_own_queries_get_their_own_interval_and_any_name(url):
    done, failed = (
        f"sum by (worker) (rate(jobs_{k}_total{{$match}}[$window]))" for k in ("done", "failed")
    )
    queries = {
        "error_rate": {"query": f"{failed} / {done}", "label": "worker"},
        "jobs a minute": {"query": f"60 * {done}", "label": "worker", "unit": "jobs", "bad": "low"},
        "mail_backlog": {"query": "sum(kafka_consumergroup_lag)", "service": "silent"},
    }
    readings = await read(url, ["silent"], queries=queries)

    assert last(readings, "silent") == {"error_rate": 1, "jobs a minute": 300, "mail_backlog": 800}
    assert readings.named == {
        "jobs a minute": NamedSeries(unit="jobs", bad="low"),
        "mail_backlog": NamedSeries(means="backlog"),
    }
    assert set(readings.history["silent"]) == {"error_rate", "jobs a minute", "mail_backlog"}


async def test_the_start_of_the_data_is_no_change_in_traffic_or_restarts(url):
    readings = await read(url, ["ledger"], start=-4 * HOUR)

    ledger = readings.series["ledger"]
    assert next(filter(None, ledger["requests"].v)) == 20
    assert (last(readings, "ledger")["restarts"], readings.history) == (2, {})


async def test_native_histograms_give_traffic_errors_and_latency(url):
    for code, rate in (("200", 9), ("500", 1)):
        labels = {"__name__": "http_request_duration_seconds", "job": "silent", "code": code}
        push_histograms(url, labels, {DAY + t: rate * (t + 15) for t in range(0, 601, 15)})

    readings = await read(url, ["silent"], start=DAY, end=DAY + 600)

    assert readings.gaps == ()
    assert last(readings, "silent") == pytest.approx(
        {"requests": 10, "error_rate": 0.1, "latency": 0.75, "latency_p90": 0.95}, rel=0.03
    )


async def test_nothing_is_sent_of_the_services_outside(url):
    replies = []

    async def keep(reply):
        replies.append(await reply.aread())

    queries = {"lag": {"query": "up", "label": "job"}}
    readings = await read(url, ["cart"], queries=queries, hooks=[keep])

    assert (b"cart-" in b"".join(replies), b"ledger" in b"".join(replies)) == (True, False)
    assert (set(readings.series), set(readings.history)) == ({"cart", "node-a", "node-b"},) * 2
    assert {change.target.name for change in readings.changes} == {"cart"}


def test_diagnose_saves_all_that_it_read_and_takes_a_node(url, tmp_path):
    services = [{"name": "front", "depends_on": ["ledger"]}, {"name": "ledger"}, {"name": "cart"}]
    (tmp_path / "catalogue.yaml").write_text(json.dumps({"services": services}))
    program = Program(tmp_path, FIRSTCAUSE_TELEMETRY__PROMETHEUS__URL=url)
    program.json("import", "catalogue.yaml")
    when = ("--at", str(NOW - 120), "--after", "2m")

    ranked = program.json("diagnose", "--service", "front", *when, "--save", "case.json")

    case = json.loads((tmp_path / "case.json").read_text())
    assert (case["nodes"]["node-b"], set(case["seasons"])) == (["cart"], {"yesterday"})
    assert "memory" in case["history"]["ledger"]
    assert ("ledger", "v2") in {(one["service"], one["version"]) for one in case["changes"]}
    program.environ["PYTHONHASHSEED"] = "random"  # Not that of the first, as in a fork.
    assert program.json("diagnose", "case.json") == ranked
    on_node = program.json("diagnose", "--service", "node-b", *when)
    assert on_node["suspects"][0]["service"] == "node-b"


async def test_half_an_hour_with_few_metrics_and_fewer_labels_is_enough(tmp_path):
    past = Past(since=-30 * MINUTE, every=60)
    for pod, start, end in (("cart-a1b2c3-0", None, -600), ("cart-d4e5f6-0", -600, 0)):
        past.gauge("container_memory_working_set_bytes", 2**28, start, end, pod=pod, node="n1")
        past.counter("container_cpu_usage_seconds_total", 0.5, start, end, pod=pod, node="n1")
        past.gauge("kube_pod_container_resource_limits_memory_bytes", 2**29, start, end, pod=pod)
    past.gauge("kube_statefulset_replicas", 3, statefulset="search")
    past.gauge("kube_statefulset_status_replicas_ready", 2, statefulset="search")
    past.gauge("kube_daemonset_status_desired_number_scheduled", 4, daemonset="bare")
    past.gauge("kube_daemonset_status_number_unavailable", 1, daemonset="bare")
    past.gauge("node_memory_MemTotal_bytes", 100, node="n1")
    past.gauge("node_memory_MemAvailable_bytes", 5, node="n1")
    past.gauge("up", 0, job="silent")
    past.counter("process_cpu_seconds_total", 0.25, job="silent")
    past.gauge("rabbitmq_queue_messages_ready", 70, job="rabbitmq", queue="mailer.queue")
    past.gauge("mysql_up", 0, job="orders-db-exporter")
    past.gauge("up", 1, job="orders-db-exporter")
    for name, value in (("in_use", 3), ("max_open", 4)):
        past.gauge(f"go_sql_{name}_connections", value, db_name="main", app="grpc")

    with past.served(tmp_path) as url:
        readings = await read(url)

    now = {name: last(readings, name) for name in readings.series}
    counts = [
        (now[n]["replicas_wanted"], now.pop(n)["replicas_available"]) for n in ("search", "bare")
    ]
    assert (counts, readings.gaps) == ([(3, 2), (4, 3)], ())
    assert now == {
        "cart": {"cpu": 0.5, "memory": 256, "memory_limit": 512},
        "n1": {"memory_used": 0.95},
        "silent": {"up": 0, "cpu": 0.25},
        "mailer": {"queue_depth": 70},
        "orders-db": {"up": 0},
        "grpc": {"pool_used": 0.75},
    }
    [deploy] = readings.changes
    assert (deploy.target.name, deploy.at) == ("cart", at(-600))


async def test_an_alert_that_names_no_namespace_is_not_taken_for_stagings(url):
    readings = await read(url, ["twin"], {}, {"twin": Service(name="twin")})

    assert last(readings, "twin")["requests"] == 10
    assert "under more than one `namespace`, so staging was left out" in readings.gaps[0]
