"""Samples the logs of an incident's services, before the trouble and since, within a budget.

A quiet service is read whole. A chatty one is read in slices: the first lines of each, which give
rates, and the first warnings and errors of the rest, which give the onset.
"""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache
from itertools import pairwise, zip_longest

from graph.records.logs import Logs
from graph.records.places import Location
from graph.records.services import Service
from graph.records.time import format_duration
from graph.text import shorten
from integrations.logs.interface import LogLine, LogQuery, LogsDown, LogSource, Period, Tail

MOST_LINES = 20_000
REFERENCE = timedelta(minutes=30)
LONGEST_TEXT = 2000
REQUESTS_AT_ONCE = 8
"""For each source."""
_SHORTEST_SLICE = timedelta(seconds=20)
_SLICES = (4, 5, 3)
"""At most: in the reference, in the doubt before the onset, and since the onset."""
_SETTLED = timedelta(minutes=1)
"""A slice that ended this long ago gains no more lines."""

type KeptSlices = dict[tuple[str, str, Period], Tail]
"""By source, service and period. The lines in it are not redacted."""


@dataclass(frozen=True)
class LogSample:
    logs: Logs = field(default_factory=Logs)
    gaps: tuple[str, ...] = ()
    """What could not be read, in words."""


@dataclass
class _Reading:
    """What one source has of one service."""

    source: LogSource
    service: Service
    turn: asyncio.Semaphore
    tails: list[Tail] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)

    async def ask(self, period: Period, query: LogQuery, timeout: timedelta) -> Tail | None:
        """Add a period's lines, or the reason why there are none."""
        try:
            async with self.turn:
                tail = await self.source.read(self.service, *period, query)
        except LogsDown as down:
            self.gaps.append(f"{self.source.name}: {down}")
            return None
        except asyncio.CancelledError:
            how = "gave only part of its lines" if self.tails else "did not answer"
            self.gaps.append(f"{self.source.name} {how} within {format_duration(timeout)}")
            raise
        if self.tails:
            tail, places = tail or Tail((), whole=period), self.tails[0].places
            if places and tail.places and places.isdisjoint(tail.places):
                return None  # A namesake's, from a time when the service itself said nothing.
        if tail:
            self.tails.append(tail)
            self.gaps += tail.gaps
        return tail


