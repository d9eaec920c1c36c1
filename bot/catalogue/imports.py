"""Imports into the graph. Everything is read and checked before anything is written."""

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from datetime import datetime
from pathlib import Path

from graph.catalogue.differences import differences
from graph.catalogue.merge import merge_facts
from graph.queries.imports import ImportProgress, begin_import, stored_claims, trusted_sources
from graph.records.base import BadInput, Record
from graph.records.catalogue import Catalogue
from graph.records.documents import DOCUMENT_SOURCE
from graph.records.facts import Facts, Source
from graph.store.connection import Store
from integrations.importers.loader import read_sources
from integrations.rotas.reader import file_warnings


class ImportReport(Record):
    sources: tuple[Source, ...]
    dropped: tuple[Source, ...]
    counts: Mapping[str, int]
    """What the graph holds now, from all sources."""
    changed: int
    warnings: tuple[str, ...]
    skipped: tuple[Mapping[str, str], ...] = ()
    rendered: tuple[str, ...] = ()
    """Each chart and overlay that was rendered, with the values that were chosen."""
    would_change: tuple[str, ...] | None = None
    """Only in a dry run, which writes nothing."""


async def import_paths(
    store: Store,
    paths: Sequence[Path],
    now: datetime,
    *,
    dry_run: bool = False,
    progress: ImportProgress = lambda step: None,
    environment: str = "",
) -> ImportReport:
    """Import files and folders. Raises BadInput, having changed nothing."""
    known = [service for facts in await stored_claims(store) for service in facts.services]
    reading = await asyncio.to_thread(read_sources, paths, known, progress, None, environment)
    folders = await asyncio.to_thread(_spellings, filter(Path.is_dir, paths))
    ordinary = set(reading.ordinary)

    def gone(files: Sequence[str]) -> bool:
        inside = (all(Path(file).is_relative_to(folder) for file in files) for folder in folders)
        return bool(files) and any(inside) and not any(Path(file).exists() for file in files)

    def vanished(source: Source) -> bool:
        return source.places[0] in ordinary or gone(source.places) or gone(source.links)

    report = await replace_sources(
        store, reading.facts, now, drop=vanished, dry_run=dry_run, progress=progress
    )
    if not report.sources and not report.dropped:
        skipped = "".join(f"\n  {item.path}: {item.why}" for item in reading.skipped[:10])
        raise BadInput(f"{', '.join(map(str, paths))}: found nothing to import.{skipped}")
    skips = tuple({"path": item.path, "why": item.why} for item in reading.skipped)
    return report.model_copy(update={"skipped": skips, "rendered": reading.rendered})


async def forget_paths(
    store: Store,
    paths: Sequence[Path],
    now: datetime,
    *,
    dry_run: bool = False,
    progress: ImportProgress = lambda step: None,
) -> ImportReport:
    """Drop the sources that were read from these files or folders, which need not exist."""
    places = await asyncio.to_thread(_spellings, paths)

    def named(source: Source) -> bool:
        return any(Path(own).is_relative_to(place) for own in source.paths for place in places)

    report = await replace_sources(store, [], now, drop=named, dry_run=dry_run, progress=progress)
    if not report.dropped:
        raise BadInput(f"{', '.join(map(str, paths))}: nothing was imported from there.")
    return report


async def replace_sources(
    store: Store,
    fresh: Sequence[Facts],
    now: datetime,
    drop: Callable[[Source], bool] = lambda source: False,
    *,
    dry_run: bool = False,
    progress: ImportProgress = lambda step: None,
) -> ImportReport:
    """Replace these sources' claims and no others, then settle all claims again."""
    fresh = [facts.from_source(seen_at=now) for facts in fresh]
    replaced = {(facts.source.kind, path) for facts in fresh for path in facts.source.paths}
    async with nullcontext() if dry_run else begin_import(store, progress) as job:
        stored, trusted = await stored_claims(store), await trusted_sources(store)
        fresh = with_last_good(fresh, stored)
        others = [
            facts
            for facts in stored
            if not any((facts.source.kind, path) in replaced for path in facts.source.paths)
        ]
        dropped = dict.fromkeys(facts.source for facts in others if drop(facts.source))
        claims = [*fresh, *(facts for facts in others if facts.source not in dropped)]
        progress("Settling what the sources claim")
        catalogue, conflicts = await asyncio.to_thread(merge_facts, claims, trusted)
        if job:
            changed, lines = await job.commit(claims, catalogue, now, trusted), None
        else:
            present, _ = await asyncio.to_thread(merge_facts, stored, trusted)
            lines = tuple(await asyncio.to_thread(differences, present, catalogue))
            changed = len(lines)
    warnings = [*(warning for facts in fresh for warning in facts.warnings), *conflicts]
    teams = [team for facts in fresh for team in facts.teams]
    warnings += await asyncio.to_thread(list, file_warnings(teams, catalogue))
    return ImportReport(
        sources=_summarise_sources([facts.source for facts in fresh]),
        dropped=_summarise_sources(list(dropped)),
        counts=_counts(catalogue),
        changed=changed,
        would_change=lines,
        warnings=tuple(dict.fromkeys(warnings)),
    )


def with_last_good(fresh: Sequence[Facts], stored: Sequence[Facts]) -> list[Facts]:
    """Keep what a source gave before, if it could not be read now and gave no more."""
    before = {facts.source.id: facts for facts in stored}
    return [
        last.model_copy(update={"warnings": facts.warnings}).from_source(feed=facts.source.feed)
        if facts.unread
        and (last := before.get(facts.source.id))
        and len(last.services) > len(facts.services)
        else facts
        for facts in fresh
    ]


def _spellings(paths: Iterable[Path]) -> list[Path]:
    """Return each path as it was given, and with its links followed."""
    return [Path(spell(path)) for path in paths for spell in (os.path.abspath, os.path.realpath)]


def _summarise_sources(sources: Sequence[Source]) -> tuple[Source, ...]:
    """List the sources with all the documents as one, because there can be thousands."""
    others = tuple(source for source in sources if source.kind != DOCUMENT_SOURCE)
    pages = [source for source in sources if source.kind == DOCUMENT_SOURCE]
    if not pages:
        return others
    places = tuple(sorted(source.places[0] for source in pages))
    return (*others, Source(kind="documents", places=places, seen_at=pages[0].seen_at))


def _counts(catalogue: Catalogue) -> dict[str, int]:
    telemetry = sum(link.kind == "telemetry" for link in catalogue.dependencies)
    return {
        "services": len(catalogue.services),
        "dependencies": len(catalogue.dependencies) - telemetry,
        "telemetry_edges": telemetry,
        "flags": len(catalogue.flags),
        "teams": len(catalogue.teams),
        "people": len(catalogue.people),
        "documents": len(catalogue.documents),
    }
