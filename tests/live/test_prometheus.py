import asyncio
import threading
import time
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
import yaml

from bot.settings.telemetry import PrometheusSettings
from demo.slack.stage import SlackStage
from graph.records.catalogue import Catalogue
from graph.records.services import Service
from graph.records.time import system_clock
from integrations.prometheus import BadQuery, Prometheus
from integrations.telemetry.interface import gather
from integrations.telemetry.prometheus import PrometheusTelemetry
from tests.live.servers import prometheus
from tests.processes import Program, eventually, free_port

pytestmark = pytest.mark.live

OK, ERROR = 'status_code="STATUS_CODE_UNSET"', 'status_code="STATUS_CODE_ERROR"'
SERVER, CLIENT = 'span_kind="SPAN_KIND_SERVER"', 'span_kind="SPAN_KIND_CLIENT"'


def calls(counter, histogram, unit, labels, rate, seconds=0.15):
    """Each counter's growth a second. Every call falls between 0.1 s and 0.2 s."""
    if counter:
        yield f"{counter}{{{labels}}}", rate
    if histogram:
        yield f"{histogram}_count{{{labels}}}", rate
        yield f"{histogram}_sum{{{labels}}}", rate * seconds / unit
        for bound, share in ((0.1 / unit, 0), (0.2 / unit, 1), ("+Inf", 1)):
            yield f'{histogram}_bucket{{{labels},le="{bound}"}}', rate * share


def spans(counter, histogram, unit, service):
    yield from calls(counter, histogram, unit, f"{service},{SERVER},{OK}", 8)
    yield from calls(counter, histogram, unit, f"{service},{SERVER},{ERROR}", 2)
    yield from calls(counter, histogram, unit, f"{service},{CLIENT},{ERROR}", 50, 3)


def counters():
    for name, prefix in (("new", "traces_span_metrics_"), ("old", "")):
        for unit, seconds in (("milliseconds", 0.001), ("seconds", 1)):
            label = f'service_name="{name}_{unit}"'
            yield from spans(f"{prefix}calls_total", f"{prefix}duration_{unit}", seconds, label)
    tempo = ("traces_spanmetrics_calls_total", "traces_spanmetrics_latency", 1)
    yield from spans(*tempo, 'service="tempo",env="prod"')
    yield from calls(*tempo, f'service="flawless",env="prod",{SERVER},{OK}', 5)
    yield from calls(*tempo, f'service="flawless",env="staging",{SERVER},{ERROR}', 5)
    yield from calls(*tempo, f'service="idle",env="prod",{SERVER},{OK}', 0)

    istio = ("istio_requests_total", "istio_request_duration_milliseconds", 0.001)
    for reporter, seconds in (("destination", 0.15), ("source", 0.4)):
        for version, status, rate in (
            ("v1", 'response_code="200"', 8),
            ("v2", 'response_code="503",grpc_response_status="14"', 1),
            ("v2", 'response_code="200",grpc_response_status="13"', 1),
        ):
            labels = (
                f'reporter="{reporter}",source_workload="istio-caller",{status},'
                f'destination_workload="istio-{version}",destination_canonical_service="istio"'
            )
            yield from calls(*istio, labels, rate, seconds)

    inbound = 'direction="inbound",deployment="linkerd"'
    outbound = 'direction="outbound",deployment="linkerd-caller",dst_deployment="linkerd"'
    yield f'response_total{{{inbound},classification="success"}}', 8
    yield f'response_total{{{inbound},classification="failure"}}', 2
    yield f'response_total{{{inbound},classification="success",target_port="4191"}}', 7
    yield from calls(None, "response_latency_ms", 0.001, inbound, 10)
    yield from calls("response_total", "response_latency_ms", 0.001, outbound, 10, 0.4)

    http = (None, "http_server_request_duration_seconds", 1)
    yield from calls(*http, 'job="shop/http",http_response_status_code="404"', 8)
    yield from calls(*http, 'job="shop/http",http_response_status_code="500",error_type="500"', 2)
    yield from calls(*http, 'job="shop/http",http_route="/healthz"', 9)

    edge, graph = 'client="db-caller",server="db"', "traces_service_graph_request"
    yield from calls(f"{graph}_total", f"{graph}_client_seconds", 1, edge, 10, 0.4)
    yield f"{graph}_failed_total{{{edge}}}", 2

    for labels in CONTAINERS:
        yield f"container_cpu_usage_seconds_total{{{labels}}}", 0.25


