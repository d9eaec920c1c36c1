"""Tools that list, explain and rank incidents, and find similar past ones."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from bot.history.memories import fixes_that_worked
from bot.history.recall import RecallQuery, compare_memory, read_query, search
from bot.incidents.evidence import METRICS_TIMEOUT, case_for
from bot.reports.postmortem import describe_event
from bot.tenant import Tenant
from bot.tools.changes import ChangeView, touched_by
from bot.tools.context import ToolContext
from bot.tools.documents import DocumentView, search_documents
from bot.tools.health import readings_now
from bot.tools.tool import (
    DurationArgument,
    IncidentId,
    Limit,
    Node,
    OnlyService,
    Result,
    incident_in,
    lines,
    nodes,
    service_in,
)
from bot.views.incident import (
    ChangeLine,
    ClearedChangeView,
    IncidentView,
    SuspectView,
    change_line,
    cleared_changes,
    confirmed_mechanism,
    separate_faults,
    suspect_views,
)
from bot.views.phrases import change_words, heading, mechanism_label, phase
from graph.queries import incidents
from graph.queries.incidents import incident_ids
from graph.records.base import BadInput, Record
from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Cleared, Diagnosis, Mechanism
from graph.records.incidents import Incident, IncidentState
from graph.records.memory import Memory
from graph.records.signals import Alert, Change, tally
from graph.records.time import ago, format_duration
from graph.text import count, format_list

MOST_LISTED = 10
MOST_EVENTS = 60
MOST_REASONS = 4
MOST_MEASURED = 100


_QUESTION_WORDS = frozenset(
    """before ever happen happened incident incidents like one past previous see seen similar
    """.split()  # noqa: SIM905
)
_BEARINGS = {
    "reuse": "the same service and version, broken in the same way",
    "stale": "stale: the version has changed",
    "hypothesis": "the same service, broken in another way, so only a hypothesis",
    "lookalike": "its cause is not the present suspect",
}


class IncidentBrief(Record):
    id: str
    title: str
    status: str
    severity: str
    opened_at: datetime
    when: str
    services: tuple[str, ...]
    cause: str | None
    """Confirmed by a person."""
    cause_note: str | None
    mechanism: Mechanism | None
    """The confirmed cause's, as it was last ranked."""
    suspect: str | None
    """The ranking's first. Nobody has confirmed it."""
    fixed_by: tuple[str, ...]

    @classmethod
    def of(cls, state: IncidentState, now: datetime) -> "IncidentBrief":
        incident = state.incident
        same = {"id", "title", "status", "opened_at", "cause", "cause_note"}
        return cls(
            **incident.model_dump(include=same),
            severity=f"SEV{incident.severity}",
            when=ago(incident.opened_at, now),
            services=tuple(state.services),
            mechanism=confirmed_mechanism(state),
            suspect=state.suspects[0].service if state.suspects else None,
            fixed_by=tuple(proposal.summary for proposal in fixes_that_worked(state)),
        )

    def __str__(self) -> str:
        parts = [f"{self.id} · {self.severity} · {self.title} ({self.status}, began {self.when})"]
        if self.cause:
            how = f" ({mechanism_label(self.mechanism)})" if self.mechanism else ""
            parts.append(f"confirmed cause {self.cause}{how}")
        elif self.suspect:
            parts.append(f"suspected, not confirmed: {self.suspect}")
        parts += [f"note: {self.cause_note}"] if self.cause_note else []
        parts += [f"the fix was to {format_list(self.fixed_by)}"] if self.fixed_by else []
        return "; ".join(parts)


class Incidents(Result):
    incidents: tuple[IncidentBrief, ...]


class BlamedChange(ChangeView, ChangeLine):
    pass


class RankedSuspect(SuspectView):
    explains: int
    """How many of the alerts it accounts for."""
    changes: tuple[BlamedChange, ...]


class Ranking(Result):
    incident: str | None
    verdict: str
    alerts: int
    suspects: tuple[RankedSuspect, ...]
    cleared: tuple[Cleared, ...]
    cleared_changes: tuple[ClearedChangeView, ...]
    next_checks: tuple[str, ...]


class Happening(Record):
    at: datetime
    when: str
    kind: str
    text: str
    by: str | None


class Explanation(Result):
    incident: IncidentView
    cause_note: str | None
    timeline: tuple[Happening, ...]


class Similar(Result):
    incidents: tuple[IncidentBrief, ...]
    postmortems: tuple[DocumentView, ...]


