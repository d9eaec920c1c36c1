"""The one set of commands behind every chat door."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from difflib import get_close_matches
from functools import partial

import structlog

from bot.cards.card import Bold, Button, Buttons, Card, Code, Line, section
from bot.cards.reports import catch_up
from bot.cards.wire import to_text
from bot.commands import (
    asking,
    digest,
    duty,
    fixing,
    lifecycle,
    looking,
    muting,
    postmortem,
    responding,
    whatif,
)
from bot.commands.call import Call, Command, Problem, incident_id, perhaps, reply
from bot.commands.conversation import Reply, Request, Usage
from bot.commands.grammar import first_word, is_command, take_incident, verb_and_rest
from bot.context import Bot
from bot.incidents.rooms import unposted
from bot.incidents.syncing import scene_of
from bot.work.quotas import TooOften
from graph.queries import alerts, chat, incidents, tasks
from graph.records.catalogue import spelling
from graph.records.people import Actor
from graph.records.text import clean, redact, shorten
from graph.records.work import Message
from graph.store.errors import StoreDown
from integrations.executors.interface import Refused

type Act = Callable[[Call], Awaitable[Reply | None]]

GROUPS: Mapping[str, Sequence[Command]] = {
    "Look": (*asking.COMMANDS, *looking.COMMANDS, *whatif.COMMANDS),
    "Respond": (*responding.COMMANDS, *fixing.COMMANDS),
    "Open and close": lifecycle.COMMANDS,
    "On call": duty.COMMANDS,
    "Noise": muting.COMMANDS,
    "Look back": (*postmortem.COMMANDS, *digest.COMMANDS),
}
COMMANDS: Sequence[Command] = tuple(command for group in GROUPS.values() for command in group)

# These go to the approval rules whoever clicks, so that every refusal is recorded there.
VERDICTS: Mapping[str, Act] = {
    "approve": partial(fixing.give_verdict, "approve"),
    "reject": partial(fixing.give_verdict, "reject"),
    "did-apply": partial(fixing.give_verdict, "did-apply"),
    "did-not-apply": partial(fixing.give_verdict, "did-not-apply"),
}
BUTTONS: Mapping[str, Act] = {
    "why": looking.why,
    "ack": responding.acknowledge,
    "resolve": lifecycle.resolve,
    "cause": lifecycle.confirm_cause,
    "open": lifecycle.open_from_form,
    "here": lifecycle.adopt_channel,
    "again": fixing.propose_again,
    "undo": fixing.propose_undo,
    "reason": fixing.give_reason,
}
LONGEST_TEXT = 8000
FRESH = timedelta(minutes=2)
MOST_SUGGESTIONS = 25

_BY_NAME = {
    name: command for command in COMMANDS for name in (command.usage.name, *command.aliases)
}

log = structlog.get_logger()


class CommandDesk:
    """Implements `Desk`."""

    usages = (*(command.usage for command in COMMANDS), Usage("help", "List the commands"))

    def __init__(self, bot: Bot) -> None:
        self._bot = bot

    async def command(self, request: Request, text: str) -> Reply | None:
        return await self._handle(request, _run, text=_tidy(text))

    async def press(
        self, request: Request, action: str, value: str, answers: Mapping[str, str] | None = None
    ) -> Reply | None:
        async def act(call: Call) -> Reply | None:
            if action not in VERDICTS:
                _admit(request.actor, reads_only=action == "why")
            if not (handler := VERDICTS.get(action) or BUTTONS.get(action)):
                raise Problem("That button is from another version of me, and does nothing now.")
            given = {name: _tidy(answer) for name, answer in (answers or {}).items()}
            return await handler(
                replace(call, value=value, named=incident_id(value), answers=given)
            )

        return await self._handle(request, act)

    async def mention(self, request: Request, text: str) -> None:
        """A question. Or a command, since slash commands do not work in Slack's threads."""
        text = _tidy(text)
        act: Act = _run if is_command(text, _BY_NAME) else _ask
        if request.actor.bot or not (answer := await self._handle(request, act, text)):
            return
        place, store = request.place, self._bot.store
        message = Message(
            key=f"reply:{request.actor.platform}:{request.id}",
            platform=request.actor.platform,
            lane=f"replies:{place.channel}",
            to="reply",
            address=place.channel,
            thread=place.thread,
            asker=request.actor.id,
            card=to_text(answer.card),
        )
        with suppress(StoreDown):
            room = await chat.room_showing(store, request.actor.platform, place.thread or "")
            if not room or room.incident != answer.echoes:
                await chat.queue(store, [message])

    async def joined(self, request: Request, *, bot: bool = False) -> Reply | None:
        if request.actor.outsider or request.actor.bot:
            return None
        return await self._handle(request, _offer_incidents if bot else _catch_up)

    async def deleted(self, platform: str, message: str) -> None:
        with suppress(StoreDown):  # The next edit would find it gone anyway.
            if room := await chat.room_showing(self._bot.store, platform, message):
                again = [chat.sync(platform, room.incident)]
                await chat.update_room(self._bot.store, room, unposted(room), again)

    async def suggest(self, argument: str, typed: str) -> Sequence[str]:
        try:
            known = await self._choices(argument.strip("[]"))
        except StoreDown:
            return []
        fitting = [name for name in known if spelling(typed) in spelling(name)]
        fitting.sort(key=lambda name: not spelling(name).startswith(spelling(typed)))
        return fitting[:MOST_SUGGESTIONS]

    async def _choices(self, argument: str) -> Sequence[str]:
        store, catalogue = self._bot.store, await self._bot.catalogue()
        if argument in ("incident", "into"):
            return [d.id for d in await incidents.dossiers(store, ["open"], limit=MOST_SUGGESTIONS)]
        if argument == "alert":
            return await alerts.names(store)
        return {
            "service": [*catalogue.services],
            "target": [*catalogue.flags, *catalogue.services],
            "playbook": [*self._bot.kit.playbooks],
            "person": [*catalogue.people],
            "team": [*catalogue.teams],
            "level": ["1", "2", "3", "4"],
            "duration": ["30m", "1h", "4h", "12h", "1d"],
        }.get(argument, [])

    async def _handle(self, request: Request, act: Act, text: str = "") -> Reply | None:
        bot = self._bot
        try:
            if not await tasks.first_time(
                bot.store, f"{request.actor.platform}:{request.id}", bot.clock()
            ):
                return None
            return await act(Call(bot, request, await bot.catalogue(), text))
        except (Problem, Refused, TooOften) as problem:
            return reply(str(problem))
        except StoreDown as down:
            log.error("a command met a store that is down", reason=str(down))
            return reply("My store is down, so I cannot tell or do anything. Try again shortly.")
        except Exception:
            log.exception("a command failed")
            return reply("Something went wrong on my side. It is in my log.")


