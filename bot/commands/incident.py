"""Commands that open, work on, reshape and end an incident, and mute its alerts."""

import re
from collections.abc import Container, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from difflib import get_close_matches
from uuid import uuid4

from bot.assistant.plain.parser import LONGEST_PARSED, find_names
from bot.cards.card import Block, Button, Buttons, Card, Form, FormField, say, section
from bot.cards.fixes import LONGEST_LABEL
from bot.chat.channels import cards_can_move
from bot.chat.requests import CommandReply
from bot.commands import hints
from bot.commands.call import (
    CommandError,
    Invocation,
    command,
    did_you_mean,
    incident_id,
    reply,
    take_duration,
)
from bot.commands.roles import record
from bot.history.memories import fixes_that_worked
from bot.incidents.grouping import wait_for_grouping
from bot.incidents.lifecycle import LONGEST_TITLE, severity_of, title_for
from bot.views.incident import MOST_DETAILED, suspect_views
from graph.queries import alerts, chat, incidents
from graph.records.base import digest
from graph.records.incidents import IncidentState, Mute
from graph.records.signals import Alert, tally
from graph.records.time import format_duration
from graph.records.work import CardPlacement, Transition
from graph.text import count, format_list, shorten

_OTHER_CAUSE = "-"
_NO_FIX = "none"
MOST_FIXES_ASKED = 4
CAUSE_FORM_WAIT = timedelta(minutes=5)
DEFAULT_MUTE = timedelta(hours=1)
LONGEST_MUTE = timedelta(days=30)


@command(
    "open [service] [title]",
    "Open an incident; start with 'here' to use this channel",
    aliases=("new", "start", "declare", "create"),
)
async def open_incident(call: Invocation) -> CommandReply:
    """Open an incident from `open [here] [SERVICE] [TITLE]`, or offer a form."""
    words = call.prose.split()
    if not words:
        return _open_form(call)
    if len(words) == 1 and (meant := incident_id(words[0])):
        raise CommandError(f"To open {meant} again: {call.slash} reopen {meant}")
    here = words[0].lower() == "here"
    words = words[here:]
    service = call.catalogue.service_named(words[0].rstrip(":,")) if words else None
    near = call.catalogue.services_like(words[0]) if words and not service else []
    if near and len(words) == 1:
        call.service(words[0])
    title = " ".join(words[bool(service) :])
    service = service or _service_named_in(title, call)
    opened = await _open(call, service, title, here)
    return reply(
        opened + (f" It names no known service.{did_you_mean(near)}" if not service else "")
    )


async def open_from_form(call: Invocation) -> CommandReply:
    name, title = call.answers.get("service", "").strip(), call.answers.get("title", "")
    # A form cannot be shown again with its text, so a mistyped service must not refuse it.
    known = call.catalogue.service_named(name)
    service = known or _service_named_in(title, call)
    # A submitted form may not say which channel it was opened in, so its value does.
    there = replace(
        call, request=replace(call.request, place=replace(call.request.place, channel=call.value))
    )
    opened = await _open(there, service, title, call.answers.get("where") == "here")
    if name and not known:
        near = did_you_mean(call.catalogue.services_like(name))
        opened += f" I know no service called {shorten(name, 80)}.{near}"
    return reply(opened)


@command("here [incident]", "Make this channel an incident's channel", aliases=("adopt",))
async def adopt_channel(call: Invocation) -> CommandReply:
    state, platform = await call.open_state(), call.request.actor.platform
    await _require_free_channel(call, unless=state.id)
    await chat.update_placement(
        call.store,
        CardPlacement(incident=state.id, platform=platform),
        {"adopt": call.request.place.channel},
        [chat.sync(platform, state.id)],
    )
    return reply(f"The card of {state.id} is moving to this channel.")


@command(
    "resolve [incident] [service] [cause]",
    "End it, and say what the real cause was",
    aliases=("close", "done", "resolved"),
)
async def resolve(call: Invocation) -> CommandReply:
    """Resolve the incident at once, and ask for its cause if none was given."""
    return await resolve_with_cause(call, replacing=False)


