"""Grouping of stored alerts into incidents. One task does it, so it never races."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from bot.incidents.correlation import AlertGroup, cluster
from bot.incidents.lifecycle import (
    any_critical,
    describe_alerts,
    is_storm,
    severity_of,
    storm_title,
    title_for,
)
from bot.tenant import Tenant
from graph.queries import alerts, incidents
from graph.ranking.reach import Reach
from graph.records.catalogue import Catalogue
from graph.records.incidents import Event, IncidentState, Mute
from graph.records.places import environments_of, is_same_place, place_of
from graph.records.signals import Alert
from graph.records.stamps import FARTHEST_ZONE, LATEST_DELIVERY, SKEW, may_be_behind
from graph.records.time import format_duration
from graph.records.topology import Topology
from integrations.alerts.matching import match_service

MOST_MINOR = 3
"""So many incidents without a critical alert open in one window. The rest are one storm."""
_SMALL_BATCH = 50
"""Up to so many alerts take no time to place, so critical ones need not go ahead."""
_LONGEST_LULL = timedelta(days=1)
CHRONIC_FIRINGS = 5
CHRONIC_WITHIN = timedelta(days=1)
CATCH_UP_SECONDS = 5
STORM_PAUSE_SECONDS = 0.75
"""Each batch has its incident ranked, drawn and shown again, so a storm comes in larger ones."""


async def group_alerts(tenant: Tenant, _: str = "", *, paced: bool = True) -> datetime | None:
    """Put new alerts in incidents. Return when to look again, as when a mute ends."""
    await alerts.pass_on_resolutions(tenant.store)
    now = tenant.clock()
    mutes = await alerts.mutes(tenant.store, now)
    await alerts.release_muted(tenant.store, mutes)
    if arrivals := await alerts.at_stage(tenant.store, "new"):
        catalogue = await tenant.catalogue()
        if len(arrivals) > _SMALL_BATCH:
            arrivals = [alert for alert in arrivals if alert.severity == "critical"] or arrivals
        admitted = await _admit(tenant, arrivals, catalogue, mutes)
        stormy = bool(admitted) and await _place(tenant, admitted, catalogue, now)
        if paced and stormy and len(arrivals) < alerts.BATCH_SIZE:
            await _pause(tenant, for_warnings=not any_critical(admitted))
        if await alerts.at_stage(tenant.store, "new", most=1):
            return now
    stale = await alerts.end_unheard(tenant.store, now, tenant.settings.incidents.stale_after)
    return min(filter(None, [stale, *(mute.until for mute in mutes)]), default=None)


async def wait_for_grouping(tenant: Tenant) -> None:
    """Wait a little for the alerts received so far to be placed. A takeover can hold them up."""
    now = tenant.clock()
    for _ in range(CATCH_UP_SECONDS * 10):
        if not await alerts.any_unplaced(tenant.store, now):
            return
        await asyncio.sleep(0.1)


async def _pause(tenant: Tenant, *, for_warnings: bool) -> None:
    """Let a storm's next batch gather. No critical alert waits for a batch of warnings."""
    for _ in range(10):
        if for_warnings and any_critical(await alerts.at_stage(tenant.store, "new", most=1)):
            return
        await asyncio.sleep(STORM_PAUSE_SECONDS / 10)


async def _admit(
    tenant: Tenant, arrivals: Sequence[Alert], catalogue: Catalogue, mutes: Sequence[Mute]
) -> list[Alert]:
    """Match alerts to services, and set aside those that should open nothing."""
    matched = await asyncio.to_thread(
        lambda: [a.model_copy(update={"service": match_service(a, catalogue)}) for a in arrivals]
    )
    fates: defaultdict[str, list[Alert]] = defaultdict(list)
    for alert in matched:
        muted = any(mute.covers(alert) for mute in mutes)
        wanted = tenant.settings.alerts.admits(alert)
        fates["filtered" if not wanted else "muted" if muted else "admitted"].append(alert)
    for fate in ("filtered", "muted"):
        await alerts.set_aside(tenant.store, fates[fate], fate)
    return fates["admitted"]