CONTAINERS = [
    'pod="pods-7d9f8b6c5d-x2x9k",container="app"',
    'pod="pods-7d9f8b6c5d-x2x9k",container="POD"',
    'pod="pods-7d9f8b6c5d-x2x9k"',
    'pod="pods-7d9f8b6c5d-q7q4z",container="app"',
    'pod="pods-admin-7d9f8b6c5d-q7q4z",container="app"',
    'container_label_com_docker_compose_service="compose",name="shop-compose-1"',
]
TRAFFIC = {"requests": 10, "error_rate": 0.2, "latency": 0.15, "latency_p90": 0.19}
EXPECTED = {
    "otel": {f"{n}-{u}": TRAFFIC for n in ("new", "old") for u in ("milliseconds", "seconds")},
    "tempo": {
        "tempo": TRAFFIC,
        "flawless": TRAFFIC | {"requests": 5, "error_rate": 0},
        "idle": {"requests": 0},
    },
    "istio": {
        "istio": TRAFFIC | {"latency_client": 0.4},
        "istio-caller": {"latency_outbound": 0.4},
    },
    "linkerd": {
        "linkerd": TRAFFIC | {"latency_client": 0.4},
        "linkerd-caller": {"latency_outbound": 0.4},
    },
    "http": {"http": TRAFFIC},
    "service-graph": {
        "db": {"requests": 10, "error_rate": 0.2, "latency_client": 0.4},
        "db-caller": {"latency_outbound": 0.4},
    },
    "containers": {"pods": {"cpu": 0.5, "memory": 300}, "compose": {"cpu": 0.25, "memory": 300}},
}
CATALOGUE = Catalogue({name: Service(name=name) for found in EXPECTED.values() for name in found})


@contextmanager
def exporter():
    """Its samples carry their own times, so the rates are exact on a busy machine too."""
    began = int(time.time()) - 100

    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            now = int(time.time())
            values = [(series, rate * (now - began)) for series, rate in counters()]
            values += [
                (f"container_memory_working_set_bytes{{{c}}}", 300 << 20) for c in CONTAINERS
            ]
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write("".join(f"{s} {v} {now}000\n" for s, v in values).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@contextmanager
def scraping(folder, targets, samples):
    port = free_port()
    job = {"job_name": "all", "honor_labels": True, "static_configs": targets}
    config = yaml.safe_dump({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]})
    url, query = f"http://127.0.0.1:{port}", f"count_over_time(up[5m]) >= {samples}"
    with prometheus(folder, port, config):

        def ready():
            answer = httpx.get(f"{url}/api/v1/query", params={"query": query}).json()
            return len(answer["data"]["result"]) == len(targets)

        eventually(ready, 40)
        yield url


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    with exporter() as port, scraping(folder, [{"targets": [f"127.0.0.1:{port}"]}], 7) as address:
        yield address


async def read(url, **options):
    settings, now = PrometheusSettings(url=url, **options), system_clock()

    async def catalogue():
        return CATALOGUE

    async with httpx.AsyncClient() as http:
        client = Prometheus(settings, http, {}, "test")
        source = PrometheusTelemetry(client, settings.plan, catalogue)
        services, start = list(CATALOGUE.services.values()), now - timedelta(minutes=45)
        return await gather([source], services, start, now, timedelta(seconds=30))


def latest(readings):
    return {
        name: {metric: series.v[-2] for metric, series in metrics.items()}
        for name, metrics in readings.series.items()
    }


@pytest.mark.parametrize("preset", EXPECTED)
async def test_each_preset_reads_the_true_figures(url, preset):
    readings = await read(url, presets=[preset], match={"env": "prod|"})

    assert readings.gaps == ()
    assert latest(readings) == {n: pytest.approx(m, rel=0.01) for n, m in EXPECTED[preset].items()}


