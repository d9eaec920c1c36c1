"""What every source of logs offers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from graph.records.places import Location
from graph.records.services import Service

LEVELS = ("debug", "info", "warning", "error")
TROUBLE = ("warning", "error")
TROUBLE_WORDS = ("err", "warn", "exception", "fatal", "panic", "crit", "severe", "fail")
TROUBLE_PATTERN = rf'(?i:{"|".join(TROUBLE_WORDS)})|"level": ?[456]0|\b[EWF]\d{{4}} '
"""Finds the raw lines that may be warnings or errors. Both Python and RE2 read it."""
_NUMBERED = re.compile(r"\w*\d\w*")

type Period = tuple[datetime, datetime]


class LogsDown(Exception):
    """The source could not be read. The message is shown, so it holds no secret."""


@dataclass(frozen=True, slots=True)
class LogLine:
    """One event. A stack trace is part of the line that reports it, without its frames."""

    text: str
    at: datetime | None = None
    level: str | None = None
    """One of `LEVELS`, if the line says."""
    trace: str | None = None
    span: str | None = None


@dataclass(frozen=True)
class LogQuery:
    """Which of a period's lines are wanted, where there are too many."""

    limit: int = 2000
    oldest: bool = False
    """Read from the period's start, instead of back from its end."""
    trouble: int = 0
    """How many warnings and errors to add from the part that is cut off."""
    places: Sequence[Location] = ()
    """The environments and clusters of interest. With none, whichever is watched."""


NEWEST = LogQuery()


@dataclass(frozen=True)
class Tail:
    lines: Sequence[LogLine]
    cut: bool = False
    """The period may hold more lines, which were not read."""
    gaps: Sequence[str] = ()
    """What could not be read, in words."""
    whole: Period | None = None
    """The part of the period of which every line is here."""
    places: frozenset[Location] = frozenset()
    """Where the lines were written, if the source says."""


class LogSource(Protocol):
    @property
    def name(self) -> str: ...

    async def read(
        self,
        service: Service,
        start: datetime,
        end: datetime | None = None,
        query: LogQuery = NEWEST,
    ) -> Tail | None:
        """Return lines from `start` to before `end`, or None if it has none of this service.

        Raises LogsDown.
        """


def names_of(service: Service) -> list[str]:
    """List what a service may be called where it runs: `shop/api` is `api` there."""
    names = [name for name in (service.name, *service.aliases) if name]
    # Only its namespace tells it from the other `api`.
    short = [service.name.rpartition("/")[2]] if service.namespace else []
    return list(dict.fromkeys([*names, *short]))


def varied_trouble(lines: Iterable[LogLine], most: int) -> list[LogLine]:
    """Pick warnings and errors from each pattern in turn, so that a flood hides no other."""
    seen: defaultdict[str, int] = defaultdict(int)
    turns = []
    for line in lines:
        if line.level in TROUBLE:
            seen[pattern := _NUMBERED.sub("", line.text[:300])] += 1
            turns.append((seen[pattern], line.level != "error", line))
    return [line for *_, line in sorted(turns, key=lambda turn: turn[:2])[:most]]


def within_limit(
    lines: Iterable[LogLine], whole: Period | None, query: LogQuery
) -> tuple[list[LogLine], Period | None]:
    """Apply a query to dated lines, of which none is missing in `whole`.

    Return those to keep, oldest first, and the period in which none is missing now.
    """
    dated = sorted(((line.at, line) for line in lines if line.at), key=lambda pair: pair[0])
    inside = [(at, line) for at, line in dated if whole and whole[0] <= at <= whole[1]]
    if whole and len(inside) > query.limit:
        inside = inside[: query.limit] if query.oldest else inside[-query.limit :]
        whole = (whole[0], inside[-1][0]) if query.oldest else (inside[0][0], whole[1])
    kept = {id(line) for _, line in inside}
    others = [line for _, line in dated if id(line) not in kept]
    kept |= set(map(id, varied_trouble(others, query.trouble)))
    # One busy writer narrows `whole` for all. The quiet ones' lines still fill what room is left.
    if not query.oldest and (room := query.limit - len(inside)) > 0:
        kept |= set(map(id, others[-room:]))
    return [line for _, line in dated if id(line) in kept], whole
