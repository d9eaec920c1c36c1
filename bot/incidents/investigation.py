"""The ranking of an incident's suspects, redone as evidence arrives and kept from flapping."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from itertools import pairwise
from typing import NamedTuple
from uuid import uuid4

from bot.history.recall import recall
from bot.incidents.deep_evidence import DeepEvidence, DeepSources, EarlierReadings
from bot.incidents.evidence import case_for, read_telemetry
from bot.incidents.replay import keep_case
from bot.tenant import Tenant
from graph.queries import chat, incidents, investigations, tasks
from graph.ranking.ranker import rank
from graph.records.diagnosis import Diagnosis, Suspect
from graph.records.incidents import Challenge, Event, IncidentState, Investigation
from graph.records.services import Dependency
from graph.records.work import Task, TaskKind, Transition
from graph.text import format_list
from integrations.embeddings import Embedder
from integrations.telemetry.interface import Readings, Telemetry
from integrations.traces.calls import calls_among
from playbooks.checks import Checker

CLEAR_LEAD = 1.2
"""A rival's score, as a multiple of the first suspect's."""
LONGEST_CHALLENGE = timedelta(minutes=2)
"""After this a second lead counts even if the telemetry has brought no newer sample."""


FIRST_CARD_SECONDS = 0.05
"""How long the first card waits for telemetry. A slower source refines it afterwards."""
SLOWEST_REFRESH = timedelta(minutes=5)
REFRESH_FOR = timedelta(hours=6)
MOST_REMEMBERED = 10
"""Incidents whose earlier readings are held in memory."""
READINGS_AT_ONCE = 3
"""Incidents whose traces, logs and cluster objects are being read. A storm's others queue."""

_NO_DEEP_EVIDENCE = DeepEvidence()


