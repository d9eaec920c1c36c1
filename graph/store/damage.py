"""What the embedded store does when its files cannot be loaded. Nothing is ever deleted."""

import json
import re
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import chain
from pathlib import Path
from tempfile import mkdtemp

from graph.store.errors import StoreDown
from graph.store.keeper import LENGTHS, LOADED

NOTICE = "DAMAGED.txt"

_FILES = ("appendonlydir", "dump.rdb", LENGTHS, "server.log")
_SIGNS = re.compile(
    r"Bad file format|Unrecoverable error reading|Unexpected end of file reading|Short read"
    r"|Wrong signature|Wrong RDB checksum|Internal error in RDB|Error reading the RDB"
    r"|Invalid AOF manifest|FATAL AOF MANIFEST|append only file .* (?:doesn't|does not) exist"
    r"|Unknown command .* reading the append|REDIS BUG REPORT START"
    r"|Unable to obtain the AOF file .* No such file|Diverged applying"
)


def set_aside_if_damaged(folder: Path) -> None:
    """Set damaged files aside after a failed start, with a notice that bars an empty start."""
    log = (folder / "server.log").read_text(errors="replace")
    if _SIGNS.search(log) and LOADED not in log:
        _set_aside(folder, "its files could not be loaded")


def set_aside_if_incomplete(folder: Path) -> None:
    """Set the files aside before a start, if they hold less than was written to them."""
    # The server would take that for less data, and then write over the rest.
    if (folder / NOTICE).exists():
        return
    files = folder / "appendonlydir"
    manifest = files / "appendonly.aof.manifest"
    listed = manifest.read_text(errors="replace").split() if manifest.exists() else []
    images, logs = _numbered(files, "base.rdb"), _numbered(files, "incr.aof")
    # Being killed can leave unlisted files too: a first image, a newer image, or an empty log.
    written = [log for log in logs[-1:] if log.stat().st_size]
    imaged = any(image.name in listed and image.stat().st_size for image in images)
    if not imaged and (written or any(_number(image) > 1 for image in images)):
        _set_aside(folder, f"{manifest.name} names no image that is there and holds data")
    elif written and written[0].name not in listed:
        _set_aside(folder, f"{manifest.name} does not name {written[0].name}")
    elif not listed and _has_run(folder):
        _set_aside(folder, f"{manifest if files.exists() else files} is gone or empty")
    elif not listed and (trace := _trace_of_a_store(folder)):
        _set_aside(folder, f"its files are gone, though {trace} shows that there were some")
    elif cut := _cut_log(folder, logs):
        _set_aside(folder, cut, loadable=True)


def _trace_of_a_store(folder: Path) -> Path | None:
    """Return a snapshot or an archive, unless a loss has been told of already."""
    if any(folder.glob("damaged-*")):
        return None
    return next(chain(folder.glob("snapshots/*/*.backup"), folder.glob("archive/*/*")), None)


def _has_run(folder: Path) -> bool:
    log = folder / "server.log"
    loaded = log.exists() and LOADED in log.read_text(errors="replace")
    return loaded or bool(_noted_lengths(folder))


def _noted_lengths(folder: Path) -> dict[str, int]:
    with suppress(FileNotFoundError, ValueError):
        return dict(json.loads((folder / LENGTHS).read_bytes()))
    return {}


def _cut_log(folder: Path, logs: list[Path]) -> str | None:
    """Describe a log that is shorter than it was. Those before the oldest are in the image."""
    lengths = {log.name: log.stat().st_size for log in logs}
    for name, noted in _noted_lengths(folder).items():
        if logs and _number(Path(name)) < _number(logs[0]):
            continue
        if name not in lengths:
            return f"{name} is gone"
        if lengths[name] < noted:
            return f"{name} was cut short, from {noted:,} bytes to {lengths[name]:,}"
    return None


def _numbered(files: Path, kind: str) -> list[Path]:
    """Return the server's own files, oldest first, without an operator's copies."""
    named = re.compile(rf"appendonly\.aof\.\d+\.{kind}")
    return sorted((path for path in files.glob("*") if named.fullmatch(path.name)), key=_number)


def _number(file: Path) -> int:
    return int(file.name.split(".")[2])


def _set_aside(folder: Path, fault: str, *, loadable: bool = False) -> None:
    found = [folder / name for name in _FILES if (folder / name).exists()]
    aside = Path(mkdtemp(prefix="damaged-", dir=folder))
    commands = list(_restores(folder).values())
    lines = [
        f"The embedded store is damaged: {fault}. What is left was moved to {aside}.",
        *(["To go back to the newest snapshot:", *commands] if commands else []),
        "To use a backup of your own: firstcause restore FILE",
        f"To start empty instead, delete {folder / NOTICE}",
    ]
    if loadable:
        lines += [f"To go on with what is left, first move {aside / 'appendonlydir'} back."]
    (folder / NOTICE).write_text("\n".join(lines) + "\n")
    for path in found:
        path.rename(aside / path.name)


@asynccontextmanager
async def restoring(folder: Path, tenant: str) -> AsyncIterator[None]:
    """Let a damaged store start empty for a restore. If that fails, the notice stands again.

    The server is every tenant's, so the others get notices of their own first.
    """
    if not (folder / "appendonlydir").exists() and _trace_of_a_store(folder):
        set_aside_if_incomplete(folder)  # Or the start would, and refuse this very restore.
    paths = (folder / NOTICE, _own_notice(folder, tenant))
    lifted = {path: path.read_text() for path in paths if path.exists()}
    others = _restores(folder) if folder / NOTICE in lifted else {}
    written = {_own_notice(folder, name): how for name, how in others.items() if name != tenant}
    for path, command in written.items():
        path.write_text(
            "This tenant's graph was lost with the embedded store's files. "
            f"To go back to the newest snapshot:\n{command}\n"
            f"To start empty instead, delete {path}\n"
        )
    for path in lifted:
        path.unlink()
    try:
        yield
    except BaseException:
        for path, text in lifted.items():
            path.write_text(text)
        for path in written:
            path.unlink()
        raise


def refuse_unrestored(folder: Path, tenant: str) -> None:
    """Raise StoreDown if only other tenants have been restored since the store was damaged."""
    with suppress(OSError):
        raise StoreDown(_own_notice(folder, tenant).read_text().strip())


def _own_notice(folder: Path, tenant: str) -> Path:
    return folder / f"DAMAGED-{tenant}.txt"


def _restores(folder: Path) -> dict[str, str]:
    """Return, by tenant, the command that goes back to its newest snapshot."""
    newest = {
        path.parent.name.removeprefix("firstcause-"): shlex.quote(str(path))
        for path in sorted(folder.resolve().glob("snapshots/*/*.backup"))
    }
    return {
        name: f"  FIRSTCAUSE_TENANT={name} firstcause restore {path}"
        for name, path in newest.items()
    }
