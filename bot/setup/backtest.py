"""The backtest: past alerts are sent to a bot that has a store of its own and a clock set back.

Intake, grouping, ranking and planning are the live bot's. Nothing that posts, pages, probes or
fixes is run, and the user's store is only read.
"""

import asyncio
import json
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial

from bot.app.bootstrap import store_for
from bot.app.context import Bot
from bot.app.worker import TaskHandler, Worker
from bot.catalogue.current import current_claims
from bot.catalogue.observed import record_observed_calls
from bot.incidents.evidence import BLAMEABLE_BEFORE, LONGEST_SERIES
from bot.incidents.grouping import group_alerts
from bot.incidents.intake import receive_alerts
from bot.incidents.investigation import Investigator
from bot.incidents.lifecycle import review_incident
from bot.settings import Settings
from bot.setup.scratch import scratch_bot
from graph.queries import changes, incidents, tasks
from graph.queries.alerts import without_texts
from graph.records.base import BadInput
from graph.records.catalogue import Catalogue
from graph.records.incidents import Event, IncidentState
from graph.records.signals import Alert
from graph.records.time import format_duration
from graph.records.work import TaskKind
from graph.store.connection import Store
from graph.text import count, secrets_in
from integrations.http import RequestFailed
from integrations.prometheus import Prometheus
from integrations.telemetry.alerting import (
    STEP,
    AlertingRule,
    PastFiring,
    alert_history,
    alerting_rules,
    expanded,
    first_data,
)
from integrations.telemetry.interface import Telemetry
from integrations.webhooks import Delivery
from playbooks.planning import plan

type BacktestProgress = Callable[[str, float], None]
"""Takes the name of a stage, and the share of it that is done."""

RANKERS = 3
CARD_AFTER = timedelta(minutes=5)
ONE_PAGE_WITHIN = timedelta(minutes=5)
"""Alertmanager's default `group_interval`."""
PATIENCE = timedelta(minutes=2)
"""Old samples are slower to read than fresh ones, and nobody waits for this card."""
_EMPTY = "The graph is empty. Fill it first: firstcause init --cluster, or firstcause init FOLDER"


@dataclass(frozen=True)
class PastIncident:
    shown: IncidentState
    """As its card shows it."""
    shown_at: datetime
    alerts: Sequence[Alert]
    """All that it came to hold."""
    ended_at: datetime | None
    pages_before: int
    pages_after: int


@dataclass(frozen=True)
class Backtest:
    since: datetime
    until: datetime
    catalogue: Catalogue
    incidents: Sequence[PastIncident]
    """Newest first."""
    set_aside: int
    """Firings that would have opened nothing: heartbeats, `info`, and places not watched."""
    notes: tuple[str, ...]

    @property
    def alerts(self) -> int:
        return sum(len(one.alerts) for one in self.incidents)

    @property
    def pages_before(self) -> int:
        return sum(one.pages_before for one in self.incidents)

    @property
    def pages_after(self) -> int:
        return sum(one.pages_after for one in self.incidents)

    @property
    def causes_found(self) -> int:
        return sum(bool(one.shown.causes) for one in self.incidents)


async def run_backtest(
    settings: Settings,
    environ: Mapping[str, str],
    since: datetime,
    until: datetime,
    progress: BacktestProgress = lambda stage, share: None,
) -> Backtest:
    """Replay the alerts of a period on today's graph. Raises BadInput and StoreDown."""
    if not (endpoint := settings.telemetry.prometheus):
        raise BadInput("No Prometheus is set. Give telemetry.prometheus.url: see docs/setup.md.")
    if not settings.graph_url and not settings.data.exists():
        raise BadInput(_EMPTY)
    async with AsyncExitStack() as stack:
        real = await stack.enter_async_context(store_for(settings))
        claims = await current_claims(real, settings)
        if not any(facts.services for facts in claims):
            raise BadInput(_EMPTY)

        async def past_bot() -> tuple[Bot, _PastClock]:
            clock = _PastClock(since)
            opening = scratch_bot(_for_the_past(settings), environ, claims, clock)
            return await stack.enter_async_context(opening), clock

        bot, clock = await past_bot()
        server = Prometheus(endpoint, bot.http, environ, "telemetry.prometheus")
        try:
            reading = partial(progress, "Reading alerts")
            history = await alert_history(server, since, until, endpoint.match, reading)
            began = await first_data(server, since, until)
        except RequestFailed as error:
            raise BadInput(f"Prometheus {error}. For what to do: firstcause doctor") from None
        rules: list[AlertingRule] = []
        with suppress(RequestFailed):  # They only add summaries and links, and not all serve them.
            rules = await alerting_rules(server)
        playback = _Playback(bot, clock, rules)
        await playback.play(history.firings, until, partial(progress, "Grouping"))
        grouped = await playback.results()
        # They share one reader of telemetry, so Prometheus is asked no more at once than live.
        rankers = [
            _PastRanker(*await past_bot(), bot.telemetry, real)
            for _ in range(min(RANKERS, math.ceil(len(grouped) / 4)))
        ]
        past = await _ranked(grouped, rankers, partial(progress, "Diagnosing"))
        notes = [f"Prometheus warns: {warning}" for warning in history.warnings]
        notes += [f"{key} failed: {why}" for key, why in (await tasks.failing(bot.store)).items()]
        catalogue = await bot.catalogue()
    began = min(filter(None, [began, *(one.start for one in history.firings[:1])]), default=None)
    if began and began - since > (until - since) / 20:
        notes.append(
            f"Prometheus's data covers only about the last {format_duration(until - began)}"
        )
    if not history.firings:
        notes.append(
            "Prometheus's ALERTS series shows no alert that began then. Rules that Grafana or "
            "another monitor evaluates leave nothing there"
        )
    if early := history.already_firing:
        notes.append(
            f"{count(early, 'alert was', 'alerts were')} firing before the period, and left out"
        )
    set_aside = len(history.firings) - sum(len(one.alerts) for one in past)
    return Backtest(since, until, catalogue, past, set_aside, tuple(notes))


