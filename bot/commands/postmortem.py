"""Commands that show and correct a postmortem, and keep its follow-ups."""

import re
from dataclasses import replace
from datetime import date

from bot.cards.card import Block, Bold, Card, Link, say, section
from bot.cards.postmortem import postmortem_cards
from bot.chat.requests import CommandReply
from bot.commands.call import CommandError, Invocation, command, incident_id, reply
from bot.commands.incident import resolve_with_cause
from bot.history.impact import measure_impact
from bot.history.todos import local_date, take_deadline
from bot.reports.postmortem import (
    TIMELINE,
    PostmortemFacts,
    correction_hint,
    draft_postmortem,
    follow_up_line,
    postmortem_facts,
    todo_card,
)
from graph.queries import incidents, postmortems
from graph.records.incidents import Event, IncidentState
from graph.records.memory import FollowUp
from graph.text import count, shorten

LONGEST_LINE = 300
MOST_LISTED = 25
_NUMBER = re.compile(r"(?:(\S+)\.|#)?([0-9]{1,6})")
_TODO = re.compile(r"(?i)(?:(\S+)\.)?(t[0-9a-f]{5}|all)")
_CLOSING = ("done", "close")


@command("postmortem [incident]", "Show an incident's postmortem", reads_only=True)
async def show_postmortem(call: Invocation) -> CommandReply:
    if await call.meant():
        state = await call.state()
    elif last := await incidents.load_states(call.store, ["resolved"], limit=1):
        state = last[0]
    else:
        raise CommandError("No incident has been resolved yet.")
    if state.is_open:
        await measure_impact(call.context, call.context.telemetry, state)
    facts = await _facts(call, state)
    whole = draft_postmortem(facts)
    # A reply is one message, so the longest chapter is left to its own command.
    brief = replace(whole, chapters=[c for c in whole.chapters if c.heading != TIMELINE])
    footer = f"{call.slash} timeline {state.id} · {correction_hint(call.context, state.id)}"
    blocks = [block for card in postmortem_cards(brief, footer) for block in card.blocks]
    if url := facts.postmortem.issue_url:
        blocks.append(section((Link("The issue on GitHub", url),), small=True))
    return CommandReply(Card(tuple(blocks), whole.title))


@command("cause [incident] [service] [cause]", "Confirm or correct the cause")
async def correct_cause(call: Invocation) -> CommandReply:
    state = await call.meant_state("cause INC-7 SERVICE: WHAT HAPPENED")
    if state.is_open:
        raise CommandError(
            f"{state.id} is still open. To end it and give its cause: "
            f"{call.slash} resolve {state.id} SERVICE: WHAT HAPPENED"
        )
    return await resolve_with_cause(call, replacing=True)


@command("lesson [incident] [text]", "Say in a line what to remember")
async def set_lesson(call: Invocation) -> CommandReply:
    state = await call.meant_state("lesson INC-7 ONE LINE")
    if not (lesson := _one_line(call.prose)):
        kept = (await postmortems.postmortem(call.store, state.id)).lesson
        how = f"{call.slash} lesson {state.id} ONE LINE"
        return reply(f"The lesson of {state.id}: {kept}" if kept else f"There is none. Say: {how}")
    event = call.event("lesson", f"{call.who} set the lesson of {state.id}: {lesson}")
    await postmortems.set_lesson(call.store, state.id, lesson, event)
    return CommandReply(say(event.text), echoes=state.id)


