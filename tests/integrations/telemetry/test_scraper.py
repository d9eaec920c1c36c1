import socket
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from prometheus_client import CollectorRegistry, Counter, generate_latest

from graph.records.services import Service
from integrations.telemetry.scraper import LARGEST_PAGE, Scraper

START = datetime(2026, 1, 5, tzinfo=UTC)
STEP = timedelta(seconds=10)


class Site:
    def __init__(self, http):
        self.now = START
        self.scraper = Scraper(http, lambda: self.now, interval=STEP, keep=6 * STEP)
        self.registry = CollectorRegistry()
        self.requests = Counter("http_requests", "", ["code", "path"], registry=self.registry)
        self.answers = {}

    async def handle(self, request):
        if request.path in self.answers:
            return web.Response(**self.answers[request.path])
        return web.Response(body=generate_latest(self.registry))

    def service(self, name="cart", **paths):
        paths = paths or {"metrics_url": "/metrics"}
        return Service(name=name, **{key: self.url + path for key, path in paths.items()})

    async def poll(self, *services):
        self.now += STEP
        await self.scraper.poll(services)
        found = await self.scraper.read(services, START, self.now)
        return {name: {m: s.v for m, s in metrics.items()} for name, metrics in found.items()}


@pytest.fixture
async def site():
    async with httpx.AsyncClient(verify=False) as http:
        site = Site(http)
        async with RawTestServer(site.handle) as server:
            site.url = f"http://127.0.0.1:{server.port}"
            yield site


@pytest.mark.parametrize("paths", [1, 500], ids=["small page", "large page"])
async def test_rates_come_from_one_scrape_to_the_next(site, paths):
    for path in range(paths):
        site.requests.labels("200", path).inc(1000)
    await site.poll(site.service())
    site.requests.labels("200", 0).inc(30)
    site.requests.labels("500", 0).inc(10)
    await site.poll(site.service())
    assert await site.poll(site.service(), Service(name="unwatched")) == {
        "cart": {"up": (1, 1, 1), "requests": (None, 4, 0), "error_rate": (None, 0.25, None)}
    }


async def test_a_moment_without_requests_is_not_idleness(site):
    await site.poll(site.service())
    site.now -= 0.9 * STEP
    assert await site.poll(site.service()) == {"cart": {"up": (1, 1)}}


async def test_a_dead_service_is_down_and_spoils_no_other(site):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        dead = Service(name="dead", health_url=f"http://127.0.0.1:{unheard.getsockname()[1]}")
        assert await site.poll(dead, site.service()) == {"dead": {"up": (0,)}, "cart": {"up": (1,)}}


async def test_the_health_url_decides_whether_a_service_is_up(site):
    site.answers["/bad"] = {"status": 503}
    assert await site.poll(
        site.service("sick", metrics_url="/metrics", health_url="/bad"),
        site.service("well", metrics_url="/bad", health_url="/health"),
    ) == {"sick": {"up": (0,)}, "well": {"up": (1,)}}


async def test_a_redirect_within_the_service_is_followed(site):
    site.answers["/metrics"] = {"status": 307, "headers": {"Location": "/metrics/"}}
    await site.poll(site.service())
    assert (await site.poll(site.service()))["cart"]["requests"] == (None, 0)


async def test_what_cannot_be_read_is_no_data_rather_than_an_outage(site):
    elsewhere = site.url.replace("http:", "https:")
    site.answers = {
        "/malformed": {"text": 'http_requests_total{code="200"} many'},
        "/huge": {"body": b" " * (LARGEST_PAGE + 1)},
        "/login": {"status": 302, "headers": {"Location": elsewhere}},
        "/loop": {"status": 302, "headers": {"Location": "/loop"}},
    }
    services = [site.service(path, metrics_url=path) for path in site.answers]
    assert await site.poll(*services, Service(name="typo", metrics_url="/metrics")) == {}


async def test_history_is_bounded_and_read_by_time(site):
    cart = site.service()
    for _ in range(10):
        found = await site.poll(cart)
    assert len(found["cart"]["up"]) == 7
    recent = await site.scraper.read([cart], site.now - STEP, site.now)
    assert recent["cart"]["up"].t == ((site.now - STEP).timestamp(), site.now.timestamp())

    site.now += 10 * STEP
    await site.poll()
    assert await site.scraper.read([cart], START, site.now) == {}
