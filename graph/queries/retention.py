"""Finding what has aged, marking it, and taking it out of the graph.

Each step applies the whole rule again, so what is cited during the wait is spared after all.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from graph.records.memory import Aging, RetentionCandidate
from graph.store.connection import Store
from graph.store.properties import decode

_LABELS: dict[Aging, str] = {
    "alerts": "Alert",
    "runs": "Run",
    "memories": "Memory",
    "messages": "Remark",
}
_AGED: dict[Aging, str] = {
    # Whatever points at an alert, an incident above all, cites it.
    "alerts": """MATCH (x:Alert) WHERE x.status = 'resolved' AND x.stage IS NULL
        AND x.received_at < $before AND coalesce(x.ended_at, 0) < $before AND indegree(x) = 0""",
    # The steps of a dig that concluded something are the evidence for it.
    "runs": """MATCH (x:Run) WHERE x.began_at < $before
        AND (x.kind <> 'dig' OR x.answer IS NULL) AND NOT coalesce(x.incident, '') IN $in_use""",
    "memories": """MATCH (x:Memory) WHERE x.at < $before
        AND indegree(x, 'CITES') = 0 AND NOT x.incident IN $in_use""",
    "messages": "MATCH (x:Remark) WHERE x.at < $before",
}


async def aged(store: Store, kind: Aging, before: datetime, in_use: Sequence[str]) -> int:
    """Count what has aged. `in_use` are the open incidents, and those that their cards cite."""
    [[count]] = await store.read(f"{_AGED[kind]} RETURN count(x)", before=before, in_use=in_use)
    return int(count)


async def mark(
    store: Store, kind: Aging, before: datetime, in_use: Sequence[str], due: datetime
) -> None:
    await store.write(
        f"{_AGED[kind]} AND x.archive_at IS NULL SET x.archive_at = $due",
        before=before,
        in_use=in_use,
        due=due,
    )


async def marked(store: Store) -> list[RetentionCandidate]:
    found = []
    for kind, label in _LABELS.items():
        [[count, due]] = await store.read(
            f"MATCH (x:{label}) WHERE x.archive_at IS NOT NULL RETURN count(x), min(x.archive_at)"
        )
        if count:
            found.append(decode(RetentionCandidate, {"kind": kind, "count": count, "due": due}))
    return found


async def due(
    store: Store, kind: Aging, before: datetime, in_use: Sequence[str], now: datetime, most: int
) -> dict[int, dict[str, Any]]:
    """Return what is due for archiving, by node, without vectors. A run comes with its steps."""
    rows = await store.read(
        f"""{_AGED[kind]} AND x.archive_at <= $now WITH x LIMIT $most
            OPTIONAL MATCH (x)-[:HAS]->(s:Step)
            WITH x, collect(properties(s)) AS steps RETURN id(x), properties(x), steps""",
        before=before,
        in_use=in_use,
        now=now,
        most=most,
    )
    return {
        node: {key: value for key, value in stored.items() if key != "vector"}
        | ({"steps": [dict(step) for step in steps]} if steps else {})
        for node, stored, steps in rows
    }


async def remove(
    store: Store, kind: Aging, before: datetime, in_use: Sequence[str], nodes: Sequence[int]
) -> None:
    await store.write(
        f"""{_AGED[kind]} AND x.archive_at IS NOT NULL WITH x WHERE id(x) IN $nodes
            OPTIONAL MATCH (x)-[:HAS]->(s:Step) DETACH DELETE s, x""",
        before=before,
        in_use=in_use,
        nodes=nodes,
    )


async def unmark(store: Store, due_by: datetime) -> None:
    """Clear the marks that are due, so that what ages again gets a new preview and wait."""
    for label in _LABELS.values():
        await store.write(
            f"MATCH (x:{label}) WHERE x.archive_at <= $due SET x.archive_at = NULL", due=due_by
        )