async def _run(call: Call) -> Reply:
    name, rest = verb_and_rest(call.text)
    _admit(call.request.actor, reads_only=True)
    if name in ("", "help"):
        about = _BY_NAME.get(rest.lower())
        return reply(*_usage_line(about.usage, f"{call.slash} ")) if about else _help(call.slash)
    if not (command := _BY_NAME.get(name)):
        near = get_close_matches(name[:40], [*_BY_NAME, "help"], 1)
        hint = perhaps([_BY_NAME[n].usage.name if n in _BY_NAME else n for n in near])
        raise Problem(
            f"I do not know {shorten(name, 40)} as a command.{hint} For a list: {call.slash} help"
        )
    _admit(call.request.actor, reads_only=command.reads_only)
    named, text = take_incident(command.usage, rest)
    return await command.run(replace(call, text=text, named=named))


async def _ask(call: Call) -> None:
    _admit(call.request.actor, reads_only=True)
    verb, rest = first_word(call.text)
    await asking.ask_in_chat(replace(call, text=rest) if verb.lower() == "ask" else call)


def _admit(actor: Actor, *, reads_only: bool) -> None:
    if actor.outsider or actor.bot:
        raise Problem("I only work for members of the workspace that I am installed in.")
    if actor.guest and not reads_only:
        raise Problem("Guests can look at incidents, but not change them.")


def _help(slash: str) -> Reply:
    parts = [
        section((Bold(title),), *(_usage_line(command.usage) for command in group))
        for title, group in GROUPS.items()
    ]
    hint = (
        f"Outside an incident's channel, name it: {slash} ack INC-7. "
        "In a thread, mention me with the command."
    )
    return Reply(Card((*parts, section(hint, small=True)), f"Commands for {slash}"))


def _usage_line(usage: Usage, before: str = "") -> Line:
    literal = {"[all]": "[all]", "[into]": "[into INCIDENT]"}
    shown = [literal.get(a, a.upper()) for a in usage.arguments if a != "[incident]"]
    return (Code(before + " ".join([usage.name, *shown])), f"  {usage.summary}")


async def _catch_up(call: Call) -> Reply | None:
    incident = await call.here()
    dossier = await call.incident(incident) if incident else None
    if not dossier or not dossier.is_open:
        return None
    # Those on call are brought in at the start, right under the card. They are not late.
    on_call = any(s.person == call.person and s.covers(call.now) for s in call.catalogue.shifts)
    if on_call and call.now - dossier.incident.opened_at < FRESH:
        return None
    return Reply(catch_up(await scene_of(call.bot, dossier)))


async def _offer_incidents(call: Call) -> Reply | None:
    found = await incidents.dossiers(call.bot.store, ["open"], limit=5)
    if await call.here() or call.bot.settings.shadow:
        return None
    if not found:
        return reply(f"To run an incident in this channel: {call.slash} open here SERVICE TITLE")
    titles = [f"{dossier.id}: {shorten(dossier.incident.title, 100)}" for dossier in found]
    buttons = Buttons(tuple(Button(dossier.id, "here", dossier.id) for dossier in found))
    return Reply(Card((section("Is this channel for one of these incidents?", *titles), buttons)))


def _tidy(text: str) -> str:
    return redact(clean(text[:LONGEST_TEXT])).strip()
