"""What Loki and Elasticsearch have in common: a store that is searched for a period's lines."""

import asyncio
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from graph.records.places import place_in
from graph.records.services import Service
from graph.records.time import Clock
from integrations.http import RequestFailed
from integrations.logs.interface import NEWEST, LogLine, LogQuery, LogsDown, Tail, varied_trouble
from integrations.logs.lines import Written, read_events, unwrapped
from integrations.logs.namesakes import foreign_labels, is_foreign, refuse_mixture

INGESTION_LAG = timedelta(seconds=15)
"""Lines this new may still be on their way, so their absence is no silence."""
_TROUBLE_CANDIDATES = 8
_TICK = timedelta(milliseconds=1)


class StoredLine(NamedTuple):
    at: datetime
    line: LogLine
    """The text as it was written, with the level and trace that the store gives it."""
    writer: Hashable
    places: Mapping[str, str]
    """The labels that say where it was written, as Prometheus would spell them."""


@dataclass(frozen=True)
class LogSearch:
    service: Service
    start: datetime
    end: datetime
    limit: int
    oldest: bool
    only_trouble: bool = False
    excluded: Mapping[str, Collection[str]] = field(default_factory=dict)
    """By label, the places to leave out."""


class LogStore(ABC):
    name: str

    def __init__(self, clock: Clock, environments: Sequence[str]) -> None:
        self._clock, self._environments = clock, environments

    @abstractmethod
    async def search(self, search: LogSearch) -> tuple[list[StoredLine], list[str]]:
        """Return the lines, oldest first, and the store's warnings. Raises RequestFailed."""

    async def read(
        self,
        service: Service,
        start: datetime,
        end: datetime | None = None,
        query: LogQuery = NEWEST,
    ) -> Tail | None:
        now = self._clock()
        end = end or now
        search = LogSearch(service, start, end, query.limit, query.oldest)
        own, edge, gaps = await self._own(search, query)
        lines = await asyncio.to_thread(_events, own)
        first, last = (start, edge or end) if query.oldest else (edge or start, end)
        rest = (last + _TICK, end) if query.oldest else (start, first)
        if edge and query.trouble and rest[0] < rest[1]:
            limit = query.trouble * _TROUBLE_CANDIDATES
            more, *_ = await self._own(LogSearch(service, *rest, limit, True, True), query)
            lines += varied_trouble(await asyncio.to_thread(_events, more), query.trouble)
            own += more
        places = frozenset(place_in(one.places) for one in own)
        refuse_mixture(service, places, query.places, f"logs.{self.name.lower()}.match")
        last = min(last, now - INGESTION_LAG)
        whole = (first, last) if first < last and not gaps else None
        return Tail(lines, bool(edge), gaps, whole, places) if lines or gaps or edge else None

    async def _own(
        self, search: LogSearch, query: LogQuery
    ) -> tuple[list[StoredLine], datetime | None, list[str]]:
        """Return the service's own lines, the time at which the limit cut them, and warnings."""
        for is_last_try in (False, False, True):
            try:
                found, gaps = await self.search(search)
            except RequestFailed as failure:
                raise LogsDown(str(failure)) from None
            streams = [one.places for one in found]
            foreign = foreign_labels(search.service, streams, self._environments, query.places)
            full = len(found) >= search.limit
            if is_last_try or not (foreign and full):
                break
            # A namesake's lines may have crowded out the service's own.
            excluded = {k: {*v, *search.excluded.get(k, ())} for k, v in foreign.items()}
            search = replace(search, excluded={**search.excluded, **excluded})
        edge = found[-1 if search.oldest else 0].at if full else None
        return [one for one in found if not is_foreign(one.places, foreign)], edge, gaps


def _events(stored: Iterable[StoredLine]) -> list[LogLine]:
    """Parse each writer's lines apart, so that no stack trace joins another pod's line."""
    writers: defaultdict[Hashable, list[Written]] = defaultdict(list)
    for one in stored:
        outer = replace(one.line, at=one.at)
        writers[one.writer] += [(text, outer) for text, _ in unwrapped(outer.text.splitlines())]
    lines = [line for written in writers.values() for line in read_events(written)]
    return sorted(lines, key=lambda line: line.at.timestamp() if line.at else 0)