def pages_without_grouping(alerts: Sequence[Alert]) -> int:
    """Count one page each time that a rule begins to fire for a service, however many pods."""
    last: dict[tuple[str, str | None], datetime] = {}
    pages = 0
    for alert in sorted(alerts, key=lambda alert: alert.started_at):
        key = alert.name, alert.service
        if key not in last or alert.started_at - last[key] >= ONE_PAGE_WITHIN:
            last[key] = alert.started_at
            pages += 1
    return pages


@dataclass
class _PastClock:
    now: datetime

    def __call__(self) -> datetime:
        return self.now


def _for_the_past(settings: Settings) -> Settings:
    """Turn off what would look at the present, and wait for what the past makes slow."""
    patience = max(settings.telemetry.patience, PATIENCE)
    changed = {
        "checks": {},
        "cluster_objects": False,
        "logs": settings.logs.model_copy(update={"kubernetes": False}),
        "telemetry": settings.telemetry.model_copy(update={"patience": patience}),
        # Alertmanager repeats what still fires, and here nothing does.
        "incidents": settings.incidents.model_copy(update={"stale_after": timedelta(days=36_500)}),
    }
    return settings.model_copy(update=changed)


class _Playback:
    """Delivers each alert at its time, and notes each incident once its evidence has had time."""

    def __init__(self, bot: Bot, clock: _PastClock, rules: Sequence[AlertingRule]) -> None:
        self._bot, self._clock = bot, clock
        self._rules: defaultdict[str, list[AlertingRule]] = defaultdict(list)
        for rule in rules:
            self._rules[rule.name].append(rule)
        handlers: dict[str, TaskHandler] = {
            TaskKind.GROUP: partial(group_alerts, bot, paced=False),
            TaskKind.REVIEW: partial(review_incident, bot),
            TaskKind.INVESTIGATE: self._ask_for_card,
        }
        self._worker = Worker(bot.store, clock, handlers)
        self._due: dict[str, datetime] = {}
        self._cards: dict[str, tuple[IncidentState, datetime]] = {}

    async def play(
        self, firings: Sequence[PastFiring], until: datetime, progress: Callable[[float], None]
    ) -> None:
        moments: defaultdict[datetime, list[PastFiring]] = defaultdict(list)
        for firing in firings:
            moments[firing.start].append(firing)
            if firing.end:
                moments[firing.end].append(firing)
                # The bot closes a quiet incident by itself, so it must be woken then.
                moments.setdefault(firing.end + self._bot.settings.incidents.close_after, [])
        times = sorted(at for at in moments if at <= until)
        for done, at in enumerate(times, 1):
            await self._take_cards(before=at)
            await self._take_cards_of_those_ending(moments[at], at)
            self._clock.now = at
            if moments[at]:
                body = json.dumps({"alerts": [self._entry(one, at) for one in moments[at]]})
                secrets = secrets_in(self._bot.environ)
                await receive_alerts(self._bot, secrets, Delivery(body.encode(), {}, at))
            await self._worker.drain()
            progress(done / len(times))
        await self._take_cards(before=until)
        for incident in list(self._due):
            await self._take_card(incident, until)

    async def results(self) -> list[PastIncident]:
        """Return the incidents that were not merged away, not yet ranked."""
        found, store = [], self._bot.store
        for incident, (shown, at) in self._cards.items():
            last = await incidents.load_state(store, incident)
            if last and not last.incident.merged_into:
                alerts = await without_texts(store, incident)
                events = await incidents.timeline(store, incident)
                # Those that were merged in had called someone by then.
                calls = sum(event.kind in ("opened", "reopened") for event in events)
                ended, pages = last.incident.quiet_since, pages_without_grouping(alerts)
                found.append(PastIncident(shown, at, alerts, ended, pages, calls))
        return found

    def _entry(self, firing: PastFiring, at: datetime) -> dict[str, object]:
        """Write an alert as Alertmanager would. `ALERTS` has no annotations, but its rule has."""
        fitting = (
            rule
            for rule in self._rules.get(firing.labels.get("alertname", ""), ())
            if expanded(rule.labels, firing.labels).items() <= firing.labels.items()
        )
        rule = next(fitting, None)
        return {
            "status": "firing" if firing.start == at else "resolved",
            "labels": firing.labels,
            "annotations": expanded(rule.annotations, firing.labels) if rule else {},
            "startsAt": firing.start.isoformat(),
            "endsAt": at.isoformat() if firing.end == at else None,
        }

    async def _ask_for_card(self, incident: str) -> None:
        self._due.setdefault(incident, self._clock() + CARD_AFTER)

    async def _take_cards(self, before: datetime) -> None:
        while self._due and (first := min(self._due.items(), key=lambda due: due[1]))[1] < before:
            await self._take_card(*first)

    async def _take_cards_of_those_ending(self, news: Sequence[PastFiring], at: datetime) -> None:
        """Take a card early if its last alerts are about to end, since the evidence then fades."""
        ending = {(one.labels.get("alertname"), one.start) for one in news if one.end == at}
        for incident in list(self._due) if ending else ():
            state = await incidents.load_state(self._bot.store, incident)
            if state and all((alert.name, alert.started_at) in ending for alert in state.firing):
                await self._take_card(incident, at - STEP)

    async def _take_card(self, incident: str, at: datetime) -> None:
        """Note the incident as of `at`, unless its card already has every alerting service."""
        del self._due[incident]
        state, earlier = (
            await incidents.load_state(self._bot.store, incident),
            self._cards.get(incident),
        )
        if state and not (earlier and set(state.services) <= set(earlier[0].services)):
            self._cards[incident] = state, max(at, self._clock())


