"""Keeping memories, and fetching those that may bear on an incident."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import batched

from graph.queries.documents import MOST_TERMS, tokens
from graph.records.memory import Memory
from graph.store.connection import Store, WrongQuery

# Those that affected most nearly the same services, and of those the newest.
_NEAREST = """WITH m, size([name IN m.services WHERE name IN $services]) AS shared
    WITH m, shared / (size(m.services) + size($services) - shared + 0.01) AS overlap
    WITH m, overlap ORDER BY overlap DESC, m.at DESC LIMIT $most RETURN m.record"""
FARTHEST = 0.7
"""A cosine distance. The index gives its nearest, however unrelated they are."""


async def save(store: Store, memories: Sequence[Memory], cites: Sequence[str] = ()) -> None:
    """Add or replace memories. `cites` are the past incidents that their cards showed.

    One whose incident has been reopened meanwhile is dropped.
    """
    for batch in batched(memories, 500):
        await store.write(
            """UNWIND $rows AS row OPTIONAL MATCH (i:Incident {id: row.incident})
               WITH row, i WHERE i IS NULL OR i.status = 'resolved'
               MERGE (m:Memory {incident: row.incident})
               SET m.embedded_by = CASE WHEN m.text = row.text THEN m.embedded_by END
               SET m += row
               FOREACH (_ IN CASE WHEN i IS NULL THEN [] ELSE [1] END | MERGE (i)-[:HAS]->(m))
               WITH m UNWIND $cites AS id MATCH (earlier:Memory {incident: id})
               MERGE (m)-[:CITES]->(earlier)""",
            rows=[
                {
                    "incident": memory.incident,
                    "at": memory.at,
                    "cause": memory.cause.service if memory.cause else None,
                    "mechanism": memory.cause.mechanism if memory.cause else None,
                    "services": memory.services,
                    "text": memory.text,
                    "words": " ".join(tokens(memory.text)),
                    "record": memory.model_dump_json(),
                }
                for memory in batch
            ],
            cites=cites,
        )


async def link_cures(store: Store, incident: str, fixes: Sequence[str]) -> None:
    """Make these proposals, and no others, what a resolved incident was resolved by."""
    await store.write(
        """MATCH (i:Incident {id: $id}) WHERE i.status = 'resolved'
           OPTIONAL MATCH (i)-[earlier:RESOLVED_BY]->() DELETE earlier
           WITH DISTINCT i MATCH (i)-[:HAS]->(p:Proposal) WHERE p.id IN $fixes
           CREATE (i)-[:RESOLVED_BY]->(p)""",
        id=incident,
        fixes=fixes,
    )


async def forget(store: Store, incident: str) -> None:
    await store.write("MATCH (m:Memory {incident: $id}) DETACH DELETE m", id=incident)


async def by_text(
    store: Store, text: str, most: int, *, service: str | None = None, commonest: int = 100_000
) -> list[Memory]:
    """Find memories by the text's rarer words. With `service`, only those it had a part in.

    A word that more than `commonest` memories hold is passed over, which bounds the time taken.
    """
    terms = list(dict.fromkeys(tokens(text)))[:MOST_TERMS]
    # One look-up for each word, since the index's own score lets one repeated word outweigh all.
    rows = await store.read(
        f"""MATCH (any:Memory) WITH count(any) AS total UNWIND $terms AS term
            CALL {{
                WITH term CALL db.idx.fulltext.queryNodes('Memory', term) YIELD node
                WITH node LIMIT {commonest + 1:d} RETURN collect(node) AS found
            }}
            WITH total, found WHERE size(found) > 0 AND size(found) <= $commonest
            WITH found, log(1 + 1.0 * total / size(found)) AS weight UNWIND found AS m
            WITH m, sum(weight) AS score {"WHERE $service IN m.services" if service else ""}
            WITH m, score ORDER BY score DESC, m.at DESC LIMIT $most RETURN m.record""",
        terms=terms,
        service=service,
        commonest=commonest,
        most=most,
    )
    return _memories(rows)


async def by_cause(store: Store, cause: str, services: Sequence[str], most: int) -> list[Memory]:
    rows = await store.read(
        f"MATCH (m:Memory {{cause: $cause}}) {_NEAREST}", cause=cause, services=services, most=most
    )
    return _memories(rows)


async def by_title(store: Store, title: str, services: Sequence[str], most: int) -> list[Memory]:
    """Find the memories with every word of a title but its numbers, however common each is."""
    terms = [term for term in tokens(title) if not term.isdigit()][:MOST_TERMS]
    if not terms:
        return []
    rows = await store.read(
        f"CALL db.idx.fulltext.queryNodes('Memory', $terms) YIELD node AS m {_NEAREST}",
        terms=" ".join(terms),
        services=services,
        most=most,
    )
    return _memories(rows)


async def by_vector(store: Store, vector: Sequence[float], model: str, most: int) -> list[Memory]:
    rows = await store.read(
        """CALL db.idx.vector.queryNodes('Memory', 'vector', $most, vecf32($vector))
            YIELD node AS m, score WITH m, score
            WHERE m.embedded_by = $model AND score <= $farthest RETURN m.record""",
        farthest=FARTHEST,
        vector=vector,
        model=model,
        most=most,
    )
    return _memories(rows)


async def similarities(
    store: Store, incidents: Sequence[str], vector: Sequence[float], model: str
) -> dict[str, float]:
    """Return the cosine similarity of each memory that has a vector from this model."""
    rows = await store.read(
        """UNWIND $ids AS id MATCH (m:Memory {incident: id}) WITH m WHERE m.embedded_by = $model
           RETURN m.incident, 1 - vec.cosineDistance(m.vector, vecf32($vector))""",
        ids=incidents,
        vector=vector,
        model=model,
    )
    return {incident: float(similarity) for incident, similarity in rows}


async def index_vectors(store: Store, dimensions: int) -> None:
    try:
        await store.write(
            f"""CREATE VECTOR INDEX FOR (m:Memory) ON (m.vector)
                OPTIONS {{dimension: {dimensions:d}, similarityFunction: 'cosine'}}"""
        )
    except WrongQuery as error:
        if "already indexed" not in str(error):
            raise


async def without_vectors(store: Store, model: str, most: int) -> list[Memory]:
    """Return the memories with no vector, or with one from another model."""
    rows = await store.read(
        """MATCH (m:Memory) WHERE coalesce(m.embedded_by, '') <> $model
            RETURN m.record LIMIT $most""",
        model=model,
        most=most,
    )
    return _memories(rows)


async def set_vectors(store: Store, vectors: Mapping[Memory, Sequence[float]], model: str) -> None:
    """Store vectors. A memory whose text has changed meanwhile is left for the next round."""
    await store.write(
        """UNWIND $rows AS row MATCH (m:Memory {incident: row[0]}) WITH m, row WHERE m.text = row[1]
           SET m.vector = vecf32(row[2]), m.embedded_by = $model""",
        rows=[[memory.incident, memory.text, vector] for memory, vector in vectors.items()],
        model=model,
    )


def _memories(rows: Sequence[Sequence[str]]) -> list[Memory]:
    return [Memory.model_validate_json(record) for [record] in rows]


async def versions(store: Store, services: Sequence[str], at: datetime) -> dict[str, str]:
    """Return what each service was running at an instant, where a deploy has said."""
    rows = await store.read(
        """UNWIND $services AS service WITH service, 'service:' + service AS about
           MATCH (c:Change {about: about})
           WITH service, c.kind AS kind, c.after AS version, c.at AS at
           WHERE kind = 'deploy' AND version IS NOT NULL AND at <= $at
           WITH service, version ORDER BY at DESC RETURN service, head(collect(version))""",
        services=services,
        at=at,
    )
    return {service: str(version) for service, version in rows}
