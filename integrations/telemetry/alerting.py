"""Prometheus's own alerting: its rules, and the firings that its `ALERTS` series recorded."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from integrations.prometheus import Prometheus
from integrations.telemetry.promql import matchers, selector

STEP = timedelta(seconds=30)
"""A firing's start and end are known to within this."""
_AT_A_TIME = timedelta(days=1)
_LABEL = re.compile(r"\{\{-?\s*(?:\$labels|\.Labels)\.(\w+)\s*-?\}\}")


@dataclass(frozen=True)
class AlertingRule:
    name: str
    query: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]

    def labels_for(self, series: Mapping[str, str]) -> dict[str, str]:
        """Return the labels of the alert that the rule would raise for a series."""
        own = {key: value for key, value in series.items() if key != "__name__"}
        return own | expanded(self.labels, series) | {"alertname": self.name}


@dataclass(frozen=True)
class PastFiring:
    labels: Mapping[str, str]
    start: datetime
    end: datetime | None
    """None if it still fired when the period ended."""


@dataclass(frozen=True)
class AlertHistory:
    firings: Sequence[PastFiring]
    """Oldest first."""
    already_firing: int
    """Alerts that began before the period, and are left out."""
    warnings: tuple[str, ...]


def expanded(templates: Mapping[str, str], labels: Mapping[str, str]) -> dict[str, str]:
    """Fill in `{{ $labels.name }}`, and drop the templates that need more, such as `$value`."""
    return {
        key: _LABEL.sub(lambda found: labels.get(found[1], ""), template)
        for key, template in templates.items()
        if "{{" not in _LABEL.sub("", template)
    }


async def alerting_rules(server: Prometheus) -> list[AlertingRule]:
    """Return the rules that the server evaluates. Raises RequestFailed."""
    return (await server.ask("GET", "/api/v1/rules", {"type": "alert"}, _rules)).rows


async def alert_history(
    server: Prometheus,
    since: datetime,
    until: datetime,
    match: Mapping[str, str],
    progress: Callable[[float], None] = lambda share: None,
) -> AlertHistory:
    """Return the firings that began in a period. Raises RequestFailed.

    An alert is left out if it has a label in `match` with another value.
    """
    wanted = matchers({label: f"{pattern}|" for label, pattern in match.items()})
    series, step = selector("ALERTS", 'alertstate="firing"', wanted), f"{STEP.seconds}s"
    # The range catches a firing that fell between two steps. Only the steps at which an alert
    # starts or ends are asked for, so one that fires for weeks costs no more than a brief one.
    now, before = (
        f"max without (alertstate) (max_over_time({series}[{step}]{shift}) or {series}{shift})"
        for shift in ("", f" offset {step}")
    )
    edges: defaultdict[frozenset[tuple[str, str]], list[tuple[float, bool]]] = defaultdict(list)
    warnings: list[str] = []
    start = since
    while start <= until:
        end = min(start + _AT_A_TIME - STEP, until)
        for query, began in ((f"{now} unless {before}", True), (f"{before} unless {now}", False)):
            answer = await server.range(query, start, end, STEP)
            warnings += answer.warnings
            for row in answer.rows:
                edges[frozenset(row.labels.items())] += [(at, began) for at in row.points]
        start += _AT_A_TIME
        progress(min((start - since) / (until - since), 1))
    earlier = await server.instant(f"count({before})", since)
    firings = await asyncio.to_thread(
        sorted,
        (one for labels, some in edges.items() for one in _firings(dict(sorted(labels)), some)),
        key=lambda one: (one.start, list(one.labels.items())),
    )
    already = round(sum(row.value or 0 for row in earlier.rows))
    return AlertHistory(firings, already, tuple(dict.fromkeys(warnings)))


async def first_data(server: Prometheus, since: datetime, until: datetime) -> datetime | None:
    """Return about when the server's data begins, within a period. Raises RequestFailed."""
    step = max((until - since) / 500, STEP)
    answer = await server.range("count(up or ALERTS)", since, until, step)
    first = min((at for row in answer.rows for at in row.points), default=None)
    return None if first is None else datetime.fromtimestamp(first, UTC)


def _firings(
    labels: Mapping[str, str], edges: Sequence[tuple[float, bool]]
) -> Iterator[PastFiring]:
    start = None
    for seconds, began in sorted(edges):
        at = datetime.fromtimestamp(seconds, UTC)
        if began:
            start = start or at
        elif start:
            yield PastFiring(labels, start, at)
            start = None
    if start:
        yield PastFiring(labels, start, None)


def _rules(data: Any) -> list[AlertingRule]:
    return [
        AlertingRule(
            rule["name"], rule["query"], rule.get("labels") or {}, rule.get("annotations") or {}
        )
        for group in data["groups"] or ()
        for rule in group["rules"] or ()
        if rule["type"] == "alerting"
    ]
