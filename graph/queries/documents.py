"""Searching the documents, on the store's full-text index."""

import math
import re
import unicodedata
from collections.abc import Collection, Mapping
from typing import Any

from graph.queries.catalogue import alive
from graph.records.documents import Document, SearchHit
from graph.store.connection import Store
from graph.store.properties import decode, encode
from graph.text import shorten

MOST_TERMS = 32
EXCERPT_LENGTH = 400
_WORD = re.compile(r"[^\W_]+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_FILLER = frozenset(
    """a about an and any are as at be been but by can could did do does for from had has have how
    i if in into is it its me my no not of on or our s should so such t that the their then there
    these they this to us was we were what when where which who why will with would you your
    """.split()  # noqa: SIM905
)


def tokens(text: str) -> list[str]:
    """Split text into lowercase words that mean nothing in the index's query syntax.

    Index `" ".join(tokens(text))` and ask with the same, so that both sides split alike.
    `KubePodNotReady` gives its parts as well as itself.
    """
    found = []
    for word in _WORD.findall(unicodedata.normalize("NFKC", text)):
        parts = _HUMP.split(word)
        found += [word, *parts] if len(parts) > 1 else parts
    return [word for word in map(str.lower, found) if word not in _FILLER and len(word) <= 64]


def node_of(document: Document, body: str) -> dict[str, Any]:
    """Return a document's stored properties. Its title is repeated so that it weighs more."""
    labels = " ".join((document.title, document.kind, *document.alerts))
    words = tokens(f"{labels} {labels} {labels} {' '.join(document.services)} {body}")
    return {**encode(document), "body": body, "words": " ".join(words)}


async def search(
    store: Store,
    text: str,
    *,
    kinds: Collection[str] = (),
    service: str | None = None,
    limit: int = 5,
) -> list[SearchHit]:
    """Find the documents with most of the text's rarer words. `service` is a settled name."""
    terms = list(dict.fromkeys(tokens(text)))[:MOST_TERMS]
    if not terms or limit < 1:
        return []
    # One look-up for each word, since the index's own sum lets one repeated word outweigh the rest.
    matches = await store.read(
        f"""MATCH (m:Meta) UNWIND $terms AS term
            CALL db.idx.fulltext.queryNodes('Document', term) YIELD node, score
            WITH m, term, node, score WHERE {alive("node", "m.generation")}
                AND (size($kinds) = 0 OR node.kind IN $kinds)
                AND ($service IS NULL OR $service IN node.services)
            RETURN term, collect([node.id, score])""",
        terms=terms,
        kinds=kinds,
        service=service,
    )
    total = len({id_ for _, found in matches for id_, _ in found})
    weights = {term: math.log(1 + total / len(found)) for term, found in matches}
    scores: dict[str, float] = {}
    for term, found in matches:
        top = max(score for _, score in found) or 1
        for id_, score in found:
            scores[id_] = scores.get(id_, 0) + weights[term] * (1 + score / top) / 2
    rows = await store.read(
        f"""MATCH (m:Meta) UNWIND $ids AS id MATCH (x:Document {{id: id}})
            WHERE {alive("x", "m.generation")} RETURN properties(x)""",
        ids=sorted(scores, key=lambda id_: (-scores[id_], id_))[:limit],
    )
    hits = [
        SearchHit(
            document=decode(Document, row),
            score=round(scores[row["id"]], 4),
            excerpt=_excerpt(row["body"], weights),
        )
        for [row] in rows
    ]
    return sorted(hits, key=lambda hit: (-hit.score, hit.document.id))


async def body_of(store: Store, document: str) -> str:
    """Return a document's Markdown, or nothing if it is gone."""
    rows = await store.read(
        f"""MATCH (m:Meta) MATCH (x:Document {{id: $id}})
            WHERE {alive("x", "m.generation")} RETURN x.body""",
        id=document,
    )
    return str(rows[0][0]) if rows else ""


def _excerpt(body: str, weights: Mapping[str, float]) -> str:
    """Return the passage with most of the words, its heading included, or else the first."""
    # The index matches "restarting" to "restart". Comparing beginnings comes close enough.
    wanted = {term[:5]: weight for term, weight in weights.items()}
    heading, best, most = "", "", -1.0
    for block in re.split(r"\n\s*\n|\n(?=#{1,6} )", body):
        if marked := re.match(r"\s*(#{1,6}) (.*)", block):
            heading, block = marked[2] if len(marked[1]) > 1 else "", block[marked.end() :]
        for passage in re.findall(rf"\S.{{0,{EXCERPT_LENGTH}}}(?!\S)", " ".join(block.split())):
            worth = sum(
                wanted.get(start, 0) for start in {w[:5] for w in tokens(f"{heading} {passage}")}
            )
            if worth > most:
                best, most = f"{heading}: {passage}" if heading else passage, worth
    return shorten(best, EXCERPT_LENGTH)
