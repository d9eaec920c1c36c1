"""Logs from the files that the settings name. Only the end of each is read."""

import asyncio
import codecs
import glob
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path

from graph.records.catalogue import spelling
from graph.records.services import Service
from integrations.logs.interface import LogLine, LogsDown, Tail
from integrations.logs.lines import read_lines

TAIL_BYTES = 512 * 1024
MOST_FILES = 8
_PLAIN_NAME = re.compile(r"\w[\w.-]*")
_PACKED = (".gz", ".bz2", ".xz", ".zst", ".zip")


class LogFiles:
    """`files` maps a service, or a pattern of names, to globs. `{service}` stands for its name."""

    name = "log files"

    def __init__(self, files: Mapping[str, Sequence[str]]) -> None:
        self._files = files

    async def read(self, service: Service, start: datetime) -> Tail | None:
        names = [spelling(name) for name in (service.name, *service.aliases)]
        globs = [
            place.replace("{service}", service.name)
            for key, places in self._files.items()
            if any(fnmatchcase(name, spelling(key)) for name in names)
            for place in places
            # A name comes from an imported file, so it must not steer the path.
            if "{service}" not in place or _PLAIN_NAME.fullmatch(service.name)
        ]
        return await asyncio.to_thread(_read, globs, start) if globs else None


def _read(globs: Sequence[str], start: datetime) -> Tail:
    written: dict[Path, float] = {}
    for pattern in globs:
        for name in glob.iglob(pattern, recursive=True):  # noqa: PTH207  Patterns are absolute.
            path = Path(name)
            try:
                if path.is_file() and path.suffix not in _PACKED:
                    written[path.resolve()] = path.stat().st_mtime
            except OSError:  # Rotated away meanwhile.
                continue
    if not written:
        raise LogsDown(f"no file matches {', '.join(globs)}")
    recent = sorted(
        (p for p in written if written[p] >= start.timestamp()), key=written.__getitem__
    )
    lines: list[LogLine] = []
    cut, gaps = len(recent) > MOST_FILES, []
    for path in recent[-MOST_FILES:]:
        try:
            texts, partial = _tail(path)
        except OSError as error:
            gaps.append(f"{path.name} could not be read: {error.strerror}")
            continue
        found = read_lines(texts)
        first = next((line.at for line in found if line.at), None)
        cut |= partial and not (first and first < start)
        lines += [line for line in found if (line.at or first or start) >= start]
    if gaps and len(gaps) == len(recent[-MOST_FILES:]):
        raise LogsDown("; ".join(gaps))
    return Tail(lines, cut, gaps)


def _tail(path: Path) -> tuple[list[str], bool]:
    """The last whole lines, and whether there are more before them."""
    with path.open("rb") as file:
        marks = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
        encoding = marks.get(file.read(2), "utf-8")
        skipped = max(file.seek(0, 2) - TAIL_BYTES, 0) // 2 * 2
        file.seek(skipped)
        text = file.read(TAIL_BYTES + 1).decode(encoding, errors="replace")
    texts = re.split(r"\r\n?|\n", text.removeprefix("\ufeff"))
    return texts[1:] if skipped else texts, bool(skipped)
