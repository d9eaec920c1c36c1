import asyncio
from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import partial

import httpx
import numpy as np
import pytest

from graph.ranking.proportions import find_rise
from graph.records.catalogue import Catalogue
from graph.records.places import Location, WatchedPlaces
from graph.records.services import Service
from graph.text import redact
from integrations.traces import sampling
from integrations.traces.calls import calls_among
from integrations.traces.jaeger import Jaeger
from integrations.traces.names import SpanNamer, names_in_store
from integrations.traces.sampling import ReferenceTraces, sample_spans
from integrations.traces.store import (
    ReadBudget,
    StoredSpan,
    StoredTrace,
    TraceClient,
    TraceEndpoint,
)
from integrations.traces.tempo import Tempo
from tests.integrations.traces.stand_in import TraceStandIn, call, span

ONSET = 1_800_000_000
SERVICES = [
    Service(name="web", namespace="shop"),
    Service(name="cart", namespace="shop", aliases=("CartService",)),
    Service(name="refunds", namespace="shop"),
    Service(name="orders-db", kind="datastore", namespace="shop"),
    Service(name="stripe", kind="external"),
]
CATALOGUE = Catalogue({service.name: service for service in SERVICES})
WATCHED = WatchedPlaces(catalogue=CATALOGUE)
both_stores = pytest.mark.parametrize("kind", [Jaeger, Tempo])


def opened(handler, kind=Jaeger, **endpoint):
    http = httpx.AsyncClient(transport=httpx.MockTransport(handler))
    endpoint = TraceEndpoint(**{"url": "https://traces.example.com", **endpoint})
    return kind(TraceClient(endpoint, http, {"TOKEN": "hunter2hunter2"}, "traces"))


async def sample(handler, kind=Jaeger, after=190, doubt=60, timeout=30, kept=None, **endpoint):
    onset, now = (datetime.fromtimestamp(ONSET + n, UTC) for n in (0, after))
    period = onset, timedelta(seconds=doubt), now, timedelta(seconds=timeout)
    store = opened(handler, kind, **endpoint)
    return await sample_spans(store, SERVICES, WATCHED, (), *period, redact, kept)


def steady(every=15, since=-1000, until=600):
    store = TraceStandIn()
    for at in range(since, until, every):
        store.add(ONSET + at, span("web", "GET /", 0.01, call("web", span("CartService"))))
    return store


def by_window(spans, service):
    starts = [at for at, name in zip(spans.start, spans.service, strict=True) if name == service]
    return Counter("during" if at >= ONSET else "before" for at in starts)


@both_stores
async def test_a_span_has_its_catalogue_name_kind_failure_peer_and_version(kind):
    store, tags = TraceStandIn(), {"server.address": "orders-db.shop.svc.cluster.local"}
    query = span("CartService", "SELECT 'ann'", kind="client", failed=True, tags=tags)
    cart = span("CartService", "GET /carts/42?token=x", 0.02, query)
    cart["resource"] = {"service.version": "1.10"}
    trace = store.add(ONSET + 5, span("web", "GET /", 0.01, call("web", cart)))

    spans, gaps = await sample(store, kind, link="https://ui.example.com/t/{trace}")

    assert list(zip(spans.service, spans.operation, spans.kind, spans.peer, strict=True)) == [
        ("web", "GET /", "server", None),
        ("web", "GET", "client", None),
        ("cart", "GET /carts/{…}", "server", None),
        ("cart", "SELECT {…}", "client", "orders-db"),
    ]
    assert spans.parent == (None, *spans.id[:3]) == tuple(s["parent"] for s in store.traces[trace])
    assert (spans.error, spans.version) == ((False, False, False, True), (None, None, "1.10", None))
    assert spans.duration[2:] == (0.03, 0.01) and set(spans.trace) == {trace}
    assert spans.url_of(trace) == f"https://ui.example.com/t/{trace}"
    assert gaps == (f"{kind.name} has no traces from before the onset to compare with",)


@both_stores
async def test_a_rare_service_is_seen_beside_a_busy_one_and_as_often_in_both_windows(kind):
    store = steady(every=4, until=200)
    for at in range(-1000, 200, 60):
        store.add(ONSET + at, span("web", "GET /", 0.01, call("web", span("refunds"))))

    spans, gaps = await sample(store, kind)

    assert by_window(spans, "refunds") == {"before": 3, "during": 3}
    cart = by_window(spans, "cart")
    assert cart["during"] > 20 and abs(cart["before"] - cart["during"]) <= 3
    assert gaps == ()