async def list_incidents(
    tenant: Tenant,
    status: Annotated[Literal["open", "resolved", "all"], Field(description="Which.")] = "all",
    service: OnlyService = None,
    since: Annotated[
        DurationArgument | None, Field(description="Opened within this long, like 7d.")
    ] = None,
    limit: Limit = 10,
) -> Incidents:
    """Incidents, newest first, each with its confirmed cause or else its first suspect. A service's
    incidents are those that it alerted in, caused, or is first suspect of, and the open ones in
    which it is any suspect."""
    now = tenant.clock()
    name = service_in(await tenant.catalogue(), service) if service else None
    statuses = ["open", "resolved"] if status == "all" else [status]
    start = None if since is None else now - since
    ids = await incidents_involving(tenant, statuses, [name] if name else None, start)
    found = await briefs(tenant, ids[:limit])
    scope = (f" involving {name}" if name else "") + (
        "" if since is None else f" in the last {format_duration(since)}"
    )
    noun = "incident" if status == "all" else f"{status} incident"
    said = found[:MOST_LISTED]
    return Incidents(
        summary=lines(
            f"{count(len(ids), noun)}{scope}:" if ids else f"There is no {noun}{scope}.",
            *(f"• {brief}" for brief in said),
            f"And {len(ids) - len(said):,} older." if len(ids) > len(said) else None,
        ),
        incidents=found,
        cut=len(ids) > limit,
        touched=touched_in(found, name),
    )


async def incidents_involving(
    tenant: Tenant,
    statuses: Sequence[str],
    services: Sequence[str] | None,
    start: datetime | None = None,
) -> list[str]:
    """Return ids, newest first. While an incident is open, each of its suspects is involved."""
    found = await incident_ids(tenant.store, statuses, services, start)
    if not services or "open" not in statuses:
        return found
    named, involved = set(services), set(found)
    for state in await incidents.load_states(tenant.store, ["open"]):
        if any(suspect.service in named for suspect in state.suspects):
            involved.add(state.id)
    return [
        one for one in await incident_ids(tenant.store, statuses, None, start) if one in involved
    ]


async def rank_suspects(
    context: ToolContext,
    incident: IncidentId = None,
    service: Annotated[
        str | None,
        Field(max_length=300, description="Or a service that is said to be failing now."),
    ] = None,
) -> Ranking:
    """The likeliest causes, best first, each with its path and evidence. For an incident this is
    the ranking on its card. For a service it is that of its open incident, or else a new ranking
    that supposes the service is failing."""
    catalogue, now = await context.catalogue(), context.clock()
    name = service_in(catalogue, service) if service and not incident else None
    if name:
        incident = next(iter(await incident_ids(context.store, ["open"], [name])), None)
    supposed = name if not incident else None
    state = (
        _hypothetical_incident(supposed, now) if supposed else await incident_in(context, incident)
    )
    if state.investigation:
        diagnosis = state.investigation.diagnosis
        lead = f"{state.id}, as ranked {ago(state.investigation.at, now)}:"
    elif state.is_open:
        # Imported here, so that the other tools start without numpy.
        from graph.ranking.ranker import rank

        near = list(catalogue.topology.below(*state.services))[:MOST_MEASURED]
        services = [catalogue.services[one] for one in near if one in catalogue.services]
        readings = await readings_now(context, services)
        case = await case_for(context, context.fixes.checker, state, readings)
        diagnosis, lead = await asyncio.to_thread(rank, case), f"{state.id}, as ranked just now:"
        if (sources := context.deep_sources).kinds:
            deep = await sources.read(context, case, diagnosis, METRICS_TIMEOUT)
            diagnosis = await asyncio.to_thread(rank, deep.added_to(case))
    else:
        raise BadInput(f"{state.id} was closed before it was ranked.")
    if supposed:
        lead = f"No incident is open on {supposed}. Supposing that it began to fail just now:"
    views = suspect_views(diagnosis.suspects, catalogue)
    suspects = [
        RankedSuspect(
            **dict(view) | {"changes": tuple(_blamed(c, catalogue, now) for c in one.changes)},
            explains=state.tally_of(one.explains),
        )
        for view, one in zip(views, diagnosis.suspects, strict=True)
    ]
    return Ranking(
        summary=lines(lead, *_findings(diagnosis, catalogue), _confirmed(state.incident)),
        incident=None if supposed else state.id,
        verdict=diagnosis.verdict,
        alerts=tally(state.alerts),
        suspects=tuple(suspects),
        cleared=diagnosis.cleared,
        cleared_changes=cleared_changes(diagnosis, catalogue),
        next_checks=diagnosis.next_checks,
        touched=_touched(state, diagnosis, catalogue),
    )


