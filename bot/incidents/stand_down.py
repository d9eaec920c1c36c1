"""Tells whoever was paged that they are no longer needed, where they were paged.

The timeline says who was paged and who has stood down since, so each is told once.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Literal, NamedTuple

from bot.tenant import Tenant
from graph.queries import chat, incidents
from graph.queries.investigations import history
from graph.records.base import digest
from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Suspect
from graph.records.incidents import Event, IncidentState
from graph.records.proposals import Proposal
from graph.records.work import PAGE_KINDS, STAND_DOWN

SETTLE = timedelta(minutes=2)
"""How long a suspect or a fix must stay away."""
SETTLE_QUIET = timedelta(minutes=15)
"""The same for a fix that went with its alerts, since alerts flap slowly."""
SETTLE_FLAPPING = timedelta(hours=1)
"""The same for an incident that closes by itself, and has come back from that before."""
TOO_LATE = timedelta(hours=6)
RANKINGS_READ = 30


class Recipient(NamedTuple):
    kind: Literal["person", "team"]
    name: str


class Release(NamedTuple):
    """Why someone is no longer needed, and from when that may be said."""

    text: str
    due: datetime
    proposal: str | None = None


async def stand_down(tenant: Tenant, incident: str) -> datetime | None:
    """Stand down everyone whose reason to be paged has gone. Return when to look again."""
    store, now = tenant.store, tenant.clock()
    state = await incidents.load_state(store, incident)
    if not state or state.incident.merged_into:
        return None
    if not (state.incident.told or state.incident.summoned or state.proposals):
        return None
    if now - (state.incident.resolved_at or now) > TOO_LATE:
        return None
    catalogue, timeline = await tenant.catalogue(), await incidents.timeline(store, incident)
    if (closed := state.incident.resolved_at) and not state.incident.resolved_by:
        flapped = any(event.kind == "reopened" and not event.by for event in timeline)
        if flapped and now < closed + SETTLE_FLAPPING:
            return closed + SETTLE_FLAPPING
    duties = _Duties(state, catalogue, await _cleared_teams(tenant, state, catalogue), now)
    due: dict[tuple[str, str | None], dict[Recipient, str]] = defaultdict(dict)
    later = [at for at in duties.cleared.values() if at > now]
    for who, pages in standing_pages(timeline).items():
        if not (release := duties.release(who, pages)):
            continue
        if release.due > now:
            later.append(release.due)
        else:
            due[release.text, release.proposal][who] = pages[-1].id
    events = [
        Event(
            id=digest(STAND_DOWN, proposal, sorted(released.items())),
            at=now,
            kind=STAND_DOWN,
            text=text,
            proposal=proposal,
            direct=tuple(who.name for who in released if who.kind == "person"),
            teams=tuple(who.name for who in released if who.kind == "team"),
        )
        for (text, proposal), released in due.items()
    ]
    cleared = {team for team, at in duties.cleared.items() if at <= now}
    untold = [team for team in state.incident.told if team in cleared or not state.is_open]
    if events or untold:
        await chat.record_stand_down(store, state.incident, events, untold)
    return min(later, default=None)


def standing_pages(timeline: Sequence[Event]) -> dict[Recipient, list[Event]]:
    """Return the pages that each person and team has had, and not been stood down from."""
    pages: dict[Recipient, list[Event]] = defaultdict(list)
    for event in timeline:
        people = (Recipient("person", name) for name in event.direct)
        for who in (*people, *(Recipient("team", name) for name in event.teams)):
            if event.kind in PAGE_KINDS:
                pages[who].append(event)
            elif event.kind == STAND_DOWN:
                pages[who] = [one for one in pages[who] if event.proposal and not one.proposal]
    return {who: standing for who, standing in pages.items() if standing}


def settles_at(state: IncidentState, withdrawn: Proposal) -> datetime:
    """Return when a withdrawn fix has stayed away for long enough to say so."""
    ended = withdrawn.ended_at or withdrawn.created_at
    fired_on = any(alert.started_at <= ended for alert in state.firing)
    return ended + (SETTLE if fired_on else SETTLE_QUIET)


@dataclass(frozen=True)
class _Duties:
    state: IncidentState
    catalogue: Catalogue
    cleared: Mapping[str, datetime]
    now: datetime

    def release(self, who: Recipient, pages: Sequence[Event]) -> Release | None:
        """Return why these pages no longer hold, or None while they do."""
        state, asked = self.state, {page.proposal for page in pages}
        fixes = sorted((p for p in state.proposals if p.id in asked), key=lambda p: p.created_at)
        for waiting in state.proposals_in("proposed", "unknown"):
            if waiting.id in asked or (who.kind == "person" and who.name in waiting.deciders):
                return None
        if not state.is_open:
            by_them = state.incident.resolved_by == self.catalogue.name_of(who.name)
            if who.kind == "person" and by_them:
                return None
            return Release(f"Stand down: {state.id} is resolved.", self.now)
        teams = {team for page in pages for team in page.teams} | {fix.team for fix in fixes}
        if teams and teams <= self.cleared.keys() and not any(map(self._under_way, fixes)):
            text = (
                f"Stand down: your team no longer owns a suspect. "
                f"The first suspect is now {state.suspects[0].service}."
            )
            return Release(text, max(self.cleared[team] for team in teams))
        return self._from_decision(who.name, fixes[-1]) if fixes else None

    def _under_way(self, fix: Proposal) -> bool:
        return fix in self.state.fixes_under_way

    def _from_decision(self, person: str, fix: Proposal) -> Release | None:
        lead = "No decision is needed from you now"
        if fix.state == "superseded":
            text = f"{lead}. Withdrawn: {fix.summary}, because {fix.outcome}."
            return Release(text, settles_at(self.state, fix), fix.id)
        if not fix.decided_by or person in (fix.decided_by, *(a.person for a in fix.approvals)):
            return None
        verb = "rejected" if fix.state == "rejected" else "approved"
        text = f"{lead}. {self.catalogue.name_of(fix.decided_by)} {verb}: {fix.summary}."
        return Release(text, self.now, fix.id)


async def _cleared_teams(
    tenant: Tenant, state: IncidentState, catalogue: Catalogue
) -> dict[str, datetime]:
    """Return the paged teams that own no suspect now, with when that will have lasted."""

    def owners(suspects: Sequence[Suspect]) -> set[str | None]:
        return {catalogue.team_of(s.service) for n, s in enumerate(suspects) if s.cause or not n}

    gone = set(state.incident.told)
    # A fix can belong to another team than its suspect does, as a flag can.
    gone |= {p.team for p in state.proposals if p.team == catalogue.team_of(p.suspect or "")}
    gone -= owners(state.suspects) | {*state.incident.summoned}
    if not (gone and state.is_open and state.suspects):
        return {}
    rankings = await history(tenant.store, state.id, RANKINGS_READ)
    left = dict.fromkeys(gone, rankings[0][0] if rankings else state.incident.opened_at)
    for (_, ranking), (replaced_at, _) in pairwise(rankings):
        left |= dict.fromkeys(gone & owners(ranking.diagnosis.suspects), replaced_at)
    return {team: at + SETTLE for team, at in left.items()}
