"""An incident's rankings, and the packed cases from which they can be made again."""

from collections.abc import Sequence
from datetime import datetime

from graph.queries.tasks import (
    FOLLOW,
    follow_parameters,
)
from graph.records.incidents import Event, Investigation
from graph.records.work import Task, Transition
from graph.store.connection import Store
from graph.store.properties import decode, encode, instant

KEPT = 50


async def history(store: Store, incident: str, most: int) -> list[tuple[datetime, Investigation]]:
    """Return the latest rankings, oldest first, each with the time at which it took its order."""
    rows = await store.read(
        """MATCH (i:Incident {id: $id}) WITH i MATCH (i)-[:HAS]->(v:Investigation)
           RETURN v.began_at, properties(v) ORDER BY v.began_at DESC LIMIT $most""",
        id=incident,
        most=most,
    )
    return [(instant(began), decode(Investigation, row)) for began, row in reversed(rows)]


async def has_case(store: Store, incident: str, gist: str, layout: str) -> tuple[bool, bool]:
    """Tell whether the incident's case has this gist, and whether this topology is stored."""
    [[same, known]] = await store.read(
        """OPTIONAL MATCH (c:KeptCase {incident: $incident, gist: $gist}) WITH count(c) AS cases
           OPTIONAL MATCH (t:KeptTopology {id: $layout}) RETURN cases > 0, count(t) > 0""",
        incident=incident,
        gist=gist,
        layout=layout,
    )
    return same, known


async def save_case(
    store: Store,
    incident: str,
    at: datetime,
    gist: str,
    evidence: str,
    layout: str,
    topology: str | None,
) -> bool:
    """Replace the incident's case. False if `topology` was left out and is no longer stored."""
    # Incidents ranked on the same topology share one copy of it.
    find = "MERGE" if topology else "MATCH"
    rows = await store.write(
        f"""{find} (t:KeptTopology {{id: $layout}})
            {"ON CREATE SET t.packed = $topology" if topology else ""}
            MERGE (c:KeptCase {{incident: $incident}})
            SET c.at = $at, c.gist = $gist, c.packed = $evidence, c.topology = $layout
            RETURN 1""",
        incident=incident,
        at=at,
        gist=gist,
        evidence=evidence,
        layout=layout,
        topology=topology or "",
    )
    await store.write(
        """MATCH (c:KeptCase) WITH c ORDER BY c.at DESC WITH collect(c) AS cases
           WITH cases[$kept..] AS old, [c IN cases[..$kept] | c.topology] AS used
           OPTIONAL MATCH (t:KeptTopology) WHERE NOT t.id IN used
           WITH old, collect(t) AS unused
           FOREACH (node IN old + unused | DELETE node)""",
        kept=KEPT,
    )
    return bool(rows)


async def load_case(store: Store, incident: str) -> tuple[str, str] | None:
    """Return the packed evidence and topology."""
    rows = await store.read(
        """MATCH (c:KeptCase {incident: $incident}) WITH c
           MATCH (t:KeptTopology {id: c.topology}) RETURN c.packed, t.packed""",
        incident=incident,
    )
    return (rows[0][0], rows[0][1]) if rows else None


async def layout_of(store: Store, incident: str) -> str | None:
    """Return the id of the topology that the incident's case was ranked on."""
    rows = await store.read(
        "MATCH (c:KeptCase {incident: $incident}) RETURN c.topology", incident=incident
    )
    return rows[0][0] if rows else None


async def load_topology(store: Store, layout: str) -> str | None:
    rows = await store.read("MATCH (t:KeptTopology {id: $layout}) RETURN t.packed", layout=layout)
    return rows[0][0] if rows else None


async def save_investigation(
    store: Store,
    incident: str,
    investigation: Investigation,
    events: Sequence[Event],
    tasks: Sequence[Task] = (),
) -> None:
    """Make this the incident's ranking. Saving one with a stored id refreshes that one."""
    suspects = [
        {
            "node": {
                "rank": rank,
                "service": s.service,
                "strength": s.strength,
                "path": s.path,
                "mechanism": s.mechanism,
            },
            "services": sorted({s.service, *(n for r in s.reasons for n in r.services[:20])}),
            "changes": [change.id for change in s.changes],
        }
        for rank, s in enumerate(investigation.diagnosis.suspects, 1)
    ]
    await store.write(
        f"""MATCH (i:Incident {{id: $id}}) WHERE i.status = 'open'
            WITH i, coalesce(i.investigation, '') <> $investigation.id AS fresh
            MERGE (v:Investigation {{id: $investigation.id}})
            ON CREATE SET v.began_at = $investigation.at
            MERGE (i)-[:HAS]->(v)
            SET v += $investigation, i.investigation = $investigation.id
            {FOLLOW}
            WITH v, fresh WHERE fresh UNWIND $suspects AS row
            CREATE (v)-[:FOUND]->(s:Suspect) SET s = row.node
            FOREACH (name IN row.changes |
                MERGE (c:Change {{id: name}}) CREATE (s)-[:SUPPORTED_BY]->(c))
            WITH s, row UNWIND row.services AS name
            MATCH (service:Service {{name: name}}) CREATE (s)-[:SUPPORTED_BY]->(service)""",
        id=incident,
        investigation=encode(investigation),
        suspects=suspects,
        **follow_parameters(
            store,
            incident,
            events,
            [*tasks, *store.after(Transition.RANKED, incident)],
        ),
    )


async def ranking_at(store: Store, incident: str, at: datetime) -> Investigation | None:
    """Return the investigation that the card showed at an instant."""
    rows = await store.read(
        """MATCH (i:Incident {id: $id})-[:HAS]->(v:Investigation) WHERE v.began_at <= $at
           RETURN properties(v) ORDER BY v.began_at DESC LIMIT 1""",
        id=incident,
        at=at,
    )
    return decode(Investigation, rows[0][0]) if rows else None


async def ranked_since(store: Store, investigation: str) -> datetime:
    """Return when a ranking first took its present order."""
    [[began]] = await store.read(
        "MATCH (v:Investigation {id: $id}) RETURN v.began_at", id=investigation
    )
    return instant(began)