async def _place(tenant: Tenant, new: Sequence[Alert], catalogue: Catalogue, now: datetime) -> bool:
    """Group admitted alerts, and return whether any went to an incident in a storm."""
    settings = tenant.settings.incidents
    starts = {
        alert.fingerprint: alert.started_at for alert in sorted(new, key=lambda a: a.started_at)
    }
    patience = max(settings.reopen_within, settings.window)
    # An old firing that arrives together with the next is another outage, so it is placed first.
    if past := {a.id: a for a in new if _long_over(a, starts[a.fingerprint], patience)}:
        await _place(tenant, list(past.values()), catalogue, now)
        new = [alert for alert in new if alert.id not in past]
    flapping = [alert.fingerprint for alert in new]
    for incident in await alerts.recently_closed_incidents(
        tenant.store, flapping, now - settings.reopen_within
    ):
        event = Event(at=now, kind="reopened", text="Reopened: one of its alerts is firing again.")
        await incidents.reopen(tenant.store, incident, event)
    states = list(reversed(await incidents.load_states(tenant.store, ["open"])))
    states = [state for state in states if not _recovered_before(state, new)]
    held = {state.id: list(state.alerts) for state in states}
    if large := {state.id for state in states if state.sampled}:
        # An alert that fires again belongs with its earlier firing, which a sample may leave out.
        for incident, earlier in await alerts.held_firings(tenant.store, flapping):
            held.get(incident, []).append(earlier)
    held = {
        incident: [a for a in some if not _long_over(a, starts.get(a.fingerprint), patience)]
        for incident, some in held.items()
    }
    # A storm's warnings have nothing in common, so they draw no alert in and tie nothing together.
    storms = {state.id: held.pop(state.id) for state in states if is_storm(state)}
    over = [state for state in states if state.id in held and _is_over(state, held[state.id], new)]
    for state in over:
        del held[state.id]
    if retimed := await _retime(tenant, new, held, catalogue.topology, now):
        new = [retimed.get(alert.id, alert) for alert in new]
        held = {incident: [retimed.get(a.id, a) for a in some] for incident, some in held.items()}
    everything = [*new, *(a for state in states if state.id in held for a in state.firing)]
    chronic = await alerts.chronic(
        tenant.store,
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
        pinned={state.id for state in states if state.incident.pinned},
        stores={s.name for s in catalogue.services.values() if s.kind in ("datastore", "queue")},
    )
    groups = _fold_storm(groups, states, storms, now - settings.window)
    long_quiet = {s.id for s in states if now - (s.incident.quiet_since or now) > settings.window}
    for found in sorted(groups, key=lambda found: not any_critical(found.alerts)):
        if found.incident in long_quiet and any_critical(found.alerts):
            await incidents.update(tenant.store, found.incident, {"told": ()})  # To page again.
        await _apply(tenant, found, catalogue, now)
    return any(found.storm or found.incident in large for found in groups)


def _recovered_before(state: IncidentState, new: Sequence[Alert]) -> bool:
    """Tell whether an incident was cured before these began, so that they are another outage."""
    cured = [fix.ended_at for fix in state.proposals_in("recovered") if fix.ended_at]
    if not cured or not state.recovered:
        return False
    # A sender's clock may be behind, so an alert that had ended is new whatever its start.
    ended = {a.fingerprint for a in state.alerts} - {a.fingerprint for a in state.firing}
    return any(alert.started_at > max(cured) or alert.fingerprint in ended for alert in new)


def _is_over(state: IncidentState, held: Sequence[Alert], new: Sequence[Alert]) -> bool:
    """Tell whether an incident is quiet and none of its own alerts is back, so these are news."""
    if state.firing or state.fixes_under_way or state.incident.opened_by:
        return False
    firing = {alert.fingerprint for alert in new if alert.status == "firing"}
    return bool(firing) and firing.isdisjoint(alert.fingerprint for alert in held)


