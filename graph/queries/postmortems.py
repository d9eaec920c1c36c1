"""Postmortems and their follow-ups."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from graph.queries.chat import POST, post_parameters
from graph.queries.tasks import FOLLOW, transition_parameters
from graph.records.impact import TrafficLog
from graph.records.incidents import Event
from graph.records.memory import FollowUp, Postmortem, UnfinishedPostmortem
from graph.records.work import Message, Transition
from graph.store.connection import Store
from graph.store.properties import decode, encode_fields

_POSTMORTEM = "MATCH (i:Incident {id: $id}) MERGE (i)-[:HAS]->(p:Postmortem {incident: $id})"
_DECIDE = """WITH i, p, coalesce(p.decided_todos, []) AS decided
    WHERE none(key IN $todos WHERE key IN decided) SET p.decided_todos = decided + $todos"""


async def open_follow_ups(store: Store, most: int = 1000) -> list[FollowUp]:
    """Return every incident's open follow-ups, oldest first."""
    return await store.collected(
        FollowUp,
        """MATCH (f:FollowUp) WHERE f.closed_at IS NULL
           WITH f ORDER BY f.created_at, f.number LIMIT $most RETURN collect(properties(f))""",
        most=most,
    )


async def unfinished(
    store: Store, since: datetime | None = None, most: int = 1000
) -> list[UnfinishedPostmortem]:
    """Return the incidents resolved since then that lack a cause or a lesson, newest first."""
    return await store.collected(
        UnfinishedPostmortem,
        """MATCH (i:Incident {status: 'resolved'}) WHERE i.resolved_at >= $since
           OPTIONAL MATCH (i)-[:HAS]->(p:Postmortem)
           WITH i, CASE WHEN coalesce(i.cause, i.cause_note) IS NULL THEN ['cause'] ELSE [] END
               + CASE WHEN p.lesson IS NULL THEN ['lesson'] ELSE [] END AS lacks
           WHERE size(lacks) > 0 WITH i, lacks ORDER BY i.number DESC LIMIT $most
           OPTIONAL MATCH (i)-[:HAS]->(a:Alert) WHERE a.service <> coalesce(i.cause, '')
           WITH i, lacks, collect(DISTINCT a.service) AS alerting ORDER BY i.number DESC
           RETURN collect({incident: i.id, title: i.title, severity: i.severity, lacks: lacks,
               resolved_at: i.resolved_at,
               owner: coalesce(i.lead, i.resolved_by, i.acknowledged_by),
               services: [name IN [i.cause] WHERE name IS NOT NULL] + alerting})""",
        since=since or 0,
        most=most,
    )


async def postmortem(store: Store, incident: str) -> Postmortem:
    rows = await store.read(
        "MATCH (:Incident {id: $id})-[:HAS]->(p:Postmortem) RETURN properties(p)", id=incident
    )
    return decode(Postmortem, rows[0][0]) if rows else Postmortem(incident=incident)


async def update(store: Store, incident: str, values: Mapping[str, object]) -> None:
    await store.write(
        f"{_POSTMORTEM} SET p += $values", id=incident, values=encode_fields(Postmortem, values)
    )


async def traffic(store: Store, incident: str) -> TrafficLog:
    rows = await store.read(
        "MATCH (:Incident {id: $id})-[:SERVED]->(t:Traffic) RETURN properties(t)", id=incident
    )
    return decode(TrafficLog, rows[0][0]) if rows else TrafficLog()


async def save_traffic(store: Store, incident: str, log: TrafficLog) -> None:
    await store.write(
        "MATCH (i:Incident {id: $id}) MERGE (i)-[:SERVED]->(t:Traffic) SET t += $log",
        id=incident,
        log=log,
    )


async def set_lesson(store: Store, incident: str, lesson: str, event: Event) -> None:
    await store.write(
        f"{_POSTMORTEM} SET p.lesson = $lesson, p.lesson_at = $now {FOLLOW}",
        id=incident,
        lesson=lesson,
        now=event.at,
        **transition_parameters(store, incident, event, Transition.POSTMORTEM_DUE),
    )


