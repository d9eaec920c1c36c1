"""Which calls a sample of spans shows."""

from collections.abc import Collection

from graph.records.services import Dependency, DependencyKind
from graph.records.spans import Spans


def calls_among(
    spans: Spans, links: Collection[tuple[str, str]], known: Collection[str]
) -> list[Dependency]:
    """Return those of `links` that the spans show. A producer does not call its consumer.

    A peer that makes no spans counts only if it is `known`: its name may be any host's.
    """
    if not links:
        return []
    kinds = spans.kind or [None] * len(spans)
    rows = dict(zip(zip(spans.trace, spans.id, strict=True), range(len(spans)), strict=True))
    seen: dict[tuple[str, str], Dependency] = {}
    for row, (service, kind) in enumerate(zip(spans.service, kinds, strict=True)):
        parent = rows.get((spans.trace[row], spans.parent[row] or ""))
        waits = parent is not None and kind != "consumer" and kinds[parent] != "producer"
        if waits and (link := (spans.service[parent or 0], service)) in links and link not in seen:
            seen[link] = Dependency(caller=link[0], callee=service)
        peer = spans.peer[row] if spans.peer else None
        if peer and peer in known and (service, peer) in links and (service, peer) not in seen:
            way: DependencyKind = "publishes" if kind == "producer" else "calls"
            seen[service, peer] = Dependency(caller=service, callee=peer, kind=way)
    return list(seen.values())
