"""FalkorDB's graph algorithms, over the dependencies between services.

An algorithm sees every stored node and edge. A retired service has no edges left, so it changes
no order and only has to be kept out of the answer. An import under way has edges that are not
alive, so nothing is computed across one.
"""

from typing import Any

from graph.queries.catalogue import alive
from graph.store.connection import Store, WrongQuery

EXACT_UP_TO = 1000
"""Betweenness starts from every service up to this many, and from a fixed sample beyond."""
_SAMPLE = 128
_SCOPE = "nodeLabels: ['Service'], relationshipTypes: ['DEPENDS_ON']"


class Unavailable(Exception):
    """The message says why, in words that follow the algorithm's name."""


async def page_rank(store: Store) -> dict[str, float]:
    """High for what much else depends on, directly or not."""
    return await _by_service(store, "algo.pageRank('Service', 'DEPENDS_ON')", "score")


async def betweenness(store: Store, services: int) -> dict[str, float]:
    """High for what many shortest paths pass through."""
    [[stored]] = await store.read("MATCH (s:Service) RETURN count(s)")
    size = max(stored, 1) if services <= EXACT_UP_TO else _SAMPLE
    call = f"algo.betweenness({{{_SCOPE}, samplingSize: {size}, samplingSeed: 1}})"
    return await _by_service(store, call, "score")


async def islands(store: Store) -> list[list[str]]:
    """Groups with no dependency between one and another, largest first."""
    return _groups(await _by_service(store, f"algo.WCC({{{_SCOPE}}})", "componentId"))


async def communities(store: Store) -> list[list[str]]:
    """Groups that depend mostly on each other, largest first."""
    return _groups(await _by_service(store, f"algo.labelPropagation({{{_SCOPE}}})", "communityId"))


async def _by_service(store: Store, call: str, value: str) -> dict[str, Any]:
    [[generation]] = await store.read("MATCH (m:Meta) RETURN m.generation")
    [[edges, living]] = await store.read(
        f"""MATCH ()-[x:DEPENDS_ON]->()
            RETURN count(x), count(CASE WHEN {alive("x")} THEN 1 END)""",
        generation=generation,
    )
    if edges != living:
        raise Unavailable("an import has not finished")
    if not edges:
        raise Unavailable("the graph holds no dependencies")
    try:
        rows = await store.read(
            f"""CALL {call} YIELD node, {value} WITH node, {value} WHERE {alive("node")}
                RETURN collect([node.name, {value}])""",
            generation=generation,
        )
    except WrongQuery as error:
        raise Unavailable(f"this FalkorDB server cannot run it ({str(error)[:100]})") from None
    return dict(rows[0][0])


def _groups(labels: dict[str, Any]) -> list[list[str]]:
    groups: dict[int, list[str]] = {}
    for name in sorted(labels):
        groups.setdefault(labels[name], []).append(name)
    return sorted(groups.values(), key=lambda group: (-len(group), group))
