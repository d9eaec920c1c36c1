"""Intake of alerts from webhooks. When it returns, what was sent is durable."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import structlog

from bot.incidents.firings import addressed, left_out, reconcile
from bot.tenant import Tenant
from graph.queries import alerts
from graph.queries.alerts import Ending
from graph.records.base import Record
from graph.records.catalogue import Catalogue
from graph.records.places import WatchedPlaces, names_a_product, place_of
from graph.records.signals import Alert
from graph.text import hide, shorten
from integrations.alerts.cloudwatch import confirmation_url
from integrations.alerts.matching import match_service
from integrations.alerts.registry import read_alerts
from integrations.parsing import decode, parse_json
from integrations.webhooks import Delivery

log = structlog.get_logger()


class Receipt(Record):
    accepted: int
    set_aside: int = 0
    """Heartbeats, tests, and whatever is from a place that is not watched."""
    warnings: tuple[str, ...] = ()


async def receive_alerts(tenant: Tenant, secrets: Sequence[str], delivery: Delivery) -> Receipt:
    """Read a webhook's alerts and store them for grouping. Raises BadInput or StoreDown."""
    found = await asyncio.to_thread(_read, delivery, secrets)
    ours, elsewhere = await asyncio.to_thread(_sift, found, await tenant.watched_places())
    notes = await _store(tenant, ours, delivery.received_at)
    await _mark_left_out(tenant, found, delivery.received_at)
    if not found:
        await asyncio.to_thread(_keep_confirmation, tenant.settings.own_data, delivery)
    notes += [f"{alert.name}: {alert.caveat}" for alert in ours if alert.caveat]
    warnings = tuple(dict.fromkeys(notes))[:20]
    return Receipt(
        accepted=len(ours), set_aside=len(found) - len(ours), warnings=(*elsewhere, *warnings)
    )


def _read(delivery: Delivery, secrets: Sequence[str]) -> list[Alert]:
    """Read the alerts, and hide the bot's own secrets, which patterns would miss."""
    return [
        alert.model_copy(
            update={
                name: hide(text, secrets)
                for name in ("name", "summary", "description")
                if (text := getattr(alert, name)) and any(secret in text for secret in secrets)
            }
        )
        for alert in read_alerts(delivery)
    ]


def _sift(found: Sequence[Alert], watched: WatchedPlaces) -> tuple[list[Alert], tuple[str, ...]]:
    """Return the alerts to keep, and what to say of the rest.

    An alert from a namespace that only sounds like staging is kept. Where that is in doubt, an
    outage is kept as a warning on no service.
    """
    plain, kept = [], []
    for alert in (alert for alert in found if not alert.inert):
        place = place_of(alert)
        real = names_a_product(place.namespace)
        matters = real or alert.severity == "critical" or alert.status == "resolved"
        if not (matters and watched.outside(place)) or not watched.in_doubt(
            alert, match_service(_without_namespace(alert), watched.catalogue)
        ):
            plain.append(alert)
            continue
        if real:
            kept.append(alert)
            continue
        caveat = (
            f"namespace {shorten(place.namespace, 80)} may be staging, so nobody is paged for its "
            "critical alerts. If it is real, import its manifests. If not, add it to alerts.ignore"
        )
        doubt = {"maybe_rehearsal": True, "severity": "warning", "caveat": caveat}
        kept.append(alert.model_copy(update=doubt))
    ours, elsewhere = watched.sift(plain)
    return ours + kept, elsewhere


def _without_namespace(alert: Alert) -> Alert:
    """Return the alert as production's copy would send it, to see which service that is."""
    labels = {key: value for key, value in alert.labels.items() if "namespace" not in key.lower()}
    return alert.model_copy(update={"labels": labels})


async def _store(tenant: Tenant, news: Sequence[Alert], now: datetime) -> list[str]:
    """Write what the messages mean, and return what to tell their sender."""
    store = tenant.store
    if ids := [a.sender_id for a in news if a.sender_id and a.status == "resolved"]:
        firing = await alerts.firing_with_ids(store, ids)
        news = [one for alert in news for one in addressed(alert, firing)]
    known = await alerts.firings(store, [alert.fingerprint for alert in news])
    writes = reconcile(news, known, now, tenant.settings.incidents.stale_after)
    if any(alert.status == "resolved" for alert in writes.store):
        # Grouping, which matches the others, never sees one that has ended when it first comes.
        writes.store = await asyncio.to_thread(_matched, writes.store, await tenant.catalogue())
    await alerts.retire(store, writes.retire)
    await alerts.accept(store, writes.store, now)
    await alerts.restate(store, writes.restated, now)
    await alerts.raise_to_critical(store, writes.raised)
    await alerts.end(store, writes.end, now)
    return writes.notes


def _matched(news: Sequence[Alert], catalogue: Catalogue) -> list[Alert]:
    return [a.model_copy(update={"service": match_service(a, catalogue)}) for a in news]


async def _mark_left_out(tenant: Tenant, listed: Sequence[Alert], now: datetime) -> None:
    """Mark or end the firings that a message about their whole group omits."""
    if feeds := sorted({alert.feed for alert in listed if alert.feed and alert.others}):
        absent = await alerts.firing_in(tenant.store, feeds, [a.fingerprint for a in listed])
        fates = list(left_out(listed, absent, now))
        await alerts.mark_stale(tenant.store, [(one, why) for one, why, ends in fates if not ends])
        endings = [Ending(one, now, None, why, lapsed=True) for one, why, ends in fates if ends]
        await alerts.end(tenant.store, endings, now)


def _keep_confirmation(folder: Path, delivery: Delivery) -> None:
    """Write an SNS subscription's address to a file, for a person to confirm.

    The address holds a token, so it is not logged.
    """
    if url := confirmation_url(parse_json(decode(delivery.body, "alert body"), "alert body")):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (path := folder / "sns-subscription.txt").write_text(url + "\n")
        log.warning(
            "to confirm the SNS subscription, open the address in this file", file=str(path)
        )
