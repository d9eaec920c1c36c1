"""Telemetry from Prometheus: a few range queries, however many services there are."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from graph.records.catalogue import Catalogue
from graph.records.services import Service
from graph.records.signals import Metrics, Series
from graph.records.text import listed, shorten
from integrations.prometheus import BadQuery, Prometheus, QueryFailed, Samples
from integrations.telemetry.interface import Incomplete
from integrations.telemetry.presets import Producer, Query
from integrations.telemetry.series import by_service, combine

AT_ONCE = 6
USUAL_INTERVALS = (1, 2, 5, 10, 15, 20, 30, 60, 120, 300)
ASSUMED_INTERVAL = 60
"""Prometheus's default. A window made for it holds samples of any faster target too."""
POINTS_A_QUERY = 600_000
FEWEST_STEPS, MOST_STEPS = 120, 3000
MOST_GAPS = 3


def step_for(span: timedelta, interval: int, services: int) -> int:
    """Seconds. One scrape interval, or as many as keep a reply small."""
    steps = min(max(POINTS_A_QUERY // max(services, 1), FEWEST_STEPS), MOST_STEPS)
    return interval * max(math.ceil(span.total_seconds() / steps / interval), 1)


def window_for(step: int, interval: int) -> int:
    """Seconds. Four scrapes, or fewer where that would blur the onset, and never less than a step,
    so that no sample falls between two windows."""
    return max(min(4 * interval, max(60, math.ceil(2.5 * interval))), step + interval)


def _usual(seconds: float) -> int:
    """Scrapes jitter, and the step must not change from one ranking to the next."""
    return min(USUAL_INTERVALS, key=lambda interval: abs(interval - seconds))


class PrometheusTelemetry:
    """Earlier producers win. Without an `interval`, it is read from the samples."""

    name = "Prometheus"

    def __init__(
        self,
        client: Prometheus,
        producers: Sequence[Producer],
        catalogue: Callable[[], Awaitable[Catalogue]],
        interval: timedelta | None = None,
    ) -> None:
        self._client = client
        self._producers = producers
        self._catalogue = catalogue
        self._interval = interval
        self._turns = asyncio.Semaphore(AT_ONCE)

    async def read(
        self, services: Sequence[Service], start: datetime, end: datetime
    ) -> Mapping[str, Metrics]:
        if not services:
            return {}
        # All of it, or a pod of a service that was not asked for could be taken for another's.
        catalogue = await self._catalogue()
        try:
            intervals = await self._intervals(end)
        except QueryFailed as failure:
            raise Incomplete({}, [f"{self.name} {failure}"]) from None
        traffic = [p.name for p in self._producers if "requests" in p.preset.queries]
        slowest = max(
            [intervals[name] for name in traffic if name in intervals] or [*intervals.values()],
            default=ASSUMED_INTERVAL,
        )
        step = step_for(end - start, slowest, len(catalogue.services))
        # On multiples of the step, where caching frontends would move them anyway.
        first, last = (int(at.timestamp()) // step * step for at in (start, end))
        times = tuple(map(float, range(first, last + 1, step)))
        gaps: list[str] = []
        answers = await asyncio.gather(
            *(
                self._ask(
                    one, times, step, window_for(step, intervals.get(one.name, slowest)), gaps
                )
                for one in self._producers
            )
        )
        wanted = {service.name for service in services}
        series, gap = await asyncio.to_thread(self._assemble, answers, times, catalogue, wanted)
        if gaps := list(dict.fromkeys(gaps))[:MOST_GAPS] or ([gap] if gap else []):
            raise Incomplete(series, [f"{self.name} {gap}" for gap in gaps])
        return series

    async def _intervals(self, at: datetime) -> dict[str, int]:
        """A rate window with under two samples gives nothing, so the interval must be known."""
        if self._interval:
            return {one.name: math.ceil(self._interval.total_seconds()) for one in self._producers}
        # A counter's last rise, divided by its rate, is the time between its last two samples.
        parts = [
            f"label_replace(quantile(0.9, idelta({selector}[10m]) / irate({selector}[10m]) > 0),"
            f' "producer", "{one.name}", "", "")'
            for one in self._producers
            for selector in map(one.filled, one.preset.counters)
        ]
        try:
            rows = (await self._client.instant(" or ".join(parts), at)).rows if parts else []
        except BadQuery:
            return {}
        return {row.labels.get("producer", ""): _usual(row.value) for row in rows if row.value}

    async def _ask(
        self, producer: Producer, times: Sequence[float], step: int, window: int, gaps: list[str]
    ) -> dict[str, list[Samples]]:
        start, end = (datetime.fromtimestamp(at, UTC) for at in (times[0], times[-1]))

        async def rows(metric: str, query: Query) -> list[Samples]:
            promql = producer.filled(query.promql, window)
            try:
                async with self._turns:
                    answer = await self._client.range(promql, start, end, timedelta(seconds=step))
            except BadQuery as failure:
                gaps.append(f"{failure} ({producer.name} {metric})")
                return []
            except QueryFailed as failure:
                gaps.append(str(failure))
                return []
            gaps.extend(f"warns: {warning}" for warning in answer.warnings)
            return answer.rows

        queries = producer.preset.queries
        first, *others = queries
        if not (found := await rows(first, queries[first])):
            return {}
        rest = await asyncio.gather(*(rows(metric, queries[metric]) for metric in others))
        return dict(zip(queries, [found, *rest], strict=True))

    def _assemble(
        self,
        answers: Sequence[Mapping[str, Sequence[Samples]]],
        times: tuple[float, ...],
        catalogue: Catalogue,
        wanted: set[str],
    ) -> tuple[dict[str, dict[str, Series]], str | None]:
        """The series, and why there are none for any service, if so."""
        starts = [next(iter(r.points)) for a in answers for m in a.values() for r in m if r.points]
        if not starts:
            return {}, "has no samples from that time for its presets and queries"
        earliest = min(starts)
        times = tuple(at for at in times if at >= earliest)
        asked = list(zip(self._producers, answers, strict=True))
        custom = [
            row
            for one, answer in asked
            if not one.preset.counters
            for row in answer.get("requests", ())
        ]
        series: dict[str, dict[str, Series]] = {}
        strangers: set[str] = set()
        recognised = False
        for producer, answer in asked:
            requests = answer.get("requests") or custom
            for metric, rows in answer.items():
                keys = producer.preset.queries[metric].labels
                if metric == "up" and "requests" in answer:
                    # An exporter can carry a service's name, and be up while the service is not.
                    serving = {frozenset(row.labels.items()) for row in requests}
                    rows = [row for row in rows if frozenset(row.labels.items()) in serving]
                grouped = by_service(rows, keys, catalogue)
                recognised |= bool(grouped)
                strangers.update(r.labels[k] for r in rows[:3] for k in keys if k in r.labels)
                grouped = {
                    name: parts
                    for name, parts in grouped.items()
                    if name in wanted and metric not in series.get(name, ())
                }
                for name, one in combine(metric, grouped, requests, times).items():
                    series.setdefault(name, {})[metric] = one
        if recognised:
            return series, None
        if not strangers:
            return {}, "has samples, but without the label that should name their service"
        names = listed([shorten(name, 40) for name in sorted(strangers)[:3]])
        return {}, f"names no known service, but has the likes of {names}: add aliases"
