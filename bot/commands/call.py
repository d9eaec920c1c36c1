"""How a command is declared, and one use of it: who asked, where, and with what words."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from bot.app.quotas import QuotaCounter
from bot.cards.card import Inline, say
from bot.chat.requests import CommandReply, CommandRequest, CommandUsage
from bot.tools.context import ToolContext
from bot.tools.tool import service_in
from graph.queries import chat, incidents
from graph.records.catalogue import Catalogue
from graph.records.incidents import Event, IncidentState
from graph.records.time import parse_duration
from graph.store.connection import Store
from graph.text import format_list
from playbooks.context import FixContext

_INCIDENT = re.compile(r"(?i)(?:inc-?|#)(\d{1,9})")
_SPELT_OUT = re.compile(
    r"(?i)(?<!\S)(\d+) ?(?:(s)ec(?:ond)?|(m)in(?:ute)?|(h)(?:ou)?r|(d)ay|(w)eek)s?"
    r"(?!\S| ago)"
)
MENTION = re.compile(r"<@!?([^>|]+)(?:\|[^>]*)?>")


class CommandError(Exception):
    """Refuses a command that cannot be done as asked. The message is the reply."""


@dataclass(frozen=True)
class Invocation:
    context: ToolContext
    quotas: QuotaCounter
    request: CommandRequest
    catalogue: Catalogue
    text: str = ""
    """What follows the command's name, less a leading incident id."""
    named: str | None = None
    """The incident that was named, or that a button belongs to."""
    value: str = ""
    answers: Mapping[str, str] = field(default_factory=dict)

    @property
    def store(self) -> Store:
        return self.context.store

    @property
    def fixes(self) -> FixContext:
        return self.context.fixes

    @property
    def now(self) -> datetime:
        return self.context.clock()

    @property
    def words(self) -> list[str]:
        return self.text.split()

    @property
    def prose(self) -> str:
        """Return the text, with mentions turned into names."""
        return MENTION.sub(lambda found: self.name_for(found[0]), self.text)

    @property
    def slash(self) -> str:
        return f"/{self.context.settings.command}"

    @property
    def person(self) -> str | None:
        """Return who is asking, for the record. Authority is never taken from here."""
        return self.catalogue.person_behind(self.request.actor.platform, self.request.actor.id)

    @property
    def who(self) -> str:
        actor = self.request.actor
        return self.catalogue.name_of(self.person) if self.person else actor.name or actor.id

    def event(self, kind: str, text: str, *, in_thread: bool = True, **delivery: Any) -> Event:
        """Make the asker's timeline event. `delivery` is `in_main`, `mention` or `direct`."""
        return Event(
            at=self.now, kind=kind, text=text, by=self.who, in_thread=in_thread, **delivery
        )

    async def here(self) -> str | None:
        """Return the id of the incident whose channel or thread this is."""
        place = self.request.place
        return await chat.incident_at(
            self.store, self.request.actor.platform, place.channel, place.thread
        )

    async def meant(self) -> str | None:
        """Return the id of the incident that was named, or else of this place's."""
        return self.named or await self.here()

    async def state(self) -> IncidentState:
        """Load the incident that was named, or this place's, or else the only open one."""
        if wanted := await self.meant():
            return await self.incident(wanted)
        found = await incidents.load_states(self.store, ["open"], limit=6)
        if len(found) == 1:
            return found[0]
        if not found:
            past = await incidents.load_states(self.store, ["resolved"], limit=1)
            last = f" For the last one, put {past[0].id} after the command." if past else ""
            raise CommandError(
                f"No incident is open.{last} To open one: {self.slash} open SERVICE TITLE"
            )
        choices = format_list([state.id for state in found], last="or")
        raise CommandError(
            f"Which incident? Put {choices} after the command, or use it in its channel."
        )

    async def open_state(self) -> IncidentState:
        state = await self.state()
        if not state.is_open:
            raise CommandError(
                f"{state.id} is resolved. To go on with it: {self.slash} reopen {state.id}"
            )
        return state

    async def meant_state(self, example: str) -> IncidentState:
        """Load the incident that was named, or this place's, but never just the open one."""
        if not (wanted := await self.meant()):
            raise CommandError(f"Which incident? For example: {self.slash} {example}")
        return await self.incident(wanted)

    async def incident(self, wanted: str) -> IncidentState:
        """Load an incident, following merges so that an old id or channel keeps working."""
        state = await incidents.load_state(self.store, wanted)
        if not state:
            raise CommandError(f"There is no {wanted}. To see them: {self.slash} list")
        merged_into = state.incident.merged_into
        return await self.incident(merged_into) if merged_into else state

    def service(self, name: str) -> str:
        """Return the catalogue's name for a service. Raises UnknownService."""
        return service_in(self.catalogue, name)

    def person_for(self, word: str) -> str | None:
        """Return the person meant by a mention, an id, a name or an email address."""
        if found := MENTION.fullmatch(word.strip()):
            return self.catalogue.person_behind(self.request.actor.platform, found[1])
        return self.catalogue.person_named(word)

    def name_for(self, word: str) -> str:
        person = self.person_for(word)
        if person:
            return self.catalogue.name_of(person)
        return MENTION.sub(lambda found: self.request.names.get(found[1], found[1]), word)

    def can_name(self, word: str) -> bool:
        """Tell whether a word is a mention of someone whose name the platform gave."""
        found = MENTION.fullmatch(word.strip())
        return found is not None and found[1] in self.request.names


@dataclass(frozen=True)
class Command:
    usage: CommandUsage
    run: Callable[[Invocation], Awaitable[CommandReply]]
    reads_only: bool = False
    """Guests may use it."""
    aliases: tuple[str, ...] = ()

    async def __call__(self, call: Invocation) -> CommandReply:
        return await self.run(call)


def command(
    usage: str, summary: str, *, reads_only: bool = False, aliases: tuple[str, ...] = ()
) -> Callable[[Callable[[Invocation], Awaitable[CommandReply]]], Command]:
    """Declare a function as a chat command, to be listed in `registry.py`.

    `usage` is the name and its arguments, as in "not service [reason] [incident]". An argument
    called text, question, title, cause or reason is free text. The router takes an incident's id
    out of the words, and `Invocation.state` loads it.
    """
    name, *arguments = usage.split()
    declared = CommandUsage(name, summary, tuple(arguments))
    return lambda run: Command(declared, run, reads_only, aliases)


def reply(*spans: Inline) -> CommandReply:
    return CommandReply(say(*spans))


def did_you_mean(near: list[str]) -> str:
    return f" Did you mean {format_list(near, last='or')}?" if near else ""


def incident_id(word: str) -> str | None:
    """Return the id that a word such as `INC-43`, `inc43` or `#43` means, if any."""
    found = _INCIDENT.fullmatch(word.strip(",."))
    return f"INC-{int(found[1])}" if found else None


def take_duration(words: list[str]) -> tuple[timedelta | None, list[str]]:
    """Split the first length, such as `30m` or `2 hours`, from the other words."""
    text = " ".join(words)
    if spelt := _SPELT_OUT.search(text):
        short = "".join(filter(None, spelt.groups()))
        words = f"{text[: spelt.start()]}{short}{text[spelt.end() :]}".split()
    for number, word in enumerate(words):
        if re.fullmatch(r"(?i)(\d+(\.\d+)?[smhdw])+", word):
            try:
                length = parse_duration(word)
            except ValueError as error:
                raise CommandError(str(error)) from None
            before = words[: number - (number > 0 and words[number - 1].lower() == "for")]
            return length, [*before, *words[number + 1 :]]
    return None, words
