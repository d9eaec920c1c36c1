"""Queries on alerts, which are stored first and placed in incidents afterwards by one worker.

An alert's `stage` is `new` until that worker has seen it, `changed` when it has resolved since,
`muted` while a mute holds it back, and absent otherwise.

An incident with very many is read as a sample, which holds the first alerts and, of each kind, the
first and last to start and the last to end. So it has every service, severity and status that the
incident has, and the same first and last instants. One alert of each kind carries the count of
those that are left out.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from itertools import batched
from typing import NamedTuple

from graph.queries.tasks import ENQUEUE, FOLLOW, GENERAL_LANE, follow_parameters, task_parameters
from graph.records.base import Record
from graph.records.incidents import Event, Mute
from graph.records.signals import Alert, distinct
from graph.records.time import Instant, format_duration
from graph.records.work import Transition
from graph.store.connection import Store
from graph.store.properties import decode, encode, instant

BATCH_SIZE = 5000

_CHANGED = "a.stage = CASE a.stage WHEN 'new' THEN 'new' ELSE 'changed' END"
_RESOLVE = f"""SET a.status = 'resolved', a.ended_at = coalesce(row.ended_at, $now),
                   a.end_stamp = row.end_stamp, a.stale = row.stale, a.lapsed = row.lapsed,
                   a.heard_at = $now, {_CHANGED}"""
# For a change to an alert that fires on, and so stays muted if it is.
_TOUCHED = "a.stage = coalesce(a.stage, 'changed')"
_FIRING = """
    OPTIONAL MATCH (i:Incident)-[:HAS]->(a) WITH a, i ORDER BY a.received_at DESC, ID(a) DESC
    WITH a.fingerprint AS fingerprint, collect(a {
        .id, .fingerprint, .source, .status, .severity, .started_at, .start_stamp, .end_stamp,
        .lapsed, .feed, closed: i.status = 'resolved',
        heard_at: coalesce(a.heard_at, a.received_at),
        restated_at: coalesce(a.restated_at, a.started_at)})[..20] AS last
    UNWIND last AS one RETURN collect(one)"""
# The bot's health checks end their own alerts, and a person's report ends with its incident.
_SENT = "MATCH (a:Alert {status: 'firing'}) WHERE NOT a.source IN ['person', 'watcher']"

SAMPLE_ABOVE = 500
"""Up to so many alerts, nothing is left out."""
FIRST = 200
MOST_KINDS = 500
KINDS_A_SERVICE = 10
"""A kind is a name on a service. With more kinds than both allow, it is the service alone."""

_HELD = "MATCH (i:Incident {id: $id}) WITH i MATCH (i)-[:HAS]->(a:Alert)"
_KIND = "a.service AS service, CASE WHEN $by_name THEN a.name END AS name"

type _Kind = tuple[str | None, str | None]


class Firing(Record):
    """What intake needs to know of a stored alert. The fields without a note are `Alert`'s."""

    id: str
    fingerprint: str
    source: str
    status: str
    severity: str
    started_at: Instant
    start_stamp: Instant | None = None
    end_stamp: Instant | None = None
    feed: str | None = None
    heard_at: Instant
    """When the last message about it arrived."""
    restated_at: Instant
    """The latest time that a message gave for it firing."""
    lapsed: bool = False
    """The bot ended it, and not its sender."""
    closed: bool = False
    """Its incident is resolved."""

    @property
    def is_firing(self) -> bool:
        return self.status == "firing"


class Ending(NamedTuple):
    id: str
    ended_at: datetime
    end_stamp: datetime | None
    stale: str | None
    lapsed: bool


async def accept(store: Store, alerts: Sequence[Alert], now: datetime) -> None:
    """Store deliveries. Repeats change nothing, and a resolved firing never fires again.

    One that is resolved when first seen is kept too, since its firing may yet arrive late.
    """
    by_id = {a.id: a for a in sorted(alerts, key=lambda alert: alert.status == "resolved")}
    for batch in batched(by_id.values(), 500):
        await store.write(
            f"""UNWIND $rows AS row
                MERGE (a:Alert {{id: row.id}})
                ON CREATE SET a += row, a.received_at = $now, a.heard_at = $now,
                    a.stage = CASE row.status WHEN 'firing' THEN 'new' END
                FOREACH (_ IN CASE WHEN a.status = 'firing' AND row.status = 'resolved'
                              THEN [1] ELSE [] END | {_RESOLVE})
                WITH count(a.stage) AS waiting WHERE waiting > 0
                {ENQUEUE}""",
            rows=batch,
            now=now,
            tasks=task_parameters(store.after(Transition.ALERTS_STORED)),
        )


