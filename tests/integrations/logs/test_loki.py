import httpx
import pytest

from graph.records.places import Location
from graph.records.services import Service
from graph.records.time import system_clock
from integrations.logs.interface import NEWEST, LogQuery, LogsDown
from integrations.logs.loki import Loki
from integrations.prometheus import Prometheus, PrometheusEndpoint

MOST_LINES = NEWEST.limit


async def read(streams, home=None, match=None, environments=(), lines=1, alerts=()):
    """Each stream's lines say where they are from. Like Loki, it sends only the newest."""

    def answer(request):
        values = [
            {"stream": {label: value}, "values": [[str(n), value]] * lines}
            for n, (label, value) in enumerate(stream.split("=") for stream in streams)
            if f'{label}!~"{value}"' not in request.url.params["query"]
        ]
        data = {"result": values[-(MOST_LINES // lines) :]}
        return httpx.Response(200, json={"status": "success", "data": data})

    async with httpx.AsyncClient(transport=httpx.MockTransport(answer)) as http:
        client = Prometheus(PrometheusEndpoint(url="http://127.0.0.1:1"), http, {}, "logs.loki")
        loki = Loki(client, system_clock, "app", match or {}, environments)
        tail = await loki.read(
            Service(name="cart", namespace=home), system_clock(), query=LogQuery(places=alerts)
        )
    return {line.text for line in tail.lines}


@pytest.mark.parametrize(
    ("streams", "options", "kept"),
    [
        ("namespace=shop namespace=staging", {}, "shop"),
        ("env=prod env=qa", {}, "prod"),
        ("cluster=eu cluster=dev", {}, "eu"),
        ("namespace=shop namespace=admin", {"home": "shop"}, "shop"),
        ("namespace=dev namespace=staging", {"home": "dev"}, "dev"),
        ("namespace=dev", {"match": {"namespace": "dev"}}, "dev"),
        ("env=prod env=stg", {"environments": ["staging"]}, "stg"),
        ("cluster=eu cluster=us", {"alerts": [Location(cluster="eu")]}, "eu"),
        ("env=prod-eu env=prod-us", {"alerts": [Location("eu-production")]}, "prod-eu"),
        ("namespace=shop", {"alerts": [Location(namespace="edge")]}, "shop"),
        ("namespace=shop namespace=staging", {"lines": MOST_LINES}, "shop"),
    ],
)
async def test_only_the_lines_of_the_services_own_place_are_read(streams, options, kept):
    assert await read(streams.split(), **options) == {kept}


async def test_lines_from_two_real_namespaces_are_not_mixed():
    with pytest.raises(LogsDown, match=r"more than one namespace \(admin and shop\)"):
        await read(["namespace=shop", "namespace=admin"])


@pytest.mark.parametrize("label", ["cluster", "environment"])
async def test_nor_are_lines_from_two_real_places_unless_both_alerted(label):
    streams = [f"{label}=eu", f"{label}=us"]
    with pytest.raises(LogsDown, match=f"more than one {label}"):
        await read(streams)
    alerts = [Location(**{label: "eu"}), Location(**{label: "us"})]
    assert await read(streams, alerts=alerts) == {"eu", "us"}