async def resolve_with_cause(call: Invocation, *, replacing: bool) -> CommandReply:
    """Read `SERVICE`, `SERVICE: WHAT HAPPENED` or free text, which confirms no service.

    Free text keeps a service that was confirmed earlier, unless it is `replacing` the cause.
    """
    # Or an alert that came before this, but is grouped after it, would open another incident.
    await wait_for_grouping(call.context)
    state, words = await call.state(), call.prose.split()
    if words:
        named = _cause_named(words[0].rstrip(":,"), state, call)
        if len(words) == 1 and not named and call.catalogue.services_like(words[0]):
            call.service(words[0])
        if named and (len(words) == 1 or words[0].endswith(":")):
            return await _close(call, state, named, " ".join(words[1:]))
        kept = None if replacing or named else state.incident.cause
        return await _close(
            call, state, kept, " ".join(words), perhaps=named or state.incident.cause
        )
    due = call.now + CAUSE_FORM_WAIT
    done = await _store_cause(call, state, None, "", due) + " " if state.is_open else ""
    suspects = suspect_views(state.suspects, call.catalogue)[:MOST_DETAILED]
    offer = f" The suspects were {format_list([s.service for s in suspects])}." if suspects else ""
    how = f"{call.slash} resolve {state.id} SERVICE: WHAT HAPPENED"
    ask = f"{done}What was the real cause?{offer} Say: {how}"
    # By name, not by rank: a last ranking may land while the form is open.
    choices = [(digest(s.service), shorten(f"{s.name}: {s.headline}", 75)) for s in suspects]
    fields = (
        FormField(
            "suspect",
            "What was the real cause?",
            choices=(*choices, (_OTHER_CAUSE, "Something else, or not known")),
        ),
        FormField("service", "If it was another service, which?"),
        FormField("note", "What happened, in a line?"),
    )
    which = (
        [FormField("fix", "Which fix cured it?", choices=ran)] if (ran := _fixes_run(state)) else []
    )
    form = Form(f"{state.id} is resolved", "cause", state.id, (*fields, *which))
    return CommandReply(say(ask), form)


async def confirm_cause(call: Invocation) -> CommandReply:
    state, other = await call.state(), call.answers.get("service", "").strip()
    cause = call.service(other) if other else _chosen(call.answers.get("suspect", ""), state, call)
    note = " ".join(call.answers.get("note", "").split())
    if state.is_open:
        raise CommandError(f"{state.id} has been reopened meanwhile.")
    fix = call.answers.get("fix", "")
    if fix in dict(_fixes_run(state)):
        due = state.incident.cause_due  # The postmortem waits for the second write too.
        said = [await _store_cause(call, state, cause, note, due), " "] if cause or note else []
        return reply(*said, await _store_fix(call, state, fix))
    if not cause and not note:
        write = call.store.after(Transition.POSTMORTEM_DUE, state.id)
        await incidents.update(call.store, state.id, {"cause_due": None}, [], write, status=None)
        return reply(f"The cause of {state.id} stays unconfirmed.")
    return await _close(call, state, cause, note)


async def confirm_service(call: Invocation) -> CommandReply:
    """Answer "was this service the cause?". The button holds the incident and the service."""
    state, choice = await _resolved_with_choice(call)
    if not (cause := _chosen(choice, state, call)):
        raise CommandError("That service is no longer known.")
    return await _close(call, state, cause, state.incident.cause_note or "")


async def confirm_fix(call: Invocation) -> CommandReply:
    """Answer "which fix cured it?". The button holds the incident and the proposal."""
    state, choice = await _resolved_with_choice(call)
    if choice not in dict(_fixes_run(state)):
        raise CommandError(f"That fix was not run in {state.id}.")
    return CommandReply(say(await _store_fix(call, state, choice)), echoes=state.id)


@command("reopen [incident]", "Open a resolved incident again")
async def reopen(call: Invocation) -> CommandReply:
    state = await call.meant_state("reopen INC-7")
    event = call.event("reopened", f"{call.who} reopened {state.id}.")
    if not await incidents.reopen(call.store, state.id, event):
        raise CommandError(f"{state.id} is open already.")
    return reply(event.text)


@command("merge incident [into]", "Bring another incident into this one")
async def merge(call: Invocation) -> CommandReply:
    """Merge two incidents: `merge OTHER` into this one, or `merge ONE into OTHER` anywhere."""
    typed = [incident_id(word) or incident_id(f"#{word}") for word in call.words]
    named = [call.named, *typed, await call.here()]
    ids = list(dict.fromkeys(filter(None, named)))
    if len(ids) < 2:
        raise CommandError(f"Name two incidents: {call.slash} merge INC-8 into INC-7")
    absorbed, into = await call.incident(ids[0]), await call.incident(ids[1])
    if call.named is None and call.words[0].lower() == "into":
        absorbed, into = into, absorbed
    event = call.event("merged", f"{call.who} merged {absorbed.id} into {into.id}.")
    if not await incidents.merge(call.store, absorbed.id, into.id, event):
        raise CommandError("Only two different, open incidents can be merged.")
    return reply(event.text)