@dataclass(frozen=True)
class Investigator:
    """Gathers an incident's evidence, ranks its suspects and saves the result for the card."""

    tenant: Tenant
    telemetry: Sequence[Telemetry]
    deep_sources: DeepSources
    checker: Checker
    embedder: Embedder | None
    platforms: Collection[str]
    record_calls: Callable[[Collection[Dependency]], Awaitable[None]]
    """Adds to the graph the calls that traces showed."""
    live: bool = True
    """False where nobody waits for the card: no early ranking is saved, and no case is kept."""
    _earlier: dict[str, EarlierReadings] = field(default_factory=dict, init=False, repr=False)
    _turns: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(READINGS_AT_ONCE), init=False, repr=False
    )

    async def investigate(self, incident: str) -> datetime | None:
        """Rank an incident's suspects, and return when to look at the measurements again."""
        state = await incidents.load_state(self.tenant.store, incident)
        if not state or not _needs_ranking(state):
            self._earlier.pop(incident, None)
            return None
        state, readings = await self._measure(state)
        deep = DeepEvidence()
        if self.deep_sources.kinds and _needs_ranking(state):
            if (read := await self._read_deep(state, readings)) is None:
                return self.tenant.clock() + self.tenant.settings.health.interval
            deep, state = read, await self._reloaded(state)
        if _needs_ranking(state) and (await self._rank(state, readings, deep)).challenge:
            return self.tenant.clock() + self.tenant.settings.health.interval
        now = self.tenant.clock()
        age = now - state.incident.opened_at
        if age > REFRESH_FOR or not (readings.series or readings.gaps or self.deep_sources.kinds):
            self._earlier.pop(incident, None)
            return None
        return now + min(max(age / 3, self.tenant.settings.health.interval), SLOWEST_REFRESH)

    async def _measure(self, state: IncidentState) -> tuple[IncidentState, Readings]:
        """Read the metrics. If they are slow to come, the first card goes out without them."""
        if not self.live:
            return state, await read_telemetry(self.tenant, self.telemetry, state)
        awaited = ["metrics", *self.deep_sources.kinds]
        if not state.investigation and self.tenant.settings.telemetry.prometheus:
            # Reading Prometheus takes the event loop's time, so the first card goes out first.
            await self._rank(state, Readings(), awaited=awaited)
            await asyncio.sleep(FIRST_CARD_SECONDS)
            state = await self._reloaded(state)
        measuring = asyncio.create_task(read_telemetry(self.tenant, self.telemetry, state))
        try:
            if not (await asyncio.wait([measuring], timeout=FIRST_CARD_SECONDS))[0]:
                if not state.investigation:
                    await self._rank(state, Readings(), awaited=awaited)
                await measuring
                state = await self._reloaded(state)
            return state, measuring.result()
        finally:
            measuring.cancel()

    async def _read_deep(self, state: IncidentState, readings: Readings) -> DeepEvidence | None:
        """Read spans, logs and cluster objects. A first ranking shows the metrics meanwhile.

        Return None if the incident's turn did not come. Its last ranking then stands.
        """
        last = state.investigation
        if self.live and (not last or last.provisional):
            last = await self._rank(state, readings, awaited=self.deep_sources.kinds)
            await asyncio.sleep(FIRST_CARD_SECONDS)
        earlier = self._earlier[state.id] = self._earlier.pop(state.id, EarlierReadings())
        if len(self._earlier) > MOST_REMEMBERED:
            del self._earlier[next(iter(self._earlier))]
        settings, question = self.tenant.settings, (state.services, state.incident.rechecks)
        # Each alert of a storm asks for a ranking, and the stores are not asked that often.
        if recent := earlier.answer_to(question, self.tenant.clock() - settings.health.interval):
            return recent
        patience = settings.telemetry.patience
        try:
            # A longer wait would hold a worker that another incident's first card needs.
            async with asyncio.timeout(patience.total_seconds() if self.live else None):
                await self._turns.acquire()
        except TimeoutError:
            return None
        try:
            case = await case_for(self.tenant, self.checker, state, readings)
            lead = last.diagnosis if last else await asyncio.to_thread(rank, case)
            deep = await self.deep_sources.read(self.tenant, case, lead, patience, earlier)
        finally:
            self._turns.release()
        earlier.answered = question, case.now, deep
        return deep

    async def _reloaded(self, state: IncidentState) -> IncidentState:
        return await incidents.load_state(self.tenant.store, state.id) or state

    async def _rank(
        self,
        state: IncidentState,
        readings: Readings,
        deep: DeepEvidence = _NO_DEEP_EVIDENCE,
        awaited: Sequence[str] = (),
    ) -> Investigation:
        """Rank and save. While some evidence is `awaited`, nobody is to act on the result."""
        store = self.tenant.store
        case = deep.added_to(await case_for(self.tenant, self.checker, state, readings))
        gaps = (*readings.gaps, *deep.gaps)
        gaps += (f"{format_list(awaited)} are on their way",) if awaited else ()
        steadied = partial(
            stabilise_ranking,
            state=state,
            measured_at=readings.newest,
            now=case.now,
            interval=self.tenant.settings.health.interval,
        )
        fresh = await asyncio.to_thread(rank, case)
        diagnosis, challenge = steadied(fresh)
        recalled = await recall(store, self.embedder, state, diagnosis)
        precedents = frozenset(r.cause for r in recalled if r.cause and r.bearing == "reuse")
        if any(b.service in precedents and b.ties_with(a) for a, b in pairwise(fresh.suspects)):
            case = replace(case, precedents=precedents)
            fresh = await asyncio.to_thread(rank, case)
            diagnosis, challenge = steadied(fresh)
        if awaited:
            diagnosis = _provisional(diagnosis, shallow=bool(self.deep_sources.kinds))
        if last := state.investigation:
            diagnosis = _still_observed(diagnosis, last.diagnosis)
        same = last is not None and _fingerprint(last.diagnosis) == _fingerprint(diagnosis)
        investigation = Investigation(
            id=last.id if last and same else uuid4().hex,
            at=self.tenant.clock(),
            diagnosis=diagnosis,
            rechecks=state.incident.rechecks,
            measured_at=readings.newest,
            measured=bool(readings.series or deep.spans or (last and last.measured)),
            provisional=bool(awaited),
            challenge=challenge,
            gaps=gaps,
            recalled=recalled,
        )
        events = []
        if (text := _first_suspect(diagnosis)) and not (last and _leads_alike(last, diagnosis)):
            events.append(Event(at=investigation.at, kind="ranked", text=text))
        # The first card does not wait for `show` to pass the word on.
        cards = [] if last else [chat.sync(platform, state.id) for platform in self.platforms]
        await investigations.save_investigation(store, state.id, investigation, events, cards)
        if self.checker.checks:
            await tasks.enqueue(store, Task(kind=TaskKind.CHECK, subject=state.id))
        if self.live:
            await keep_case(store, state, case, fresh, gaps)
        known = case.catalogue.services
        if fresh.observed and (
            calls := await asyncio.to_thread(calls_among, case.spans, fresh.observed, known)
        ):
            await self.record_calls(calls)
        return investigation


async def revisit_open_incidents(tenant: Tenant, _: str = "") -> None:
    """Have every open incident looked at again, after a deploy, import, freeze or shift."""
    work = [Task(kind=TaskKind.REGISTER_CHECKS)]
    for state in await incidents.load_states(tenant.store, ["open"]):
        work += tenant.store.after(Transition.INCIDENT_STALE, state.id)
        for proposal in state.proposals_in("proposed", "unknown"):
            work += tenant.store.after(Transition.FIX_WAITING, proposal.id)
    await tasks.enqueue(tenant.store, *work)


def _needs_ranking(state: IncidentState) -> bool:
    """Return whether to rank. Once things are mending the evidence fades, so the last stands."""
    last = state.investigation
    if not state.is_open:
        return False
    if not last or last.provisional or last.rechecks != state.incident.rechecks:
        return True
    return bool(state.firing) and not state.fix_stands and not state.fixes_under_way


