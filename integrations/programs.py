"""Running a fixed command: an argument list, no shell, a clean environment, and limits."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from graph.records.text import hide, shorten

LARGEST_OUTPUT = 256 * 1024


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
    if any(len(text) > LARGEST_OUTPUT for text in printed):
        raise CutOff(f"{name} printed over {LARGEST_OUTPUT // 1024} KiB")
    return Finished(code, *(text.decode(errors="replace") for text in printed))