@command("split service [incident]", "Move a service's alerts to a new incident")
async def split(call: Invocation) -> CommandReply:
    state = await call.open_state()
    asked = [call.service(word) for word in call.text.replace(",", " ").split() if word != "and"]
    services = [service for service in state.services if service in asked]
    leaving = [alert for alert in state.alerts if alert.service in services]
    if not leaving or len(leaving) == len(state.alerts):
        names = format_list(state.services, 10) or "there are none"
        raise CommandError(f"Name some, not all, of the services alerting in {state.id}: {names}.")
    draft = {
        "title": title_for(leaving, call.catalogue),
        "severity": severity_of(leaving, call.catalogue),
        "opened_at": call.now,
        "pinned": True,
    }
    event = call.event("opened", f"{call.who} split this from {state.id}.")
    new = await incidents.create(call.store, draft, leaving, event, split_from=state.id)
    told = call.event("split", f"{call.who} moved the alerts on {format_list(services)} to {new}.")
    await incidents.update(call.store, state.id, {}, [told])
    return reply(told.text)


@command("severity level [incident]", "Set the severity, from 1 (worst) to 4", aliases=("sev",))
async def severity(call: Invocation) -> CommandReply:
    state = await call.open_state()
    found = re.fullmatch(r"(?i)(?:sev|s|p)?[ -]?([1-4])", call.text)
    if not found:
        raise CommandError(f"Give a severity from 1 (worst) to 4: {call.slash} severity 2")
    event = call.event("severity", f"{call.who} set the severity to SEV{found[1]}.")
    return await record(call, state, {"severity": int(found[1]), "severity_by": call.who}, event)


@command(
    "recheck [service] [incident]",
    "Rank again; name a service to make it a suspect again",
    aliases=("rerank",),
)
async def recheck(call: Invocation) -> CommandReply:
    """Rank again. `recheck SERVICE` also takes back ruling it out."""
    state = await call.open_state()
    back = call.service(call.text) if call.text else None
    if back and back not in state.incident.ruled_out:
        raise CommandError(f"Nobody has ruled out {back}. To rank again: {call.slash} recheck")
    text = f"{call.who} asked for a new ranking" + (
        f", with {back} a suspect again." if back else "."
    )
    await incidents.recheck(
        call.store, state.id, call.event("recheck", text, in_thread=bool(back)), back=back
    )
    return reply(f"Ranking {state.id} again. The card will follow.")


@command("not service [reason] [incident]", "Rule a suspect out")
async def rule_out(call: Invocation) -> CommandReply:
    state = await call.open_state()
    if not call.words:
        raise CommandError(f"Name the service: {call.slash} not SERVICE [because…]")
    name, _, reason = " ".join(call.prose.split()).partition(" ")
    suspects = [suspect.service for suspect in state.suspects]
    service = name if name in suspects else call.service(name.rstrip(":,"))
    text = f"{call.who} ruled out {service}" + (f": {shorten(reason, 300)}" if reason else ".")
    if named := [one for one in state.incident.hints if one.service == service and not one.caller]:
        await hints.withdraw(call, state, named, call.who)
    await incidents.recheck(call.store, state.id, call.event("ruled_out", text), out=service)
    return reply(f"Ruled out {service} for {state.id}. To undo: {call.slash} recheck {service}")


@command(
    "mute [alert] [duration] [incident]",
    "Silence an alert, or this incident's alerts, for a time",
    aliases=("silence", "snooze"),
)
async def mute(call: Invocation) -> CommandReply:
    """Mute one alert, as in `mute ALERT on SERVICE 2h`, or else all of this incident's."""
    known = {name.casefold(): name for name in await alerts.alert_names(call.store)}
    # An alert may be called "Errors over 5m".
    length, words = (
        (None, call.words) if call.text.casefold() in known else take_duration(call.words)
    )
    length = DEFAULT_MUTE if length is None else length
    if not timedelta(0) < length <= LONGEST_MUTE:
        raise CommandError(f"A mute lasts from 1 s to {format_duration(LONGEST_MUTE)}.")
    if words:
        name, service = _alert_and_service(call, words, known)
        if name.casefold() not in known:
            near = [known[found] for found in get_close_matches(name.casefold()[:100], known, 2)]
            hint = (
                did_you_mean(near) or f" Lately: {format_list(list(known.values()), 8) or 'none'}."
            )
            raise CommandError(f"No alert called {shorten(name, 80)} has fired.{hint}")
        wanted = [(known[name.casefold()], service)]
    elif not (wanted := await _alerts_of(call)):
        raise CommandError(f"Name the alert: {call.slash} mute ALERT [on SERVICE] [2h]")
    mutes = [Mute(alert=n, service=on, until=call.now + length, by=call.who) for n, on in wanted]
    return await _save_mutes(
        call, mutes, f"{call.who} muted {_describe_mutes(mutes)} for {format_duration(length)}."
    )