async def at_stage(store: Store, stage: str, most: int = BATCH_SIZE) -> list[Alert]:
    """Return the alerts at a stage: the critical ones first, and then by arrival."""
    rows = await store.read(
        """MATCH (a:Alert {stage: $stage})
           WITH a ORDER BY a.severity <> 'critical', a.received_at, a.id LIMIT $most
           RETURN collect(properties(a))""",
        stage=stage,
        most=most,
    )
    decoded = (decode(Alert, row) for row in rows[0][0])
    return await asyncio.to_thread(list, decoded) if len(rows[0][0]) > 200 else list(decoded)


async def any_unplaced(store: Store, received_by: datetime) -> bool:
    query = "MATCH (a:Alert {stage: 'new'}) WHERE a.received_at <= $by RETURN 1 LIMIT 1"
    return bool(await store.read(query, by=received_by))


async def set_aside(store: Store, alerts: Sequence[Alert], why: str) -> None:
    if alerts:
        await store.write(
            """UNWIND $rows AS row MATCH (a:Alert {id: row[0]})
               SET a.stage = CASE WHEN $why = 'muted' AND a.status = 'firing' THEN 'muted' END,
                   a.set_aside = $why, a.service = row[1]""",
            rows=[[alert.id, alert.service] for alert in alerts],
            why=why,
        )


async def release_muted(store: Store, mutes: Sequence[Mute]) -> None:
    """Make every held-back alert new again, unless one of these mutes applies to it."""
    rows = await store.read(
        """MATCH (a:Alert {stage: 'muted'})
           WITH a.name AS name, a.service AS service, min(ID(a)) AS pick
           MATCH (a) WHERE ID(a) = pick RETURN properties(a)"""
    )
    kinds = (decode(Alert, row) for [row] in rows)
    if free := [a for a in kinds if not any(mute.covers(a) for mute in mutes)]:
        await store.write(
            """MATCH (a:Alert {stage: 'muted'}) WHERE [a.name, coalesce(a.service, '')] IN $kinds
               SET a.stage = 'new'""",
            kinds=[[alert.name, alert.service or ""] for alert in free],
        )


async def pass_on_resolutions(store: Store) -> None:
    """Have each incident whose alerts have resolved look at itself again."""
    if not await store.read("MATCH (a:Alert {stage: 'changed'}) RETURN 1 LIMIT 1"):
        return
    follow_ups = store.after(Transition.REVIEW_DUE) + store.after(Transition.INCIDENT_CHANGED)
    await store.write(
        f"""MATCH (a:Alert {{stage: 'changed'}}) SET a.stage = NULL
            WITH a MATCH (i:Incident)-[:HAS]->(a) WITH DISTINCT i
            {invalidate_sample("i")}
            WITH i UNWIND $tasks AS kind
            WITH collect({{key: kind + ':' + i.id, kind: kind, subject: i.id, due: 0}}) AS wanted
            {ENQUEUE.replace("$tasks", "wanted")}""",
        tasks=[task.kind for task in follow_ups],
    )


async def chronic(
    store: Store, fingerprints: Sequence[str], since: datetime, times: int
) -> set[str]:
    """Return the fingerprints that have fired at least so many times."""
    rows = await store.read(
        """UNWIND $fingerprints AS fingerprint MATCH (a:Alert {fingerprint: fingerprint})
           WHERE a.received_at >= $since WITH fingerprint, count(a) AS firings
           WHERE firings >= $times RETURN collect(fingerprint)""",
        fingerprints=sorted(set(fingerprints)),
        since=since,
        times=times,
    )
    return set(rows[0][0])


async def recently_closed_incidents(
    store: Store, fingerprints: Sequence[str], since: datetime
) -> list[str]:
    """Return the incidents that held one of these alerts, and that only went quiet and closed."""
    rows = await store.read(
        """UNWIND $fingerprints AS fingerprint MATCH (a:Alert {fingerprint: fingerprint})
           WITH a MATCH (i:Incident)-[:HAS]->(a)
           WHERE i.status = 'resolved' AND i.resolved_at >= $since
               AND i.resolved_by IS NULL AND i.cause IS NULL AND i.cause_note IS NULL
               AND a.status = 'resolved' AND a.stale IS NULL AND NOT coalesce(i.storm, false)
           WITH DISTINCT i OPTIONAL MATCH (i)-[:HAS]->(p:Proposal {state: 'recovered'})
           WITH i, count(p) AS cures WHERE cures = 0 RETURN i.id""",
        fingerprints=sorted(set(fingerprints)),
        since=since,
    )
    return [incident for [incident] in rows]


