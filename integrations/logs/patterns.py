"""Folds log lines into patterns, and finds those that are new since the trouble began."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

from graph.records.base import Record
from graph.records.logs import NewLog
from graph.records.services import Service
from graph.records.time import format_duration
from graph.text import shorten
from integrations.logs.interface import LEVELS, LogLine, LogsDown, LogSource

LONGEST_LINE = 500
# Any word with a digit in it, except an HTTP status: 200 and 503 are different news.
_WORD = re.compile(r"[\w.:-]+")
_DIGIT = re.compile(r"\d")
_BEFORE_STATUS = re.compile(r"(?i)(?:status|code|HTTP(?:/[\d.]+)?)\W{1,3}$")
BASELINE = timedelta(minutes=30)
MOST_PATTERNS = 3
LONGEST_EXAMPLE = 200
_TROUBLE = ("warning", "error")
_BETWEEN_BURSTS = timedelta(minutes=2)
_SHORTEST_BURST = timedelta(seconds=5)
_SHORTEST_SILENCE = timedelta(seconds=45)


class Pattern(Record):
    pattern: str
    example: str
    """The last line that fits it."""
    count: int
    level: str | None
    first_at: datetime | None
    last_at: datetime | None


def fold(lines: Iterable[LogLine], hide: Callable[[str], str]) -> list[Pattern]:
    """Fold lines into patterns, worst level then commonest first, once `hide` has redacted them."""
    patterns = []
    for group in group_alike(lines):
        times = [line.at for line in group if line.at]
        example = hide(group[-1].text)
        patterns.append(
            Pattern(
                pattern=shorten(_WORD.sub(_general, example), LONGEST_LINE),
                example=shorten(example, LONGEST_LINE),
                count=len(group),
                level=group[0].level,
                first_at=min(times, default=None),
                last_at=max(times, default=None),
            )
        )
    return sorted(patterns, key=lambda p: (-LEVELS.index(p.level or "info"), -p.count))


def group_alike(lines: Iterable[LogLine]) -> list[list[LogLine]]:
    """Group the lines that have one level and one pattern."""
    groups: defaultdict[tuple[str | None, str], list[LogLine]] = defaultdict(list)
    for line in lines:
        groups[line.level, _WORD.sub(_general, line.text)].append(line)
    return list(groups.values())


def _general(word: re.Match[str]) -> str:
    if not _DIGIT.search(word[0]):
        return word[0]
    before = word.string[max(word.start() - 16, 0) : word.start()]
    return word[0] if len(word[0]) == 3 and _BEFORE_STATUS.search(before) else "<*>"


@dataclass(frozen=True)
class NewLogPatterns:
    patterns: tuple[NewLog, ...] = ()
    gaps: tuple[str, ...] = ()
    read: bool = False
    """Some source covers one of the services."""


async def find_new(
    sources: Sequence[LogSource],
    services: Sequence[Service],
    onset: datetime,
    doubt: timedelta,
    timeout: timedelta,
    hide: Callable[[str], str],
) -> NewLogPatterns:
    """Find the log patterns that are new since `onset`, ignoring the `doubt` before it."""
    calm = onset - doubt

    async def look(source: LogSource, service: Service) -> NewLogPatterns:
        try:
            async with asyncio.timeout(timeout.total_seconds()):
                if not (since := await source.read(service, calm)):
                    return NewLogPatterns()
                before = await source.read(service, calm - BASELINE, calm)
        except TimeoutError:
            return NewLogPatterns(
                gaps=(f"{source.name} did not answer within {format_duration(timeout)}",)
            )
        except LogsDown as down:
            return NewLogPatterns(gaps=(hide(f"{source.name}: {down}"),))
        earlier = before.lines if before else ()
        found = await asyncio.to_thread(new_patterns, earlier, since.lines, calm, onset, hide)
        patterns = tuple(
            NewLog(
                service=service.name,
                example=shorten(pattern.example, LONGEST_EXAMPLE),
                count=pattern.count,
                at_least=since.cut,
                compared=any(line.at for line in earlier),
            )
            for pattern in found[:MOST_PATTERNS]
        )
        return NewLogPatterns(patterns, tuple(map(hide, since.gaps)), read=True)

    parts = await asyncio.gather(*(look(s, service) for service in services for s in sources))
    return NewLogPatterns(
        tuple(pattern for part in parts for pattern in part.patterns),
        tuple(dict.fromkeys(gap for part in parts for gap in part.gaps)),
        any(part.read for part in parts),
    )


def new_patterns(
    before: Sequence[LogLine],
    since: Sequence[LogLine],
    calm: datetime,
    onset: datetime,
    hide: Callable[[str], str],
) -> list[Pattern]:
    """Return the new patterns, worst first. Undated lines and one ordinary line are no news."""
    groups = group_alike(line for line in before if line.at)
    steady = (line for group in groups if not _was_an_incident(group, calm) for line in group)
    usual = {(pattern.level, pattern.pattern) for pattern in fold(steady, hide)}
    return [
        pattern
        for pattern in fold((line for line in since if line.at), hide)
        if (pattern.level, pattern.pattern) not in usual
        # An error logged once, as the fault struck, can come before the first bad sample.
        if pattern.level == "error" or (pattern.last_at and pattern.last_at >= onset)
        if pattern.level in _TROUBLE or (usual and pattern.count > 1)
    ]


def _was_an_incident(alike: Sequence[LogLine], calm: datetime) -> bool:
    """Tell whether a warning or error came in one or two bursts, and had stopped by `calm`.

    Noise is either scattered, or keeps coming back, or has not stopped.
    """
    if alike[0].level not in _TROUBLE:
        return False
    times = sorted(line.at for line in alike if line.at)
    gaps = [later - earlier for earlier, later in pairwise(times)]
    within = [gap for gap in gaps if gap <= _BETWEEN_BURSTS]
    bursts = len(times) - len(within)
    return (
        bursts <= 2
        and len(times) >= 3 * bursts
        and _SHORTEST_BURST <= sum(within, timedelta()) < 0.75 * BASELINE
        and calm - times[-1] >= max(_SHORTEST_SILENCE, 4 * max(within))
    )