async def sample_logs(
    sources: Sequence[LogSource],
    services: Sequence[Service],
    onset: datetime,
    doubt: timedelta,
    now: datetime,
    timeout: timedelta,
    hide: Callable[[str], str],
    places: Sequence[Location] = (),
    budget: int = MOST_LINES,
    kept: KeptSlices | None = None,
) -> LogSample:
    """Read the services' lines since the onset, and for a reference period before the doubt.

    The trouble may have begun up to `doubt` before `onset`. `places` are where the alerts are.
    A source that fails or is late is named in `gaps`, and whatever was read in time is kept.
    Pass the same `kept` at each refresh of an incident, so that no slice of the past is read twice.
    """
    onset = min(onset, now)
    marks = (onset - doubt - REFERENCE, onset - doubt, onset, now)
    deadline = asyncio.get_running_loop().time() + timeout.total_seconds()
    newest = LogQuery(min(max(budget // max(3 * len(services), 1), 1), 2000), places=places)
    # A source that hangs must leave the others time for their slices.
    every, readings = await _newest(sources, services, (marks[0], now), newest, timeout / 2)
    plans = [
        [(reading, period) for period in _slices(marks, _read_from(reading.tails[0], now))]
        for reading in readings
        if reading.tails[0].cut and any(line.at for line in reading.tails[0].lines)
    ]
    kept = {} if kept is None else kept
    earlier, asked = dict(kept), []
    kept.clear()
    # Slices take turns among the services, so that a timeout costs each a little.
    for reading, period in (one for turn in zip_longest(*plans) for one in turn if one):
        if (key := (reading.source.name, reading.service.name, period)) in earlier:
            reading.tails.append(kept.setdefault(key, earlier[key]))
        else:
            asked.append((reading, period))

    async def read_slice(reading: _Reading, period: Period, query: LogQuery) -> None:
        tail = await reading.ask(period, query, timeout)
        if tail and not tail.gaps and period[1] < now - _SETTLED:
            kept[reading.source.name, reading.service.name, period] = tail

    left = budget - sum(len(tail.lines) for reading in readings for tail in reading.tails)
    if (share := min(left // max(len(asked), 1), 600)) >= 2:
        trouble = max(share // 4, 1)
        query = LogQuery(share - trouble, oldest=True, trouble=trouble, places=places)
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await asyncio.gather(*(read_slice(*one, query) for one in asked))
    logs = await asyncio.to_thread(_columns, readings, hide, now)
    return LogSample(logs, tuple(map(hide, _gaps(every))))


async def newest_lines(
    sources: Sequence[LogSource],
    service: Service,
    start: datetime,
    now: datetime,
    timeout: timedelta,
) -> tuple[Tail | None, tuple[str, ...]]:
    """Return a service's newest lines from every source, and what could not be read."""
    every, kept = await _newest(sources, [service], (start, now), LogQuery(trouble=200), timeout)
    tails = [reading.tails[0] for reading in kept]
    lines = [line for tail in tails for line in tail.lines]
    known = any(reading.tails for reading in every)
    return Tail(lines, any(tail.cut for tail in tails)) if known else None, _gaps(every)


async def _newest(
    sources: Sequence[LogSource],
    services: Sequence[Service],
    period: Period,
    query: LogQuery,
    timeout: timedelta,
) -> tuple[list[_Reading], list[_Reading]]:
    """Ask every source. Return all the readings, and those that are no copy of an earlier one."""
    turns = [(source, asyncio.Semaphore(REQUESTS_AT_ONCE)) for source in sources]
    every = [_Reading(source, service, turn) for service in services for source, turn in turns]
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout.total_seconds()):
            await asyncio.gather(*(reading.ask(period, query, timeout) for reading in every))
    kept = []
    seen: set[tuple[str, str]] = set()
    for reading in every:
        # A store holds what the pods wrote, and that must count once.
        lines = reading.tails[0].lines if reading.tails else ()
        texts = {(reading.service.name, _shape(line)) for line in lines}
        if texts and len(texts & seen) < len(texts) / 2:
            kept.append(reading)
            seen |= texts
    return every, kept


def _shape(line: LogLine) -> str:
    """Return a line's first plain words, which two copies of a log share even seconds apart."""
    return " ".join([word for word in line.text[:200].split() if word.isalpha()][:4])


def _read_from(tail: Tail, now: datetime) -> datetime:
    times = (line.at for line in tail.lines if line.at)
    return tail.whole[0] if tail.whole else min(times, default=now)


def _slices(marks: Sequence[datetime], read_from: datetime) -> list[Period]:
    """Cut what is not yet read into slices, which take turns among the three periods."""
    periods = []
    for (start, end), most in zip(pairwise(marks), _SLICES, strict=True):
        end = min(end, read_from)
        count = min(most, -((start - end) // _SHORTEST_SLICE))
        edges = [start + (end - start) * n / count for n in range(count + 1)] if count > 0 else []
        periods.append(list(pairwise(edges)))
    return [one for turn in zip_longest(*periods) for one in turn if one]


def _columns(readings: Sequence[_Reading], hide: Callable[[str], str], now: datetime) -> Logs:
    read: dict[str, list[tuple[float, float]]] = {}
    rows: list[tuple[float, str, LogLine]] = []
    for reading in readings:
        name = reading.service.name
        newest, *slices = reading.tails
        sliced = [line for tail in slices for line in tail.lines]
        # The newest lines can include older ones, such as a crashed container's last.
        again = set(sliced)
        lines = [*sliced, *(line for line in newest.lines if line not in again)]
        dated = [(line.at, line) for line in lines if line.at]
        if not dated:
            continue
        rows += [(at.timestamp(), name, line) for at, line in dated]
        whole = _joined(tail.whole for tail in reading.tails if tail.whole)
        spans = [(start.timestamp(), min(end, now).timestamp()) for start, end in whole]
        if name in read:  # Every line is here only where both of its sources were read.
            spans = [(max(a, c), min(b, d)) for a, b in read[name] for c, d in spans]
        read[name] = [(start, end) for start, end in spans if start < end]
    rows.sort(key=lambda row: row[0])
    hidden = cache(lambda text: shorten(hide(text), LONGEST_TEXT))
    return Logs(
        service=[name for _, name, _ in rows],
        time=[at for at, *_ in rows],
        text=[hidden(line.text) for *_, line in rows],
        level=[line.level for *_, line in rows],
        trace=[line.trace for *_, line in rows],
        span=[line.span for *_, line in rows],
        read=read,
    )


def _joined(periods: Iterable[Period]) -> list[Period]:
    joined: list[Period] = []
    for start, end in sorted(periods):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def _gaps(readings: Iterable[_Reading]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(gap for reading in readings for gap in reading.gaps))
