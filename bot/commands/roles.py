"""Commands that say who does what in an incident, and where it stands.

None of this gives authority: the approval rules read only the rota.
"""

import re
from collections.abc import Callable, Mapping
from datetime import timedelta

from bot.cards.card import say
from bot.chat.channels import on_call_for_team
from bot.chat.requests import CommandReply
from bot.commands.call import CommandError, Invocation, command, reply, take_duration
from bot.incidents.lifecycle import LONGEST_TITLE
from bot.incidents.reminders import lead_term
from graph.queries import incidents
from graph.records.catalogue import normalise_name
from graph.records.incidents import Event, Incident, IncidentState, Role
from graph.records.time import ago
from graph.records.work import SUMMONED, Transition
from graph.text import format_list, shorten

MOST_ROLES = 8
MOST_RESPONDERS = 30
LONGEST_NAME = 80
LONGEST_NOTE = 2000
PAGE_AGAIN_AFTER = timedelta(minutes=5)
_ROLE = re.compile(r"[^\W\d_][\w-]{0,23}")
_NOBODY = ("none", "nobody")
_PROMISE = re.compile(r"(?i)\b(?:next|another) update (?:is |due )*(?:with)?in ([^.;,]{1,30})")


@command("ack [incident]", "Say that you are on it", aliases=("acknowledge",))
async def acknowledge(call: Invocation) -> CommandReply:
    state = await call.open_state()

    def join(incident: Incident) -> Mapping[str, object] | None:
        return None if call.who in incident.on_it else _responding(call, incident)

    event = call.event("ack", f"{call.who} is on it.")
    return await _revise(call, state, join, event, unchanged=f"You are already on {state.id}.")


@command("lead [person] [incident]", "Lead the incident, or name who does", aliases=("commander",))
async def lead(call: Invocation) -> CommandReply:
    return await _give_lead(call, call.text)


@command("role name [person] [incident]", "Take a role such as comms, or name who has it")
async def role(call: Invocation) -> CommandReply:
    """Read `role NAME`, `role NAME PERSON` or `role NAME nobody`."""
    name, _, wanted = " ".join(call.words).partition(" ")
    if not _ROLE.fullmatch(name := name.lower().rstrip(":")):
        raise CommandError(f"Name the role in one word: {call.slash} role comms @someone")
    if name in ("lead", "commander"):
        return await _give_lead(call, wanted)
    state, given = await call.open_state(), []
    if wanted.lower() in _NOBODY:
        event = call.event("role", f"{call.who} left the role {name} empty.")
    else:
        holder, person = _holder(call, wanted, free_text=False)
        given = [Role(name=name, holder=holder, person=person)]
        text = f"{call.who} gave {holder}" if holder != call.who else f"{holder} took"
        event = call.event("role", f"{text} the role {name}.", mention=_to_tell(call, person))

    def assign(incident: Incident) -> Mapping[str, object] | None:
        roles = (*(one for one in incident.roles if one.name != name), *given)
        if len(roles) > MOST_ROLES:
            raise CommandError(
                f"{state.id} has {MOST_ROLES} roles. To end one: {call.slash} role NAME nobody"
            )
        same = set(roles) == set(incident.roles)
        return None if same else {"roles": roles, **_responding(call, incident)}

    unchanged = f"{given[0].holder} has that role already." if given else "Nobody has that role."
    return await _revise(call, state, assign, event, unchanged=unchanged)


@command("title text [incident]", "Rename the incident", aliases=("rename",))
async def title(call: Invocation) -> CommandReply:
    words = shorten(" ".join(_required(call, "title card payments fail").split()), LONGEST_TITLE)
    state = await call.state()
    event = call.event("title", f"{call.who} renamed it: {words}")
    return await record(call, state, {"title": words, "titled_by": call.who}, event)


@command("page team [reason] [incident]", "Call in a team's on-call")
async def page(call: Invocation) -> CommandReply:
    """Page a team, or the team that owns a service."""
    state = await call.open_state()
    if call.context.settings.shadow:
        raise CommandError("In shadow mode, I page nobody.")
    name, reason = _team_and_reason(call)
    team, people = call.catalogue.teams[name], await on_call_for_team(call.fixes, name, state.id)
    platforms = call.fixes.platforms
    reached = [one for one in people if platforms & call.catalogue.accounts_of(one).keys()]
    has_channel = any(map(team.channel_on, platforms))
    if not (reached or has_channel or team.routing_key_env):
        raise CommandError(f"Team {name} has no channel, and nobody on call whom I can reach.")
    for past in await incidents.timeline(call.store, state.id):
        recent = call.now - past.at < PAGE_AGAIN_AFTER
        if past.kind == SUMMONED and past.teams == (name,) and recent:
            raise CommandError(f"{past.by} paged team {name} {ago(past.at, call.now)}.")
    names = format_list([call.catalogue.name_of(person) for person in reached])
    text = f"{call.who} paged team {name} ({names or 'nobody on call can be reached in chat'})"
    text += f": {shorten(reason, 300)}" if reason else "."
    event = call.event(SUMMONED, text, direct=tuple(reached), teams=(name,))

    def summon(incident: Incident) -> Mapping[str, object]:
        teams = tuple(dict.fromkeys((*incident.summoned, name)))
        return {"summoned": teams, **_responding(call, incident)}

    return await _revise(call, state, summon, event)