@command(
    "followup [incident] [text]",
    "List, or: add WHAT @WHO by WHEN, assign N @WHO, due N WHEN, done N, accept all",
    aliases=("followups", "follow-up", "follow-ups", "todo"),
)
async def follow_up(call: Invocation) -> CommandReply:
    """List follow-ups, add one, change one, or accept or drop one that was proposed."""
    verb, *words = call.words or ["list"]
    verb = verb.lower()
    if verb == "list" and not words:
        return await _list(call)
    # "Drop all old tables" is something to do, and "drop all" is not.
    decides = verb == "accept" or (verb == "drop" and len(words) < 2)
    if decides and (not words or _TODO.fullmatch(words[0])):
        return await decide_todo(verb, replace(call, value=" ".join(words)))
    # "Close the old pool" is something to do, and "close 2" is not.
    if verb in (*_CLOSING, "assign", "due", "reopen") and (
        len(words) < 2 or _NUMBER.fullmatch(words[0])
    ):
        return await _change(call, verb, words)
    if verb == "add" and words and (named := incident_id(words[0])):
        return await _add(replace(call, named=named), words[1:])
    return await _add(call, words if verb == "add" else call.words)


async def decide_todo(verb: str, call: Invocation) -> CommandReply:
    """Accept or drop the to-do that the value names, or all. An owner and a date may follow."""
    name, _, terms = call.value.partition(" ")
    if not (found := _TODO.fullmatch(name)) or (found[1] and not incident_id(found[1])):
        raise CommandError(f"Which one? To see those proposed: {call.slash} followup INC-7")
    named = incident_id(found[1]) if found[1] else call.named
    state = await replace(call, named=named).meant_state(f"followup INC-7 {verb} {found[2]}")
    due, who = _deadline(call, terms)
    owner, said = _person(call, who) if who else None, []
    for todo in (await _facts(call, state)).todos:
        if found[2].lower() not in ("all", todo.key):
            continue
        if verb == "drop":
            # The event outlasts the message, so it holds none of its words.
            event = call.event("follow_up", f"{call.who} dropped a to-do.", in_thread=False)
            if await postmortems.drop_todo(call.store, state.id, todo.key, event):
                said.append(f"Dropped: {todo.text}")
        elif added := await _store(
            call, state, todo.text, owner or todo.owner, due or todo.due, todo.key
        ):
            said.append(added)
    if not said:
        raise CommandError(
            "Nothing like that is proposed here: it was decided already, or its message is gone."
        )
    return CommandReply(Card((section(*said),)))


async def _add(call: Invocation, words: list[str]) -> CommandReply:
    state, owner = await call.meant_state("followup INC-7 add WHAT @WHO by WHEN"), None
    due, rest = _deadline(call, " ".join(words))
    words = rest.split()
    for end in (-1, 0):
        if not owner and words and words[end].startswith(("@", "<@")):
            owner = _person(call, words.pop(end).rstrip(".,:"))
    if not (text := _one_line(replace(call, text=" ".join(words)).prose.rstrip(","))):
        raise CommandError(
            f"Say what is to be done: {call.slash} followup {state.id} add WHAT @WHO by WHEN"
        )
    return reply(await _store(call, state, text, owner, due))


async def _store(
    call: Invocation,
    state: IncidentState,
    text: str,
    owner: str | None,
    due: date | None,
    todo: str | None = None,
) -> str:
    """Add a follow-up and say so. It says nothing if someone has just decided that `todo`."""
    terms = f" for {call.catalogue.name_of(owner)}" if owner else ""
    terms += f", due {due:%a %Y-%m-%d}" if due else ""
    event = _follow_up_event(call, f"added a follow-up{terms}: {text}", owner)
    values = {"text": text, "owner": owner, "due": due}
    added = await postmortems.add_follow_up(call.store, state.id, values, event, todo)
    return f"Added {follow_up_line(added, call.catalogue)}" if added else ""


