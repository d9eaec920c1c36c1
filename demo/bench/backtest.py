"""How long `firstcause backtest` takes over a month of generated incidents in a real Prometheus.

A whole month of metrics would take hours to backfill. So the 60 services that are read for an
incident have 30 series each for the 70 minutes before its card, and none between incidents.
"""

import asyncio
import random
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx
from rich.console import Console
from rich.progress import track
from rich.table import Table

from bot.app.bootstrap import store_for
from bot.catalogue.imports import replace_sources
from bot.settings import Settings
from bot.setup.backtest import run_backtest
from bot.setup.backtest_page import as_html
from bot.setup.cli import progress_bars
from demo.bench.estate import estate, failing_chain
from demo.bench.estate_metrics import (
    SCRAPE_SECONDS,
    backfill,
    missing_program,
    prometheus_with,
    served,
    write_metrics,
)
from graph.catalogue.merge import merge_facts
from graph.records.base import BadInput, Record
from graph.records.catalogue import Catalogue
from graph.records.time import system_clock
from integrations.telemetry.neighbourhood import neighbourhood

TARGET_SECONDS = 300
_MINUTE, _DAY = 60, 86_400
_APART = 120 * _MINUTE
"""Closer incidents that share a service would be one, reopened."""
_END = "# EOF\n"


class BacktestFigures(Record):
    days: int
    services: int
    staged: int
    incidents: int
    """As the backtest grouped them."""
    alerts: int
    right_place: int
    seconds: float
    """From the settings to the page."""
    cpu_seconds: float
    """Of the backtest's own process, without Prometheus and the store."""
    queries: int
    page_megabytes: float


class _Outage(NamedTuple):
    chain: Sequence[str]
    at: int


async def measure(days: int, services: int, incidents: int) -> BacktestFigures:
    if missing := missing_program():
        raise BadInput(f"{missing} is not on PATH. Install Prometheus, which includes promtool.")
    if (apart := days * _DAY // incidents) < _APART or services < 100:
        raise BadInput("It needs 100 services or more, and at most 12 incidents a day.")
    facts, chance = estate(services), random.Random(1)
    catalogue, end = merge_facts([facts])[0], int(time.time()) // _MINUTE * _MINUTE
    first = end - days * _DAY + 70 * _MINUTE
    outages = [
        _Outage(failing_chain(catalogue, chance), first + number * apart)
        for number in range(incidents)
    ]
    with TemporaryDirectory(prefix="firstcause-") as name:
        file = Path(name, "metrics.txt")
        for some in track(list(batched(outages, 10)), "Backfilling", console=Console(stderr=True)):
            await asyncio.to_thread(_backfill_metrics, file, some, catalogue)
        await asyncio.to_thread(file.write_text, _alerts(outages))
        async with httpx.AsyncClient(trust_env=False) as http, prometheus_with(file, http) as url:
            written = {"data": Path(name, "store"), "telemetry": {"prometheus": {"url": url}}}
            settings = Settings.model_validate(written)
            async with store_for(settings) as store:
                await replace_sources(store, [facts], system_clock())
            until = datetime.fromtimestamp(end, UTC)
            began, cpu = time.perf_counter(), time.process_time()
            with progress_bars() as show:
                result = await run_backtest(settings, {}, until - timedelta(days), until, show)
            page = as_html(result, ())
            seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
            queries, _ = await served(url, http)
    named = {
        (round((one.shown.incident.opened_at.timestamp() - first) / apart), suspect.service)
        for one in result.incidents
        for suspect in one.shown.suspects[:1]
    }
    return BacktestFigures(
        days=days,
        services=services,
        staged=incidents,
        incidents=len(result.incidents),
        alerts=result.alerts,
        right_place=sum((n, outage.chain[-1]) in named for n, outage in enumerate(outages)),
        seconds=seconds,
        cpu_seconds=cpu,
        queries=queries,
        page_megabytes=len(page.encode()) / 1e6,
    )


def render(figures: BacktestFigures) -> Table:
    title = f"{figures.days} days, {figures.services} services, {figures.staged} outages"
    table = Table("Measure", "Result", title=title)
    table.add_row("Alerts", f"{figures.alerts:,}")
    table.add_row("Incidents", f"{figures.incidents:,}")
    table.add_row("With the staged cause first", f"{figures.right_place:,}")
    table.add_row("Time", f"{figures.seconds:.0f} s (target for 300: {TARGET_SECONDS} s)")
    table.add_row("Its own CPU time", f"{figures.cpu_seconds:.0f} s")
    table.add_row("Queries to Prometheus", f"{figures.queries:,}")
    table.add_row("The page", f"{figures.page_megabytes:.1f} MB")
    return table


def _backfill_metrics(file: Path, outages: Sequence[_Outage], catalogue: Catalogue) -> None:
    """Make each chain slow from three minutes before its first alert."""
    part = file.with_suffix(".part")
    with file.open("w") as output:
        for chain, at in outages:
            times = range(at - 63 * _MINUTE, at + 7 * _MINUTE, SCRAPE_SECONDS)
            near = {service.name: times for service in neighbourhood(catalogue, chain)}
            write_metrics(part, near, chain, at - 3 * _MINUTE)
            output.write(part.read_text().removesuffix(_END))
        output.write(_END)
    backfill(file)


def _alerts(outages: Sequence[_Outage]) -> str:
    """Have each chain alert for a quarter of an hour, a service every 20 s from the top."""
    lines = (
        f'ALERTS{{alertname="Slow",alertstate="firing",severity="critical",service="{name}",'
        f'namespace="shop"}} 1 {moment}\n'
        for chain, at in outages
        for place, name in enumerate(chain)
        for moment in range(at + 20 * place, at + 15 * _MINUTE, 30)
    )
    return "".join(lines) + _END
