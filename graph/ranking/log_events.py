"""Log lines as events with a pattern each. A stack trace is one event."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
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
    r"[ \t]+\S|at \S+\(|goroutine \d+ \[|created by |\.\.\. \d+ |#\d+ /"
    r"|During handling of the above|The above exception was|[\w./*()-]+\((?:0x|\{|\.\.\.|\)$)"
)
_RAISED = re.compile(r"Caused by: |Traceback \(most recent|(?:\w+\.)*\w*(?:Error|Exception)(?::|$)")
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
_LOCATION = re.compile(r"[A-Za-z](?:#|\.(?:go|py|java|js|ts|rb|rs|cs|cc|cpp):)(\d{1,5})\b")


class LogEvent(NamedTuple):
    row: int
    text: str
    """With the exceptions of its stack trace, and without the frames."""
    raised: bool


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
    for row, text, raised in _events(logs, now):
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
        if last and near and _FRAME.match(text):
            open_events[service] = last._replace(raised=last.raised or "at " in text[:12])
        elif last and near and _RAISED.match(text) and _continues(last, text):
            open_events[service] = LogEvent(last.row, f"{last.text} {text}"[:_WHOLE], True)
        elif text.strip():
            if last:
                yield last
            open_events[service] = _event(row, text)
    yield from open_events.values()


def _continues(last: LogEvent, text: str) -> bool:
    """Tell whether an exception belongs to the event before it."""
    if text.startswith("Caused by") or last.text.endswith("call last):"):
        return True
    return not last.raised and _level(None, last.text[:_HEAD], last.text, raised=False) != "info"


def _event(row: int, text: str) -> LogEvent:
    if "\n" not in text:
        return LogEvent(row, text, bool(_RAISED.match(text)))
    first, *rest = text.strip().splitlines()
    kept = [line for line in rest if not _FRAME.match(line)]
    return LogEvent(row, " ".join([first, *kept])[:_WHOLE], any(map(_RAISED.match, [first, *rest])))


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