@command("mitigated [text] [incident]", "Say that the harm has stopped; 'undo' takes it back")
async def mitigated(call: Invocation) -> CommandReply:
    state = await call.open_state()
    undo = call.text.lower() in ("undo", "no", "not", "not yet")
    how = None if undo else shorten(" ".join(call.prose.split()), 500) or None
    text = f"{call.who} says that {state.id} is {'not mitigated' if undo else 'mitigated'}"
    text += f": {how}" if how else "."
    event = call.event("unmitigated" if undo else "mitigated", text, in_main=True)

    def mark(incident: Incident) -> Mapping[str, object] | None:
        if undo:
            cleared = dict.fromkeys(("mitigated_at", "mitigated_by", "mitigation"))
            return cleared if incident.mitigated_at else None
        if incident.mitigated_at:
            return {"mitigation": how} if how else None
        values = {"mitigated_at": call.now, "mitigated_by": call.who, "mitigation": how}
        return values | _responding(call, incident)

    unchanged = f"{state.id} is {'not marked as mitigated' if undo else 'mitigated already'}."
    return await _revise(call, state, mark, event, unchanged=unchanged)


@command("note text [incident]", "Add a line to the timeline")
async def note(call: Invocation) -> CommandReply:
    words = _required(call, "note restarted the cache by hand")
    state = await call.state()
    return await record(call, state, {}, call.event("note", f"Note from {call.who}: {words}"))


@command("update text [incident]", "Post a status update, in the main channel too")
async def update(call: Invocation) -> CommandReply:
    words = _required(call, "update checkout is recovering; next update in 30 min")
    wait = promised_update(words) or call.context.settings.incidents.update_every
    event = call.event("update", f"Update from {call.who}: {words}", in_main=True)
    return await record(call, await call.state(), {"update_due": call.now + wait}, event)


def promised_update(text: str) -> timedelta | None:
    """Return the wait that an update promises, as in "next update in 15 min"."""
    try:
        return take_duration(found[1].split())[0] if (found := _PROMISE.search(text)) else None
    except CommandError:
        return None


async def record(
    call: Invocation, state: IncidentState, values: Mapping[str, object], event: Event
) -> CommandReply:
    """Store a responder's change with its event, and reply with the event's words."""
    return await _revise(call, state, lambda _: values, event)


async def _revise(
    call: Invocation,
    state: IncidentState,
    change: Callable[[Incident], Mapping[str, object] | None],
    event: Event,
    unchanged: str = "",
) -> CommandReply:
    tasks = call.store.after(Transition.RESPONSE_CHANGED, state.id)
    if not await incidents.revise(call.store, state.id, change, [event], tasks):
        return reply(unchanged)
    return CommandReply(say(f"{state.id}: {event.text}"), echoes=state.id)


async def _give_lead(call: Invocation, wanted: str) -> CommandReply:
    state = await call.open_state()
    if wanted.lower() in _NOBODY:
        event = call.event("lead", f"{call.who} left {state.id} without a lead.")
        return await record(call, state, {"lead": None, "lead_term": None}, event)
    name, person = _holder(call, wanted, free_text=True)
    text = f"{name} is leading." if name == call.who else f"{call.who} made {name} the lead."
    term = lead_term(call.catalogue, person, call.now) if person else None
    next_due = call.now + call.context.settings.incidents.update_every

    def appoint(incident: Incident) -> Mapping[str, object]:
        values = {"lead": name, "lead_term": term, "update_due": incident.update_due or next_due}
        return values | _responding(call, incident)

    event = call.event("lead", text, mention=_to_tell(call, person))
    return await _revise(call, state, appoint, event)


def _holder(call: Invocation, wanted: str, *, free_text: bool) -> tuple[str, str | None]:
    """Return the name of whoever is meant, and their id if they are in the catalogue."""
    if wanted.lower() in ("", "me"):
        return call.who, call.person
    person, name = call.person_for(wanted), shorten(call.name_for(wanted), LONGEST_NAME)
    if not person and (not call.can_name(wanted) if wanted.startswith("<@") else not free_text):
        raise CommandError(
            f"{name} is not in the catalogue. Mention them, or ask them to type it themselves."
        )
    return name, person


def _to_tell(call: Invocation, person: str | None) -> tuple[str, ...]:
    return (person,) if person and person != call.person else ()


def _responding(call: Invocation, incident: Incident) -> dict[str, object]:
    """Return the fields that count the asker among the responders."""
    return {
        "acknowledged_at": incident.acknowledged_at or call.now,
        "acknowledged_by": incident.acknowledged_by or call.who,
        "responders": tuple(dict.fromkeys((*incident.responders, call.who)))[-MOST_RESPONDERS:],
    }


def _team_and_reason(call: Invocation) -> tuple[str, str]:
    catalogue, words = call.catalogue, call.prose.split()
    teams = {normalise_name(team): team for team in catalogue.teams}
    for start in (0, 1) if words and words[0].lower() in ("team", "the") else (0,):
        for end in range(min(len(words), start + 4), start, -1):
            name = " ".join(words[start:end]).strip("@#:,")
            service = catalogue.service_named(name)
            if team := teams.get(normalise_name(name)) or (service and catalogue.team_of(service)):
                rest = words[end:]
                return team, " ".join(rest[bool(rest) and rest[0].lower() == "team" :])
    known = format_list(sorted(catalogue.teams), 10, last="or") or "there are none"
    raise CommandError(f"Name a team, or a service that has one: {known}.")


def _required(call: Invocation, example: str) -> str:
    if not call.text:
        raise CommandError(f"Add what you want to say. For example: {call.slash} {example}")
    return shorten(call.prose, LONGEST_NOTE)
