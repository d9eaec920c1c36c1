"""Ranking suspects in Cypher, the obvious way. The scale benchmark times the ranker against it."""

import json
from collections.abc import Sequence

from graph.store.connection import Store, WrongQuery

_WALK = """UNWIND $alerting AS name MATCH (a:Service {name: name})
           MATCH p = (a)-[:DEPENDS_ON*0..6]->(s)
           WITH s, a, min(length(p)) AS hops
           RETURN s.name, count(a) AS reached, min(hops) AS nearest
           ORDER BY reached DESC, nearest, s.name LIMIT 10"""


async def reached_by_most(
    store: Store, alerting: Sequence[str], seconds: float
) -> list[str] | None:
    """The services that most alerting ones reach within six hops. None if the time runs out."""
    try:
        _, rows = await store.table(
            f"CYPHER alerting={json.dumps(list(alerting))} {_WALK}", seconds
        )
    except WrongQuery as error:
        if "timed out" in str(error):
            return None
        raise
    return [name for name, _, _ in rows]
