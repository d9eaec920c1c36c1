"""The end of every query that changes state: its events, and the tasks that follow from it."""

from collections.abc import Sequence
from typing import Any

from graph.records.incidents import Event
from graph.records.work import Task
from graph.store.properties import encode, millis

ENQUEUE = """
    FOREACH (job IN $tasks |
        MERGE (task:Task {key: job.key})
        ON CREATE SET task.kind = job.kind, task.subject = job.subject, task.due = job.due,
            task.lease = 0, task.failures = 0
        SET task.due = CASE WHEN job.due < task.due THEN job.due ELSE task.due END)
"""

FOLLOW = f"""
    SET i.revision = i.revision + 1
    FOREACH (news IN $events |
        MERGE (event:Event {{id: news.id}})
        ON CREATE SET event += news, event.position = i.revision * 1000 + news.position
        MERGE (i)-[:HAS]->(event))
    {ENQUEUE}
"""
"""Needs `i`: the incident, or the Meta node for what belongs to no incident."""

SUPERSEDE = """
    WITH * OPTIONAL MATCH (i)-[:HAS]->(stale:Proposal {state: 'proposed'})
    SET stale.state = 'superseded', stale.outcome = $superseded,
        stale.ended_at = coalesce(head($events).at, timestamp())
"""
"""Leaves a row for each waiting proposal, so follow it with `WITH DISTINCT`."""

GENERAL = "general"
"""The lane of events and messages that belong to no incident."""


def jobs(tasks: Sequence[Task]) -> list[dict[str, Any]]:
    """The parameter for ENQUEUE."""
    earliest = sorted(tasks, key=lambda task: -millis(task.due) if task.due else 0)
    return [
        {"key": t.key, "kind": t.kind, "subject": t.subject, "due": millis(t.due) if t.due else 0}
        for t in {task.key: task for task in earliest}.values()
    ]


def following(
    lane: str, events: Sequence[Event], tasks: Sequence[Task], *, show: bool = True
) -> dict[str, Any]:
    """The parameters for FOLLOW. Whatever changed, chat is brought up to date."""
    return {
        "events": [
            {**encode(event), "position": position, "unsent": lane if event.is_news else None}
            for position, event in enumerate(events)
        ],
        "tasks": jobs([*tasks, Task(kind="show", subject=lane)] if show else tasks),
    }
