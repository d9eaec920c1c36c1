"""How each scheduled source last fared."""

from graph.records.facts import Feed
from graph.store.connection import Store
from graph.store.properties import decode


async def feeds(store: Store) -> dict[str, Feed]:
    """By name. A source that has never run has none."""
    rows = await store.read("MATCH (f:Feed) RETURN properties(f) ORDER BY f.name")
    return {row["name"]: decode(Feed, row) for [row] in rows}


async def feed(store: Store, name: str) -> Feed | None:
    rows = await store.read("MATCH (f:Feed {name: $name}) RETURN properties(f)", name=name)
    return decode(Feed, rows[0][0]) if rows else None


async def save(store: Store, latest: Feed) -> None:
    """Also tells each `CatalogueCache` that its ages are out of date."""
    await store.write(
        """MATCH (m:Meta) MERGE (f:Feed {name: $feed.name})
           SET f += $feed, m.feeds = coalesce(m.feeds, 0) + 1""",
        feed=latest,
    )


async def forget(store: Store, name: str) -> None:
    await store.write(
        "MATCH (m:Meta), (f:Feed {name: $name}) SET m.feeds = coalesce(m.feeds, 0) + 1 DELETE f",
        name=name,
    )
