"""Placing stored alerts in incidents. One task does it, so grouping never races."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from bot.context import Bot
from bot.incidents.clustering import Group, cluster
from bot.incidents.severity import severity_of
from bot.incidents.titles import describe_alerts, title_for
from graph.queries import alerts, incidents
from graph.records.catalogue import Catalogue
from graph.records.incidents import Event, Mute
from graph.records.signals import Alert
from integrations.alerts.matching import match_service

CHRONIC_FIRINGS = 5
CHRONIC_WITHIN = timedelta(days=1)
CATCH_UP_SECONDS = 5
STORM_PAUSE_SECONDS = 0.75
"""Each batch has its incident ranked, drawn and shown again, so a storm comes in larger ones."""


async def group(bot: Bot, _: str = "") -> datetime | None:
    """Returns when a mute ends that is holding back an alert."""
    await alerts.pass_on_resolutions(bot.store)
    now = bot.clock()
    mutes = await alerts.mutes(bot.store, now)
    await alerts.release_muted(bot.store, mutes)
    if arrivals := await alerts.at_stage(bot.store, "new"):
        catalogue = await bot.catalogue()
        admitted = await _admit(bot, arrivals, catalogue, mutes)
        stormy = bool(admitted) and await _place(bot, admitted, catalogue, now)
        if stormy and len(arrivals) < alerts.AT_A_TIME:
            await asyncio.sleep(STORM_PAUSE_SECONDS)
        if await alerts.at_stage(bot.store, "new", most=1):
            return now
    return min((mute.until for mute in mutes), default=None)


async def caught_up(bot: Bot) -> None:
    """Wait a little for the alerts received so far to be placed. A takeover can hold them up."""
    now = bot.clock()
    for _ in range(CATCH_UP_SECONDS * 10):
        if not await alerts.any_unplaced(bot.store, now):
            return
        await asyncio.sleep(0.1)


async def _admit(
    bot: Bot, arrivals: Sequence[Alert], catalogue: Catalogue, mutes: Sequence[Mute]
) -> list[Alert]:
    """Match alerts to services, and set aside those that should open nothing."""
    matched = await asyncio.to_thread(
        lambda: [a.model_copy(update={"service": match_service(a, catalogue)}) for a in arrivals]
    )
    fates: defaultdict[str, list[Alert]] = defaultdict(list)
    for alert in matched:
        if not bot.settings.alerts.admits(alert):
            fates["filtered"].append(alert)
        else:
            fates["muted" if any(mute.covers(alert) for mute in mutes) else "admitted"].append(
                alert
            )
    for fate in ("filtered", "muted"):
        await alerts.set_aside(bot.store, fates[fate], fate)
    return fates["admitted"]


async def _place(bot: Bot, new: Sequence[Alert], catalogue: Catalogue, now: datetime) -> bool:
    """Returns whether any went to an incident that is in a storm."""
    settings = bot.settings.incidents
    flapping = [alert.fingerprint for alert in new]
    for incident in await alerts.lately_closed(bot.store, flapping, now - settings.reopen_within):
        event = Event(at=now, kind="reopened", text="Reopened: one of its alerts is firing again.")
        await incidents.reopen(bot.store, incident, event)
    dossiers = list(reversed(await incidents.dossiers(bot.store, ["open"])))
    held = {dossier.id: list(dossier.alerts) for dossier in dossiers}
    if storms := {dossier.id for dossier in dossiers if dossier.sampled}:
        # An alert that fires again belongs with its earlier firing, which a sample may leave out.
        for incident, earlier in await alerts.held_firings(bot.store, flapping):
            held.get(incident, []).append(earlier)
    everything = [*new, *(alert for dossier in dossiers for alert in dossier.firing)]
    chronic = await alerts.chronic(
        bot.store,
        [alert.fingerprint for alert in everything],
        now - CHRONIC_WITHIN,
        CHRONIC_FIRINGS,
    )
    groups = await asyncio.to_thread(
        cluster,
        new,
        held,
        catalogue.topology,
        window=settings.window,
        chronic=chronic,
        pinned={dossier.id for dossier in dossiers if dossier.incident.pinned},
    )
    for found in groups:
        await _apply(bot, found, catalogue, now)
    return any(found.incident in storms for found in groups)


async def _apply(bot: Bot, found: Group, catalogue: Catalogue, now: datetime) -> None:
    what = describe_alerts(found.alerts)
    if found.incident is None:
        draft = {
            "title": title_for(found.alerts, catalogue),
            "severity": severity_of(found.alerts, catalogue),
            "opened_at": now,
        }
        event = Event(at=now, kind="opened", text=f"Opened by {what}.")
        await incidents.create(bot.store, draft, found.alerts, event)
        return
    # Merges go first: after a crash in between, the alerts are still new and are placed again.
    for absorbed in found.absorbs:
        text = f"{absorbed} was merged in: its alerts have a likely cause in common with these."
        event = Event(at=now, kind="merged", text=text, in_thread=True)
        await incidents.merge(bot.store, absorbed, found.incident, event)
    if found.alerts:
        event = Event(at=now, kind="alerts", text=f"Joined by {what}.")
        await incidents.add_alerts(bot.store, found.incident, found.alerts, event)
