"""Requests, errors and latency: finding which metrics each service has, and reading those."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from integrations.prometheus import Sample
from integrations.telemetry.metric_names import REQUEST_NAMES, RequestMetric, request_metrics
from integrations.telemetry.presets import Dialect
from integrations.telemetry.promql import (
    grouped,
    matchers,
    matching,
    one_of,
    rate,
    seen,
    selector,
    tagged,
)
from integrations.telemetry.querier import Querier
from integrations.telemetry.scope import (
    ENVIRONMENT_LABELS,
    Labels,
    ReadScope,
    is_pod_label,
    service_of,
)
from integrations.telemetry.timeline import (
    Lookback,
    Row,
    Signals,
    Values,
    mean,
    ratio,
    total,
    window_for,
)

_REACH: Mapping[str, Lookback] = dict.fromkeys(("requests", "latency"), "seasons")
_MEASURED_ON = 5
"""The scrape interval is measured on at most this many metrics."""


class Traffic:
    """One dialect's part in one read. Call `discover`, and then `read`."""

    def __init__(
        self, preset: str, dialect: Dialect, match: Labels, scope: ReadScope, querier: Querier
    ) -> None:
        self.dialect = dialect
        self.producer = f"{preset} {dialect.gives or ('proxy' if dialect.proxy else 'requests')}"
        self.interval: int | None = None
        self.found: dict[str, list[Sample]] = {}
        """By service, its series with all but the telling labels summed away."""
        self.origins: dict[str, list[str]] = {}
        self._match, self._scope, self._querier = match, scope, querier
        self._places = (*ENVIRONMENT_LABELS, *dialect.namespace)
        self._families: list[_Family] = []

    async def discover(self) -> None:
        dialect = self.dialect
        if dialect.metrics:
            parts = [
                (m.counter, m.histogram, m.histogram and f"{m.histogram}_count")
                for m in dialect.metrics
            ]
            names = [matching("__name__", one_of(filter(None, sum(parts, ()))))]
        else:
            names = [matching("__name__", REQUEST_NAMES), '__name__!~".*_(?:bucket|sum)"']
        series = [
            selector("", *names, self._scope.matcher(label), dialect.only, self._narrowing(label))
            for label in dialect.labels
        ]
        by = ("__name__", *dialect.labels, *self._places, *(label for label, _ in dialect.faults))
        rows = await self._querier.samples(self.producer, grouped("count", by, *map(seen, series)))
        await asyncio.to_thread(self._plan, rows)
        counted = [one.series(one.counted)[0] for one in self._families[:_MEASURED_ON]]
        self.interval = await self._querier.interval(counted)

    async def read(self, interval: int) -> Signals:
        queries: defaultdict[str, list[str]] = defaultdict(list)
        for number, family in enumerate(self._families):
            for metric, promql in family.queries().items():
                queries[metric].append(tagged(promql, "family", str(number)))
        reach = {} if self.dialect.gives else _REACH
        answers = await asyncio.gather(
            *(
                self._querier.rows(
                    self.producer, " or ".join(parts), interval, reach.get(metric, "recent")
                )
                for metric, parts in queries.items()
            )
        )
        rows = dict(zip(queries, answers, strict=True))
        return await asyncio.to_thread(self._combine, rows, interval)

    def _narrowing(self, label: str) -> str:
        """Return the user's matchers. A proxy's backend has an exported namespace."""
        if not (self.dialect.proxy and label == "exported_service"):
            return matchers(self._match)
        renamed = {"namespace": "exported_namespace"}
        return matchers({renamed.get(key, key): value for key, value in self._match.items()})

    def _localised[T: (Row, Sample)](self, rows: Sequence[T]) -> list[T]:
        """Give each row its service's namespace, where the scrape's may be another's."""
        if not (keys := self.dialect.namespace):
            return list(rows)
        homes = (next(filter(None, map(row.labels.get, keys)), "") for row in rows)
        return [
            replace(row, labels={**row.labels, "namespace": home})
            for row, home in zip(rows, homes, strict=True)
        ]

    def _service(self, labels: Labels, keys: Sequence[str] = ()) -> str | None:
        keys = keys or self.dialect.labels
        if self.dialect.proxy and "exported_service" in labels:
            keys = [key for key in keys if key != "service"]  # That one is the proxy's own.
        return service_of(labels, keys, self._scope.catalogue) if keys else None

    def _plan(self, rows: Sequence[Sample]) -> None:
        self.found = self._scope.sort(self._localised(rows), self._service)
        users: defaultdict[RequestMetric, dict[str, list[Labels]]] = defaultdict(dict)
        for service, own in list(self.found.items()):
            if not (metrics := self._metrics_among({row.labels["__name__"] for row in own})):
                del self.found[service]
            for metric in metrics:
                names = (metric.counter, metric.histogram, f"{metric.histogram}_count")
                users[metric][service] = [r.labels for r in own if r.labels["__name__"] in names]
                self.origins.setdefault(service, []).extend(filter(None, names[:2]))
        for metric, services in users.items():
            # Services can share a metric's name, and still differ in its form or its labels.
            forms: defaultdict[_Form, dict[str, list[Labels]]] = defaultdict(dict)
            for service, labels in services.items():
                forms[_form_of(metric, labels, self.dialect)][service] = labels
            self._families += [self._family(metric, *item) for item in forms.items()]

    def _metrics_among(self, names: set[str]) -> list[RequestMetric]:
        if not self.dialect.metrics:
            return request_metrics(names)
        present = [
            replace(
                one,
                counter=one.counter if one.counter in names else None,
                histogram=one.histogram
                if {one.histogram, f"{one.histogram}_count"} & names
                else None,
            )
            for one in self.dialect.metrics
        ]
        usable = [m for m in present if m.histogram or (m.counter and not self.dialect.gives)]
        return sorted(usable, key=lambda one: not one.histogram)[:1]

    def _family(
        self, metric: RequestMetric, form: "_Form", services: Mapping[str, Sequence[Labels]]
    ) -> "_Family":
        """Select by the labels that name these services, and by pod where no other does."""
        lasting = [label for label in self.dialect.labels if not is_pod_label(label)]
        values: defaultdict[str, set[str]] = defaultdict(set)
        for service, rows in services.items():
            for row in rows:
                by_pod = self._service(row, lasting) != service
                keys = [label for label in self.dialect.labels if by_pod or label in lasting]
                label = next(key for key in keys if self._service(row, [key]) == service)
                values[label].add(row[label])
        picks = [
            ",".join(
                filter(
                    None,
                    [
                        # Earlier pods had other names.
                        self._scope.matcher(key)
                        if is_pod_label(key)
                        else matching(key, one_of(names)),
                        self.dialect.only,
                        self._narrowing(key),
                    ],
                )
            )
            for key, names in values.items()
        ]
        by = (*lasting, *filter(is_pod_label, values), *self._places)
        return _Family(metric, form, self.dialect, picks, by, set(services))

    def _combine(self, answers: Mapping[str, Sequence[Row]], interval: int) -> Signals:
        def place(labels: Labels) -> str | None:
            service = self._service(labels)
            return service if service in self._families[int(labels["family"])].services else None

        requests = {
            frozenset(row.labels.items()): row.values for row in answers.get("requests", ())
        }
        signals: Signals = {}
        for metric, rows in self._with_error_rates(answers).items():
            weights = {id(row.values): requests.get(frozenset(row.labels.items())) for row in rows}
            placed = self._scope.place(self.producer, self._localised(rows), place)
            for service, own in placed.items():
                parts = [row.values for row in own]
                if metric == "requests":
                    merged = settled(total(parts), self._querier, interval)
                else:
                    known = [w for part in parts if (w := weights[id(part)]) is not None]
                    merged = mean(parts, known if len(known) == len(parts) else None)
                signals.setdefault(service, {})[metric] = merged
        if gives := self.dialect.gives:
            return {name: {gives: m["latency"]} for name, m in signals.items() if "latency" in m}
        return signals

    def _with_error_rates(self, answers: Mapping[str, Sequence[Row]]) -> dict[str, Sequence[Row]]:
        both = answers.get("requests", ())
        found = {**answers, "requests": [row for row in both if "failures" not in row.labels]}
        failed = {
            frozenset(row.labels.items()) - {("failures", "only")}: row.values
            for row in both
            if "failures" in row.labels
        }
        found["error_rate"] = [
            # A service that has never failed has no series of failures at all.
            Row(row.labels, np.minimum(ratio(np.nan_to_num(count), row.values), 1))
            for row in found["requests"]
            if self._families[int(row.labels["family"])].tells_failures
            for count in [failed.get(frozenset(row.labels.items()), 0 * row.values)]
        ]
        return found


