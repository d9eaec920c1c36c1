"""Which alerts belong together, by the graph, their times and their places. It stores nothing."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import timedelta
from enum import IntEnum

from graph.ranking.places import places_of
from graph.ranking.reach import Reach
from graph.records.alert_rules import is_about_node, rule_of
from graph.records.places import Location, place_of
from graph.records.signals import Alert
from graph.records.topology import Topology

# Only a live alert (firing, not chronic, on a known service) can merge incidents. Any other alert
# can join one incident, and draws alerts into it only while the incident holds nothing better.
# The exception is a node's own alert, which is merged with the others about that node and, unless
# it is only advisory, with those of all that runs there.
#
# Sets of alerts are bit masks over the alerts in order of starting. "Close in time" is then a run
# of bits, and placing an alert takes a few integer operations however many others there are.


# Every alert has some node and zone. These many on one are where the ranker calls it a cause.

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


@dataclass(frozen=True)
class AlertGroup:
    incident: str | None
    """The open incident that survives, or None for a new one."""
    alerts: tuple[Alert, ...]
    """The new alerts to add to it."""
    absorbs: tuple[str, ...] = ()
    """The open incidents to merge into it."""
    storm: bool = False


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