async def held_firings(store: Store, fingerprints: Sequence[str]) -> list[tuple[str, Alert]]:
    """Return each alert's last firing that an open incident holds, with that incident."""
    rows = await store.read(
        """UNWIND $fingerprints AS fingerprint MATCH (a:Alert {fingerprint: fingerprint})
           WHERE coalesce(a.stage, '') <> 'new'
           WITH a MATCH (i:Incident)-[:HAS]->(a) WHERE i.status = 'open'
           WITH a.fingerprint AS fingerprint, max([a.started_at, ID(a), i.id]) AS last
           MATCH (a) WHERE ID(a) = last[1] RETURN last[2], properties(a)""",
        fingerprints=sorted(set(fingerprints)),
    )
    return [(incident, decode(Alert, row)) for incident, row in rows]


async def firings(store: Store, fingerprints: Sequence[str]) -> dict[str, list[Firing]]:
    """Return each alert's last few firings, the last to arrive first."""
    found = defaultdict(list)
    for batch in batched(sorted(set(fingerprints)), 1000):
        query = f"UNWIND $all AS one MATCH (a:Alert {{fingerprint: one}}) WITH a {_FIRING}"
        for firing in await store.collected(Firing, query, all=batch):
            found[firing.fingerprint].append(firing)
    return found


async def firing_in(store: Store, feeds: Sequence[str], unless: Sequence[str]) -> list[Firing]:
    """Return the firings last listed in these series of messages, but for some fingerprints."""
    query = f"""MATCH (a:Alert {{status: 'firing'}}) WHERE a.feed IN $feeds
                WITH a WHERE NOT a.fingerprint IN $unless WITH a {_FIRING}"""
    return await store.collected(Firing, query, feeds=feeds, unless=unless)


async def firing_with_ids(store: Store, ids: Sequence[str]) -> list[Alert]:
    """Return the firing alerts that have these ids of their senders', in whatever place."""
    return await store.collected(
        Alert,
        """MATCH (a:Alert {status: 'firing'}) WHERE coalesce(a.sender_id, a.fingerprint) IN $ids
           RETURN collect(properties(a))""",
        ids=ids,
    )


async def arrivals(store: Store, ids: Sequence[str], since: datetime) -> dict[str, datetime]:
    """Return when each of these alerts first came, if that was since then."""
    [[rows]] = await store.read(
        """UNWIND $ids AS id MATCH (a:Alert {id: id}) WITH a WHERE a.received_at >= $since
           RETURN collect([a.id, a.received_at])""",
        ids=ids,
        since=since,
    )
    return {one: instant(at) for one, at in rows}


async def retime(store: Store, retimed: Sequence[Alert]) -> None:
    """Store these alerts' new starts, with the caveats that say why."""
    await _for_each(
        store,
        [{"id": a.id, "at": a.started_at, "caveat": a.caveat} for a in retimed],
        f"SET a.started_at = row.at, a.caveat = row.caveat, {_TOUCHED}",
    )


async def retire(store: Store, ids: Sequence[str]) -> None:
    """Give ended firings other ids, so that new ones can take theirs."""
    await _for_each(
        store,
        [{"id": one} for one in ids],
        f"""WHERE a.status = 'resolved' SET a.id = row.id + '-' + toString(a.received_at)
            WITH a MATCH (i:Incident)-[:HAS]->(a) {invalidate_sample("i")}""",
    )


async def end(store: Store, endings: Sequence[Ending], now: datetime) -> None:
    """End firings. A sender's own word replaces the bot's guess, and never the other way."""
    rows = [ending._asdict() for ending in endings]
    await _for_each(store, rows, f"WHERE a.status = 'firing' OR a.lapsed {_RESOLVE}", now)


async def restate(store: Store, repeats: Sequence[tuple[str, datetime]], now: datetime) -> None:
    """Note that firings were repeated, so that they are not stale."""
    await _for_each(
        store,
        [{"id": one, "at": at} for one, at in repeats],
        f"""WHERE a.status = 'firing' SET a.heard_at = $now, a.restated_at = row.at
            WITH a WHERE a.stale IS NOT NULL SET a.stale = NULL, {_TOUCHED}""",
        now,
    )


async def mark_stale(store: Store, reasons: Sequence[tuple[str, str]]) -> None:
    """Mark firings as stale, and leave them firing."""
    await _for_each(
        store,
        [{"id": one, "stale": why} for one, why in reasons],
        f"WHERE a.status = 'firing' AND a.stale IS NULL SET a.stale = row.stale, {_TOUCHED}",
    )


