"""Log lines as events with a pattern each. A stack trace is one event."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import reduce
from itertools import islice
from typing import NamedTuple

import numpy as np

from graph.records.logs import Logs

_HEAD, _WHOLE, _WORDS = 160, 1500, 10
"""An ordinary line is told by its first words. A troubled one is read further."""
OLDEST = 8 * 86400.0
"""An older line has a wrong clock."""
_SAME_EVENT = 1.0
_MOST_MERGED = 50

_FRAME = re.compile(
    r"""\s*(?:at \S+(?:\(| \(| in |:\d)|File "|from \S+:\d+|\.\.\. \d+ |#\d+ /|--- End of|[~^]+$)"""
    r"|\t\S+\.go:\d|goroutine \d+ \[|created by |[\w./*()-]+\((?:0x|\{|\.\.\.|\)$)"
    r"|During handling of the above|The above exception was"
)
_RAISED = re.compile(
    r"\s*(?:Caused by: |Traceback \(most recent|(?:\w+\.)*\w*(?:Error|Exception)(?::|$))"
)
_LEVEL = re.compile(
    r"""(?i:(?:level|lvl|severity|levelname|@l)["']?\s?[=:]\s?["']?)(\w+)"""
    r"|\b(TRACE|DEBUG|INFO|NOTICE|LOG|WARN(?:ING)?|ERROR|SEVERE|CRIT(?:ICAL)?|FATAL|PANIC|ERR|WRN)\b"
    r"|(?:^|[\[\t])(?i:(info|warn(?:ing)?|error|crit|emerg|fail|fatal|panic))[\]:\t]"
    r"|^([IWEF])\d{4} "
)
_ERRORS = ("e", "f", "cr", "p", "s", "al", "50", "60")
_TROUBLE = re.compile(
    r"(?i)error|exception|fail|fatal|panic|refused|denied|timed? ?out|unable|cannot|could not"
    r"|unavailable|expired|exhausted|read-only|no space|traceback"
)
_STATUS = re.compile(r'(?:HTTP/[\d.]+"? |(?i:status|code)\w{0,5}\W{1,3})([45]\d\d)\b')
_MESSAGE = re.compile(r'"(?:msg|message|event|@mt?|body)": ?"')
_PLAIN_WORD = re.compile(r"(?<![\w.@/-])[^\W\d]{2,}(?![\w@-]*\d)")
_LOCATION = re.compile(
    r"[#.](?<=[A-Za-z].)(?:(?<=#)|(?:go|py|java|js|ts|rb|rs|cs|cc|cpp):)(\d{1,5})\b"
)


class LogEvent(NamedTuple):
    row: int
    text: str
    """With the exceptions of its stack trace, and without the frames."""
    raised: bool = False
    quoting: bool = False
    """Its last line was a Python frame, so the next may be source code."""


@dataclass
class LogPattern:
    service: str
    level: str
    """`info`, `warning` or `error`."""
    example: str
    """The last event that fits it."""
    rows: list[int] = field(default_factory=list)
    """The first line of each event, in order of time."""


def find_patterns(logs: Logs, now: float, changed: Collection[str]) -> list[LogPattern]:
    """Fold the events up to now. A release moves line numbers, so in `changed` they do not tell."""
    found: dict[tuple[object, ...], LogPattern] = {}
    for row, text, raised, _ in _events(logs, now):
        service, head = logs.service[row], text[:_HEAD]
        status = _STATUS.search(text, 0, _WHOLE) if "HTTP/" in text or "tatus" in text else None
        level = _level((logs.level[row] if logs.level else None), head, text, raised=raised)
        if status and status[1][0] == "5":
            level = "error"
        message = _MESSAGE.search(text) if text.startswith("{") else None
        place = _LOCATION.search(head)
        if level != "info":
            words = _PLAIN_WORD.findall(text, 0, _WHOLE)
        elif place and service not in changed:
            words = _PLAIN_WORD.findall(text, 0, place.end())
        else:
            first = _PLAIN_WORD.finditer(text, message.end() if message else 0, _WHOLE)
            words = [word[0] for word in islice(first, _WORDS)]
        key = (
            service,
            level,
            place and service not in changed and place[1],
            status and status[1],
            *words,
        )
        pattern = found.get(key) or found.setdefault(key, LogPattern(service, level, text))
        pattern.example = text
        pattern.rows.append(row)
    return _merged(found, logs)


def _events(logs: Logs, now: float) -> Iterator[LogEvent]:
    open_events: dict[str, LogEvent] = {}
    for row in np.argsort(np.array(logs.time, float), kind="stable").tolist():
        service, at, text = logs.service[row], logs.time[row], logs.text[row]
        if at > now:
            break
        if at < now - OLDEST:
            continue
        last = open_events.get(service)
        near = last is not None and at - logs.time[last.row] <= _SAME_EVENT
        if last and near and _continues(last, text):
            open_events[service] = _extended(last, text)
        elif text.strip():
            if last:
                yield last
            open_events[service] = _event(row, text)
    yield from open_events.values()


def _continues(last: LogEvent, text: str) -> bool:
    """Tell whether a line belongs to the event before it."""
    if text[:1] in " \t" or text.startswith("Caused by") or _FRAME.match(text):
        return True
    if not _RAISED.match(text):
        return False
    if last.text.endswith("call last):"):
        return True
    return not last.raised and _level(None, last.text[:_HEAD], last.text, raised=False) != "info"


def _extended(event: LogEvent, line: str) -> LogEvent:
    if _FRAME.match(line) or (event.quoting and line.startswith(" ")):
        return event._replace(quoting=line.lstrip().startswith('File "'))
    text = f"{event.text} {line.strip()}"[:_WHOLE]
    return LogEvent(event.row, text, event.raised or bool(_RAISED.match(line)))


def _event(row: int, text: str) -> LogEvent:
    if "\\n" in text and '"' in text:  # JSON and logfmt escape a stack trace's line ends.
        text = text.replace("\\n", "\n").replace("\\t", "\t").replace('\\"', '"')
    if "\n" not in text:
        return LogEvent(row, text.strip(), bool(_RAISED.match(text)))
    first, *rest = text.strip().splitlines()
    return reduce(_extended, rest, LogEvent(row, first, bool(_RAISED.match(first))))


def _level(given: str | None, head: str, text: str, *, raised: bool) -> str:
    if not given and (said := _LEVEL.search(text if text.startswith("{") else head)):
        given = said[said.lastindex or 0]
    if not given:
        return "error" if raised or _TROUBLE.search(text, 0, _WHOLE) else "info"
    given = given.lower()
    if given.startswith(("w", "40")):
        return "warning"
    return "error" if raised or given.startswith(_ERRORS) else "info"


def _merged(found: dict[tuple[object, ...], LogPattern], logs: Logs) -> list[LogPattern]:
    """Join patterns that differ in one word which takes many values, such as a user's name."""
    alike: dict[tuple[object, ...], list[tuple[object, ...]]] = {}
    for key in found:
        for skipped in range(5, min(len(key), _MOST_MERGED)):
            alike.setdefault((*key[:skipped], None, *key[skipped + 1 :]), []).append(key)
    for keys in alike.values():
        if len(keys) > 3 and len(left := [key for key in keys if key in found]) > 3:
            first = found[left[0]]
            first.rows += [row for key in left[1:] for row in found.pop(key).rows]
            first.rows.sort(key=logs.time.__getitem__)
    return list(found.values())
