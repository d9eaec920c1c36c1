"""Retention: preview what has aged, wait a day, and move it from the graph to archive files."""

import asyncio
import gzip
import json
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import structlog

from bot.tenant import Tenant
from graph.disk import write_durably
from graph.queries import incidents, retention
from graph.records.base import Record, digest
from graph.records.memory import Aging, RetentionCandidate

GRACE_PERIOD = timedelta(hours=24)
_BATCH = 1000

log = structlog.get_logger()


class RetentionPreview(Record):
    enabled: bool
    aged: Mapping[str, int]
    """What is past its period now, and cited by nothing."""
    waiting: tuple[RetentionCandidate, ...]
    folder: Path


async def preview(tenant: Tenant) -> RetentionPreview:
    """Report what has aged and what is marked, and change nothing."""
    in_use = await _in_use(tenant)
    return RetentionPreview(
        enabled=tenant.settings.memory.retention.enabled,
        aged={
            kind: await retention.aged(tenant.store, kind, before, in_use)
            for kind, before in _cutoffs(tenant).items()
        },
        waiting=tuple(await retention.marked(tenant.store)),
        folder=_folder(tenant),
    )


async def apply_retention(tenant: Tenant, _: str = "") -> datetime | None:
    """Archive what was marked a day ago, and mark what has aged since. Returns the next time."""
    store, now = tenant.store, tenant.clock()
    if not tenant.settings.memory.retention.enabled:
        await retention.unmark(store, now + GRACE_PERIOD)
        return None
    in_use, cutoffs = await _in_use(tenant), _cutoffs(tenant)
    for kind, before in cutoffs.items():
        while batch := await retention.due(store, kind, before, in_use, now, _BATCH):
            # On disk first: a crash between the two leaves a copy too many, never too few.
            # Messages get no copy, since their authors could not delete them from it.
            if kind != "messages":
                path = await asyncio.to_thread(_archive, _folder(tenant), kind, now, batch.values())
                log.info("archived", kind=kind, count=len(batch), file=str(path))
            await retention.remove(store, kind, before, in_use, [*batch])
    await retention.unmark(store, now)
    for kind, before in cutoffs.items():
        await retention.mark(store, kind, before, in_use, now + GRACE_PERIOD)
    waiting = await retention.marked(store)
    for one in waiting:
        log.info("to be archived", kind=one.kind, count=one.count, due=str(one.due))
    return min((one.due for one in waiting), default=now + GRACE_PERIOD)


def _cutoffs(tenant: Tenant) -> dict[Aging, datetime]:
    kept, now = tenant.settings.memory.retention, tenant.clock()
    return {
        "alerts": now - kept.alerts,
        "runs": now - kept.steps,
        "memories": now - kept.memories,
        "messages": now - kept.messages,
    }


async def _in_use(tenant: Tenant) -> list[str]:
    found = await incidents.load_states(tenant.store, ["open"])
    cited = [r.incident for d in found if d.investigation for r in d.investigation.recalled]
    return [*(state.id for state in found), *cited]


def _folder(tenant: Tenant) -> Path:
    return tenant.settings.data / "archive" / tenant.settings.tenant


def _archive(folder: Path, kind: str, now: datetime, rows: Iterable[Mapping[str, Any]]) -> Path:
    text = "".join(json.dumps(row) + "\n" for row in rows)
    path = folder / f"{kind}-{now:%Y-%m-%d}-{digest(text)}.jsonl.gz"
    write_durably(path, gzip.compress(text.encode()))
    return path
