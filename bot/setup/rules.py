"""Checking Prometheus's alert rules: which would raise alerts that land on no service."""

import asyncio
import json
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from bot.app.context import Bot
from bot.setup.findings import DoctorFinding, ok, warning
from graph.records.alert_rules import is_about_node
from graph.records.places import WatchedPlaces
from graph.records.signals import Alert
from graph.text import count, format_list
from integrations.alerts.matching import match_service
from integrations.alerts.registry import read_alerts
from integrations.http import RequestFailed
from integrations.prometheus import Prometheus
from integrations.telemetry.alerting import AlertingRule, alerting_rules
from integrations.webhooks import Delivery

TIMEOUT = timedelta(seconds=30)
AT_ONCE = 4
MOST_SERIES = 300
_RAISED = "topk by (alertname) (20, last_over_time(ALERTS[7d]))"
_TEXT_OR_COMPARISON = re.compile(
    r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`)|(?:[<>]=?|[=!]=)(?!=|\s*(?:bool\b|["'`]))"""
)


async def check_rules(bot: Bot) -> AsyncIterator[DoctorFinding]:
    """Find the labels that each rule's alerts would have, and match them as the bot would."""
    watched = await bot.watched_places()
    if not (endpoint := bot.settings.telemetry.prometheus) or not watched.catalogue.services:
        return
    server = Prometheus(endpoint, bot.http, bot.environ, "telemetry.prometheus")
    try:
        rules = await alerting_rules(server)
    except RequestFailed as error:
        if error.status:  # Otherwise it is down, which the check of telemetry reports.
            yield ok("rules", f"Alert rules were not checked: Prometheus {error}.")
        return
    slots, tried, lost = asyncio.Semaphore(AT_ONCE), list[str](), set[str]()
    raised: defaultdict[str, list[Mapping[str, str]]] = defaultdict(list)

    async def series_of(query: str) -> list[Mapping[str, str]]:
        async with slots:
            with suppress(RequestFailed):
                return [row.labels for row in (await server.instant(query, bot.clock())).rows]
        return []

    async def trial(rule: AlertingRule) -> None:
        series = await series_of(f"topk({MOST_SERIES}, {without_thresholds(rule.query)})")
        # A ratio of errors has no series while nothing fails, but its past alerts have the labels.
        if series := series or raised[rule.name]:
            alerts = await asyncio.to_thread(_alerts, rule, series, watched, bot.clock())
            tried.append(rule.name)
            wanted = [one for one in alerts if bot.settings.alerts.admits(one)]
            if wanted and not any(one.service or is_about_node(one) for one in wanted):
                lost.add(rule.name)

    with suppress(TimeoutError):
        async with asyncio.timeout(TIMEOUT.total_seconds()):
            for labels in await series_of(_RAISED):
                raised[labels.get("alertname", "")].append(labels)
            await asyncio.gather(*map(trial, rules))
    untried = len(rules) - len(tried)
    rest = f" {untried:,} more gave no series to try." if untried else ""
    if names := tuple(sorted(lost)):
        yield warning(
            "rules",
            f"{count(len(names), 'alert rule')} would land on no service: {format_list(names)}."
            + rest,
            "Keep the service's label in each rule's `by (…)`, or give the rule the first line. "
            "To have no card for it, put the second in the settings.",
            names,
            (
                "labels: {service: SERVICE}",
                f"alerts: {json.dumps({'ignore': [{'alertname': name} for name in names]})}",
            ),
        )
    elif rules:
        text = f"Of {count(len(tried), 'alert rule')} tried, none would land on no service."
        yield ok("rules", text + rest)


def without_thresholds(query: str) -> str:
    """Make every comparison keep its series, so that a rule shows its labels while it is quiet."""
    return _TEXT_OR_COMPARISON.sub(lambda found: found[1] or f"{found[0]} bool", query)


def _alerts(
    rule: AlertingRule, series: Sequence[Mapping[str, str]], watched: WatchedPlaces, now: datetime
) -> list[Alert]:
    """Return the alerts that the bot would keep, each with its service."""
    body = json.dumps({"alerts": [{"labels": rule.labels_for(one)} for one in series]})
    sent = read_alerts(Delivery(body.encode(), {}, now))
    ours, _ = watched.sift(alert for alert in sent if not alert.inert)
    return [a.model_copy(update={"service": match_service(a, watched.catalogue)}) for a in ours]
