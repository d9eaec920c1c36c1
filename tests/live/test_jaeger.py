"""A real Jaeger, fed by the real OpenTelemetry SDK, and read as an incident reads it."""

import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest
from opentelemetry.exporter.zipkin.json import ZipkinExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode, set_span_in_context

from bot.app.bootstrap import open_bot
from bot.catalogue.imports import import_paths
from bot.incidents.replay import replay_from_history
from bot.settings import Settings
from integrations.traces.store import ReadBudget
from tests.live.servers import binary, server
from tests.processes import eventually, free_port

pytestmark = pytest.mark.live

JAEGER = Path(__file__).parents[2] / ".tools/jaeger/bin/jaeger-all-in-one"
UNUSED_PORTS = (
    *("admin.http.host-port", "collector.grpc-server.host-port", "collector.http-server.host-port"),
    *("http-server.host-port", "query.grpc-server.host-port"),
    *(f"processor.{name}.server-host-port" for name in ("jaeger-binary", "jaeger-compact")),
    "processor.zipkin-compact.server-host-port",
)
CATALOGUE = """
services:
  - {name: web, depends_on: [checkout]}
  - {name: checkout, depends_on: [stock]}
  - {name: stock, aliases: [StockService]}
  - {name: tax}
  - {name: mailer}
"""


class Shop:
    """Each service has a tracer of its own, as it would in its own process."""

    def __init__(self, environment):
        self.exporters, self.tracers = {}, {}
        for name in ("web", "checkout", "StockService", "tax", "mailer"):
            said = {"deployment.environment.name": environment, "service.version": "2.0"}
            provider = TracerProvider(resource=Resource.create({"service.name": name, **said}))
            self.exporters[name] = InMemorySpanExporter()
            provider.add_span_processor(SimpleSpanProcessor(self.exporters[name]))
            self.tracers[name] = provider.get_tracer("shop")

    def span(self, service, name, kind, at, seconds, parent=None, failed=False, **attributes):
        context = parent and set_span_in_context(parent)
        span = self.tracers[service].start_span(
            name, context, kind, attributes, start_time=round(at * 1e9)
        )
        if failed:
            span.set_status(StatusCode.ERROR, "no such item")
        span.end(round((at + seconds) * 1e9))
        return span

    def call(self, caller, parent, callee, at, seconds, gap=0.001, failed=False):
        client = self.span(caller, "POST", SpanKind.CLIENT, at, seconds + gap, parent, failed)
        return self.span(callee, "handle", SpanKind.SERVER, at + gap / 2, seconds, client, failed)

    def order(self, at, delay=0.0, stock_fails=False):
        root = self.span("web", "POST /orders/1234", SpanKind.SERVER, at, 0.05 + delay)
        checkout = self.call("web", root, "checkout", at, 0.04 + delay)
        self.call("checkout", checkout, "StockService", at + 0.005, 0.01, failed=stock_fails)
        self.call("checkout", checkout, "tax", at + 0.02, 0.01, gap=0.001 + delay)
        queue = {"messaging.system": "kafka"}
        sent = self.span("checkout", "send", SpanKind.PRODUCER, at, 0.001, checkout, **queue)
        self.span("mailer", "process", SpanKind.CONSUMER, at + 1, 0.01, sent, **queue)

    def export(self, url):
        for exporter in self.exporters.values():
            ZipkinExporter(endpoint=url).export(exporter.get_finished_spans())


@pytest.fixture
def jaeger(tmp_path):
    query, zipkin = free_port(), free_port()
    command = [binary(str(JAEGER), JAEGER.name), "--collector.queue-size=10000"]
    command += [f"--{flag}=127.0.0.1:{free_port()}" for flag in UNUSED_PORTS]
    command += [f"--query.http-server.host-port=127.0.0.1:{query}"]
    command += [f"--collector.zipkin.host-port=127.0.0.1:{zipkin}"]
    url, environ = f"http://127.0.0.1:{query}", {"JAEGER_DISABLED": "true"}
    with server(command, tmp_path / "jaeger.log", f"{url}/api/services", env=environ):
        yield url, f"http://127.0.0.1:{zipkin}/api/v2/spans"


async def test_a_delay_on_an_undeclared_call_is_found_and_staging_is_ignored(
    jaeger, tmp_path, data_folder
):
    (url, intake), now = jaeger, time.time()
    production, staging = Shop("production"), Shop("staging")
    for ago in range(20, 1900, 15):
        production.order(now - ago, delay=0.4 if ago < 240 else 0)
    for ago in range(20, 240, 8):
        staging.order(now - ago, stock_fails=True)
    staging.export(intake)
    production.export(intake)
    every = {"service": "mailer", "limit": 1000}
    eventually(lambda: len(httpx.get(f"{url}/api/traces", params=every).json()["data"]) == 154)

    (tmp_path / "catalogue.yaml").write_text(CATALOGUE)
    sources = {"calls": {"type": "jaeger", "url": url}}
    settings = Settings(data=data_folder, tenant="jaeger", sources=sources)
    async with open_bot(settings, {}) as bot:
        await import_paths(bot.store, [tmp_path / "catalogue.yaml"], bot.clock())
        at, after = datetime.fromtimestamp(now - 200, UTC), timedelta(minutes=5)
        found = await replay_from_history(bot, [], bot.deep_sources, ["web"], at, after)
        failures = await bot.traces.search("StockService", now - 240, now, 50, ReadBudget())

    top, spans = found.diagnosis.suspects[0], found.file.case.spans
    assert (top.service, top.mechanism, found.notes) == ("tax", "network", ())
    assert found.diagnosis.observed == (("checkout", "tax"),)
    assert httpx.get(top.trace_url).is_success
    assert httpx.get(f"{url}/api/traces/{top.trace}").json()["data"]
    assert any(span.failed for trace in failures for span in trace.spans) and not any(spans.error)
    assert set(spans.service) == {"web", "checkout", "stock", "tax", "mailer"}
    assert set(spans.kind) == {"server", "client", "producer", "consumer"}
    assert (set(spans.peer), set(spans.version)) == ({None, "kafka"}, {"2.0"})
    assert "POST /orders/{…}" in spans.operation
