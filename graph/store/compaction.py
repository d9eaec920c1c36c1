"""When the embedded server's log of writes is folded into one image of its data.

A start replays the log, and each write costs more the larger the graph is: the log of a thousand
incidents takes many seconds, and its image a fraction of one. The server's own rule waits for
64 MB, and then for the log to be as large as the image.
"""

import time
from contextlib import suppress
from pathlib import Path

LONGEST_LOG = 500_000
"""In bytes."""
REST_SECONDS = 60
"""Between two foldings while serving: a storm or a full disk would cause one a second."""


def is_long(folder: Path) -> bool:
    with suppress(OSError):
        logs = (folder / "appendonlydir").glob("*.incr.aof")
        return sum(log.stat().st_size for log in logs) > LONGEST_LOG
    return False


def is_due(folder: Path) -> bool:
    """The server rewrites its manifest at each attempt, so every process sees the same rest."""
    with suppress(OSError):
        tried = (folder / "appendonlydir" / "appendonly.aof.manifest").stat().st_mtime
        return abs(time.time() - tried) > REST_SECONDS and is_long(folder)
    return False