async def _change(call: Invocation, verb: str, words: list[str]) -> CommandReply:
    state, item = await _find(call, verb, words[0] if words else "")
    values: dict[str, object] = {"closed_at": call.now if verb in _CLOSING else None}
    did, owner = "closed" if verb in _CLOSING else "reopened", None
    if verb == "assign":
        due, who = _deadline(call, " ".join(words[1:]))
        owner = _person(call, who or "me")
        values = {"owner": owner, "due": due or item.due}
        did = f"gave {call.catalogue.name_of(owner)}"
    elif verb == "due":
        due = _due(call, " ".join(words[1:]))
        values, did = (
            {"due": due},
            f"set {due:%a %Y-%m-%d} as the date of" if due else "took the date off",
        )
    elif bool(item.closed_at) == (verb in _CLOSING):
        raise CommandError(f"{item.id} is {'done' if item.closed_at else 'open'} already.")
    event = _follow_up_event(call, f"{did} follow-up {item.id}: {item.text}", owner)
    await postmortems.change_follow_up(call.store, state.id, item, values, event)
    return CommandReply(say(event.text), echoes=state.id)


async def _find(call: Invocation, verb: str, word: str) -> tuple[IncidentState, FollowUp]:
    found = _NUMBER.fullmatch(word)
    named = incident_id(found[1]) if found and found[1] else None
    if not found or (found[1] and not named):
        raise CommandError(f"Which follow-up? For example: {call.slash} followup {verb} INC-7.1")
    state = await replace(call, named=named or call.named).meant_state(f"followup {verb} INC-7.1")
    wanted = f"{named or state.id}.{int(found[2])}"
    for item in await postmortems.follow_ups(call.store, state.id):
        if item.id == wanted:
            return state, item
    raise CommandError(f"There is no {wanted}. To see them: {call.slash} followup {state.id}")


async def _list(call: Invocation) -> CommandReply:
    proposed: tuple[Block, ...] = ()
    if await call.meant():
        facts = await _facts(call, state := await call.state())
        title, items = f"Follow-ups of {state.id}", facts.follow_ups
        if facts.todos:
            card = todo_card(call.context, state.id, facts.todos, call.catalogue)
            proposed = (section((Bold("Proposed"),)), *card.blocks)
    else:
        title, items = "Open follow-ups", await postmortems.open_follow_ups(call.store)
    today = local_date(call.context, call.now)
    items = sorted(items, key=lambda item: not item.is_overdue(today))
    lines = [f"• {follow_up_line(item, call.catalogue, today)}" for item in items[:MOST_LISTED]]
    if len(items) > MOST_LISTED:
        lines.append(f"And {count(len(items) - MOST_LISTED, 'more', 'more')}.")
    how = f"{call.slash} followup add WHAT @WHO by WHEN · assign INC-7.1 @WHO · done INC-7.1"
    return CommandReply(
        Card((section(*lines or ["There are none."]), section(how, small=True), *proposed), title)
    )


async def _facts(call: Invocation, state: IncidentState) -> PostmortemFacts:
    place, actor = call.request.place, call.request.actor
    return await postmortem_facts(call.context, state, channel=place.channel, guest=actor.guest)


def _deadline(call: Invocation, text: str) -> tuple[date | None, str]:
    try:
        return take_deadline(text, local_date(call.context, call.now))
    except ValueError:
        raise CommandError(f"The calendar has no such day: {shorten(text, 80)}") from None


def _due(call: Invocation, words: str) -> date | None:
    due, rest = _deadline(call, f"due {words}")
    if rest and words.lower() != "none":
        raise CommandError("Give a date such as Friday, 15 Jan, 2027-01-15 or in 2 weeks, or none.")
    return due


def _person(call: Invocation, word: str) -> str:
    if person := call.person if word.lower().lstrip("@") == "me" else call.person_for(word):
        return person
    raise CommandError(
        f"I do not know {shorten(call.name_for(word), 80)}. Add them to the catalogue."
    )


def _follow_up_event(call: Invocation, did: str, owner: str | None) -> Event:
    direct = (owner,) if owner and owner != call.person else ()
    return call.event("follow_up", f"{call.who} {did}", direct=direct)


def _one_line(text: str) -> str:
    if len(line := " ".join(text.split())) > LONGEST_LINE:
        raise CommandError(f"That is {len(line):,} characters. Keep it to {LONGEST_LINE}.")
    return line