async def test_an_address_alone_finds_every_producer_and_its_interval(url):
    readings = await read(url)

    assert set(readings.series) == set(CATALOGUE.services) - {"flawless"}
    [gap] = readings.gaps
    assert "flawless under more than one `env` (prod and staging)" in gap
    times = readings.series["tempo"]["requests"].t
    assert times[1] - times[0] == 1


async def test_a_custom_query_wins_and_a_refused_one_is_named_without_losing_the_rest(url):
    rate = "sum by (service) (rate(traces_spanmetrics_calls_total{$match}[$window]))"
    queries = {"requests": {"query": rate}, "cpu": {"query": "sum by ("}}

    readings = await read(url, presets="tempo", queries=queries, match={"env": "prod"})

    assert latest(readings)["tempo"] == pytest.approx(TRAFFIC | {"requests": 60}, rel=0.01)
    [gap] = readings.gaps
    assert "Prometheus refused the query" in gap
    assert "parse error" in gap
    assert "custom cpu" in gap


async def test_a_metric_that_does_not_exist_is_missing_and_not_healthy(url):
    readings = await read(url, presets=[], queries={"error_rate": {"query": "no_such_metric"}})
    assert readings.series == {}
    assert "has no samples" in readings.gaps[0]


async def test_instant_queries(url):
    async with httpx.AsyncClient() as http:
        client, now = Prometheus(PrometheusSettings(url=url), http, {}, "test"), system_clock()
        for query, value in (("up", 1), ("1 + 1", 2), ("up / 0", None), ("0 / 0", None)):
            assert [row.value for row in (await client.instant(query, now)).rows] == [value]
        with pytest.raises(BadQuery, match="one number"):
            await client.instant("up[1m]", now)


@pytest.mark.timeout(120)
async def test_prometheus_alone_takes_an_incident_to_recovery_and_replays_it(world, tmp_path):
    await world.open(SlackStage(), busy=True)
    targets = [
        {"targets": [address.removeprefix("http://")], "labels": {"service": name}}
        for name, address in world.shop.urls.items()
    ]

    async def until(ready):
        async with asyncio.timeout(40):
            while not ready(state := await world.state()):
                await asyncio.sleep(0.1)
        return state

    with ExitStack() as servers:
        url = await asyncio.to_thread(servers.enter_context, scraping(tmp_path, targets, 9))
        telemetry = {"prometheus": {"url": url}}
        await world.restart(telemetry=telemetry, actions={"verify_within": "30s"})
        assert not any(s.metrics_url for s in (await world.bot.catalogue()).services.values())

        world.shop.operations.set_flag("fraud_model_v2", on=True)
        await asyncio.sleep(5)
        alerted = world.clock()
        await world.fire("frontend")  # Only the metrics can lead from here to fraud-check.
        state = await until(lambda d: d.proposals_in("proposed"))
        await world.settle()
        top = state.suspects[0]
        assert (top.service, state.investigation.gaps) == ("fraud-check", ())
        assert "latency" in top.symptoms

        await world.chat.click("risk-1", world.card(), "Approve")
        await world.clear()
        state = await until(lambda d: d.proposals[-1].ended_at)
        assert state.recovered, state.proposals[-1].outcome

        await world.stop()
        program = Program(
            tmp_path,
            FIRSTCAUSE_DATA=str(world.data),
            FIRSTCAUSE_TENANT=world.tenant,
            FIRSTCAUSE_TELEMETRY__PROMETHEUS__URL=url,
        )
        options = ("--service", "Frontend", "--at", alerted.isoformat(), "--after", "1s")
        rebuilt = await asyncio.to_thread(program.json, "diagnose", *options, "--save", "x.json")

    assert rebuilt["suspects"][0]["service"] == "fraud-check"
    assert "fraud_model_v2" in rebuilt["suspects"][0]["headline"]
    program.environ["PYTHONHASHSEED"] = "random"  # Not that of the first, as in a fork.
    assert await asyncio.to_thread(program.json, "diagnose", "x.json") == rebuilt
