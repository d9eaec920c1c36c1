"""Files and folders, imported again. An edit to a flag's default is a change."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import Field

from graph.records.base import Record, digest
from graph.records.facts import Facts
from graph.records.services import Target
from graph.records.signals import Change
from integrations.importers.entries import Paths
from integrations.importers.loader import fingerprint, read_sources
from integrations.pollers.interface import PollContext, Poller, PollResult

# Files can name others, such as `.env` or a rota, whose edits the fingerprint does not see.
_READ_ANYWAY = timedelta(minutes=10)


class FilesPollerOptions(Record):
    paths: Paths = Field(min_length=1)
    environment: str = ""
    """Whose Helm values and Kustomize overlays to render. With none, production."""

    def paths_from(self, folder: Path) -> list[Path]:
        return [folder / Path(path).expanduser() for path in self.paths]


async def _fetch(options: FilesPollerOptions, run: PollContext) -> PollResult:
    return await asyncio.to_thread(_read, options, run)


def _read(options: FilesPollerOptions, run: PollContext) -> PollResult:
    paths = options.paths_from(run.folder)
    known = list(run.catalogue.services.values())
    period = int(run.clock().timestamp() // _READ_ANYWAY.total_seconds())
    mark = digest(fingerprint(paths), period, [service.path for service in known])
    if mark == run.state.get("files"):
        return PollResult(state=run.state)
    facts = read_sources(paths, known, environment=options.environment).facts
    held = any(source.feed == run.name for source in run.catalogue.sources)
    if not held and facts and all(f.is_empty and f.source.kind == "catalogue" for f in facts):
        return PollResult(state={"files": mark})  # It is yet to be filled in, which is no fault.
    defaults = {
        _key(one, flag.name): flag.default or ""
        for one in facts
        if one.source.kind == "flagd"
        for flag in one.flags
    }
    return PollResult(
        facts=facts,
        changes=tuple(_edits(facts, defaults, run)),
        state={"files": mark, **defaults},
    )


def _key(facts: Facts, flag: str) -> str:
    return f"{facts.source.kind}:{facts.source.paths[0]}#{flag}"


def _edits(
    facts: Sequence[Facts], defaults: Mapping[str, str], run: PollContext
) -> Iterator[Change]:
    for one in facts:
        for flag in one.flags:
            key = _key(one, flag.name)
            if key in defaults and run.state.get(key, defaults[key]) != defaults[key]:
                path = Path(one.source.places[0])
                saved = datetime.fromtimestamp(path.stat().st_mtime, UTC)
                # A copied file can keep an old time, but the edit took effect since the last run.
                recent = (run.since or saved) <= saved <= run.clock()
                yield Change(
                    id=digest("flagd", key, defaults[key], run.since),
                    kind="flag",
                    target=Target(kind="flag", name=flag.name),
                    at=saved if recent else run.clock(),
                    before=run.state[key] or None,
                    after=defaults[key] or None,
                    summary=f"edited in {path.name}",
                    source="flagd",
                )


SOURCE = Poller(FilesPollerOptions, _fetch, every=timedelta(seconds=30))
