"""Where each card is, and the outbox of messages still to be sent."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from graph.queries.tasks import ENQUEUE, FOLLOW, follow_parameters, task_parameters
from graph.records.incidents import Event, Incident
from graph.records.work import (
    CardPlacement,
    FilledSlot,
    Message,
    PageBurst,
    Task,
    TaskKind,
    Transition,
)
from graph.store.connection import Store
from graph.store.properties import decode, encode_fields

_PLACEMENT = """MATCH (i:Incident {id: $incident})
           MERGE (i)-[:HAS]->(r:Room {incident: $incident, platform: $platform})"""

POST = f"""
    WITH m, m.letters AS first SET m.letters = first + size($messages)
    FOREACH (n IN range(0, size($messages) - 1) |
        MERGE (x:Message {{key: $messages[n].key}})
        ON CREATE SET x += $messages[n], x.position = first + n)
    {ENQUEUE}
"""
"""Puts messages in the outbox, in order. Needs `m`, the Meta node."""


def post_parameters(messages: Sequence[Message], tasks: Sequence[Task] = ()) -> dict[str, Any]:
    """Build the parameters for POST."""
    wake = [sync(message.platform, message.lane) for message in messages]
    return {"messages": messages, "tasks": task_parameters([*tasks, *wake])}


def sync(platform: str, lane: str) -> Task:
    return Task(kind=TaskKind(f"sync-{platform}"), subject=lane)


async def placements(store: Store, incident: str) -> dict[str, CardPlacement]:
    """Return where an incident's card is, by platform."""
    rows = await store.read("MATCH (r:Room {incident: $id}) RETURN properties(r)", id=incident)
    return {row["platform"]: decode(CardPlacement, row) for [row] in rows}


async def update_placement(
    store: Store, placement: CardPlacement, values: Mapping[str, object], tasks: Sequence[Task] = ()
) -> CardPlacement:
    [[row]] = await store.write(
        f"{_PLACEMENT} SET r += $values {ENQUEUE} RETURN properties(r)",
        incident=placement.incident,
        platform=placement.platform,
        values=encode_fields(CardPlacement, values),
        tasks=task_parameters(tasks),
    )
    return decode(CardPlacement, row)


async def reserve_channel(
    store: Store, placement: CardPlacement, name: str, now: datetime, since: datetime, most: int
) -> CardPlacement:
    """Reserve a channel's name, unless `most` were named on the platform since then."""
    [[row]] = await store.write(
        f"""OPTIONAL MATCH (other:Room {{platform: $platform}}) WHERE other.named_at > $since
            WITH count(other) AS lately {_PLACEMENT}
            FOREACH (_ IN CASE WHEN lately < $most THEN [1] ELSE [] END |
                SET r.name = $name, r.named_at = $now)
            RETURN properties(r)""",
        incident=placement.incident,
        platform=placement.platform,
        name=name,
        now=now,
        since=since,
        most=most,
    )
    return decode(CardPlacement, row)


async def incident_at(store: Store, platform: str, channel: str, thread: str | None) -> str | None:
    """Return the incident whose card starts this thread, or else whose channel this is."""
    rows = await store.read(
        """MATCH (r:Room {channel: $channel}) WHERE r.platform = $platform
               AND (r.dedicated OR r.message = $thread)
           WITH r MATCH (i:Incident)-[:HAS]->(r)
           RETURN i.id ORDER BY coalesce(r.message = $thread, false) DESC,
               i.status = 'open' DESC, i.number DESC LIMIT 1""",
        platform=platform,
        channel=channel,
        thread=thread or "",
    )
    return rows[0][0] if rows else None


async def placement_showing(store: Store, platform: str, message: str) -> CardPlacement | None:
    rows = await store.read(
        "MATCH (r:Room {message: $message}) WHERE r.platform = $platform RETURN properties(r)",
        platform=platform,
        message=message,
    )
    return decode(CardPlacement, rows[0][0]) if rows else None


async def unsent_events(store: Store, lane: str) -> list[Event]:
    return await store.records(
        Event, "MATCH (e:Event {unsent: $lane}) RETURN properties(e) ORDER BY e.position", lane=lane
    )


async def queue(
    store: Store,
    messages: Sequence[Message],
    *,
    events: Sequence[Event] = (),
    tasks: Sequence[Task] = (),
) -> None:
    """Put messages in the outbox, and mark the events that they tell of as handled."""
    await store.write(
        f"""MATCH (m:Meta) {POST}
            WITH m UNWIND $events AS id MATCH (e:Event {{id: id}}) SET e.unsent = NULL""",
        events=[event.id for event in events],
        **post_parameters(messages, tasks),
    )


