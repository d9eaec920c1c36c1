"""Grouping of stored alerts into incidents. One task does it, so it never races."""

import asyncio
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import IntEnum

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
from graph.ranking.places import places_of
from graph.ranking.reach import Reach
from graph.records.alert_rules import is_about_node, rule_of
from graph.records.catalogue import Catalogue
from graph.records.incidents import Event, IncidentState, Mute
from graph.records.places import Location, environments_of, is_same_place, place_of
from graph.records.signals import Alert
from graph.records.stamps import FARTHEST_ZONE, LATEST_DELIVERY, SKEW, may_be_behind
from graph.records.time import format_duration
from graph.records.topology import Topology
from integrations.alerts.matching import match_service

# Only a live alert (firing, not chronic, on a known service) can merge incidents. Any other alert
# can join one incident, and draws alerts into it only while the incident holds nothing better.
# The exception is a node's own alert, which is merged with the others about that node and, unless
# it is only advisory, with those of all that runs there.
#
# Sets of alerts are bit masks over the alerts in order of starting. "Close in time" is then a run
# of bits, and placing an alert takes a few integer operations however many others there are.


# Every alert has some node and zone. These many on one are where the ranker calls it a cause.
_CROWD = {"node": 4, "zone": 5}
# So many incidents in one window whose alerts name no service. More would bury the other cards.
_MOST_STRAYS = 20
# Past so many environments or clusters, any two names are two places.
_MOST_COMPARED = 100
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


@dataclass(frozen=True)
class AlertGroup:
    incident: str | None
    """The open incident that survives, or None for a new one."""
    alerts: tuple[Alert, ...]
    """The new alerts to add to it."""
    absorbs: tuple[str, ...] = ()
    """The open incidents to merge into it."""
    storm: bool = False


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


def cluster(
    new: Sequence[Alert],
    open_incidents: Mapping[str, Sequence[Alert]],
    topology: Topology,
    *,
    window: timedelta,
    chronic: Set[str] = frozenset(),
    pinned: Set[str] = frozenset(),
    stores: Set[str] = frozenset(),
) -> list[AlertGroup]:
    """Place each new alert that no incident holds yet, and return only what changes.

    `open_incidents` is oldest first, and the oldest survives a merge. `chronic` holds the
    fingerprints that fire all the time. `pinned` incidents take alerts but are never merged.
    `stores` are the datastores and queues. No incident takes in two environments or clusters.
    Leave out of `new` whatever should open nothing.
    """
    held = {alert.id: alert for alerts in open_incidents.values() for alert in alerts}
    arrivals = {alert.id: alert for alert in new if alert.id not in held}
    if not arrivals:
        return []
    timeline = _Timeline([*held.values(), *arrivals.values()], topology, window, chronic)
    incidents = _Incidents(timeline, _clashes(timeline.alerts, stores))
    for name, members in open_incidents.items():
        incident = incidents.open(name, pinned=name in pinned)
        for alert in members:
            incidents.add(timeline.position[alert.id], incident)
    for alert in arrivals.values():
        incidents.place(timeline.position[alert.id])
    for sharing in (timeline.sharing_a_cause, timeline.sharing_a_place):
        for first, second in sharing(arrivals.values()):
            incidents.merge(incidents.holding(first), incidents.holding(second))
    return incidents.changes(arrivals.values())


def _clashes(ordered: Sequence[Alert], stores: Set[str]) -> list[int]:
    """Return, for each alert, the mask of those from another environment or cluster."""
    places = [place_of(alert) for alert in ordered]
    # A datastore's `cluster` is often its own name, so it counts only if a service runs there.
    real = {
        place.cluster
        for alert, place in zip(ordered, places, strict=True)
        if alert.service and alert.service not in stores
    }
    environments = _apart([Location(environment=place.environment) for place in places])
    clusters = _apart([Location(cluster=p.cluster if p.cluster in real else "") for p in places])
    return [one | other for one, other in zip(environments, clusters, strict=True)]


def _apart(places: Sequence[Location]) -> list[int]:
    """Return, for each place, the mask of those that it cannot affect."""
    masks = {place: mask for place, mask in _masks(places).items() if place != Location()}
    named = sum(masks.values())
    apart = {
        place: named & ~own
        if len(masks) > _MOST_COMPARED
        else sum(mask for other, mask in masks.items() if not place.may_affect(other))
        for place, own in masks.items()
    }
    return [apart.get(place, 0) for place in places]


class _Standing(IntEnum):
    """How much an alert says about what is wrong now, best first."""

    LIVE = 0
    RESOLVED = 1
    CHRONIC = 2
    NO_SERVICE = 3


