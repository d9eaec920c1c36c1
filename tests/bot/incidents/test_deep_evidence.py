import asyncio
from dataclasses import replace
from datetime import timedelta
from uuid import uuid4

import httpx
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from bot.incidents import deep_evidence, replay
from bot.incidents.deep_evidence import read_clusters
from bot.tools.registry import call_tool
from demo.slack.stage import SlackStage
from demo.stage import until
from graph.ranking.ranker import rank
from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Case
from graph.records.logs import Logs
from graph.records.places import Location, WatchedPlaces
from graph.records.services import Service
from graph.records.time import system_clock
from integrations.cases import read_case, write_case
from integrations.kubernetes.client import ClusterOptions
from integrations.kubernetes.objects import ObjectListing
from integrations.kubernetes.reader import ClusterReader
from tests.integrations.traces.stand_in import TraceStandIn, call, span
from tests.world import alert


def traces_until(now):
    """For 3 minutes `inventory` has failed, under a call from `payment` that nothing declares."""
    store = TraceStandIn()
    for ago in range(0, 1500, 6):
        failed = ago < 180
        served = span("inventory", "reserve password=hunter2", failed=failed)
        store.add(
            now - ago, span("payment", "charge", 0.01, call("payment", served), failed=failed)
        )
    return store


async def test_traces_name_the_cause_after_a_first_card_that_did_not_wait(world, tmp_path):
    store, answering = traces_until(world.clock().timestamp()), asyncio.Event()

    async def jaeger(request):
        await answering.wait()
        reply = store(httpx.Request("GET", str(request.url)))
        return web.Response(status=reply.status_code, body=reply.content)

    async with RawTestServer(jaeger) as server:
        url = str(server.make_url(""))
        await world.open(
            SlackStage(), traces={"jaeger": {"url": url}}, telemetry={"patience": "60s"}
        )
        world.shop.operations.deploy("payment", ago=timedelta(minutes=4))
        await world.shop.reported(within=5)
        alerts = [alert("payment", at=world.clock() - timedelta(minutes=2))]
        await world.http.post(
            world.app.url + "/hooks/alerts", json={"version": "4", "alerts": alerts}
        )
        first = await until(world.card, "the first card")
        assert "traces are on their way" in first.text and "Approve" not in first.buttons
        assert "Best lead: payment" in first.text and "Strong evidence" not in first.text

        answering.set()
        await world.settle()
        state, card = await world.state(), world.card().text
        top = state.suspects[0]
        assert (top.service, top.path) == ("inventory", ("payment", "inventory"))
        assert top.trace in store.traces and top.trace_url == f"{url}/trace/{top.trace}"
        assert "an example trace" in card and "not declared: payment → inventory" in card
        assert "payment" not in [proposal.target.name for proposal in state.proposals]
        link = (await world.bot.catalogue()).topology.links["payment", "inventory"]
        assert link.basis == "observed"

        recorded = await replay.recorded_replay(world.store, "1")
        write_case(tmp_path / "case.json", recorded.file)
        ranked = rank(read_case(tmp_path / "case.json").case)
        assert (ranked, recorded.notes) == (recorded.diagnosis, ())
        assert [(s.service, s.strength, s.mechanism, s.path) for s in ranked.suspects] == [
            (s.service, s.strength, s.mechanism, s.path) for s in state.suspects
        ]
        assert "hunter2" not in (tmp_path / "case.json").read_text()

        bot, at = world.bot, state.alerts[0].started_at
        past = await replay.replay_from_history(
            bot, bot.telemetry, bot.deep_sources, ["payment"], at, timedelta(minutes=1)
        )
        assert past.diagnosis.suspects[0].service == "inventory"
        assert max(past.file.case.spans.start) < at.timestamp() + 60

        told = await call_tool(bot, "get_traces", {"service": "payment", "since": "170s"})
        calls = next(one for one in told.operations if one.role == "calls")
        assert (calls.name, calls.recent.failed) == ("inventory", calls.recent.spans)
        assert calls.earlier.spans and not calls.earlier.failed and calls.example in store.traces

        store.refuse = lambda request: httpx.Response(503, text="compacting")
        await world.advance(minutes=1)
        assert (await world.state()).suspects[0].service == "inventory"
        assert "Missing: Jaeger answered 503: compacting" in world.card().text