async def post_offers(
    store: Store, incident: str, offered: Sequence[str], messages: Sequence[Message]
) -> None:
    """Put offers in the outbox, and note on the incident that they were made."""
    await store.write(
        f"""MATCH (i:Incident {{id: $id}}) SET i.offered = $offered
            WITH i MATCH (m:Meta) {POST}""",
        id=incident,
        offered=offered,
        **post_parameters(messages),
    )


async def outbox(store: Store, platform: str, lane: str) -> list[Message]:
    return await store.records(
        Message,
        """MATCH (x:Message {lane: $lane}) WHERE x.platform = $platform
           RETURN properties(x) ORDER BY x.position""",
        platform=platform,
        lane=lane,
    )


async def mark_tried(store: Store, message: Message, now: datetime) -> None:
    await store.write(
        "MATCH (x:Message {key: $key}) SET x.tried_at = coalesce(x.tried_at, $now)",
        key=message.key,
        now=now,
    )


async def mark_sent(store: Store, message: Message) -> None:
    await store.write("MATCH (x:Message {key: $key}) DELETE x", key=message.key)


async def filled_slot(store: Store, message: Message) -> FilledSlot | None:
    found = await store.records(
        FilledSlot,
        "MATCH (:Incident {id: $id})-[:POSTED]->(s:Slot {slot: $slot}) RETURN properties(s)",
        id=message.lane,
        slot=message.slot,
    )
    return found[0] if found else None


async def fill_slot(store: Store, incident: str, filled: FilledSlot) -> None:
    await store.write(
        """MATCH (i:Incident {id: $id}) MERGE (i)-[:POSTED]->(s:Slot {slot: $slot})
           SET s += $filled""",
        id=incident,
        slot=filled.slot,
        filled=filled,
    )


async def page_burst(store: Store, platform: str, account: str) -> PageBurst | None:
    found = await store.records(
        PageBurst,
        "MATCH (b:PageBurst {platform: $platform, account: $account}) RETURN properties(b)",
        platform=platform,
        account=account,
    )
    return found[0] if found else None


async def save_page_burst(store: Store, burst: PageBurst, sent: Sequence[Message]) -> None:
    """Take messages out of the outbox, and save the burst that counts them in the same write."""
    await store.write(
        """MERGE (b:PageBurst {platform: $burst.platform, account: $burst.account}) SET b = $burst
           WITH b UNWIND $keys AS key MATCH (x:Message {key: key}) DELETE x""",
        burst=burst,
        keys=[message.key for message in sent],
    )


async def forget_page_bursts(store: Store, before: datetime) -> None:
    await store.write("MATCH (b:PageBurst) WHERE b.last_at < $before DELETE b", before=before)


async def accounts_folded(store: Store, platform: str, incident: str) -> list[str]:
    """Return who has an incident, or one that was merged into it, only in a storm summary."""
    rows = await store.read(
        """MATCH (i:Incident {id: $id}) WITH i
           MATCH (i)<-[:MERGED_INTO*0..]-(part:Incident) WITH collect(part.id) AS ids
           MATCH (b:PageBurst {platform: $platform}) WHERE any(id IN ids WHERE id IN b.folded)
           RETURN b.account""",
        id=incident,
        platform=platform,
    )
    return [account for [account] in rows]


async def open_worst_first(store: Store, incidents: Sequence[str]) -> list[str]:
    """Return the open ones among these incidents and those that they were merged into."""
    [[found]] = await store.read(
        """UNWIND $ids AS id MATCH (part:Incident {id: id}) WITH part
           MATCH (part)-[:MERGED_INTO*0..]->(i:Incident) WITH DISTINCT i WHERE i.status = 'open'
           WITH i ORDER BY i.severity, i.number DESC RETURN collect(i.id)""",
        ids=incidents,
    )
    return list(found)


async def record_stand_down(
    store: Store, incident: Incident, events: Sequence[Event], teams: Sequence[str]
) -> None:
    """Add the events, and forget that these teams were told, so that they can be told again."""
    replan = store.after(Transition.INCIDENT_REVIEWED, incident.id) if teams else []
    await store.write(
        f"""MATCH (i:Incident {{id: $id}}) WHERE i.status = $status
            SET i.told = [team IN i.told WHERE NOT team IN $teams] {FOLLOW}""",
        id=incident.id,
        status=incident.status,
        teams=teams,
        **follow_parameters(store, incident.id, events, replan),
    )