@command("unmute [alert] [incident]", "End a mute, or list them")
async def unmute(call: Invocation) -> CommandReply:
    """End the mute of one alert, or else of this incident's. Elsewhere, list the mutes."""
    active = await alerts.mutes(call.store, call.now)
    ending = []
    if call.words:
        name, service = _alert_and_service(call, call.words, {m.alert.casefold() for m in active})
        same_name = [m for m in active if m.alert.casefold() == name.casefold()]
        ending = [m for m in same_name if service in (None, m.service)]
    elif await call.meant():
        held = (await call.state()).alerts
        ending = [m for m in active if any(map(m.covers, held))]
    if not active:
        raise CommandError("Nothing is muted.")
    if not ending:
        raise CommandError(
            f"Muted now: {_describe_mutes(active, 15)}. To end one: {call.slash} unmute ALERT"
        )
    ended = [m.model_copy(update={"until": call.now}) for m in ending]
    return await _save_mutes(call, ended, f"{call.who} unmuted {_describe_mutes(ended)}.")


def _service_named_in(report: str, call: Invocation) -> str | None:
    return find_names(report[:LONGEST_PARSED], call.catalogue).outermost(call.catalogue)


def _open_form(call: Invocation) -> CommandReply:
    places = (("new", "A new channel"), ("here", "This channel"))
    fields = (
        FormField("title", "What is wrong?", required=True),
        FormField("service", "Which service?", hint="Leave it empty if you do not know."),
        FormField("where", "Where shall we work on it?", choices=places),
    )
    form = Form("Open an incident", "open", call.request.place.channel, fields, "Open")
    return CommandReply(say(f"To open one: {call.slash} open [here] [SERVICE] TITLE"), form)


async def _open(call: Invocation, service: str | None, words: str, here: bool) -> str:
    store, actor = call.store, call.request.actor
    for state in await incidents.load_states(store, ["open"]) if service and not words else []:
        if service in state.services:
            raise CommandError(
                f"{state.id} is already open for {service}. To open another, add a title."
            )
    if here:
        await _require_free_channel(call)
    report = Alert(
        id=(name := uuid4().hex),
        fingerprint=name,
        source="person",
        name=f"Reported by {call.who}",
        severity="critical",
        started_at=call.now,
        summary=shorten(" ".join(words.split()), LONGEST_TITLE)
        or f"trouble reported by {call.who}",
        service=service,
    )
    draft = {
        "title": title_for([report], call.catalogue),
        "severity": severity_of([report], call.catalogue),
        "opened_at": call.now,
        "opened_by": call.who,
    }
    adopt = call.request.place.channel if here else None
    placement = CardPlacement(incident="", platform=actor.platform, adopt=adopt, opener=actor.id)
    event = call.event("opened", f"Opened by {call.who}: {draft['title']}", in_thread=False)
    incident = await incidents.create(store, draft, [report], event, room=placement)
    return f"Opened {incident}: {draft['title']}."


async def _require_free_channel(call: Invocation, unless: str | None = None) -> None:
    if not cards_can_move(call.context):
        raise CommandError("In shadow mode, cards stay in the main channel.")
    current = await call.here()
    holder = await call.incident(current) if current else None
    if holder and holder.is_open and holder.id != unless:
        raise CommandError(f"{holder.id} is already being run here.")


async def _close(
    call: Invocation, state: IncidentState, cause: str | None, note: str, perhaps: str | None = None
) -> CommandReply:
    """Store the cause, and ask what the words leave open: the service, and the fix that worked."""
    text = await _store_cause(call, state, cause, note)
    asks: list[Block] = []
    if perhaps and not cause:
        label = shorten(f"The cause was {perhaps}", LONGEST_LABEL)
        yes = Button(label, "cause-was", f"{state.id} {digest(perhaps)}")
        asks += [
            section(f"No service is confirmed as the cause. Was it {perhaps}?"),
            Buttons((yes,)),
        ]
    if ran := _fixes_run(state):
        worked = [fix.summary for fix in fixes_that_worked(await call.incident(state.id))]
        kept = f"I will remember: {format_list(worked)}" if worked else "I will remember none"
        answers = (Button(label, "worked", f"{state.id} {fix}") for fix, label in ran)
        asks += [section(f"Which fix cured it? Unless you say, {kept}."), Buttons(tuple(answers))]
    if not asks:
        return CommandReply(say(text), echoes=state.id)
    return CommandReply(Card((section(text), *asks)))