async def end_unheard(store: Store, now: datetime, after: timedelta) -> datetime | None:
    """End the firings that no message has named for so long. Return when the next is due."""
    [[oldest, unmarked]] = await store.read(
        f"{_SENT} RETURN min(a.heard_at), count(a) - count(a.heard_at)"
    )
    if unmarked:  # Stored before repeats were noted, so their time starts now.
        await store.write(f"{_SENT} AND a.heard_at IS NULL SET a.heard_at = $now", now=now)
        return now
    if oldest is None or instant(oldest) + after > now:
        return None if oldest is None else instant(oldest) + after
    await store.write(
        f"{_SENT} AND a.heard_at <= $since WITH a, $row AS row {_RESOLVE}",
        since=now - after,
        now=now,
        row={"stale": f"its sender has not named it for {format_duration(after)}", "lapsed": True},
    )
    return now


async def raise_to_critical(store: Store, raised: Sequence[tuple[str, str]]) -> None:
    """Make firings critical, with a new summary.

    One that was filtered out, was only part of a storm or has no open incident is placed anew.
    """
    await _for_each(
        store,
        [{"id": one, "summary": summary} for one, summary in raised],
        f"""WHERE a.status = 'firing'
            OPTIONAL MATCH (i:Incident)-[held:HAS]->(a) WHERE i.storm OR i.status = 'resolved'
            SET a.severity = 'critical', a.summary = row.summary, a.stage = CASE
                WHEN i IS NOT NULL OR a.set_aside = 'filtered' THEN 'new'
                ELSE coalesce(a.stage, 'changed') END
            FOREACH (_ IN CASE WHEN i IS NULL THEN [] ELSE [1] END | {invalidate_sample("i")})
            DELETE held""",
    )


async def _for_each(
    store: Store, rows: Sequence[Mapping[str, object]], clauses: str, now: datetime | None = None
) -> None:
    """Write to the alert `a` of each `row`, and have grouping look at any that changed."""
    for batch in batched(rows, 500):
        await store.write(
            f"""UNWIND $rows AS row MATCH (a:Alert {{id: row.id}}) WITH a, row {clauses}
                WITH count(a) AS changed WHERE changed > 0 {ENQUEUE}""",
            rows=batch,
            now=now,
            tasks=task_parameters(store.after(Transition.ALERTS_STORED)),
        )


async def firing_from(store: Store, source: str) -> list[Alert]:
    return await store.collected(
        Alert,
        "MATCH (a:Alert {status: 'firing'}) WHERE a.source = $source RETURN collect(properties(a))",
        source=source,
    )


async def mutes(store: Store, now: datetime) -> list[Mute]:
    return await store.records(
        Mute, "MATCH (x:Mute) WHERE x.until > $now RETURN properties(x)", now=now
    )


async def set_mutes(store: Store, new: Sequence[Mute], event: Event) -> None:
    """Store mutes, each replacing any of its alert and service. One that ends now lifts it."""
    await store.write(
        f"""MATCH (i:Meta)
            FOREACH (row IN $rows | MERGE (x:Mute {{key: row.key}}) SET x += row) {FOLLOW}""",
        rows=[{**encode(mute), "key": f"{mute.alert.casefold()} {mute.service}"} for mute in new],
        **follow_parameters(store, GENERAL_LANE, [event], store.after(Transition.ALERTS_STORED)),
    )


async def alert_names(store: Store, most: int = 1000) -> list[str]:
    """Return the alerts' names, the last to fire first."""
    rows = await store.read(
        """MATCH (a:Alert) WHERE a.source <> 'person'
           RETURN a.name, max(a.received_at) AS last ORDER BY last DESC LIMIT $most""",
        most=most,
    )
    return [name for name, _ in rows]


def invalidate_sample(incident: str) -> str:
    """Return the clause for any write that changes an incident's alerts or their state."""
    return f"SET {incident}.intake = coalesce({incident}.intake, 0) + 1"


async def sample(store: Store, incident: str, intake: int | None) -> tuple[tuple[Alert, ...], bool]:
    """Return the alerts, and whether any are left out. Each `intake` is sampled once."""
    return await store.latest.of(f"alerts of {incident}", intake, lambda: _draw(store, incident))


async def without_texts(store: Store, incident: str) -> tuple[Alert, ...]:
    """Return every alert, without its texts and labels."""
    names: tuple[str, ...] = (
        "id",
        "fingerprint",
        "source",
        "name",
        "status",
        "severity",
        "started_at",
        "service",
    )
    names += ("stale",)
    rows = await store.read(
        f"{_HELD} RETURN {', '.join(f'a.{name}' for name in names)} ORDER BY a.started_at, a.id",
        id=incident,
    )
    decoded = (decode(Alert, dict(zip(names, row, strict=True))) for row in rows)
    return await asyncio.to_thread(tuple, decoded)


