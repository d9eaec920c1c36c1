"""A fair sample of traces from an incident and from before it, within a fixed budget.

A store gives only the newest few traces of a search. So each window is cut into slices, and each
service is searched for in each, which also finds those that are rarely called. Every search in the
incident has a twin in the reference window, and counts only if both were answered.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from graph.records.places import Location, WatchedPlaces
from graph.records.services import Service
from graph.records.spans import Spans
from graph.records.time import format_duration
from graph.text import count, format_list
from integrations.http import RequestFailed, TooLarge
from integrations.traces.names import SpanNamer, SpanRow, names_in_store
from integrations.traces.store import BudgetSpent, ReadBudget, TraceStore

MOST_SERVICES = 20
MOST_SPANS = 40_000
SLICES = 3
SLICE_SECONDS = 300.0
SHORTEST_WINDOW = 60.0
EXPORT_SECONDS = 10.0
"""Exporters send spans in batches, so the newest traces are not whole yet."""
OPEN_SECONDS = 120.0
"""For this long, a trace that lacks a parent span may be a request that has not ended."""
LEAST_DOUBT = timedelta(minutes=1)
OLDEST_REFERENCE = 3600.0
NEAREST, NEAREST_SHARE = 3, 3
"""The services nearest to the alerts are given this many times the traces of the others."""
CROWDED_SHARE = 4
"""A search that other places' traces fill is made once more, for this many times as many."""
SEARCHES_AT_ONCE = 4
ENOUGH_TRACES = 30
"""With fewer since the onset, the time just before it is read too, since alerts are late."""
PROBE_SECONDS = 60
"""Otherwise a few traces are read this often through that time, to tell when trouble began."""

type TraceRows = list[SpanRow]


class SpanSample(NamedTuple):
    spans: Spans = Spans()
    gaps: tuple[str, ...] = ()


@dataclass
class ReferenceTraces:
    """What was read from before an incident's onset, kept from one reading to the next."""

    end: float = 0.0
    found: dict[tuple[str, int, int], list[TraceRows]] = field(default_factory=dict)
    """By the store's name for the service, the slice and the limit."""
    probes: dict[tuple[str, int], list[TraceRows]] = field(default_factory=dict)
    """From between the reference and the alert, by the service and the end of the minute."""


class _Search(NamedTuple):
    service: str
    """As the store names it."""
    slice: int
    limit: int


async def sample_spans(
    store: TraceStore,
    services: Sequence[Service],
    watched: WatchedPlaces,
    places: Sequence[Location],
    onset: datetime,
    doubt: timedelta,
    now: datetime,
    timeout: timedelta,
    hide: Callable[[str], str],
    reference: ReferenceTraces | None = None,
) -> SpanSample:
    """Sample the traces through `services`, most wanted first. What cannot be read is a gap.

    The trouble began at `onset`, or up to `doubt` earlier. `places` are where the alerts are.
    """
    end = now.timestamp() - EXPORT_SECONDS
    start = min(onset.timestamp(), end - SHORTEST_WINDOW)
    reference = reference or ReferenceTraces()
    latest = start - LEAST_DOUBT.total_seconds()
    if not any(reference.found.values()) or not 0 <= latest - reference.end <= OLDEST_REFERENCE:
        reference.end, reference.found = start - max(doubt, LEAST_DOUBT).total_seconds(), {}
        reference.probes = {}
    namer, budget = SpanNamer(watched, places, hide), ReadBudget()
    reading = _Reading(store, namer, budget, start, end, reference)
    searches: list[_Search] = []
    try:
        async with asyncio.timeout(timeout.total_seconds()):
            names = names_in_store(await store.service_names(now), services, watched.catalogue)
            if not (searches := _searches(names.values(), store.traces_a_search)):
                wanted = format_list([service.name for service in services], 3, "or")
                return SpanSample(gaps=(f"{store.name} has no traces of {wanted}",))
            await reading.run(searches)
            if reading.pairs and not any(reference.found.values()) and reference.end < latest:
                # The store, or the services, may be younger than the doubt is long.
                reference.end, reference.found = latest, {}
                await reading.run(searches)
            earliest = max(reference.end, start - doubt.total_seconds())
            sooner = max(earliest, end - SLICES * SLICE_SECONDS)
            if sooner < latest and not reading.failure and reading.traces_since < ENOUGH_TRACES:
                wider = _Reading(store, namer, budget, sooner, end, reference)
                await wider.run(searches)
                if len(wider.pairs) >= len(reading.pairs):
                    reading = wider
            elif earliest < latest and not reading.failure:
                await reading.probe(searches, earliest, start)
    except RequestFailed as error:
        reading.failure = str(error)
    except TimeoutError:
        reading.failure = f"did not answer within {format_duration(timeout)}"
    spans = await asyncio.to_thread(reading.spans, searches)
    return SpanSample(spans, tuple(reading.gaps(len(searches))))


def _searches(names: Iterable[Sequence[str]], limit: int) -> list[_Search]:
    """List the searches, so that every service has had one before any has a second."""
    wanted = list(dict.fromkeys(name for spellings in names for name in spellings))
    return [
        _Search(name, number, limit * (NEAREST_SHARE if nearness < NEAREST else 1))
        for number in range(SLICES)
        for nearness, name in enumerate(wanted[:MOST_SERVICES])
    ]


