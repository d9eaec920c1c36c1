"""Whether a service is healthy now."""

import asyncio
from collections.abc import Sequence
from datetime import datetime, timedelta

from bot.context import Bot
from bot.incidents.evidence import PATIENCE, SERIES_BEFORE
from bot.tools.arguments import ServiceName, service_in
from bot.tools.tool import Result, lines, nodes
from graph.queries import history
from graph.ranking.health import judge
from graph.records.base import Record
from graph.records.services import Service
from graph.records.signals import Health
from graph.records.text import listed
from graph.records.time import ago
from integrations.telemetry.gathering import Readings, gather
from integrations.telemetry.scraper import Scraper

MOST_DEPENDENCIES = 20
LOOK = timedelta(seconds=1)
"""Rates need two scrapes. With no history, they are taken this far apart."""
STALE = timedelta(minutes=2)


class FiringAlert(Record):
    name: str
    severity: str
    summary: str
    started_at: datetime
    incident: str | None


class DependencyHealth(Record):
    service: str
    state: str
    detail: str


class ServiceHealth(Result):
    service: str
    state: str
    """`healthy`, `sick`, `idle` or `unknown`. A firing alert makes it `sick`."""
    detail: str
    measured_at: datetime | None
    alerts: tuple[FiringAlert, ...]
    dependencies: tuple[DependencyHealth, ...]
    gaps: tuple[str, ...]


async def get_service_health(bot: Bot, service: ServiceName) -> ServiceHealth:
    """A service's errors, latency and firing alerts now, and the state of its direct dependencies.
    `unknown` (no data) and `idle` (no traffic) do not mean healthy."""
    catalogue = await bot.catalogue()
    name = service_in(catalogue, service)
    needs = catalogue.topology.callees[name]
    services = [catalogue.services[one] for one in (name, *needs[:MOST_DEPENDENCIES])]
    readings, now = await readings_now(bot, services), bot.clock()
    firing = await history.firing_on(bot.store, [one.name for one in services])

    def state(one: str, measured: Health) -> str:
        alerting = any(a.service == one and a.severity != "info" for a, _ in firing)
        return "sick" if alerting else measured.state

    own, *others = [latest_health(bot, readings, one) for one in services]
    below = [
        DependencyHealth(service=one, state=state(one, health), detail=health.detail)
        for one, health in zip(needs, others, strict=False)
    ]
    alerts = [
        FiringAlert(**alert.model_dump(include=set(FiringAlert.model_fields)), incident=incident)
        for alert, incident in firing
        if alert.service == name
    ]
    verdict = {
        "healthy": f"{name} is healthy",
        "sick": f"{name} is sick" if own.state == "sick" else f"{name} is alerting",
        "idle": f"{name} answers, but I cannot tell how well",
        "unknown": f"I cannot tell whether {name} is healthy",
    }[state(name, own)]
    groups = [
        f"{word}: {listed(names, 8)}"
        for word in ("sick", "unknown", "idle", "healthy")
        if (names := [one.service for one in below if one.state == word])
    ]
    said = [
        f"{a.name} (began {ago(a.started_at, now)}{f', {a.incident}' if a.incident else ''})"
        for a in alerts
    ]
    unchecked = len(needs) - len(below)
    return ServiceHealth(
        summary=lines(
            f"{verdict}: {own.detail}" + (f" (measured {ago(own.at, now)})." if own.at else "."),
            f"Firing: {listed(said)}." if alerts else "No alert is firing on it.",
            f"Its dependencies are {'; '.join(groups)}." if groups else None,
            f"{unchecked:,} more were not checked." if unchecked else None,
            *readings.gaps,
        ),
        service=name,
        state=state(name, own),
        detail=own.detail,
        measured_at=own.at,
        alerts=tuple(alerts),
        dependencies=tuple(below),
        gaps=readings.gaps,
        cut=bool(unchecked),
        touched=nodes(service=[s.name for s in services], incident=[a.incident for a in alerts]),
    )


async def readings_now(bot: Bot, services: Sequence[Service]) -> Readings:
    """Recent measurements. Outside `serve` nothing has been scraped, so that is done now."""
    now = bot.clock()
    known = await gather(bot.telemetry, services, now - SERIES_BEFORE, now, PATIENCE)
    unseen = [
        service
        for service in services
        if service.metrics_url or service.health_url
        if latest_health(bot, known, service).state == "unknown"
    ]
    if not unseen:
        return known
    # A scraper of its own, so that a question adds no checks to those that raise alerts.
    scraper = Scraper(bot.http, bot.clock, interval=LOOK)
    await scraper.poll(unseen)
    if any(service.metrics_url for service in unseen):
        await asyncio.sleep(LOOK.total_seconds())
        await scraper.poll(unseen)
    return Readings({**known.series, **await scraper.read(unseen, now, bot.clock())}, known.gaps)


def latest_health(bot: Bot, readings: Readings, service: Service) -> Health:
    now, limits = bot.clock(), bot.settings.health
    stale = now - max(STALE, 3 * limits.interval)
    verdicts = judge(readings.series.get(service.name, {}), limits, normal_before=stale)
    if verdicts and verdicts[-1].at and verdicts[-1].at >= stale:
        return verdicts[-1]
    if service.metrics_url or service.health_url:
        return Health(state="unknown", detail="no recent data, as its checks could not be read")
    if bot.settings.telemetry.prometheus:
        return Health(state="unknown", detail="no recent data on it came from Prometheus")
    return Health(state="unknown", detail="no data, as it has no metrics_url or health_url")
