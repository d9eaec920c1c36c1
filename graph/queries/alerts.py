"""Alerts: stored first, and placed in incidents afterwards by one worker.

An alert's `stage` is `new` until that worker has seen it, `changed` when it has resolved since,
`muted` while a mute holds it back, and absent otherwise.
"""

from collections.abc import Sequence
from datetime import datetime
from itertools import batched

from graph.queries.followups import ENQUEUE, FOLLOW, GENERAL, following, jobs
from graph.records.incidents import Event, Mute
from graph.records.signals import Alert
from graph.records.work import Task
from graph.store.connection import Store
from graph.store.properties import decode, encode

GROUP = Task(kind="group")


async def accept(store: Store, alerts: Sequence[Alert], now: datetime) -> None:
    """Store deliveries. Repeats change nothing, and a resolved firing never fires again.

    One that is resolved when first seen is kept too, since its firing may yet arrive late.
    """
    by_id = {a.id: a for a in sorted(alerts, key=lambda alert: alert.status == "resolved")}
    for batch in batched(by_id.values(), 500):
        await store.write(
            f"""UNWIND $rows AS row
                MERGE (a:Alert {{id: row.id}})
                ON CREATE SET a += row, a.received_at = $now,
                    a.stage = CASE row.status WHEN 'firing' THEN 'new' END
                FOREACH (_ IN CASE WHEN a.status = 'firing' AND row.status = 'resolved'
                              THEN [1] ELSE [] END |
                    SET a.status = 'resolved', a.ended_at = coalesce(row.ended_at, $now),
                        a.stage = CASE a.stage WHEN 'new' THEN 'new' ELSE 'changed' END)
                WITH count(a.stage) AS waiting WHERE waiting > 0
                {ENQUEUE}""",
            rows=batch,
            now=now,
            tasks=jobs([GROUP]),
        )


async def at_stage(store: Store, stage: str, most: int = 5000) -> list[Alert]:
    rows = await store.read(
        """MATCH (a:Alert {stage: $stage}) WITH a ORDER BY a.received_at, a.id LIMIT $most
           RETURN collect(properties(a))""",
        stage=stage,
        most=most,
    )
    return [decode(Alert, row) for row in rows[0][0]]


async def set_aside(store: Store, alerts: Sequence[Alert], why: str) -> None:
    if alerts:
        await store.write(
            """UNWIND $rows AS row MATCH (a:Alert {id: row[0]})
               SET a.stage = CASE $why WHEN 'muted' THEN 'muted' END,
                   a.set_aside = $why, a.service = row[1]""",
            rows=[[alert.id, alert.service] for alert in alerts],
            why=why,
        )


async def pass_on_resolutions(store: Store) -> None:
    """Have each incident whose alerts have resolved look at itself again."""
    if not await store.read("MATCH (a:Alert {stage: 'changed'}) RETURN 1 LIMIT 1"):
        return
    await store.write(
        f"""MATCH (a:Alert {{stage: 'changed'}}) SET a.stage = NULL
            WITH a MATCH (i:Incident)-[:HAS]->(a) WITH DISTINCT i
            UNWIND $tasks AS kind
            WITH collect({{key: kind + ':' + i.id, kind: kind, subject: i.id, due: 0}}) AS wanted
            {ENQUEUE.replace("$tasks", "wanted")}""",
        tasks=["review", "show"],
    )


async def chronic(
    store: Store, fingerprints: Sequence[str], since: datetime, times: int
) -> set[str]:
    """Those that have fired at least so many times."""
    rows = await store.read(
        """UNWIND $fingerprints AS fingerprint MATCH (a:Alert {fingerprint: fingerprint})
           WHERE a.received_at >= $since WITH fingerprint, count(a) AS firings
           WHERE firings >= $times RETURN collect(fingerprint)""",
        fingerprints=sorted(set(fingerprints)),
        since=since,
        times=times,
    )
    return set(rows[0][0])


async def lately_closed(store: Store, fingerprints: Sequence[str], since: datetime) -> list[str]:
    """Incidents that held one of these alerts and were closed with no cause confirmed."""
    rows = await store.read(
        """UNWIND $fingerprints AS fingerprint MATCH (a:Alert {fingerprint: fingerprint})
           WITH a MATCH (i:Incident)-[:HAS]->(a)
           WHERE i.status = 'resolved' AND i.resolved_at >= $since
               AND i.cause IS NULL AND i.cause_note IS NULL
           RETURN DISTINCT i.id""",
        fingerprints=sorted(set(fingerprints)),
        since=since,
    )
    return [incident for [incident] in rows]


async def firing_with(store: Store, fingerprints: Sequence[str]) -> list[Alert]:
    rows = await store.read(
        """UNWIND $fingerprints AS fingerprint MATCH (a:Alert {fingerprint: fingerprint})
           WHERE a.status = 'firing' RETURN collect(properties(a))""",
        fingerprints=fingerprints,
    )
    return [decode(Alert, row) for row in rows[0][0]]


async def mutes(store: Store, now: datetime) -> list[Mute]:
    rows = await store.read("MATCH (x:Mute) WHERE x.until > $now RETURN properties(x)", now=now)
    return [decode(Mute, row) for [row] in rows]


async def set_mute(store: Store, mute: Mute, event: Event) -> None:
    """Replace any mute of the same alert and service. One that ends now lifts it."""
    await store.write(
        f"""MATCH (i:Meta) MERGE (x:Mute {{key: $key}}) SET x += $mute {FOLLOW}""",
        key=f"{mute.alert.casefold()}\n{mute.service or ''}",
        mute=encode(mute),
        **following(GENERAL, [event], [GROUP]),
    )
