"""The stored format: its version, its indexes, and the way from each version to the next."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from redis.exceptions import ResponseError

from graph.store.errors import StoreDown

type RunQuery = Callable[[str, dict[str, object]], Awaitable[list[list[Any]]]]

FORMAT = 1

MIGRATIONS: Mapping[int, Sequence[str]] = {}
"""For each older format, the queries that lead to the next. A crash runs them again, so each
must be harmless when repeated."""

INDEXES = {
    "Account": ["key"],
    "Alert": ["id", "fingerprint", "stage", "status"],
    "Change": ["id", "at", "about"],
    "Check": ["name"],
    "Document": ["id"],
    "Event": ["id", "unsent"],
    "Flag": ["name"],
    "Incident": ["id", "number", "status"],
    "Investigation": ["id"],
    "Memory": ["incident", "cause"],
    "Message": ["key", "lane"],
    "Observation": ["fingerprint"],
    "PastOwner": ["about"],
    "Person": ["id"],
    "Proposal": ["id", "state"],
    "Remark": ["id", "incident"],
    "Room": ["incident", "channel", "message"],
    "Run": ["id", "channel", "asker"],
    "Seen": ["id"],
    "Service": ["name"],
    "Step": ["id", "at"],
    "Task": ["key"],
    "Team": ["name"],
}

FULL_TEXT = {
    "Document": ["words"],
    "Memory": ["words"],
}
"""Each of these properties holds the words that `graph.queries.documents.tokens` gives."""


async def prepare(run: RunQuery, place: str) -> None:
    """Create, check or migrate the graph. One from a newer version is refused untouched."""
    [[found]] = await run(
        """MERGE (m:Meta) ON CREATE SET m.format = $format, m.generation = 0, m.epoch = 0,
               m.incidents = 0, m.revision = 0, m.letters = 0
           RETURN m.format""",
        {"format": FORMAT},
    )
    if found > FORMAT:
        raise StoreDown(
            f"The store at {place} has format {found}, and this Firstcause reads up to {FORMAT}. "
            "Nothing was changed. Upgrade Firstcause."
        )
    for version in range(found, FORMAT):
        for query in MIGRATIONS[version]:
            await run(query, {})
        await run("MATCH (m:Meta {format: $old}) SET m.format = $old + 1", {"old": version})
    indexed = await run("CALL db.indexes() YIELD label, types RETURN label, types", {})
    have = {(label, name, t) for label, types in indexed for name in types for t in types[name]}
    for kind, command, table in (
        ("RANGE", "CREATE INDEX", INDEXES),
        ("FULLTEXT", "CREATE FULLTEXT INDEX", FULL_TEXT),
    ):
        for label, names in table.items():
            if missing := [f"n.{name}" for name in names if (label, name, kind) not in have]:
                try:
                    await run(f"{command} FOR (n:{label}) ON ({', '.join(missing)})", {})
                except ResponseError as error:
                    if "already indexed" not in str(error):  # Another process got there first.
                        raise
