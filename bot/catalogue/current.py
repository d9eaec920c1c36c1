"""The stored claims, brought up to date with the user's files, for commands that only read."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from bot.catalogue.imports import with_last_good
from bot.settings import Settings
from graph.catalogue.merge import merge_facts
from graph.queries.imports import feeds, stored_claims
from graph.records.facts import Facts, Feed, Source
from graph.store.connection import Store
from integrations.importers.loader import read_sources
from integrations.pollers.files import FilesPollerOptions


async def current_claims(store: Store, settings: Settings) -> list[Facts]:
    """Return the claims, with each `files` source read again if the store is behind it.

    Until the bot runs, nothing else takes in an edit. Stores nothing. Raises BadInput.
    """
    claims, fared = await stored_claims(store), await feeds(store)
    sources = [facts.source for facts in claims]
    edited = {source.feed for source, _ in await asyncio.to_thread(edited_files, sources, fared)}
    held = {source.feed for source in sources}
    for name, entry in settings.sources.items():
        options = entry.options()
        if isinstance(options, FilesPollerOptions) and (name in edited or name not in held):
            known = list(merge_facts(claims)[0].services.values())
            paths, environment = options.paths_from(settings.folder), options.environment
            reading = await asyncio.to_thread(read_sources, paths, known, environment=environment)
            claims = with_fetched(claims, {name: reading.facts})
    return claims


def with_fetched(stored: Sequence[Facts], fetched: Mapping[str, Sequence[Facts]]) -> list[Facts]:
    """Return the claims with what each source has just given in place of what it gave before."""
    given = [facts.from_source(feed=name) for name, found in fetched.items() for facts in found]
    fresh = {facts.source.id for facts in given}
    others = (f for f in stored if f.source.feed not in fetched and f.source.id not in fresh)
    return [*with_last_good(given, stored), *others]


def edited_files(sources: Iterable[Source], fared: Mapping[str, Feed]) -> list[tuple[Source, str]]:
    """Return the files that were saved after the graph last read them."""
    found = []
    for source in sources:
        feed = fared.get(source.feed or "")
        read_at = (feed.good_at if feed else None) or source.seen_at
        for path in filter(Path.is_absolute, map(Path, source.places)):
            with suppress(OSError):
                if read_at and datetime.fromtimestamp(path.stat().st_mtime, UTC) > read_at:
                    found.append((source, str(path)))
    return found