class _Reading:
    """One round of searches. Slice 0 is the newest of its window."""

    def __init__(
        self,
        store: TraceStore,
        namer: SpanNamer,
        budget: ReadBudget,
        start: float,
        end: float,
        reference: ReferenceTraces,
    ) -> None:
        self._store, self._namer, self._reference = store, namer, reference
        self._end, self._budget = end, budget
        self._length = min((end - start) / SLICES, SLICE_SECONDS)
        self._step = (end - start - self._length) / (SLICES - 1)
        self._during: dict[_Search, list[TraceRows]] = {}
        self.failure: str | None = None

    @property
    def pairs(self) -> list[_Search]:
        return [search for search in self._during if search in self._reference.found]

    @property
    def traces_since(self) -> int:
        return len({trace[0].trace for found in self._during.values() for trace in found})

    async def run(self, searches: Sequence[_Search]) -> None:
        await self._each(searches, self._search_both)

    async def probe(self, searches: Sequence[_Search], start: float, end: float) -> None:
        """Read a few traces of the nearest services from each minute, the latest first."""
        kept, limit = self._reference.probes, self._store.traces_a_search // 2
        nearest = [search.service for search in searches if search.slice == 0][:NEAREST]
        last = int(end // PROBE_SECONDS * PROBE_SECONDS)
        minutes = range(last, int(start), -PROBE_SECONDS)

        async def read(key: tuple[str, int]) -> None:
            name, until = key
            kept[key] = await self._find(_Search(name, 0, limit), until - PROBE_SECONDS, until)

        wanted = ((name, until) for until in minutes for name in nearest)
        await self._each([key for key in wanted if key not in kept], read)

    async def _each[T](self, wanted: Iterable[T], ask: Callable[[T], Awaitable[None]]) -> None:
        waiting = iter(wanted)

        async def work() -> None:
            for one in waiting:
                try:
                    await ask(one)
                except BudgetSpent:
                    return
                except TooLarge as error:
                    self.failure = str(error)
                except RequestFailed as error:
                    self.failure = str(error)
                    return  # A store in trouble is not asked another hundred times.

        await asyncio.gather(*(work() for _ in range(SEARCHES_AT_ONCE)))

    def spans(self, searches: Sequence[_Search]) -> Spans:
        """Join the answers, until there are enough spans."""
        pairs = [search for search in searches if search in self.pairs]
        usual = {
            orphan
            for search in pairs
            for trace in self._reference.found[search]
            for orphan in _orphans(trace)
        }
        traces: dict[str, TraceRows] = {}
        size = 0
        answers = []
        for search in pairs:
            during = [trace for trace in self._during[search] if self._is_whole(trace, usual)]
            answers.append([*self._twin(search, len(during)), *during])
        for probed in self._reference.probes.values() if pairs else ():
            answers.append([trace for trace in probed if self._is_whole(trace, usual)])
        for answer in answers:
            new = {trace[0].trace: trace for trace in answer}
            added = sum(len(trace) for key, trace in new.items() if key not in traces)
            if size + added <= MOST_SPANS:
                traces, size = new | traces, size + added
        rows = [row for trace in sorted(traces.values(), key=_began) for row in trace]
        columns = dict(zip(SpanRow._fields, zip(*rows, strict=True), strict=False))
        return Spans(**columns, url=self._store.link) if rows else Spans()

    def gaps(self, asked: int) -> Iterator[str]:
        name, pairs = self._store.name, self.pairs
        if self.failure and (not asked or len(pairs) < asked):
            part = f", after {len(pairs)} of {count(asked, 'search', 'searches')}" if pairs else ""
            yield f"{name} {self.failure}{part}"
        elif len(pairs) < asked // SLICES:
            yield f"{name}'s traces are large, so those of only {len(pairs)} services were read"
        elif not any(self._during.values()):
            yield f"{name} has no traces of these services since the onset"
        elif not any(self._reference.found.values()):
            yield f"{name} has no traces from before the onset to compare with"

    async def _search_both(self, search: _Search) -> None:
        if search not in self._reference.found:
            end = self._reference.end - search.slice * SLICE_SECONDS
            self._reference.found[search] = await self._find(search, end - SLICE_SECONDS, end)
        if search not in self._during:
            end = self._end - search.slice * self._step
            self._during[search] = await self._find(search, end - self._length, end)

    async def _find(self, search: _Search, start: float, end: float) -> list[TraceRows]:
        """Return the newest traces of the watched places."""
        for limit in (search.limit, search.limit * CROWDED_SHARE):
            found = await self._store.search(search.service, start, end, limit, self._budget)
            own = await asyncio.to_thread(list, filter(None, map(self._namer.rows, found)))
            if len(found) < limit or 2 * len(own) >= search.limit:
                break
        return sorted(own, key=_began, reverse=True)[: search.limit]

    def _twin(self, search: _Search, least: int) -> list[TraceRows]:
        """Return the reference's traces from as long a time as the incident's slice lasts.

        Otherwise a short incident would seem to have stopped calling a rare service. Older traces
        make up the incident's number, so that such a service still has something to compare with.
        """
        found = self._reference.found[search]
        since = self._reference.end - search.slice * SLICE_SECONDS - self._length
        return found[: max(least, sum(_began(trace) >= since for trace in found))]

    def _is_whole(self, trace: TraceRows, usual: set[tuple[str, str]]) -> bool:
        if any(row.start + row.duration > self._end + EXPORT_SECONDS for row in trace):
            return False  # Seen from a moment in the past, it has not ended.
        return _began(trace) < self._end - OPEN_SECONDS or _orphans(trace) <= usual


def _began(trace: TraceRows) -> float:
    return trace[0].start


def _orphans(trace: TraceRows) -> set[tuple[str, str]]:
    """Return the service and operation of each span whose parent is missing."""
    ids = {row.id for row in trace}
    return {(row.service, row.operation) for row in trace if row.parent and row.parent not in ids}
