"""Tasks that look after the store itself."""

import shlex
from datetime import datetime, timedelta
from pathlib import Path

import structlog

from bot.tenant import Tenant
from graph.queries import chat, tasks
from graph.records.base import BadInput
from graph.store import backups

SNAPSHOT_EVERY = timedelta(hours=1)

log = structlog.get_logger()


async def prune_store(tenant: Tenant, _: str) -> datetime:
    await tasks.forget_seen(tenant.store, tenant.clock() - timedelta(days=2))
    await chat.forget_page_bursts(tenant.store, tenant.clock() - timedelta(days=2))
    return tenant.clock() + timedelta(hours=1)


async def snapshot(tenant: Tenant, _: str) -> datetime:
    """Save the graph each hour, on any server. Restarts do not push older snapshots out."""
    folder, now = _snapshot_folder(tenant), tenant.clock()
    kept = backups.snapshots(folder / tenant.store.name)
    if kept and now.timestamp() - kept[-1].stat().st_mtime < SNAPSHOT_EVERY.total_seconds() - 60:
        return now + SNAPSHOT_EVERY / 4
    if not await backups.holds_data(tenant.store):
        return now + timedelta(minutes=1)  # At a first start, the sources are still being read.
    await backups.snapshot(tenant.store, folder, now)
    return now + SNAPSHOT_EVERY / 4


async def refuse_if_lost(tenant: Tenant) -> None:
    """Raise BadInput if the graph is empty, though a backup or an archive shows that it was not."""
    store, data = tenant.store, tenant.settings.data.resolve()
    told = store.server and any(data.glob("damaged-*"))  # Someone has chosen to start empty.
    if told or await backups.holds_data(store):
        return
    kept = backups.snapshots(_snapshot_folder(tenant) / store.name)
    kept = kept or backups.backups_of(store.name, data.parent)
    archive = data / "archive" / tenant.settings.tenant
    if kept or any(archive.glob("*")):
        raise BadInput(
            f"The graph at {store.place} is empty, but {kept[-1] if kept else archive} shows "
            "that it held data, so the bot does not start.\n"
            f"To go back: FIRSTCAUSE_TENANT={tenant.settings.tenant} firstcause restore "
            f"{shlex.quote(str(kept[-1])) if kept else 'FILE'}\n"
            "To start afresh: run `firstcause import` first, or move the old files away."
        )


async def warn_if_empty(tenant: Tenant) -> None:
    """Say that the graph is empty, since a lost volume looks just like a first start."""
    if not await backups.holds_data(tenant.store):
        kept = backups.snapshots(_snapshot_folder(tenant) / tenant.store.name)
        log.warning(
            "the graph is empty: unless this is a first start, stop the bot and restore it",
            store=tenant.store.place,
            command=f"firstcause restore --replace {kept[-1] if kept else 'FILE'}",
        )


def _snapshot_folder(tenant: Tenant) -> Path:
    return tenant.settings.data.resolve() / "snapshots"
