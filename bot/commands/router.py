"""The command router: reads typed words or a click, and runs the command that they name."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from functools import partial

import structlog

from bot.app.quotas import QuotaCounter, QuotaExceeded
from bot.cards.card import Bold, Button, Buttons, Card, Code, Line, section
from bot.cards.wire import to_text
from bot.chat.channels import cards_can_move, unposted
from bot.chat.platform import ChatLocation
from bot.chat.requests import ChatMessage, CommandReply, CommandRequest, CommandUsage
from bot.commands import hints, query, room
from bot.commands.call import Command, CommandError, Invocation, did_you_mean, incident_id, reply
from bot.commands.registry import BUTTONS, BY_NAME, COMMANDS, GROUPS, VERDICTS, CommandHandler
from bot.commands.statements import read_statement
from bot.tools.context import ToolContext
from bot.tools.tool import UnknownService
from graph.queries import alerts, chat, incidents, remarks, tasks
from graph.records.catalogue import normalise_name
from graph.records.people import Actor
from graph.records.work import Message
from graph.store.errors import StoreDown
from graph.text import clean, redact, shorten
from integrations.executors.interface import Refused

_NOT_AN_ARGUMENT = frozenset(
    ("me", "us", "incident", "incidents", "sure", "a", "an", "is", "are", "it", "this", "that")
)
_FREE_TEXT = frozenset(("title", "text", "cause", "reason", "question"))
LONGEST_TEXT = 8000
MOST_SUGGESTIONS = 25

log = structlog.get_logger()


class CommandRouter:
    """Runs what the chat adapters hand over. It implements `Commands`."""

    usages = (*(command.usage for command in COMMANDS), CommandUsage("help", "List the commands"))

    def __init__(self, context: ToolContext, quotas: QuotaCounter) -> None:
        self._context, self._quotas = context, quotas

    async def command(self, request: CommandRequest, text: str) -> CommandReply | None:
        return await self._handle(request, _run_command, text=_sanitise(text))

    async def press(
        self,
        request: CommandRequest,
        action: str,
        value: str,
        answers: Mapping[str, str] | None = None,
    ) -> CommandReply | None:
        async def act(call: Invocation) -> CommandReply | None:
            if action not in VERDICTS:
                _admit(request.actor, reads_only=action == "why")
            if not (handler := VERDICTS.get(action) or BUTTONS.get(action)):
                raise CommandError(
                    "That button is from another version of me, and does nothing now."
                )
            given = {name: _sanitise(answer) for name, answer in (answers or {}).items()}
            return await handler(
                replace(call, value=value, named=incident_id(value), answers=given)
            )

        return await self._handle(request, act)

    async def mention(self, request: CommandRequest, text: str) -> None:
        """Answer a question, or run a command: Slack's threads have no slash commands."""
        text = _sanitise(text)
        if request.actor.bot or not (answer := await self._handle(request, _answer, text)):
            return
        place, platform, store = request.place, request.actor.platform, self._context.store
        message = Message(
            key=f"reply:{platform}:{request.id}",
            platform=platform,
            lane=f"replies:{place.channel}",
            to="reply",
            address=place.channel,
            thread=place.thread,
            asker=request.actor.id,
            card=to_text(answer.card),
        )
        with suppress(StoreDown):
            placement = await chat.placement_showing(store, platform, place.thread or "")
            if not placement or placement.incident != answer.echoes:
                await chat.queue(store, [message])

    async def joined(self, request: CommandRequest, *, bot: bool = False) -> CommandReply | None:
        if request.actor.outsider or request.actor.bot:
            return None
        return await self._handle(request, _offer_incidents if bot else room.catch_up)

    async def listens(self, platform: str, place: ChatLocation, message: str) -> bool:
        try:
            listening = await room.incident_listening(self._context, platform, place)
            return bool(listening or await remarks.load(self._context.store, message))
        except StoreDown as down:
            log.error("a message met a store that is down", reason=str(down))
            return False

    async def said(self, request: CommandRequest, message: ChatMessage) -> CommandReply | None:
        act = partial(room.reword if message.edited else room.hear, message=message)
        return await self._overhear(request, act)

    async def unsaid(self, platform: str, message: str) -> None:
        # A platform does not say who deleted a message.
        request = CommandRequest(message, Actor(platform=platform, id=""), ChatLocation(""))
        await self._overhear(request, partial(room.forget, message=message))

    async def deleted(self, platform: str, message: str) -> None:
        store = self._context.store
        with suppress(StoreDown):  # The next edit would find it gone anyway.
            if placement := await chat.placement_showing(store, platform, message):
                again = [chat.sync(platform, placement.incident)]
                await chat.update_placement(store, placement, unposted(placement), again)

    async def suggest(self, argument: str, typed: str) -> Sequence[str]:
        try:
            known = await self._choices(argument.strip("[]"))
        except StoreDown:
            return []
        fitting = [name for name in known if normalise_name(typed) in normalise_name(name)]
        fitting.sort(key=lambda name: not normalise_name(name).startswith(normalise_name(typed)))
        return fitting[:MOST_SUGGESTIONS]

    async def _choices(self, argument: str) -> Sequence[str]:
        store, catalogue = self._context.store, await self._context.catalogue()
        if argument in ("incident", "into"):
            found = await incidents.load_states(store, ["open"], limit=MOST_SUGGESTIONS)
            return [state.id for state in found]
        if argument == "alert":
            return await alerts.alert_names(store)
        return {
            "service": [*catalogue.services],
            "target": [*catalogue.flags, *catalogue.services],
            "playbook": [*self._context.fixes.playbooks],
            "person": [*catalogue.people],
            "team": [*catalogue.teams],
            "level": ["1", "2", "3", "4"],
            "duration": ["30m", "1h", "4h", "12h", "1d"],
        }.get(argument, [])

    async def _overhear(self, request: CommandRequest, act: CommandHandler) -> CommandReply | None:
        """Act on what was not said to the bot, and so must get no word of a failure."""
        try:
            catalogue = await self._context.catalogue()
            return await act(Invocation(self._context, self._quotas, request, catalogue))
        except Exception:
            log.exception("a message could not be followed")
            return None

    async def _handle(
        self, request: CommandRequest, act: CommandHandler, text: str = ""
    ) -> CommandReply | None:
        context, key = self._context, f"{request.actor.platform}:{request.id}"
        try:
            if not await tasks.first_time(context.store, key, context.clock()):
                return None
            catalogue = await context.catalogue()
            return await act(Invocation(context, self._quotas, request, catalogue, text))
        except (CommandError, UnknownService, Refused, QuotaExceeded) as problem:
            return reply(str(problem))
        except StoreDown as down:
            log.error("a command met a store that is down", reason=str(down))
            return reply("My store is down, so I cannot tell or do anything. Try again shortly.")
        except Exception:
            log.exception("a command failed")
            return reply("Something went wrong on my side. It is in my log.")


