"""From the lines that a program wrote to its events."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta, tzinfo

from integrations.logs.interface import TROUBLE, TROUBLE_PATTERN, LogLine
from integrations.logs.plain import read_plain, time_in
from integrations.logs.stacks import TRACEBACK, Part, parts_of
from integrations.logs.structured import read_structured

LONGEST_LINE = 8000
_LONGEST_JOINED = 256 * 1024
_DOCKER_PART = 16_000
_SAME_EVENT = timedelta(seconds=1)
_KEY_BLOCK = re.compile(r"[A-Za-z0-9+/]{60,}={0,2}")
_CRI = re.compile(r"(\d{4}-\S+) (stdout|stderr) ([PF])(?: (.*))?")
_STAMPED_JSON = re.compile(r"(\d{4}-\d\d-\d\dT\S+) (\{.*\})\s*")
_MAY_BE_TROUBLE = re.compile(rf"{TROUBLE_PATTERN}|{re.escape(TRACEBACK)}|PRIVATE KEY|^\s")

type Written = tuple[str, LogLine]
"""A raw line, and what its runtime or store says of it: perhaps a time, level and trace."""


def read_lines(
    texts: Iterable[str], zone: tzinfo = UTC, near: datetime | None = None
) -> list[LogLine]:
    """Parse a file's lines. `zone` is for times that name none, and `near` for those of no year."""
    return read_events(unwrapped(texts), zone, near)


def read_events(
    written: Iterable[Written], zone: tzinfo = UTC, near: datetime | None = None
) -> list[LogLine]:
    """Parse one writer's lines. An undated line takes the time of the one before it."""
    found: list[LogLine] = []
    has_exception = False
    for raw, outer, part in parts_of(_without_keys(written)):
        text = raw.strip()
        structured = read_structured(text, zone)
        line = structured or read_plain(text, zone, near)
        if structured or (line.at and part is Part.LINE):
            part = Part.LINE
        before = found[-1] if found else LogLine("")
        close = not (outer.at and before.at) or abs(outer.at - before.at) <= _SAME_EVENT
        # Java logs a message and then the exception. A second exception is another event.
        reported = part is Part.EXCEPTION and before.level in TROUBLE and not has_exception
        continues = part is Part.CAUSE or (part is Part.INDENTED and not line.at)
        if found and close and (reported or (continues and (before.at or before.level))):
            found[-1] = replace(before, text=f"{before.text}\n{text}"[:LONGEST_LINE])
            has_exception |= part is not Part.INDENTED
            continue
        has_exception = part in (Part.EXCEPTION, Part.CAUSE)
        level = line.level or outer.level
        if has_exception and level not in TROUBLE:
            level = "error"
        if not (at := outer.at or line.at) and before.at:
            at, level = before.at, level or (None if structured else before.level)
        ids = line.trace or outer.trace, line.span or outer.span
        found.append(LogLine(line.text[:LONGEST_LINE], at, level, *ids))
    return found


def only_trouble(written: Iterable[Written]) -> Iterator[Written]:
    """Drop the lines that cannot be a warning, an error or part of one, before they are parsed."""
    follows = False
    for text, outer in written:
        if follows or _MAY_BE_TROUBLE.search(text, 0, 2000):
            yield text, outer
        follows = text[:1].isspace()


def unwrapped(texts: Iterable[str]) -> Iterator[Written]:
    """Yield what the program wrote, with the container runtime's time. Split lines are joined."""
    begun: dict[str, Written] = {}
    unknown = LogLine("")
    for text in texts:
        if not (wrapped := _wrapping(text)):
            yield text, unknown
            continue
        at, stream, part, whole = wrapped
        start, outer = begun.pop(stream, ("", LogLine("", at)))
        if whole:
            yield start + part, outer
        else:
            begun[stream] = (start + part)[:_LONGEST_JOINED], outer
    yield from begun.values()


def _wrapping(text: str) -> tuple[datetime | None, str, str, bool] | None:
    """Read a line of CRI, Docker or `kubectl logs --timestamps`: time, stream, text, is whole."""
    if cri := _CRI.fullmatch(text):
        return time_in(cri[1]), cri[2], cri[4] or "", cri[3] == "F"
    if stamped := _STAMPED_JSON.fullmatch(text):
        return time_in(stamped[1]), "", stamped[2], True
    if text.startswith('{"log":'):
        with suppress(ValueError, RecursionError):
            match json.loads(text):
                case {"log": str(part), "stream": str(stream), "time": at}:
                    whole = part.endswith("\n") or len(part.encode()) < _DOCKER_PART
                    return time_in(at), stream, part.rstrip("\r\n"), whole
    return None


def _without_keys(written: Iterable[Written]) -> Iterator[Written]:
    """Drop a private key's lines, since only its first would be recognised as a secret."""
    in_key = False
    for raw, outer in written:
        text = raw.strip()
        if (in_key and " " not in text and not text.startswith("{")) or _KEY_BLOCK.fullmatch(text):
            continue
        in_key = "PRIVATE KEY-----" in text and "-----END" not in text
        yield raw, outer