def _provisional(diagnosis: Diagnosis, *, shallow: bool) -> Diagnosis:
    """Mark no suspect as a cause, so that no fix is offered before all the evidence is in.

    A `shallow` ranking may be overturned by what metrics cannot show, so none in it is strong.
    """
    suspects = [
        one.model_copy(
            update={
                "cause": False,
                "strength": "moderate" if shallow and one.strength == "strong" else one.strength,
            }
        )
        for one in diagnosis.suspects
    ]
    return diagnosis.model_copy(update={"suspects": tuple(suspects)})


def _still_observed(diagnosis: Diagnosis, last: Diagnosis) -> Diagnosis:
    """Go on marking a link as observed once the graph has learnt it, while it is on a path."""
    links = {link for suspect in diagnosis.suspects for link in pairwise(suspect.path)}
    kept = (link for link in last.observed if link in links or link[::-1] in links)
    observed = tuple(dict.fromkeys((*diagnosis.observed, *kept)))
    return diagnosis.model_copy(update={"observed": observed})


def _first_suspect(diagnosis: Diagnosis) -> str | None:
    for top in diagnosis.suspects[:1]:
        return f"The first suspect is {top.service}: {top.headline} ({top.strength} evidence)."
    return None


def _leads_alike(last: Investigation, diagnosis: Diagnosis) -> bool:
    """Return whether the timeline has already said what leads this ranking."""
    if last.provisional and _first_suspect(last.diagnosis) == _first_suspect(diagnosis):
        return True
    return _fingerprint(last.diagnosis)[:1] == _fingerprint(diagnosis)[:1]


def _fingerprint(diagnosis: Diagnosis) -> list[tuple[object, ...]]:
    return [
        (
            suspect.service,
            suspect.strength,
            suspect.cause,
            suspect.mechanism,
            [change.id for change in suspect.changes],
        )
        for suspect in diagnosis.suspects[:3]
    ]


class StableRanking(NamedTuple):
    diagnosis: Diagnosis
    challenge: Challenge | None = None


def stabilise_ranking(
    fresh: Diagnosis,
    state: IncidentState,
    measured_at: datetime | None,
    now: datetime,
    interval: timedelta,
) -> StableRanking:
    """Return the ranking to show, given the one just made from samples up to `measured_at`."""
    last = state.investigation
    if not last or not state.suspects or not fresh.suspects or _starts_afresh(state):
        return StableRanking(fresh)
    was, rival = state.suspects[0], fresh.suspects[0]
    first = next((one for one in fresh.suspects if one.service == was.service), None)
    if first is None or first is rival:
        return StableRanking(fresh)
    if first.cause and was.cause:
        # Two faults. Which is listed first means nothing, and a swap would withdraw a fix.
        return StableRanking(_led_by(first, fresh))
    if rival.service in (cause.service for cause in state.causes):
        return StableRanking(fresh)
    if rival.cause and _has_kept_its_evidence(was, first):
        # Only a leader is judged a cause, so second place alone says nothing against it.
        first = first.model_copy(update={"cause": True, "strength": "moderate"})
    challenge = None
    if rival.score >= CLEAR_LEAD * first.score or (rival.cause and not first.cause):
        challenge = Challenge(service=rival.service, at=now, measured_at=measured_at or now)
        if (earlier := last.challenge) and earlier.service == rival.service:
            # Two rankings of the same samples are one lead.
            newer = challenge.measured_at - earlier.measured_at >= interval / 2
            if newer or now - earlier.at >= LONGEST_CHALLENGE:
                return StableRanking(fresh)
            challenge = earlier
    strength = "weak" if rival.strength == "weak" else "moderate"
    waiting = rival.model_copy(update={"cause": False, "strength": strength})
    held = fresh.model_copy(update={"suspects": (waiting, *fresh.suspects[1:])})
    return StableRanking(_led_by(first, held), challenge)


def _starts_afresh(state: IncidentState) -> bool:
    """Return whether the last ranking no longer holds the new one back.

    That is after a responder's word, a fix's outcome, or a ranking that awaited evidence. With no
    measurements there is no noise.
    """
    last = state.investigation
    if not last or last.provisional or not last.measured:
        return True
    if last.rechecks != state.incident.rechecks:
        return True
    judged = state.proposals_in("recovered", "not_recovered", "cannot_verify")
    return any(proposal.ended_at and proposal.ended_at >= last.at for proposal in judged)


def _has_kept_its_evidence(was: Suspect, now: Suspect) -> bool:
    return (
        was.cause
        and was.mechanism == now.mechanism
        and {change.id for change in was.changes} == {change.id for change in now.changes}
        and set(was.symptoms) <= set(now.symptoms)
    )


def _led_by(first: Suspect, diagnosis: Diagnosis) -> Diagnosis:
    suspects = (first, *(one for one in diagnosis.suspects if one.service != first.service))
    found = any(one.cause for one in suspects)
    return diagnosis.model_copy(
        update={
            "suspects": suspects,
            "verdict": "cause_found" if found else "insufficient_evidence",
            "cleared": tuple(one for one in diagnosis.cleared if one.service != first.service),
        }
    )