async def test_a_refresh_does_not_fetch_the_reference_again():
    store, kept = steady(), ReferenceTraces()
    await sample(store, kept=kept)
    store.requests.clear()

    spans, _ = await sample(store, after=500, kept=kept)

    assert min(int(r.url.params["start"]) for r in store.requests[1:]) == ONSET * 10**6
    assert by_window(spans, "cart")["before"] >= by_window(spans, "cart")["during"] > 20


async def test_a_store_younger_than_the_doubt_still_gives_a_reference():
    spans, gaps = await sample(steady(since=-400), doubt=900)
    assert by_window(spans, "cart")["before"] and gaps == ()


async def test_stagings_traces_never_count_nor_crowd_out_productions():
    store = steady(every=20)
    staged = span("CartService", failed=True, resource={"deployment.environment": "staging"})
    for at in range(360):
        store.add(ONSET + at / 2, staged)

    spans, _ = await sample(store)

    assert not any(spans.error) and by_window(spans, "cart")["during"] >= 9


async def test_a_request_that_has_not_ended_is_not_a_trace_that_stops_early():
    store = steady()
    store.add(ONSET + 170, span("CartService", "under way"), parent="00000000000000ff")
    store.add(ONSET + 170, span("web", "ends after now", 60))
    store.add(ONSET + 10, span("CartService", "its caller died"), parent="00000000000000ff")
    assert set((await sample(store)).spans.operation) == {"GET", "GET /", "its caller died"}


async def test_a_search_counts_only_with_its_twin():
    def refuse(request):
        asked = request.url.params
        fails = asked.get("service") == "refunds" and int(asked["end"]) > ONSET * 10**6
        return httpx.Response(503, text="overloaded") if fails else None

    store = steady()
    store.add(ONSET - 65, span("refunds"))
    store.refuse = refuse

    spans, gaps = await sample(store)

    assert "refunds" not in spans.service and "cart" in spans.service
    assert gaps == ("Jaeger answered 503: overloaded, after 6 of 9 searches",)


@both_stores
@pytest.mark.parametrize("most", [{"requests": 5}, {"bytes": 5000}])
async def test_the_budget_holds(kind, most, monkeypatch):
    monkeypatch.setattr(sampling, "ReadBudget", partial(ReadBudget, **most))
    store = steady()
    await sample(store, kind)
    assert len(store.requests) <= (6 if "requests" in most else 24 if kind is Tempo else 9)


async def test_a_sample_keeps_whole_traces_within_the_limit_on_spans(monkeypatch):
    monkeypatch.setattr(sampling, "MOST_SPANS", 30)
    spans, _ = await sample(steady())
    assert 0 < len(spans) <= 30 and set(Counter(spans.trace).values()) == {3}


async def hang(request):
    await asyncio.sleep(30)


@both_stores
@pytest.mark.parametrize(
    ("handler", "gap"),
    [
        (lambda request: httpx.Response(401), "answered 401: check its credentials"),
        (lambda request: httpx.Response(500, text="no hunter2hunter2"), "500: no [redacted]"),
        (lambda request: httpx.Response(200, text="<html>"), "not its API's: check `url`"),
        (TraceStandIn(), "has no traces of web, cart, refunds or 2 more"),
        (hang, "did not answer within"),
    ],
)
async def test_a_store_that_gives_nothing_is_named(kind, handler, gap):
    timeout = 0.05 if handler is hang else 30
    spans, [said] = await sample(handler, kind, timeout=timeout, token_env="TOKEN")
    assert not spans and said.startswith(kind.name) and gap in said


async def test_a_name_stays_text_in_traceql():
    store = TraceStandIn()
    tempo = opened(store, Tempo, match={"k8s.cluster.name": "eu"})
    await tempo.search('a" } || { true', 0, 1, 1, ReadBudget())
    assert store.requests[0].url.params["q"] == (
        '{ resource.k8s.cluster.name = "eu" && resource.service.name = "a\\" } || { true" }'
    )