def _standing(alert: Alert, chronic: Set[str]) -> _Standing:
    if alert.service is None:
        return _Standing.NO_SERVICE
    if alert.fingerprint in chronic:
        return _Standing.CHRONIC
    return _Standing.RESOLVED if alert.status == "resolved" else _Standing.LIVE


class _Timeline:
    """Alerts in order of starting, and how they relate. Bit i of a mask is `alerts[i]`."""

    def __init__(
        self, alerts: Iterable[Alert], topology: Topology, window: timedelta, chronic: Set[str]
    ) -> None:
        self.alerts = sorted(alerts, key=lambda alert: (alert.started_at, alert.id))
        self.position = {alert.id: i for i, alert in enumerate(self.alerts)}
        self.standings = [_standing(alert, chronic) for alert in self.alerts]
        self.by_standing = _masks(self.standings)
        self.by_service = _masks(alert.service for alert in self.alerts)
        self.by_fingerprint = _masks(alert.fingerprint for alert in self.alerts)
        self.by_name = _masks(alert.name for alert in self.alerts)
        self.by_group = _masks(alert.group for alert in self.alerts) | {"": 0}
        self.by_source = _masks(alert.source for alert in self.alerts)
        self._topology = topology
        self._chronic = chronic
        self._window = window
        # Offsets, because adding the window to a date near year 1 or 9999 overflows.
        self._starts = [alert.started_at - self.alerts[0].started_at for alert in self.alerts]
        self._reach = Reach(topology, [alert.service or "" for alert in self.alerts])

    def close_to(self, i: int) -> int:
        first = bisect_left(self._starts, self._starts[i] - self._window)
        end = bisect_right(self._starts, self._starts[i] + self._window)
        return (1 << end) - (1 << first)

    def on_a_path_with(self, service: str) -> int:
        """Return the alerts on the service, on all that needs it and on all that it needs."""
        return self._reach.mask(service) | self._reach.onward(service)

    def sharing_a_cause(self, arrivals: Iterable[Alert]) -> Iterator[tuple[int, int]]:
        """Yield pairs to merge: two or more, and half, of a dependency's dependents alert."""
        callees = self._topology.callees
        services = {alert.service for alert in arrivals if alert.service}
        touched = {callee for service in services for callee in callees.get(service, ())}
        symptoms = defaultdict(list)
        for i, alert in enumerate(self.alerts):
            if alert.service and self.standings[i] is _Standing.LIVE:
                for callee in callees.get(alert.service, ()):
                    if callee in touched:
                        symptoms[callee].append(i)
        for callee, positions in symptoms.items():
            needed = max(2, (len(self._topology.callers[callee]) + 1) // 2)
            if len(positions) >= needed:
                yield from self._bursts(positions, needed)

    def sharing_a_place(self, arrivals: Iterable[Alert]) -> Iterator[tuple[int, int]]:
        """Yield pairs to merge: a node is failing, or several services alert in one place."""
        touched = {place for alert in arrivals for place in places_of(alert).items()}
        crowds = defaultdict(list)
        for i, alert in enumerate(self.alerts if touched else ()):
            if alert.status == "firing" and alert.fingerprint not in self._chronic:
                for place in places_of(alert).items():
                    if place in touched:
                        crowds[place].append(i)
        for (_, kind), positions in crowds.items():
            yield from self._bursts(positions, _CROWD[kind])
            if kind == "node":
                yield from self._with_their_node(positions)

    def _with_their_node(self, positions: Sequence[int]) -> Iterator[tuple[int, int]]:
        """Pair the alerts on one node with the node's own that began at about the same time."""
        own = [i for i in positions if is_about_node(self.alerts[i])]
        faults = [i for i in own if (rule := rule_of(self.alerts[i])) and not rule.advisory]
        for anchors, others in ((own, own), (faults, positions)):
            for i in others:
                after = bisect_left(anchors, i)
                for anchor in anchors[max(after - 1, 0) : after + 1]:
                    if abs(self._starts[i] - self._starts[anchor]) <= self._window:
                        yield anchor, i

    def _bursts(self, positions: Sequence[int], needed: int) -> Iterator[tuple[int, int]]:
        """Chain the alerts of each window in which `needed` services began to alert."""
        alerting: Counter[str | None] = Counter()
        first = chained = 0
        for last, i in enumerate(positions):
            alerting[self.alerts[i].service] += 1
            while self._starts[i] - self._starts[positions[first]] > self._window:
                service = self.alerts[positions[first]].service
                alerting[service] -= 1
                if not alerting[service]:
                    del alerting[service]
                first += 1
            if len(alerting) >= needed:
                for earlier in range(max(first, chained), last):
                    yield positions[earlier], i
                chained = last


@dataclass(eq=False)
class _Incident:
    age: int
    name: str | None
    pinned: bool
    alerts: int = 0
    barred: int = 0
    """The alerts from another place than one of its own."""
    standing: _Standing = _Standing.NO_SERVICE
    """That of its best alert."""
    merged_into: "_Incident | None" = None

    def survivor(self) -> "_Incident":
        incident = self
        while parent := incident.merged_into:
            incident.merged_into = parent.merged_into or parent
            incident = parent
        return incident


class _Incidents:
    """Open and new incidents, as alerts are placed one at a time."""

    def __init__(self, timeline: _Timeline, clashes: Sequence[int]) -> None:
        self._timeline = timeline
        self._clashes = clashes
        self._all: list[_Incident] = []
        self._homes: dict[int, _Incident] = {}
        self._placed = 0
        # The alerts through which others may join: those with nothing better beside them.
        self._leading = 0

    def open(self, name: str | None = None, *, pinned: bool = False) -> _Incident:
        self._all.append(_Incident(len(self._all), name, pinned))
        return self._all[-1]

    def holding(self, i: int) -> _Incident:
        return self._homes[i].survivor()

    def add(self, i: int, incident: _Incident) -> None:
        self._homes[i] = incident
        self._placed |= 1 << i
        incident.barred |= self._clashes[i]
        self._extend(incident, 1 << i, self._timeline.standings[i])

    def place(self, i: int) -> None:
        """Put an alert in the incident that it is most tied to, and merge what it bridges."""
        timeline, alert = self._timeline, self._timeline.alerts[i]
        close = timeline.close_to(i) & self._placed & ~self._elsewhere(i)
        earlier_firings = timeline.by_fingerprint[alert.fingerprint] & self._placed
        same_service = close & timeline.by_service[alert.service]
        same_group = close & timeline.by_group[alert.group]
        live = timeline.by_standing.get(_Standing.LIVE, 0)
        if alert.service is None:
            same_name = same_service & timeline.by_name[alert.name]
            bridged, ties = 0, [same_service & same_group, same_name, same_group]
        else:
            related = close & timeline.on_a_path_with(alert.service) & self._leading
            unmatched = same_group & timeline.by_service.get(None, 0) & self._leading
            bridged = related & live if timeline.standings[i] is _Standing.LIVE else 0
            ties = [related & live & same_service, related & live, related, unmatched]
        tie = next(filter(None, [earlier_firings, *ties]), 0)
        if not tie and alert.service is None:
            tie = self._flood(same_service & self._leading & ~timeline.by_source.get("person", 0))
        home = self.holding(tie.bit_length() - 1) if tie else self.open()
        self.add(i, home)
        while bridged and not home.pinned:
            other = self.holding(bridged.bit_length() - 1)
            bridged &= ~other.alerts
            if not other.pinned:
                self.merge(home.survivor(), other)

    def merge(self, one: _Incident, other: _Incident) -> None:
        older, newer = (one, other) if one.age < other.age else (other, one)
        if older is newer or (newer.name is not None and (older.pinned or newer.pinned)):
            return
        if older.barred & newer.alerts:
            return
        newer.merged_into = older
        older.barred |= newer.barred
        self._extend(older, newer.alerts, newer.standing)

    def changes(self, arrivals: Iterable[Alert]) -> list[AlertGroup]:
        added, absorbed = defaultdict(list), defaultdict(list)
        for alert in arrivals:
            added[self.holding(self._timeline.position[alert.id])].append(alert)
        for incident in self._all:
            if incident.merged_into and incident.name is not None:
                absorbed[incident.survivor()].append(incident.name)
        return [
            AlertGroup(incident.name, tuple(added[incident]), tuple(absorbed[incident]))
            for incident in self._all
            if incident in added or incident in absorbed
        ]

    def _elsewhere(self, i: int) -> int:
        """Return the alerts of the incidents that are in another place than this alert."""
        found, rest = 0, self._clashes[i] & self._placed
        while rest:
            found |= self.holding(rest.bit_length() - 1).alerts
            rest &= ~found
        return found

    def _flood(self, strays: int) -> int:
        """Return these alerts if they are spread over too many incidents, and else none."""
        rest = strays
        for _ in range(_MOST_STRAYS):
            if not rest:
                return 0
            rest &= ~self.holding(rest.bit_length() - 1).alerts
        return strays

    def _extend(self, incident: _Incident, alerts: int, standing: _Standing) -> None:
        incident.alerts |= alerts
        incident.standing = min(incident.standing, standing)
        best = incident.alerts & self._timeline.by_standing[incident.standing]
        self._leading = self._leading & ~incident.alerts | best


def _masks[Key](keys: Iterable[Key]) -> dict[Key, int]:
    masks: dict[Key, int] = {}
    for i, key in enumerate(keys):
        masks[key] = masks.get(key, 0) | 1 << i
    return masks
