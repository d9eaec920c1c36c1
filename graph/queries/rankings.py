"""How an incident's ranking changed over time."""

from datetime import UTC, datetime

from graph.records.incidents import Investigation
from graph.store.connection import Store
from graph.store.properties import decode


async def rankings(store: Store, incident: str, most: int) -> list[tuple[datetime, Investigation]]:
    """The latest, oldest first, each with the time at which it took its order."""
    rows = await store.read(
        """MATCH (i:Incident {id: $id}) WITH i MATCH (i)-[:HAS]->(v:Investigation)
           RETURN v.began_at, properties(v) ORDER BY v.began_at DESC LIMIT $most""",
        id=incident,
        most=most,
    )
    return [
        (datetime.fromtimestamp(began / 1000, UTC), decode(Investigation, row))
        for began, row in reversed(rows)
    ]
