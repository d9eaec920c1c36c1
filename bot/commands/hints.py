"""Commands by which responders teach the ranking, take that back, and keep a dependency."""

from collections.abc import Callable, Mapping

from bot.cards.card import Button, Buttons, Card, section
from bot.catalogue.imports import replace_sources
from bot.chat.requests import CommandReply
from bot.commands.call import CommandError, Invocation, command, reply
from bot.commands.statements import Statement, read_statement
from bot.incidents.dependencies import dependency_id, missing_dependencies
from graph.queries import incidents
from graph.records.base import digest
from graph.records.catalogue import RESPONDER_SOURCE, Catalogue
from graph.records.diagnosis import Hint
from graph.records.facts import Facts, Source
from graph.records.incidents import MOST_HINTS, Incident, IncidentState
from graph.records.services import Dependency
from graph.records.work import Transition
from graph.text import format_list


@command("hint text [incident]", "Teach the ranking: 'it is SERVICE' or 'SERVICE calls SERVICE'")
async def hint(call: Invocation) -> CommandReply:
    if not (statement := read_statement(call.text, call.service)):
        raise CommandError(
            f"Say {call.slash} hint it is SERVICE, or {call.slash} hint SERVICE calls SERVICE"
        )
    state = await call.open_state()
    if problem := why_needless(statement, call.catalogue):
        raise CommandError(problem)
    given = Hint(service=statement.service, caller=statement.caller, by=call.who)
    return await teach(call, state, given) or reply("You have told me that already.")


@command("retract [text] [incident]", "Take back your last hint, or those about a service")
async def retract(call: Invocation) -> CommandReply:
    """Read `retract`, `retract SERVICE` or `retract STATEMENT`."""
    statement = read_statement(call.text, call.service)
    if statement and statement.caller and await _forget_dependency(call, statement):
        return reply(f"I have forgotten that {statement.caller} calls {statement.service}.")
    state = await call.state()
    given = state.incident.hints
    if statement:
        wanted = [one for one in given if (one.service, one.caller) == statement]
    elif call.text:
        service = call.service(call.text)
        wanted = [one for one in given if service in (one.service, one.caller)]
    else:
        wanted = [one for one in given if one.by == call.who][-1:]
    return await _take_back(call, state, wanted)


async def take_back(call: Invocation) -> CommandReply:
    """Take back a hint. The button holds the incident and the hint."""
    incident, _, choice = call.value.partition(" ")
    state = await call.incident(incident)
    return await _take_back(call, state, [h for h in state.incident.hints if digest(h) == choice])


async def keep_dependency(call: Invocation) -> CommandReply:
    """Add an offered dependency to the graph. The button holds the incident and the dependency."""
    incident, _, choice = call.value.partition(" ")
    state = await call.incident(incident)
    offers = missing_dependencies(state, call.catalogue)
    if not (found := next((one for one in offers if dependency_id(one) == choice), None)):
        raise CommandError("That dependency is in the graph already, or is no longer claimed.")
    caller, callee = str(found.caller), found.service
    source = Source(kind=RESPONDER_SOURCE, places=(_place(caller, callee),))
    link = Dependency(caller=caller, callee=callee, where=f"{call.who}, after {state.id}")
    await replace_sources(call.store, [Facts(source=source, dependencies=(link,))], call.now)
    event = call.event("dependency", f"{call.who} added to the graph that {caller} calls {callee}.")
    await incidents.update(call.store, state.id, {}, [event], status=None)
    return reply(f"{event.text} To undo: {call.slash} retract {caller} calls {callee}")


def why_needless(statement: Statement, catalogue: Catalogue) -> str | None:
    """Say why a statement would teach nothing, if so."""
    if statement.caller == statement.service:
        return "Name two different services."
    if statement.service in catalogue.topology.callees.get(statement.caller or "", ()):
        return f"The graph already has that {statement.caller} depends on {statement.service}."
    return None


async def teach(call: Invocation, state: IncidentState, given: Hint) -> CommandReply | None:
    """Store a hint and rank again. Return None if that person has given it already.

    Naming a cause replaces the one that they named before, and takes back ruling it out.
    """

    def add(incident: Incident) -> Mapping[str, object] | None:
        if given in incident.hints:
            return None
        kept = [h for h in incident.hints if given.caller or h.caller or h.by != given.by]
        out = [name for name in incident.ruled_out if given.caller or name != given.service]
        return {"hints": (*kept, given)[-MOST_HINTS:], "ruled_out": tuple(out)}

    text = f"{given.by} says that {_words(given)}."
    if not await _rank_again(call, state, add, "hint", text, given.by):
        return None
    undo = Buttons((Button("Take it back", "take-back", f"{state.id} {digest(given)}"),))
    card = Card((section(f"Ranking {state.id} again, on your word that {_words(given)}."), undo))
    return CommandReply(card, echoes=state.id)


async def withdraw(call: Invocation, state: IncidentState, gone: list[Hint], by: str) -> str | None:
    """Remove hints and rank again. Return what the timeline says of it, if any was there."""

    def remove(incident: Incident) -> Mapping[str, object] | None:
        kept = tuple(one for one in incident.hints if one not in gone)
        return None if kept == incident.hints else {"hints": kept}

    text = f"{by} took back that {format_list(list(dict.fromkeys(map(_words, gone))))}."
    return text if await _rank_again(call, state, remove, "retracted", text, by) else None


async def _take_back(call: Invocation, state: IncidentState, gone: list[Hint]) -> CommandReply:
    if text := await withdraw(call, state, gone, call.who):
        return CommandReply(Card((section(text),)), echoes=state.id)
    standing = [f"{_words(one)} ({one.by})" for one in state.incident.hints]
    rest = f" In {state.id} I was told that {format_list(standing)}." if standing else ""
    raise CommandError(f"There is no such hint to take back.{rest}")


async def _rank_again(
    call: Invocation,
    state: IncidentState,
    change: Callable[[Incident], Mapping[str, object] | None],
    kind: str,
    text: str,
    by: str,
) -> bool:
    def rechecked(incident: Incident) -> Mapping[str, object] | None:
        values = change(incident)
        return values and {**values, "rechecks": incident.rechecks + incident.is_open}

    event = call.event(kind, text).model_copy(update={"by": by})
    tasks = call.store.after(Transition.ALERTS_GROUPED, state.id)
    return await incidents.revise(call.store, state.id, rechecked, [event], tasks)


async def _forget_dependency(call: Invocation, statement: Statement) -> bool:
    def named(source: Source) -> bool:
        place = _place(str(statement.caller), statement.service)
        return source.kind == RESPONDER_SOURCE and source.places == (place,)

    if not any(map(named, call.catalogue.sources)):
        return False
    await replace_sources(call.store, [], call.now, drop=named)
    return True


def _place(caller: str, callee: str) -> str:
    return f"{caller} calls {callee}"


def _words(given: Hint) -> str:
    return _place(given.caller, given.service) if given.caller else f"{given.service} is the cause"