class _PastRanker:
    """Ranks incidents, oldest first, on a store that never holds anything from their future."""

    def __init__(
        self, bot: Bot, clock: _PastClock, telemetry: Sequence[Telemetry], real: Store
    ) -> None:
        self._bot, self._clock, self._real = bot, clock, real
        self._changes_until = clock() - BLAMEABLE_BEFORE
        learn = partial(record_observed_calls, bot)
        self._investigator = Investigator(
            bot, telemetry, bot.deep_sources, bot.fixes.checker, None, (), learn, live=False
        )

    async def rank(self, one: PastIncident) -> PastIncident:
        bot, state = self._bot, one.shown
        self._clock.now = now = one.shown_at
        oldest = max(self._changes_until, now - LONGEST_SERIES - BLAMEABLE_BEFORE)
        for change in await changes.between(self._real, oldest, now):
            await changes.record(bot.store, change)
        self._changes_until = now
        opened = Event(at=now, kind="opened", text="")
        copy = await incidents.create(bot.store, dict(state.incident), state.alerts, opened)
        await self._investigator.investigate(copy)
        await plan(bot.fixes, copy)
        ranked = await incidents.load_state(bot.store, copy) or state
        await incidents.close(bot.store, ranked.incident, Event(at=now, kind="resolved", text=""))
        incident = ranked.incident.model_copy(
            update={"id": state.id, "number": state.incident.number}
        )
        shown = state.model_copy(
            update={"incident": incident, "investigation": ranked.investigation}
        )
        catalogue = await bot.catalogue()
        further = max(len({catalogue.team_of(cause.service) for cause in shown.causes}) - 1, 0)
        return replace(one, shown=shown, pages_after=one.pages_after + further)


async def _ranked(
    grouped: Sequence[PastIncident],
    rankers: Sequence[_PastRanker],
    progress: Callable[[float], None],
) -> list[PastIncident]:
    """Rank several at a time, so that one is worked out while another waits for its metrics."""
    oldest_first, done = sorted(grouped, key=lambda one: one.shown_at), list[PastIncident]()

    async def work(ranker: _PastRanker, share: Sequence[PastIncident]) -> None:
        for one in share:
            done.append(await ranker.rank(one))
            progress(len(done) / len(grouped))

    shares = (oldest_first[number :: len(rankers)] for number in range(len(rankers)))
    await asyncio.gather(*map(work, rankers, shares))
    return sorted(done, key=lambda one: -one.shown.incident.number)
