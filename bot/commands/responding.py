"""Commands for working on an incident: roles, notes, updates, and steering the ranking."""

import re
from collections.abc import Mapping

from bot.cards.card import say
from bot.commands.call import Call, Command, Problem, reply
from bot.commands.conversation import Reply, Usage
from graph.queries import incidents
from graph.records.incidents import Dossier, Event
from graph.records.text import shorten
from graph.records.work import Task

LONGEST_NOTE = 2000


async def acknowledge(call: Call) -> Reply:
    dossier = await call.open_dossier()
    if dossier.incident.acknowledged_by:
        return reply(f"{dossier.incident.acknowledged_by} is already on {dossier.id}.")
    values = {"acknowledged_at": call.now, "acknowledged_by": call.who}
    return await _record(call, dossier, values, call.event("ack", f"{call.who} is on it."))


async def severity(call: Call) -> Reply:
    dossier = await call.open_dossier()
    found = re.fullmatch(r"(?i)(?:sev|s|p)?[ -]?([1-4])", call.text)
    if not found:
        raise Problem(f"Give a severity from 1 (worst) to 4: {call.slash} severity 2")
    event = call.event("severity", f"{call.who} set the severity to SEV{found[1]}.")
    return await _record(call, dossier, {"severity": int(found[1]), "severity_by": call.who}, event)


async def lead(call: Call) -> Reply:
    dossier = await call.open_dossier()
    myself = call.text.lower() in ("", "me")
    name = call.who if myself else shorten(call.name_for(call.text), 80)
    person = None if myself else call.person_for(call.text)
    if not person and call.text.startswith("<@"):
        raise Problem(f"They are not in the catalogue. Ask them to type: {call.slash} lead")
    event = call.event(
        "lead", f"{name} is leading." if myself else f"{call.who} made {name} the lead."
    )
    event = event.model_copy(update={"mention": (person,) if person else ()})
    return await _record(call, dossier, {"lead": name}, event)


async def note(call: Call) -> Reply:
    words = _words(call, "note restarted the cache by hand")
    dossier = await call.dossier()
    return await _record(call, dossier, {}, call.event("note", f"Note from {call.who}: {words}"))


async def update(call: Call) -> Reply:
    words = _words(call, "update checkout is recovering; next update in 30 min")
    event = call.event("update", f"Update from {call.who}: {words}", in_main=True)
    return await _record(call, await call.dossier(), {}, event)


async def recheck(call: Call) -> Reply:
    """`recheck SERVICE` also takes back ruling it out."""
    dossier = await call.open_dossier()
    back = call.service(call.text) if call.text else None
    if back and back not in dossier.incident.ruled_out:
        raise Problem(f"Nobody has ruled out {back}. To rank again: {call.slash} recheck")
    text = f"{call.who} asked for a new ranking" + (
        f", with {back} a suspect again." if back else "."
    )
    await incidents.recheck(
        call.bot.store, dossier.id, call.event("recheck", text, in_thread=bool(back)), back=back
    )
    return reply(f"Ranking {dossier.id} again. The card will follow.")


async def rule_out(call: Call) -> Reply:
    dossier = await call.open_dossier()
    if not call.words:
        raise Problem(f"Name the service: {call.slash} not SERVICE [because…]")
    name, _, reason = " ".join(call.prose.split()).partition(" ")
    suspects = [suspect.service for suspect in dossier.suspects]
    service = name if name in suspects else call.service(name.rstrip(":,"))
    text = f"{call.who} ruled out {service}" + (f": {shorten(reason, 300)}" if reason else ".")
    await incidents.recheck(call.bot.store, dossier.id, call.event("ruled_out", text), out=service)
    return reply(f"Ruled out {service} for {dossier.id}. To undo: {call.slash} recheck {service}")


def _words(call: Call, example: str) -> str:
    if not call.text:
        raise Problem(f"Add what you want to say. For example: {call.slash} {example}")
    return shorten(call.prose, LONGEST_NOTE)


async def _record(
    call: Call, dossier: Dossier, values: Mapping[str, object], event: Event
) -> Reply:
    review = Task(kind="review", subject=dossier.id)
    await incidents.update(call.bot.store, dossier.id, values, [event], [review], status=None)
    return Reply(say(f"{dossier.id}: {event.text}"), echoes=dossier.id)


COMMANDS = (
    Command(
        Usage("ack", "Say that you are on it", ("[incident]",)),
        acknowledge,
        aliases=("acknowledge",),
    ),
    Command(
        Usage("severity", "Set the severity, from 1 (worst) to 4", ("level", "[incident]")),
        severity,
        aliases=("sev",),
    ),
    Command(
        Usage("lead", "Lead the incident, or name who does", ("[person]", "[incident]")),
        lead,
        aliases=("commander",),
    ),
    Command(Usage("note", "Add a line to the timeline", ("text", "[incident]")), note),
    Command(
        Usage("update", "Post a status update, in the main channel too", ("text", "[incident]")),
        update,
    ),
    Command(Usage("not", "Rule a suspect out", ("service", "[reason]", "[incident]")), rule_out),
    Command(
        Usage(
            "recheck",
            "Rank again; name a service to make it a suspect again",
            ("[service]", "[incident]"),
        ),
        recheck,
        aliases=("rerank",),
    ),
)