def first_word(text: str) -> tuple[str, str]:
    first, *rest = re.split(r"\s+", text.strip(), maxsplit=1)
    return first, "".join(rest)


def verb_and_rest(text: str) -> tuple[str, str]:
    """Split off the command's name. "INC-4 status" is "status INC-4", and so is the id alone."""
    verb, rest = first_word(text)
    if incident_id(verb):
        named, (verb, rest) = verb, first_word(rest)
        verb, rest = verb or "status", f"{named} {rest}".strip()
    return verb.lower().rstrip(":?!"), rest


def is_command(text: str, commands: Mapping[str, Command]) -> bool:
    """Tell whether a mention gives a command.

    When in doubt it is a question, which changes nothing.
    """
    verb, rest = verb_and_rest(text)
    words = [word for word in rest.lower().split() if not incident_id(word)]
    if verb in ("", "help"):
        return len(words) < 2 and all(word in commands for word in words)
    if verb not in commands:
        mistyped = get_close_matches(verb[:40], commands, 1, 0.8)
        return bool(mistyped) and not words and "?" not in text
    command = commands[verb]
    if verb == "ask" or (text.rstrip().endswith("?") and (words or not command.reads_only)):
        return False
    if not words:
        return verb not in ("done", "new", "start", "who", "here")
    if verb != command.usage.name and verb != "sev":
        return False
    if words[0] in _NOT_AN_ARGUMENT and not (verb == "note" or (verb, *words) == ("lead", "me")):
        return verb in ("hint", "retract") or (verb == "update" and words[0] not in ("me", "us"))
    if verb in ("mitigated", "role", "title") and words[0] in ("yet", "or", "when", "of", "for"):
        return False
    arguments = [name.strip("[]") for name in command.usage.arguments if name != "[incident]"]
    if command.reads_only:
        return words[0] in ("handover", "take") or len(words) <= len(arguments)
    return bool(arguments) and (arguments[-1] in _FREE_TEXT or len(words) <= len(arguments) + 3)