async def explain_incident(tenant: Tenant, incident: IncidentId = None) -> Explanation:
    """All about one incident: its alerts, suspects and evidence, fixes and who decided them, its
    confirmed cause if there is one, and its timeline."""
    state, catalogue, now = (
        await incident_in(tenant, incident),
        await tenant.catalogue(),
        tenant.clock(),
    )
    events, facts = await incidents.timeline(tenant.store, state.id), state.incident
    long = len(events) > MOST_EVENTS
    events = [*events[: MOST_EVENTS // 2], *events[-MOST_EVENTS // 2 :]] if long else events
    diagnosis = state.investigation.diagnosis if state.investigation else None
    lasted = (
        f", and lasted {format_duration(facts.resolved_at - facts.opened_at)}"
        if facts.resolved_at
        else ""
    )
    on = f" on {format_list(state.services, 8)}" if state.services else ""
    fixes = [
        f"Fix: {p.summary} ({p.state.replace('_', ' ')}"
        + (f", decided by {catalogue.name_of(p.decided_by)})." if p.decided_by else ").")
        for p in state.proposals[-3:]
    ]
    people = [facts.lead, *(p.decided_by for p in state.proposals), *(e.by for e in events)]
    found = _touched(state, diagnosis, catalogue) + nodes(
        proposal=[proposal.id for proposal in state.proposals],
        person=[catalogue.person_named(who) or who for who in people if who],
    )
    return Explanation(
        summary=lines(
            f"{heading(state)} ({phase(state)})",
            f"It began {ago(facts.opened_at, now)}{lasted}, "
            f"with {count(tally(state.alerts), 'alert')}{on}.",
            _confirmed(facts),
            *(_findings(diagnosis, catalogue) if diagnosis else ["It has not been ranked."]),
            *fixes,
            "The middle of its timeline is left out." if long else None,
        ),
        incident=IncidentView.of(state, catalogue),
        cause_note=facts.cause_note,
        timeline=tuple(
            Happening(
                at=e.at,
                when=ago(e.at, now),
                kind=e.kind,
                text=describe_event(e, catalogue),
                by=e.by,
            )
            for e in events
        ),
        cut=long,
        touched=tuple(dict.fromkeys(found)),
    )


async def find_similar_incidents(
    context: ToolContext,
    text: Annotated[str, Field(max_length=4000, description="The symptoms, in words.")] = "",
    incident: IncidentId = None,
    service: OnlyService = None,
    limit: Limit = 5,
) -> Similar:
    """Resolved incidents and imported postmortems that resemble a description or an incident,
    with their confirmed causes and fixes. It compares words, so a match is only a lead."""
    name = service_in(await context.catalogue(), service) if service else None
    situation = RecallQuery(f"{_search_terms(text)} {name or ''}")
    if incident or not (text or name):
        state = await incident_in(context, incident)
        own = await read_query(context.store, state, state.suspects)
        situation = replace(own, text=f"{situation.text} {own.text}")
    scored = await search(context.store, situation, context.embedder, name)
    if not text and situation.services:
        scored = [(m, score) for m, score in scored if _in_common(m, situation)]
    memories = {m.incident: m for m, score in scored if score >= scored[0][1] / 2}
    # What nobody explained is no memory, but it did happen to the service.
    unexplained = await incident_ids(context.store, ["resolved"], [name]) if name else []
    ids = [one for one in {**memories, **dict.fromkeys(unexplained)} if one != situation.incident]
    found = await briefs(context, ids[:limit])
    written = await search_documents(
        context, situation.text.strip() or text, "postmortem", name, limit
    )
    return Similar(
        summary=lines(
            "These read alike, which does not prove the same cause:"
            if found or written.documents
            else "No past incident or postmortem reads like this.",
            *(f"• {brief}{_learnt(memories.get(brief.id), situation)}" for brief in found),
            *(f"• Postmortem: {document}" for document in written.documents),
            f"And at least {len(ids) - limit:,} more incidents." if len(ids) > limit else None,
        ),
        incidents=found,
        postmortems=written.documents,
        cut=len(ids) > limit,
        touched=touched_in(found, name)
        + nodes(
            incident=[situation.incident], document=[document.id for document in written.documents]
        ),
    )


async def briefs(tenant: Tenant, ids: Sequence[str]) -> tuple[IncidentBrief, ...]:
    found = [await incidents.load_state(tenant.store, one) for one in ids]
    return tuple(IncidentBrief.of(state, tenant.clock()) for state in found if state)


def touched_in(some: Sequence[IncidentBrief], service: str | None = None) -> tuple[Node, ...]:
    return nodes(
        incident=[brief.id for brief in some],
        service=[service, *(name for b in some for name in (b.cause, b.suspect, *b.services))],
    )


def _hypothetical_incident(service: str, now: datetime) -> IncidentState:
    """Make an incident that is never stored, with someone's word as its one alert."""
    alert = Alert(
        id="asked", fingerprint="", source="person", name="Asked", started_at=now, service=service
    )
    incident = Incident(id="", number=0, title="", severity=4, opened_at=now)
    return IncidentState(incident=incident, alerts=(alert,))


def _confirmed(incident: Incident) -> str | None:
    known = [part for part in (incident.cause, incident.cause_note) if part]
    return f"Confirmed cause: {' · '.join(known)}" if known else None


def _blamed(change: Change, catalogue: Catalogue, now: datetime) -> BlamedChange:
    line, facts = change_line(change, catalogue), ChangeView.of(change, catalogue, now)
    return BlamedChange(**dict(line) | dict(facts))


def _findings(diagnosis: Diagnosis, catalogue: Catalogue) -> list[str]:
    suspects = suspect_views(diagnosis.suspects, catalogue)
    said = [] if diagnosis.verdict == "cause_found" else ["Not enough evidence to name a cause."]
    said += filter(None, [separate_faults(suspects)])
    for one in (one for one in suspects if one.prominence != "hidden"):
        how = f"{mechanism_label(one.mechanism)}, " if one.mechanism and one.cause else ""
        said.append(f"{one.rank}. {one.name}: {one.headline} ({how}{one.strength} evidence)")
        if one.prominence == "full":
            said += [f"   {one.route}"] if one.route else []
            said += [f"   • {reason}" for reason in one.evidence[:MOST_REASONS]]
            said += [f"   • against: {reason}" for reason in one.against[:MOST_REASONS]]
            said += [f"   • new pods: {change}" for change in one.differences[:MOST_REASONS]]
            said += [f"   • example trace: {one.trace_url or one.trace}"] if one.trace else []
    for cleared in cleared_changes(diagnosis, catalogue)[:3]:
        said.append(f"Not the cause: {cleared.change}: {cleared.why}")
    if diagnosis.off_path:
        said.append(
            f"Not on any known path: {format_list([*map(change_words, diagnosis.off_path)], 3)}"
        )
    return said + [f"Check next: {check}" for check in diagnosis.next_checks[:2]]


def _touched(
    state: IncidentState, diagnosis: Diagnosis | None, catalogue: Catalogue
) -> tuple[Node, ...]:
    names, blamed = [state.incident.cause, *state.services], []
    if diagnosis:
        names += [name for one in diagnosis.suspects for name in (one.service, *one.path)]
        names += [one.service for one in diagnosis.cleared]
        blamed = [*(c for one in diagnosis.suspects for c in one.changes), *diagnosis.off_path]
        blamed += [one.change for one in diagnosis.cleared_changes]
    found = nodes(incident=[state.id], service=names) + touched_by(blamed, catalogue)
    return tuple(dict.fromkeys(found))


def _search_terms(text: str) -> str:
    """Drop the words that only ask the question."""
    return " ".join(
        word for word in text.split() if word.strip("?.,!").casefold() not in _QUESTION_WORDS
    )


def _in_common(memory: Memory, situation: RecallQuery) -> bool:
    """Say whether they share a service or an alert, since any two incidents share a few words."""
    return bool(
        {*memory.services} & {*situation.services} or {*memory.alerts} & {*situation.alerts}
    )


def _learnt(memory: Memory | None, situation: RecallQuery) -> str:
    if not memory:
        return ""
    said = [_BEARINGS[compare_memory(memory, situation).bearing]] if situation.leading else []
    said += [f"did not help: {fix.summary}" for fix in memory.failed]
    said += [f"lesson: {memory.lesson}"] if memory.lesson else []
    return "".join(f" · {each}" for each in said)