def _cause_named(word: str, state: IncidentState, call: Invocation) -> str | None:
    # A suspected node is in no catalogue.
    suspected = any(suspect.service == word for suspect in state.suspects)
    return word if suspected else call.catalogue.service_named(word)


def _chosen(choice: str, state: IncidentState, call: Invocation) -> str | None:
    known = [*call.catalogue.services, *(suspect.service for suspect in state.suspects)]
    return next((service for service in known if digest(service) == choice), None)


def _fixes_run(state: IncidentState) -> tuple[tuple[str, str], ...]:
    """Return the answers to "which fix cured it?", or none if no fix was applied."""
    ran = [fix for fix in state.proposals if fix.applied_at][-MOST_FIXES_ASKED:]
    choices = [(fix.id, shorten(fix.summary, LONGEST_LABEL)) for fix in ran]
    return (*choices, (_NO_FIX, "None: something else cured it")) if ran else ()


async def _resolved_with_choice(call: Invocation) -> tuple[IncidentState, str]:
    incident, _, choice = call.value.partition(" ")
    state = await call.incident(incident)
    if state.is_open:
        raise CommandError(f"{state.id} has been reopened meanwhile.")
    return state, choice


async def _store_fix(call: Invocation, state: IncidentState, fix: str) -> str:
    what = "none of my fixes" if fix == _NO_FIX else state.proposal(fix).summary
    event = call.event("fixed_by", f"{call.who} said what cured {state.id}: {what}.")
    remember = call.store.after(Transition.POSTMORTEM_DUE, state.id)
    values = {"fixed_by": fix, "cause_due": None}
    await incidents.update(call.store, state.id, values, [event], remember, status=None)
    return event.text


async def _store_cause(
    call: Invocation,
    state: IncidentState,
    cause: str | None,
    note: str,
    cause_due: datetime | None = None,
) -> str:
    earlier = state.incident
    if earlier.fixed_by and (state.is_open or earlier.cause not in (None, cause)):
        # That was said of another cause.
        await incidents.update(call.store, state.id, {"fixed_by": None}, status=None)
    note = shorten(note, 500)
    said = ": ".join(filter(None, (cause, note)))
    text = f"{call.who} confirmed the cause: {said}"
    if state.is_open:
        firing = tally(alert for alert in state.firing if alert.source != "person")
        text = f"{call.who} resolved {state.id}"
        text += f", with {count(firing, 'alert')} still firing." if firing else "."
        text += f" Cause: {said}" if said else ""
    # A change is blamed only where undoing it brought recovery.
    undone = [p.reverts for p in state.proposals_in("recovered") if cause and p.suspect == cause]
    event = call.event("resolved" if state.is_open else "cause", text)
    if not await incidents.close(
        call.store,
        state.incident,
        event,
        cause=cause,
        note=note or None,
        blamed=next(iter(undone), None),
        cause_due=cause_due,
    ):
        raise CommandError(f"Someone has just changed {state.id}. Look again.")
    return text


def _alert_and_service(
    call: Invocation, words: list[str], known: Container[str]
) -> tuple[str, str | None]:
    if " ".join(words).casefold() not in known and len(words) > 1:
        if words[-2].lower() == "on":
            return " ".join(words[:-2]), call.service(words[-1])
        if service := call.catalogue.service_named(words[-1]):
            return " ".join(words[:-1]), service
    return " ".join(words), None


async def _alerts_of(call: Invocation) -> list[tuple[str, str | None]]:
    """Return the name and service of each of the incident's alerts, not only of a sample."""
    every = await alerts.without_texts(call.store, (await call.state()).id)
    return list(dict.fromkeys((a.name, a.service) for a in every if a.source != "person"))


def _describe_mutes(mutes: Sequence[Mute], most: int = 5) -> str:
    names = [shorten(m.alert, 80) + (f" on {m.service}" if m.service else "") for m in mutes]
    return format_list(names, most)


async def _save_mutes(call: Invocation, mutes: Sequence[Mute], text: str) -> CommandReply:
    await alerts.set_mutes(call.store, mutes, call.event("mute", text, in_main=True))
    return reply(text)