@pytest.mark.parametrize(
    ("url", "link"),
    [
        ("https://example.com/jaeger/", "https://example.com/jaeger/trace/{trace}"),
        ("http://jaeger-query.tracing.svc:16686", None),
        ("http://jaeger:16686", None),
    ],
)
def test_only_an_address_that_a_browser_can_reach_is_linked(url, link):
    assert opened(TraceStandIn(), url=url).link == link


def named(name, resource=(), tags=(), places=()):
    resource, tags = dict(resource), dict(tags)
    one = StoredSpan("1", None, "x", 0, 1, "client", False, tags, {"service.name": name} | resource)
    return SpanNamer(WATCHED, places, redact).rows(StoredTrace("t", [one]))


@pytest.mark.parametrize(
    ("name", "resource", "service"),
    [
        ("cartservice", {"deployment.environment.name": "production"}, "cart"),
        ("cart.shop", {}, "cart"),
        ("unknown_service:java", {"k8s.deployment.name": "cart"}, "cart"),
        ("cart", {"service.namespace": "storefront"}, "cart"),
        ("cart", {"k8s.namespace.name": "blog"}, "blog/cart"),
        ("search", {}, "search"),
        ("cart", {"k8s.namespace.name": "shop-staging"}, None),
        ("cart", {"service.namespace": "staging"}, None),
        ("cart.staging", {}, None),
        ("cart", {"k8s.cluster.name": "prod-us"}, None),
    ],
)
def test_whose_a_span_is(name, resource, service):
    rows = named(name, resource, places=[Location(cluster="prod-eu")])
    assert [row.service for row in rows] == ([service] if service else [])


@pytest.mark.parametrize(
    ("tags", "peer"),
    [
        ({"peer.service": "CartService"}, "cart"),
        ({"http.url": "https://ann:pw@api.vendor.example/v1?key=1"}, "api.vendor.example"),
        ({"server.address": "stripe.com"}, "stripe.com"),
        ({"net.peer.name": "orders-db:5432", "db.system": "postgresql"}, "orders-db"),
        ({"server.address": "10.0.0.7", "messaging.system": "kafka"}, "kafka"),
        ({"server.address": "10.0.0.7", "url.full": "http://[::1"}, None),
    ],
)
def test_what_a_client_span_called(tags, peer):
    assert named("web", tags=tags)[0].peer == peer


def test_namesakes_are_searched_for_under_their_bare_name():
    services = [Service(name="shop/cart"), Service(name="web")]
    catalogue = Catalogue({one.name: one for one in services})
    assert names_in_store(["Web", "cart", "x"], services, catalogue) == {
        "shop/cart": ["cart"],
        "web": ["Web"],
    }


async def test_a_producer_does_not_call_its_consumer():
    store = steady()
    consumed = span("refunds", kind="consumer")
    store.add(ONSET + 5, span("web", "send", 0.01, consumed, kind="producer"))
    spans, _ = await sample(store)
    asked = [("web", "refunds"), ("web", "cart"), ("cart", "stripe")]
    found = calls_among(spans, asked, CATALOGUE.services)
    assert [(one.caller, one.callee) for one in found] == [("web", "cart")]


async def test_with_few_traces_since_a_late_alert_the_time_before_it_is_read():
    store = steady(20, since=-1800, until=60)

    spans, gaps = await sample(store, after=60, doubt=900)

    in_doubt = {at for at in spans.start if ONSET - 600 <= at < ONSET - 10}
    assert (len(in_doubt) >= 29, gaps) == (True, ())
    assert min(spans.start) < ONSET - 900 and max(spans.start) >= ONSET + 40


@both_stores
async def test_a_busy_services_onset_before_a_late_alert_is_seen_and_read_once(kind):
    store, kept = TraceStandIn(), ReferenceTraces()
    for at in range(-1000, 80):
        store.add(ONSET + at, span("web", "GET /", failed=at >= -330))

    for after in (70, 80):
        store.requests.clear()
        spans, gaps = await sample(store, kind, after=after, doubt=900, kept=kept)
        since = find_rise(np.array(spans.start), np.array(spans.error), ONSET).since
        assert since.at - since.step <= ONSET - 330 <= since.at and since.step <= 60
        assert gaps == ()

    assert sum(ONSET - 890 < at < ONSET - 10 for at in spans.start) <= 15 * 5
    searches = [r for r in store.requests if r.url.path in ("/api/traces", "/api/search")]
    assert len(searches) == sampling.SLICES
