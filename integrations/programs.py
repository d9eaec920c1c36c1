"""Running a fixed command: an argument list, no shell, a clean environment, and limits."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import psutil

from graph.records.text import hide, shorten

LARGEST_OUTPUT = 256 * 1024
_WEIGH_EVERY_SECONDS = 0.05


class NotStarted(Exception):
    """The program never ran."""


class CutOff(Exception):
    """It passed a limit, and it and its children were killed."""


@dataclass(frozen=True)
class Finished:
    code: int
    output: str
    errors: str

    def last_words(self, secrets: Sequence[str] = ()) -> str:
        lines = hide((self.errors.strip() or self.output.strip())[-5000:], secrets).splitlines()
        return shorten(lines[-1], 300) if lines else "it printed nothing"


async def run_program(
    arguments: Sequence[str],
    *,
    environ: Mapping[str, str],
    timeout: timedelta,
    folder: Path | None = None,
    memory_mib: int | None = None,
) -> Finished:
    """It gets `environ` and nothing of ours. Raises NotStarted or CutOff."""
    name = Path(arguments[0]).name
    try:
        process = await asyncio.create_subprocess_exec(
            *arguments,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            env={"PATH": os.defpath, **environ},
            cwd=folder,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        raise NotStarted(f"{name} could not be started: {why}") from None

    def kill() -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)

    async def read(stream: asyncio.StreamReader | None) -> bytes:
        kept = b""
        while stream and (chunk := await stream.read(65536)):
            if len(kept) <= LARGEST_OUTPUT:
                kept += chunk
            else:
                kill()
        return kept

    async def outgrows(limit: float) -> None:
        # Watched, not set as a ulimit: under one, a program fails in words of its own, like a
        # real failure, and Go and Java reserve more than that just to start.
        while await asyncio.to_thread(_resident_mib, process.pid) <= limit:  # noqa: ASYNC110
            await asyncio.sleep(_WEIGH_EVERY_SECONDS)
        kill()

    watch = asyncio.create_task(outgrows(memory_mib)) if memory_mib else None
    try:
        async with asyncio.timeout(timeout.total_seconds()):
            printed = await asyncio.gather(read(process.stdout), read(process.stderr))
            code = await process.wait()
    except TimeoutError:
        kill()
        await process.wait()
        raise CutOff(f"{name} did not finish in {timeout.total_seconds():g} s") from None
    except asyncio.CancelledError:
        kill()
        raise
    finally:
        outgrown = watch is not None and not watch.cancel()
    if outgrown:
        raise CutOff(f"{name} used over {memory_mib} MiB of memory")
    if any(len(text) > LARGEST_OUTPUT for text in printed):
        raise CutOff(f"{name} printed over {LARGEST_OUTPUT // 1024} KiB")
    return Finished(code, *(text.decode(errors="replace") for text in printed))


def _resident_mib(pid: int) -> float:
    """With its children. Any of them may end while it is being counted."""
    total = 0
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        for member in (parent, *parent.children(recursive=True)):
            with suppress(psutil.Error):
                total += member.memory_info().rss
    return total / 2**20
