"""The same story is told through every source. The servers are stand-ins."""

import asyncio
import json
import re
from bisect import bisect_left
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from graph.records.services import Service
from graph.text import redact
from integrations.http import RequestFailed
from integrations.logs.elasticsearch import Elasticsearch, ElasticsearchSettings
from integrations.logs.files import LogFiles
from integrations.logs.loki import Loki
from integrations.logs.pods import DOWNLOADS_AT_ONCE, LoggedCluster, PodLogs
from integrations.logs.sampling import newest_lines, sample_logs
from integrations.prometheus import Prometheus, PrometheusEndpoint

ALERT = datetime(2026, 1, 5, 9, tzinfo=UTC)
NOW, ZERO = ALERT + timedelta(minutes=2), ALERT.timestamp()
CART = Service(name="cart", namespace="shop")
ONSET = -610
# By seconds from the alert: chatter, old noise, and a flood that begins long before the alert.
STORY = sorted(
    [(n / 2, f"INFO served {n}") for n in range(-5600, 240)]
    + [(n + 0.1, "WARN cache miss") for n in range(-2800, 120, 100)]
    + [(n + 0.2, f"ERROR pool {n} full password=hunter22") for n in range(ONSET, 120)]
    + [(ONSET + 5.3, "ERROR certificate expired")]
)


def iso(seconds):
    return (ALERT + timedelta(seconds=seconds)).isoformat().replace("+00:00", "Z")


def between(start, end):
    return STORY[bisect_left(STORY, (start - ZERO,)) : bisect_left(STORY, (end - ZERO,))]


def unix(text):
    return datetime.fromisoformat(text).timestamp()


def client(answer):
    return httpx.AsyncClient(transport=httpx.MockTransport(answer))


def loki_answer(request):
    asked = request.url.params
    assert asked["query"].startswith('{env=~"prod",app=~"cart"}')
    rows = between(int(asked["start"]) / 1e9, int(asked["end"]) / 1e9)
    if found := re.search(r'\} ([|!])~ ("(?:[^"\\]|\\.)*")', asked["query"]):
        pattern = re.compile(json.loads(found[2]))
        rows = [row for row in rows if found[1] == "|" and pattern.search(row[1])]
    rows = rows[:: 1 if asked["direction"] == "forward" else -1][: int(asked["limit"])]
    values = [[f"{round((ZERO + at) * 1000)}000000", text] for at, text in rows]
    return httpx.Response(200, json={"data": {"result": [{"stream": {}, "values": values}]}})


def loki(_=None, answer=loki_answer):
    server = Prometheus(PrometheusEndpoint(url="http://loki.test"), client(answer), {}, "logs.loki")
    return Loki(server, lambda: NOW, "app", {"env": "prod"})


def elasticsearch(_):
    def answer(request):
        assert request.headers["authorization"] == "ApiKey abc"
        asked = json.loads(request.content)
        period, _, *trouble = asked["query"]["bool"]["filter"]
        rows = between(*(unix(period["range"]["@timestamp"][key]) for key in ("gte", "lt")))
        rows = [row for row in rows if not (trouble and "INFO" in row[1])]
        rows = rows[:: 1 if asked["sort"][0]["@timestamp"]["order"] == "asc" else -1]
        hits = [
            {"sort": [round((ZERO + at) * 1000) * 10**6], "_source": {"log": text}}
            for at, text in rows[: asked["size"]]
        ]
        return httpx.Response(200, json={"_shards": {"total": 1}, "hits": {"hits": hits}})

    settings = ElasticsearchSettings(url="http://search.test", api_key_env="KEY")
    return Elasticsearch(settings, client(answer), {"KEY": "abc"}, lambda: NOW)


def files(folder):
    (folder / "cart.log").write_text("".join(f"{iso(at)} {text}\n" for at, text in STORY))
    return LogFiles({"cart": [str(folder / "cart.log")]})


class Cluster:
    name = "kubernetes"

    def __init__(self, restarted=None, refuses=False):
        self.restarted, self.refuses = restarted, refuses

    async def list(self, path):
        assert path == "/api/v1/namespaces/shop/pods"
        status = {"name": "app", "state": {"running": {"startedAt": iso(self.restarted or -3000)}}}
        if self.restarted:
            times = {"startedAt": iso(-3000), "finishedAt": iso(self.restarted - 1)}
            status["lastState"] = {"terminated": times}
        return [
            {
                "metadata": {
                    "name": f"{name}-5d8f-x2b",
                    "namespace": "shop",
                    "labels": {"app": "cart"},
                    "ownerReferences": [{"kind": "ReplicaSet", "name": f"{name}-5d8f"}],
                },
                "status": {"containerStatuses": [status, status | {"name": "istio-proxy"}]},
            }
            for name in ("cart-db", "cart")
        ]

    async def download(self, path, query):
        assert path.endswith("/pods/cart-5d8f-x2b/log") and query["container"] == "app"
        if self.refuses:
            raise RequestFailed("Kubernetes answered 403", 403)
        since, restart = unix(query["sinceTime"]), ZERO + (self.restarted or -3000)
        before = query["previous"] == "true"
        rows = between(since, restart) if before else between(max(since, restart), ZERO + 120)
        rows = rows[-int(query.get("tailLines", 0)) :]
        text = "".join(f"{iso(at)} {text}\n" for at, text in rows)
        return text.encode()[: int(query.get("limitBytes", 2**30))]


