"""What the embedded store does when its files cannot be loaded. Nothing is ever deleted."""

import re
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import mkdtemp

NOTICE = "DAMAGED.txt"

_FILES = ("appendonlydir", "dump.rdb")
_SIGNS = re.compile(
    r"Bad file format|Unrecoverable error reading|Unexpected end of file reading|Short read"
    r"|Wrong signature|Wrong RDB checksum|Internal error in RDB|Error reading the RDB"
    r"|Invalid AOF manifest|FATAL AOF MANIFEST|append only file .* (?:doesn't|does not) exist"
    r"|Unknown command .* reading the append|REDIS BUG REPORT START"
)


def set_aside_if_damaged(folder: Path) -> None:
    """Call it when the server has failed to start. The notice then keeps it from starting empty."""
    log = (folder / "server.log").read_text(errors="replace")
    found = [folder / name for name in _FILES if (folder / name).exists()]
    if not found or not _SIGNS.search(log) or "Ready to accept connections" in log:
        return
    aside = Path(mkdtemp(prefix="damaged-", dir=folder))
    graphs = sorted(path for path in (folder / "snapshots").glob("*") if path.is_dir())
    commands = [
        f"  FIRSTCAUSE_TENANT={graph.name.removeprefix('firstcause-')} "
        f"firstcause restore {shlex.quote(str(max(kept)))}"
        for graph in graphs
        if (kept := list(graph.glob("*.backup")))
    ]
    lines = [
        f"The embedded store's files could not be loaded. They were moved to {aside}.",
        *(["To go back to the newest snapshot:", *commands] if commands else []),
        "To use a backup of your own: firstcause restore FILE",
        f"To start empty instead, delete {folder / NOTICE}",
    ]
    (folder / NOTICE).write_text("\n".join(lines) + "\n")
    (aside / "server.log").write_text(log)
    for path in found:
        path.rename(aside / path.name)


@asynccontextmanager
async def mending(folder: Path) -> AsyncIterator[None]:
    """Let a damaged store start empty for a restore. If that fails, the notice stands again."""
    notice = folder / NOTICE
    text = notice.read_text() if notice.exists() else None
    notice.unlink(missing_ok=True)
    try:
        yield
    except BaseException:
        if text is not None:
            notice.write_text(text)
        raise
