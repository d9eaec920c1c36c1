"""What a chat adapter hands to the commands, and what it gets back."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from bot.cards.card import Card, Form
from bot.chat.platform import ChatLocation
from graph.records.people import Actor

_DRAIN_SECONDS = 2


@dataclass(frozen=True)
class CommandRequest:
    id: str
    """The platform's id for the event. A redelivery has the same one, and gets no reply."""
    actor: Actor
    place: ChatLocation
    names: Mapping[str, str] = field(default_factory=dict)
    """The platform's names for the accounts that the text mentions."""


@dataclass(frozen=True)
class ChatMessage:
    """Something that a person wrote for other people, in a channel or thread."""

    id: str
    """The same for each edit of it, and unique across platforms."""
    text: str
    url: str | None = None
    private: bool = False
    """Not every member can read its channel."""
    edited: bool = False


@dataclass(frozen=True)
class CommandReply:
    """A reply shown only to whoever asked. What others must see, the bot posts by itself."""

    card: Card
    form: Form | None = None
    """Opened in place of the card, where the platform still allows it."""
    echoes: str | None = None
    """The incident in whose thread the bot is saying the same."""


@dataclass(frozen=True)
class CommandUsage:
    """One subcommand, for adapters that must declare theirs in advance."""

    name: str
    summary: str
    arguments: tuple[str, ...] = ()
    """In order. Optional ones are in [brackets]. Values are joined with spaces, after the name."""


class Commands(Protocol):
    """The commands, as an adapter sees them. No method raises: a failure is a reply.

    In any text, an adapter writes a mentioned person as `<@ID>` and undoes its platform's escaping.
    """

    @property
    def usages(self) -> Sequence[CommandUsage]: ...

    async def command(self, request: CommandRequest, text: str) -> CommandReply | None:
        """Run `/incident TEXT`."""

    async def press(
        self,
        request: CommandRequest,
        action: str,
        value: str,
        answers: Mapping[str, str] | None = None,
    ) -> CommandReply | None:
        """Act on a button that was pressed, or a form that was submitted with `answers`."""

    async def mention(self, request: CommandRequest, text: str) -> None:
        """Answer a mention or a direct message, by posting in `request.place`."""

    async def joined(self, request: CommandRequest, *, bot: bool = False) -> CommandReply | None:
        """Greet an actor who joined a channel or, with `bot`, invited the bot to one."""

    async def listens(self, platform: str, place: ChatLocation, message: str) -> bool:
        """Tell whether `said` has any use for a message, before its author is looked up."""

    async def said(self, request: CommandRequest, message: ChatMessage) -> CommandReply | None:
        """Take a new or edited message that is not for the bot. Any reply is private."""

    async def unsaid(self, platform: str, message: str) -> None:
        """Forget the `ChatMessage` with this id, which was deleted."""

    async def deleted(self, platform: str, message: str) -> None:
        """Note that a message was deleted, in case it was a card."""

    async def suggest(self, argument: str, typed: str) -> Sequence[str]:
        """Return completions for an argument of a `CommandUsage`."""


async def drain_events(in_hand: Collection[asyncio.Task[Any]]) -> None:
    """Give events in hand a moment to finish, since no platform sends one again."""
    try:
        if in_hand:
            await asyncio.wait(in_hand, timeout=_DRAIN_SECONDS)
    finally:
        for task in in_hand:
            task.cancel()
        await asyncio.gather(*in_hand, return_exceptions=True)