async def firing_on(store: Store, services: Sequence[str]) -> list[tuple[Alert, str | None]]:
    """Return these services' firing alerts, oldest first, each with any open incident."""
    rows = await store.read(
        """MATCH (a:Alert {status: 'firing'}) WHERE a.service IN $services
           OPTIONAL MATCH (i:Incident)-[:HAS]->(a) WITH a, i ORDER BY a.started_at LIMIT 1000
           RETURN collect([properties(a), CASE i.status WHEN 'open' THEN i.id END])""",
        services=services,
    )
    return [(decode(Alert, alert), incident) for alert, incident in rows[0][0]]


async def unmatched_alerts(store: Store, since: datetime, most: int = 1000) -> list[Alert]:
    """Return the alerts that came into an incident with no service, newest first."""
    return await store.collected(
        Alert,
        """MATCH (:Incident)-[:HAS]->(a:Alert)
           WHERE a.service IS NULL AND a.received_at > $since AND a.source <> 'person'
           WITH a ORDER BY a.received_at DESC LIMIT $most RETURN collect(properties(a))""",
        since=since,
        most=most,
    )


async def _draw(store: Store, incident: str) -> tuple[tuple[Alert, ...], bool]:
    [[held, services]] = await store.read(
        f"{_HELD} RETURN count(a), count(DISTINCT a.service)", id=incident
    )
    if held <= SAMPLE_ABOVE:
        return tuple(await _first(store, incident, SAMPLE_ABOVE)), False
    by_name, most = True, max(MOST_KINDS, KINDS_A_SERVICE * services)
    counts = await _counts(store, incident, by_name=True, most=most + 1)
    if len(counts) > most:
        by_name = False
        counts = await _counts(store, incident, by_name=False, most=held)
    [[ends]] = await store.read(
        f"""{_HELD} WITH {_KIND}, a.status AS status, a.severity AS severity,
                min([a.started_at, ID(a)]) AS first, max([a.started_at, ID(a)]) AS last,
                max(CASE WHEN a.ended_at IS NOT NULL THEN [a.ended_at, ID(a)] END) AS ended
            UNWIND [first[1], last[1], coalesce(ended, last)[1]] AS pick WITH DISTINCT pick
            MATCH (a) WHERE ID(a) = pick RETURN collect(properties(a))""",
        id=incident,
        by_name=by_name,
    )
    picked = [*await _first(store, incident, FIRST), *(decode(Alert, row) for row in ends)]
    picked = list({alert.id: alert for alert in picked}.values())
    return _counted(picked, counts, by_name=by_name), len(picked) < held


async def _first(store: Store, incident: str, most: int) -> list[Alert]:
    return await store.collected(
        Alert,
        f"{_HELD} WITH a ORDER BY a.started_at, a.id LIMIT $most RETURN collect(properties(a))",
        id=incident,
        most=most,
    )


async def _counts(
    store: Store, incident: str, *, by_name: bool, most: int
) -> dict[_Kind, tuple[int, int]]:
    """Count the different alerts of each kind, and those of them that are firing."""
    rows = await store.read(
        f"""{_HELD} RETURN {_KIND}, count(DISTINCT a.fingerprint),
                count(DISTINCT CASE a.status WHEN 'firing' THEN a.fingerprint END) LIMIT $most""",
        id=incident,
        by_name=by_name,
        most=most,
    )
    return {(service, name): (every, firing) for service, name, every, firing in rows}


def _counted(
    picked: Sequence[Alert], counts: Mapping[_Kind, tuple[int, int]], *, by_name: bool
) -> tuple[Alert, ...]:
    shown: defaultdict[_Kind, list[Alert]] = defaultdict(list)
    for alert in distinct(picked):
        shown[alert.service, alert.name if by_name else None].append(alert)
    alike: dict[str, int] = {}
    for kind, alerts in shown.items():
        every, firing = counts.get(kind, (0, 0))
        left_out = every - len(alerts)
        if loud := [alert for alert in alerts if alert.status == "firing"]:
            alike[loud[-1].id] = min(firing - len(loud), left_out)
            left_out -= alike[loud[-1].id]
        quiet = [alert for alert in alerts if alert.status == "resolved"]
        carrier = (quiet or loud)[-1].id
        alike[carrier] = alike.get(carrier, 0) + left_out
    return tuple(
        alert.model_copy(update={"alike": more}) if (more := alike.get(alert.id, 0)) > 0 else alert
        for alert in sorted(picked, key=lambda alert: (alert.started_at, alert.id))
    )