async def _retime(
    tenant: Tenant,
    new: Sequence[Alert],
    held: Mapping[str, Sequence[Alert]],
    topology: Topology,
    now: datetime,
) -> dict[str, Alert]:
    """Time at its arrival each alert whose doubtful start parts it from those that came with it."""
    window = tenant.settings.incidents.window
    every = (alert for some in (new, *held.values()) for alert in some)
    live = [alert for alert in every if alert.status == "firing" and alert.service]
    fresh = {a.service: a for a in live if a.service and now - a.started_at <= window}
    old = [a for a in live if LATEST_DELIVERY - SKEW <= now - a.started_at < FARTHEST_ZONE + window]
    if not (fresh and old):
        return {}
    arrived = await alerts.arrivals(tenant.store, [alert.id for alert in old], now - window)
    refired = {alert.fingerprint for alert in live if now - alert.started_at <= window}
    reach = Reach(topology, [*fresh, *{alert.service or "" for alert in old}])
    retimed = {}
    for alert in old:
        at, service = arrived.get(alert.id), alert.service or ""
        if not at or alert.fingerprint in refired:
            continue
        related = reach.mask(service) | reach.onward(service)
        fellows = (one for i, one in enumerate(fresh.values()) if related >> i & 1)
        if may_be_behind(alert.started_at, at, prompt=alert.transition) and any(
            place_of(one).may_affect(place_of(alert)) for one in fellows
        ):
            lag = format_duration(at - alert.started_at)
            caveat = f"stamped {lag} before the alerts that came with it, so timed at its arrival"
            retimed[alert.id] = alert.model_copy(update={"started_at": at, "caveat": caveat})
    await alerts.retime(tenant.store, list(retimed.values()))
    return retimed


def _long_over(earlier: Alert, again: datetime | None, patience: timedelta) -> bool:
    """Tell whether a firing is too old for the same alert's next one to be the same outage."""
    if again is None:
        return False
    if earlier.ended_at and not earlier.stale:
        return again - earlier.ended_at > max(_LONGEST_LULL, patience)
    return again - earlier.started_at > patience  # Nobody knows when it ended.


def _fold_storm(
    groups: Sequence[AlertGroup],
    states: Sequence[IncidentState],
    storms: Mapping[str, Sequence[Alert]],
    since: datetime,
) -> list[AlertGroup]:
    """Put the new incidents that have no critical alert into one, after the first few.

    Each environment has its own storm.
    """
    raging = {
        _environment(state.alerts): state.id
        for state in states
        if state.id in storms
        and max([state.incident.opened_at, *(a.started_at for a in state.alerts)]) >= since
    }
    minor = sum(
        state.incident.opened_at >= since
        and not (state.incident.opened_by or any_critical(state.alerts))
        for state in states
    )
    homes = {alert.fingerprint: storm for storm, held in storms.items() for alert in held}
    kept: list[AlertGroup] = []
    joining: defaultdict[str, list[Alert]] = defaultdict(list)
    opening: defaultdict[str, list[Alert]] = defaultdict(list)
    for found in groups:
        if found.incident or any_critical(found.alerts):
            kept.append(found)
        elif all(alert.fingerprint in homes for alert in found.alerts):
            joining[homes[found.alerts[0].fingerprint]] += found.alerts
        elif raging or minor >= MOST_MINOR:
            own = _environment(found.alerts)
            place = next((one for one in (*raging, *opening) if is_same_place(one, own)), own)
            (joining[raging[place]] if place in raging else opening[place]).extend(found.alerts)
        else:
            minor += 1
            kept.append(found)
    folded = [*joining.items(), *((None, some) for some in opening.values())]
    return kept + [AlertGroup(storm, tuple(some), storm=True) for storm, some in folded]


def _environment(some: Sequence[Alert]) -> str:
    return next(iter(environments_of(some)), "")


async def _apply(tenant: Tenant, found: AlertGroup, catalogue: Catalogue, now: datetime) -> None:
    what = describe_alerts(found.alerts)
    if found.incident is None:
        draft = {
            "title": (storm_title if found.storm else title_for)(found.alerts, catalogue),
            "storm": found.storm,
            "severity": severity_of(found.alerts, catalogue),
            "opened_at": now,
        }
        why = " Further unconnected warnings are collected here." if found.storm else ""
        event = Event(at=now, kind="opened", text=f"Opened by {what}.{why}")
        await incidents.create(tenant.store, draft, found.alerts, event)
        return
    # Merges go first: after a crash in between, the alerts are still new and are placed again.
    for absorbed in found.absorbs:
        text = f"{absorbed} was merged in: its alerts have a likely cause in common with these."
        event = Event(at=now, kind="merged", text=text, in_thread=True)
        await incidents.merge(tenant.store, absorbed, found.incident, event)
    if found.alerts:
        event = Event(at=now, kind="alerts", text=f"Joined by {what}.")
        await incidents.add_alerts(tenant.store, found.incident, found.alerts, event)
