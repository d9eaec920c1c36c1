"""Reminds an incident's lead to post an update, and to hand over when their shift ends."""

from datetime import datetime

from bot.tenant import Tenant
from graph.queries import incidents
from graph.records.base import digest
from graph.records.catalogue import Catalogue
from graph.records.incidents import Event, LeadTerm
from graph.records.people import Shift
from graph.text import format_list


async def remind_lead(tenant: Tenant, incident_id: str) -> datetime | None:
    """Send each reminder that is due, once. Return when the next may be."""
    state = await incidents.load_state(tenant.store, incident_id)
    if not state or not state.is_open or not state.incident.lead:
        return None
    incident, term = state.incident, state.incident.lead_term
    catalogue, now, slash = await tenant.catalogue(), tenant.clock(), f"/{tenant.settings.command}"
    due: dict[str, str] = {}
    later = []
    if incident.update_due and incident.update_due > now:
        later.append(incident.update_due)
    elif incident.update_due:
        text = f"A status update is due. Post one with: {slash} update TEXT"
        due[digest(incident.id, "update", incident.update_due, incident.lead)] = text
    if term and term.team:
        shifts = [one for one in catalogue.on_call(term.team, now) if one.level <= term.level]
        if held := [one for one in shifts if one.person == term.person]:
            later += filter(None, (_end_of(shift, now) for shift in held))
        elif term.team in catalogue.teams and not catalogue.teams[term.team].unread_levels:
            names = format_list([catalogue.name_of(shift.person) for shift in shifts])
            text = f"Your shift for team {term.team} has ended, and you still lead {incident.id}."
            text += f" On call now: {names}." if names else ""
            due[digest(incident.id, "shift", term)] = f"{text} To hand over: {slash} lead @someone"
    events = [
        Event(
            id=key,
            at=now,
            kind="reminder",
            text=text if term else f"{incident.lead}: {text}",
            in_thread=True,
            mention=(term.person,) if term else (),
        )
        for key, text in due.items()
    ]
    said = {one.id for one in await incidents.timeline(tenant.store, incident.id)} if due else ()
    if new := [event for event in events if event.id not in said]:
        await incidents.update(tenant.store, incident.id, {}, new)
    return min(later, default=None)


def lead_term(catalogue: Catalogue, person: str, now: datetime) -> LeadTerm:
    """Begin a person's term as lead, noting the most direct shift that they hold."""
    held = [shift for shift in catalogue.shifts if shift.person == person and shift.covers(now)]
    if not held:
        return LeadTerm(person=person, since=now)
    shift = min(held, key=lambda one: (one.level, one.team))
    return LeadTerm(person=person, since=now, team=shift.team, level=shift.level)


def _end_of(shift: Shift, now: datetime) -> datetime | None:
    ends = [shift.end]
    if shift.turn and shift.start:
        ends.append(shift.turn.handover(shift.start, shift.turn.number(shift.start, now) + 1))
    return min(filter(None, ends), default=None)
