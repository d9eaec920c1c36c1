"""One graph as a file: a line of JSON that describes it, then the server's own dump of it."""

import asyncio
import hashlib
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import ValidationError
from redis import exceptions
from redis.client import NEVER_DECODE

from graph.disk import write_durably
from graph.queries.leadership import vacate
from graph.records.base import BadInput, Record
from graph.records.time import Instant
from graph.store.connection import Store
from graph.store.errors import StoreDown
from graph.store.schema import FORMAT

KEPT_SNAPSHOTS = 12
SUFFIX = ".backup"


class BackupHeader(Record):
    kind: Literal["firstcause-backup"] = "firstcause-backup"
    format: int
    graph: str
    made_at: Instant
    size: int
    sha256: str


async def back_up(store: Store, path: Path, now: datetime) -> BackupHeader:
    """Write the graph at one instant, while it is in use. The file appears whole or not at all."""
    await store.check()
    try:
        dump = await store.client.execute_command("DUMP", store.name, **{NEVER_DECODE: True})  # type: ignore[no-untyped-call]
    except (exceptions.RedisError, OSError) as error:
        raise StoreDown(f"The store at {store.place} gave no dump: {str(error)[:200]}") from error
    checksum = await asyncio.to_thread(lambda: hashlib.sha256(dump).hexdigest())
    label = BackupHeader(
        format=FORMAT, graph=store.name, made_at=now, size=len(dump), sha256=checksum
    )
    await asyncio.to_thread(write_durably, path, label.model_dump_json().encode() + b"\n" + dump)
    return label


def read_backup(path: Path) -> tuple[BackupHeader, bytes]:
    """Read a backup. Raises BadInput unless it is whole and this version can open it."""
    try:
        first, _, dump = path.read_bytes().partition(b"\n")
        label = BackupHeader.model_validate_json(first)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except ValidationError:
        raise BadInput(f"{path}: line 1: this is not a Firstcause backup") from None
    if len(dump) != label.size:
        raise BadInput(f"{path}: it is damaged: {len(dump):,} bytes of data, not {label.size:,}")
    if hashlib.sha256(dump).hexdigest() != label.sha256:
        raise BadInput(f"{path}: it is damaged: its checksum does not match")
    if label.format > FORMAT:
        raise BadInput(
            f"{path}: it has format {label.format}, and this Firstcause reads up to {FORMAT}. "
            "Upgrade Firstcause."
        )
    return label, dump


def backups_of(graph: str, folder: Path) -> list[Path]:
    """Return the graph's backups in a folder, oldest first, going by their first lines alone."""
    found = []
    for path in folder.glob(f"*{SUFFIX}"):
        with suppress(OSError, ValidationError), path.open("rb") as file:
            header = BackupHeader.model_validate_json(file.readline(1000))
            found += [(header.made_at, path)] if header.graph == graph else []
    return [path for _, path in sorted(found)]


async def holds_data(store: Store) -> bool:
    query = "MATCH (n) WHERE NOT n:Meta AND NOT n:Task AND NOT n:Seen RETURN 1 LIMIT 1"
    return bool(await store.read(query))


async def restore(store: Store, dump: bytes) -> None:
    """Replace the graph with a dump of the same name. The name is part of a dump.

    The old graph is first moved away, since the server would load the dump into it. If the dump
    is refused, it is moved back.
    """
    client, aside = store.client, f"{store.name}.replaced"
    await store.check()
    try:
        # One transaction, so that a crash leaves the old graph or the new one.
        swap = client.pipeline()
        swap.rename(store.name, aside)
        swap.restore(store.name, 0, dump)
        moved, restored = await swap.execute(raise_on_error=False)
        if isinstance(moved, Exception):
            raise moved
        if isinstance(restored, Exception):
            await client.rename(aside, store.name)
            raise restored
        await client.delete(aside)
    except exceptions.ResponseError as error:
        raise BadInput(
            f"The store at {store.place} refused the backup: {str(error)[:200]}. "
            "It may be older than the FalkorDB that made it."
        ) from None
    except (exceptions.RedisError, OSError) as error:
        raise StoreDown(f"The store at {store.place} is down: {str(error)[:200]}") from error
    await vacate(store)  # The dump holds the lease of whoever led when it was made.


async def snapshot(store: Store, folder: Path, now: datetime) -> None:
    """Add a backup to the folder, and keep only the newest few of this graph."""
    await back_up(store, folder / store.name / f"{now:%Y%m%dT%H%M%SZ}{SUFFIX}", now)
    for old in snapshots(folder / store.name)[:-KEPT_SNAPSHOTS]:
        old.unlink()


def snapshots(folder: Path) -> list[Path]:
    """Return the snapshots in a folder, oldest first."""
    return sorted(folder.glob(f"*{SUFFIX}"))