def pods(_=None, **options):
    return PodLogs([LoggedCluster(lambda: Cluster(**options))], lambda: NOW)


def restarted_pods(_):
    return pods(restarted=-355)


async def sample(*sources, timeout=60, **options):
    doubt, timeout = timedelta(minutes=15), timedelta(seconds=timeout)
    options = {"budget": 1200, **options}
    return await sample_logs(sources, [CART], ALERT, doubt, NOW, timeout, redact, **options)


@pytest.mark.parametrize("source", [loki, elasticsearch, files, pods, restarted_pods])
async def test_a_chatty_service_gives_its_onset_its_rare_error_and_true_rates(tmp_path, source):
    found = await sample(source(tmp_path))

    logs = found.logs
    assert not found.gaps and len(logs) <= 1200
    rows = list(zip(logs.time, logs.text, logs.level, strict=True))
    assert len(set(rows)) == len(rows)
    first = next(row for row in rows if row[2] == "error")
    assert first[1:] == (f"ERROR pool {ONSET} full password=[redacted]", "error")
    assert first[0] == pytest.approx(ZERO + ONSET + 0.2, abs=0.01)
    assert "ERROR certificate expired" in logs.text
    assert logs.text.index("WARN cache miss") < logs.text.index(first[1])
    periods = logs.read["cart"]
    assert periods[0][1] < ZERO - 900 and periods[-1][1] > ZERO
    for start, end in periods:
        inside = [at for at in logs.time if start + 0.01 <= at < end - 0.01]
        assert len(inside) == len(between(start + 0.01, end - 0.01))


async def test_lines_that_two_sources_hold_count_once():
    alone, both = await sample(loki()), await sample(loki(), pods())
    assert both == alone
    start = NOW - timedelta(seconds=10)
    tail, _ = await newest_lines([loki(), pods()], CART, start, NOW, timedelta(seconds=60))
    assert len(tail.lines) == 30


async def test_a_dead_source_is_named_and_the_others_are_kept():
    found = await sample(loki(answer=lambda _: httpx.Response(502)), pods(refuses=True), pods())
    assert found.gaps == ("Loki: answered 502", "Kubernetes: Kubernetes answered 403")
    assert "ERROR certificate expired" in found.logs.text


async def test_a_slow_source_is_named():
    async def never(_):
        await asyncio.Event().wait()

    assert "Loki did not answer" in (await sample(loki(answer=never), timeout=0.02)).gaps[0]


async def test_a_refresh_does_not_read_the_past_again():
    asked, kept = [], {}
    source = loki(answer=lambda request: asked.append(request) or loki_answer(request))
    first = await sample(source, kept=kept)
    asked.clear()
    assert await sample(source, kept=kept) == first
    assert all(int(request.url.params["end"]) / 1e9 > ZERO - 60 for request in asked)


async def test_pods_that_cannot_be_listed_are_asked_for_once():
    class Failing(Cluster):
        asked = 0

        async def list(self, path):
            self.asked += 1
            raise RequestFailed("Kubernetes answered 429", 429)

    cluster = Failing()
    source = PodLogs([LoggedCluster(lambda: cluster)], lambda: NOW)
    for _ in range(3):
        assert (await sample(source)).gaps == ("Kubernetes: Kubernetes answered 429",)
    assert cluster.asked == 1


async def test_simultaneous_readings_share_one_limit_on_downloads():
    class Counting(Cluster):
        out = most = 0

        async def download(self, path, query):
            self.out += 1
            self.most = max(self.most, self.out)
            await asyncio.sleep(0)
            self.out -= 1
            return b""

    cluster = Counting()
    source = PodLogs([LoggedCluster(lambda: cluster)], lambda: NOW)
    await source.read(CART, ALERT)
    await asyncio.gather(*(source.read(CART, ALERT) for _ in range(40)))
    assert cluster.most == DOWNLOADS_AT_ONCE


@pytest.mark.parametrize(
    ("kind", "key", "gaps"), [("external", "*", 0), ("service", "*", 1), ("datastore", "db", 1)]
)
async def test_a_missing_file_is_a_gap_only_where_one_is_expected(tmp_path, kind, key, gaps):
    source = LogFiles({key: [str(tmp_path / "{service}.log")]})
    service = Service(name="db", kind=kind)
    _, said = await newest_lines([source], service, ALERT, NOW, timedelta(seconds=60))
    assert len(said) == gaps