def take_incident(usage: CommandUsage, text: str) -> tuple[str | None, str]:
    """Split the incident that the words name from the other words.

    An id that was overlooked would turn the command on whichever incident is nearest.
    """
    first, more = first_word(text)
    takes = {argument.strip("[]") for argument in usage.arguments}
    if "title" in takes:  # It makes a new incident, so an id is part of the title.
        return None, text
    if named := incident_id(first):
        return named, more
    if usage.arguments[:1] == ("[incident]",) and (named := incident_id(f"#{text}")):
        return named, ""
    *others, last = text.split() or [""]
    # An id at the end of a sentence belongs to the sentence, and one after "into" to the command.
    kept = takes & {"question", "text", "into"} or (takes & _FREE_TEXT and len(others) > 1)
    if not kept and (named := incident_id(last)):
        return named, " ".join(others)
    return None, text


async def _run_command(call: Invocation) -> CommandReply:
    name, rest = verb_and_rest(call.text)
    _admit(call.request.actor, reads_only=True)
    if name in ("", "help"):
        about = BY_NAME.get(rest.lower())
        return reply(*_usage_line(about.usage, f"{call.slash} ")) if about else _help(call.slash)
    if not (command := BY_NAME.get(name)):
        if taught := await _teach(call, call.service):
            return taught
        near = get_close_matches(name[:40], [*BY_NAME, "help"], 1)
        hint = did_you_mean([BY_NAME[n].usage.name if n in BY_NAME else n for n in near])
        raise CommandError(
            f"I do not know {shorten(name, 40)} as a command.{hint} For a list: {call.slash} help"
        )
    _admit(call.request.actor, reads_only=command.reads_only)
    named, text = take_incident(command.usage, rest)
    return await command.run(replace(call, text=text, named=named))


async def _answer(call: Invocation) -> CommandReply | None:
    """Take a mention as a command, a hint, or else a question."""
    if is_command(call.text, BY_NAME):
        return await _run_command(call)
    _admit(call.request.actor, reads_only=True)
    if taught := await _teach(call, call.catalogue.service_named):
        return taught
    verb, rest = first_word(call.text)
    await query.ask_in_chat(replace(call, text=rest) if verb.lower() == "ask" else call)
    return None


async def _teach(call: Invocation, known: Callable[[str], str | None]) -> CommandReply | None:
    """Run `hint` if the words are one, about services that are `known`."""
    named, text = take_incident(hints.hint.usage, call.text)
    if not read_statement(text, known):
        return None
    _admit(call.request.actor, reads_only=False)
    return await hints.hint(replace(call, text=text, named=named))


def _admit(actor: Actor, *, reads_only: bool) -> None:
    if actor.outsider or actor.bot:
        raise CommandError("I only work for members of the workspace that I am installed in.")
    if actor.guest and not reads_only:
        raise CommandError("Guests can look at incidents, but not change them.")


def _help(slash: str) -> CommandReply:
    parts = [
        section((Bold(title),), *(_usage_line(command.usage) for command in group))
        for title, group in GROUPS.items()
    ]
    hint = (
        f"Outside an incident's channel, name it: {slash} ack INC-7. "
        "In a thread, mention me with the command."
    )
    return CommandReply(Card((*parts, section(hint, small=True)), f"Commands for {slash}"))


def _usage_line(usage: CommandUsage, before: str = "") -> Line:
    literal = {"[all]": "[all]", "[into]": "[into INCIDENT]"}
    shown = [literal.get(a, a.upper()) for a in usage.arguments if a != "[incident]"]
    return (Code(before + " ".join([usage.name, *shown])), f"  {usage.summary}")


async def _offer_incidents(call: Invocation) -> CommandReply | None:
    found = await incidents.load_states(call.store, ["open"], limit=5)
    if await call.here() or not cards_can_move(call.context):
        return None
    if not found:
        return reply(f"To run an incident in this channel: {call.slash} open here SERVICE TITLE")
    titles = [f"{state.id}: {shorten(state.incident.title, 100)}" for state in found]
    buttons = Buttons(tuple(Button(state.id, "here", state.id) for state in found))
    return CommandReply(
        Card((section("Is this channel for one of these incidents?", *titles), buttons))
    )


def _sanitise(text: str) -> str:
    return redact(clean(text[:LONGEST_TEXT])).strip()