async def test_a_source_that_breaks_is_a_gap_and_the_fix_still_comes(world, monkeypatch):
    async def broken(*_, **__):
        raise KeyError("a reply that nobody foresaw")

    monkeypatch.setattr(deep_evidence, "sample_logs", broken)
    await world.open(SlackStage(), logs={"files": {"payment": "payment.log"}})
    await world.flag_incident()
    assert "Missing: logs could not be read (KeyError)" in world.card().text


def test_a_case_too_large_to_store_loses_its_bulkiest_part_and_says_so(monkeypatch):
    lines = [uuid4().hex for _ in range(2000)]
    logs = Logs(service=["web"] * 2000, time=[1.0] * 2000, text=lines)
    case = Case(Catalogue(), [], system_clock(), logs=logs, kubernetes=({"kind": "Pod"},))
    monkeypatch.setattr(replay, "LARGEST_STORED", 20_000)
    kept = replay._unpack(replay._packed_evidence(case, rank(case), ()))
    assert (kept["logs"], kept["kubernetes"]) == ({}, [{"kind": "Pod"}])
    assert kept["notes"] == ["the case omits its logs, which were too large to keep"]


class Cluster:
    def __init__(self, context, objects=()):
        self.name, self.options, self.objects = context, ClusterOptions(context=context), objects
        self.asked = None

    async def read(self, namespaces, seconds):
        self.asked = list(namespaces)
        return ObjectListing(self.objects, ())


@pytest.mark.parametrize(
    ("contexts", "alerted_in", "read"),
    [
        (["prod-eu", "prod-us", "staging"], "prod-eu", ["prod-eu"]),
        (["prod-eu", "prod-us", "staging"], "", ["prod-eu", "prod-us"]),
        (["prod-eu", "prod-us"], "prod-asia", []),
        (["admin"], "main", ["admin"]),
        (["prod-eu"], "prod-us", []),
    ],
)
async def test_only_the_alerts_cluster_and_the_services_namespaces_are_read(
    contexts, alerted_in, read
):
    clusters = [Cluster(context) for context in contexts]
    services = [Service(name=n, namespace=n) for n in ("shop", "shop-staging", "data")]
    places = [Location(cluster=alerted_in)]
    await read_clusters(clusters, services, WatchedPlaces(), places, timedelta(seconds=1))
    assert {one.name: one.asked for one in clusters if one.asked} == {
        name: ["shop", "data"] for name in read
    }


async def test_the_cluster_tool_gives_a_services_own_pods_and_warnings(world, tmp_path):
    def owned(kind, name, owner_kind, owner, **rest):
        owners = [{"kind": owner_kind, "name": owner}]
        return {"kind": kind, "metadata": {"name": name, "ownerReferences": owners}, **rest}

    def warning(pod):
        about = {"involvedObject": {"kind": "Pod", "name": pod}}
        return {"kind": "Event", "type": "Warning", "reason": "Failed", "message": pod, **about}

    waiting = {"name": "app", "state": {"waiting": {"reason": "ErrImagePull"}}}
    objects = (
        {"kind": "Deployment", "metadata": {"name": "payment"}, "spec": {"replicas": 1}},
        owned("ReplicaSet", "payment-1", "Deployment", "payment"),
        owned("Pod", "p", "ReplicaSet", "payment-1", status={"containerStatuses": [waiting]}),
        owned("Pod", "other", "ReplicaSet", "payment-api-1"),
        *map(warning, ("p", "other")),
    )
    await world.open()
    bot = replace(world.bot, clusters=[Cluster("prod", objects)])
    told = await call_tool(bot, "get_cluster_state", {"service": "payment"})
    assert told.summary.splitlines() == [
        "Deployment payment: 0 of 1 ready.",
        "• pod p: app is waiting: ErrImagePull",
        "• Pod p: Failed: p",
    ]

    options = ClusterOptions(kubeconfig=tmp_path / "absent")
    bot = replace(bot, clusters=[ClusterReader("k8s", options, (), {}, world.clock)])
    told = await call_tool(bot, "get_cluster_state", {"service": "payment"})
    assert not told.available and "could not read the cluster's objects" in told.summary