def settled(rates: Values, querier: Querier, interval: int) -> Values:
    """Drop a rate's first samples where the data begins, since their windows are part empty."""
    for period in querier.timeline.periods.values():
        part, step = rates[period.place], period.times.step
        if first := int(np.isnan(part).argmin()):
            filling = window_for(step, interval) - 2 * interval
            steps = -(-filling // step) if period.name == "recent" else 2
            if not np.isnan(part[first + steps :]).all():
                part[first : first + steps] = np.nan
    return rates


type _Form = tuple[bool, bool, tuple[tuple[str, str], ...]]
"""Whether the histogram is native, whether it is what counts requests, and the fault labels."""


def _form_of(metric: RequestMetric, rows: Sequence[Labels], dialect: Dialect) -> _Form:
    def faults(*names: str | None) -> tuple[tuple[str, str], ...]:
        own = [row for row in rows if row["__name__"] in names]
        return tuple(pair for pair in dialect.faults if any(pair[0] in row for row in own))

    count = f"{metric.histogram}_count"
    native = bool(metric.histogram) and all(row["__name__"] != count for row in rows)
    on_counter, on_histogram = faults(metric.counter), faults(metric.histogram, count)
    if not metric.counter or (on_histogram and not on_counter):
        # Only a failure is labelled where no status is, as with OpenTelemetry's consumers.
        unlabelled = dialect.faults if dialect.metrics or metric.protocol == "messaging" else ()
        return native, True, on_histogram or unlabelled
    return native, False, on_counter or (dialect.faults if dialect.metrics else ())


class _Family:
    """The queries for services whose request metrics are alike."""

    def __init__(
        self,
        metric: RequestMetric,
        form: _Form,
        dialect: Dialect,
        picks: Sequence[str],
        by: Sequence[str],
        services: set[str],
    ) -> None:
        self.services = services
        self._metric, self._dialect, self._picks, self._by = metric, dialect, picks, by
        self._native, self._by_histogram, self._faults = form
        self.tells_failures = bool(dialect.failures or self._faults)
        suffix = "" if self._native else "_count"
        self.counted = f"{metric.histogram}{suffix}" if self._by_histogram else str(metric.counter)

    def series(self, name: str, *more: str) -> list[str]:
        return [selector(name, pick, extra) for pick in self._picks for extra in more or [""]]

    def queries(self) -> dict[str, str]:
        found = {"requests": self._requests()}
        failures = None
        if self._dialect.failures:
            failures = self._rate(self._dialect.failures)
        elif self._faults:
            failures = self._requests(*(matching(*pair) for pair in self._faults))
        if failures:
            # In one query, or failures that could not be read would pass for none.
            found["requests"] += f" or {tagged(failures, 'failures', 'only')}"
        if name := self._metric.histogram:
            if self._native:
                times = self._rate(name)
                seconds, count = f"histogram_sum({times})", f"histogram_count({times})"
            else:
                times = self._rate(f"{name}_bucket", by=["le"])
                seconds, count = self._rate(f"{name}_sum"), self._rate(f"{name}_count")
            found["latency"] = f"({self._metric.unit} * {seconds} / {count})"
            if not self._dialect.gives:
                found["latency_p90"] = f"({self._metric.unit} * histogram_quantile(0.9, {times}))"
        return found

    def _requests(self, *more: str) -> str:
        counted = self._rate(self.counted, *more)
        return f"histogram_count({counted})" if self._native and self._by_histogram else counted

    def _rate(self, name: str, *more: str, by: Sequence[str] = ()) -> str:
        return grouped("sum", (*self._by, *by), *map(rate, self.series(name, *more)))
