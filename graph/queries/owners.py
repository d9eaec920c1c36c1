"""Past owners. They are nodes apart, so the traversal behind a click cannot reach one."""

from datetime import datetime
from typing import Any

from graph.queries.catalogue import alive, target_of
from graph.queries.changes import about
from graph.records.catalogue import Catalogue
from graph.records.services import Target
from graph.store.connection import Store

REMEMBER = """
    FOREACH (past IN $past |
        CREATE (:PastOwner {about: past.about, team: past.team, until: $now, turn: $next}))
"""


async def owner_at(store: Store, catalogue: Catalogue, target: Target, at: datetime) -> str | None:
    """The first known owner also counts for all earlier times, and the present one for later."""
    rows = await store.read(
        """MATCH (p:PastOwner {about: $about}) WHERE p.until > $at
           RETURN p.team ORDER BY p.until, p.turn LIMIT 1""",
        about=about(target),
        at=at,
    )
    return rows[0][0] if rows else catalogue.owner(target)


async def outgoing(store: Store, generation: int, new: Catalogue) -> list[dict[str, Any]]:
    """The parameter for REMEMBER: the owners, and spells with none, that `new` puts an end to."""
    [[found]] = await store.read(
        f"""MATCH (t:Team)-[x:OWNS]->(b) WHERE {alive("x")}
            RETURN collect([labels(b), b.name, t.name])""",
        generation=generation,
    )
    [[with_history]] = await store.read("MATCH (p:PastOwner) RETURN collect(DISTINCT p.about)")
    old: dict[str, str | None] = {}
    for labels, name, team in found:
        key = about(target_of(labels, name))
        old[key] = None if key in old else team
    old = dict.fromkeys(with_history) | {key: team for key, team in old.items() if team}
    present = {about(one.target): new.owner(one.target) for one in new.owners}
    return [{"about": key, "team": team} for key, team in old.items() if team != present.get(key)]