async def post(
    store: Store,
    seen: Postmortem,
    resolved_at: datetime,
    values: Mapping[str, object],
    messages: Sequence[Message],
) -> None:
    """Queue messages and note that, unless it was posted or reopened since it was `seen`."""
    await store.write(
        f"""{_POSTMORTEM} WITH i, p WHERE i.resolved_at = $resolved_at
                AND coalesce(p.posted_shown, '') = $shown
            SET p += $values, p.posted_for = $resolved_at
            WITH p MATCH (m:Meta) {POST}""",
        id=seen.incident,
        resolved_at=resolved_at,
        shown=seen.posted_shown or "",
        values=encode_fields(Postmortem, values),
        **post_parameters(messages),
    )


async def begin_issue(store: Store, seen: Postmortem, now: datetime) -> bool:
    """Claim the filing of an issue. Only one caller who saw this state gets True."""
    rows = await store.write(
        f"""{_POSTMORTEM} WITH p
            WHERE p.issue_number IS NULL AND coalesce(p.issue_tried_at, 0) = $tried_at
            SET p.issue_tried_at = $now RETURN 1""",
        id=seen.incident,
        tried_at=seen.issue_tried_at or 0,
        now=now,
    )
    return bool(rows)


async def follow_ups(store: Store, incident: str) -> list[FollowUp]:
    """Return an incident's follow-ups and those of any merged into it, oldest first."""
    return await store.records(
        FollowUp,
        """MATCH (i:Incident {id: $id}) WITH i
           MATCH (i)<-[:MERGED_INTO*0..]-(:Incident)-[:HAS]->(f:FollowUp)
           RETURN properties(f) ORDER BY f.created_at, f.number""",
        id=incident,
    )


async def add_follow_up(
    store: Store, incident: str, values: Mapping[str, object], event: Event, todo: str | None = None
) -> FollowUp | None:
    """Add a follow-up with these fields. None if it accepts a `todo` that is decided already."""
    rows = await store.write(
        f"""{_POSTMORTEM} {_DECIDE}
            WITH i OPTIONAL MATCH (i)-[:HAS]->(earlier:FollowUp)
            WITH i, count(earlier) + 1 AS number
            CREATE (i)-[:HAS]->(f:FollowUp {{incident: $id, number: number, created_at: $now}})
            SET f += $values {FOLLOW} RETURN properties(f)""",
        id=incident,
        todos=[todo] if todo else [],
        values=encode_fields(FollowUp, values),
        now=event.at,
        **transition_parameters(store, incident, event, Transition.POSTMORTEM_DUE),
    )
    return decode(FollowUp, rows[0][0]) if rows else None


async def drop_todo(store: Store, incident: str, todo: str, event: Event) -> bool:
    """Drop a proposed follow-up, and return False if it is decided already."""
    rows = await store.write(
        f"{_POSTMORTEM} {_DECIDE} {FOLLOW} RETURN 1",
        id=incident,
        todos=[todo],
        **transition_parameters(store, incident, event, Transition.POSTMORTEM_DUE),
    )
    return bool(rows)


async def decided_todos(store: Store, incident: str) -> set[str]:
    """Return the keys of the to-dos decided in an incident, or in one merged into it."""
    rows = await store.read(
        """MATCH (i:Incident {id: $id}) WITH i
           MATCH (i)<-[:MERGED_INTO*0..]-(:Incident)-[:HAS]->(p:Postmortem)
           RETURN coalesce(p.decided_todos, [])""",
        id=incident,
    )
    return {key for [keys] in rows for key in keys}


async def change_follow_up(
    store: Store, incident: str, follow_up: FollowUp, values: Mapping[str, object], event: Event
) -> None:
    """Change a follow-up that `incident` lists, which after a merge may be another's."""
    await store.write(
        f"""MATCH (i:Incident {{id: $id}})
            MATCH (:Incident {{id: $own}})-[:HAS]->(f:FollowUp {{number: $number}})
            SET f += $values {FOLLOW}""",
        id=incident,
        own=follow_up.incident,
        number=follow_up.number,
        values=encode_fields(FollowUp, values),
        **transition_parameters(store, incident, event, Transition.POSTMORTEM_DUE),
    )
