"""What a chat door hands to the commands, and what it gets back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from bot.cards.card import Card
from bot.cards.chat import Place
from bot.cards.form import Form
from graph.records.people import Actor


@dataclass(frozen=True)
class Request:
    id: str
    """The platform's id for the event. A redelivery has the same one, and gets no reply."""
    actor: Actor
    place: Place


@dataclass(frozen=True)
class Reply:
    """Shown only to whoever asked. What others must see, the bot posts by itself."""

    card: Card
    form: Form | None = None
    """Opened in place of the card, where the platform still allows it."""
    echoes: str | None = None
    """The incident in whose thread the bot is saying the same."""


@dataclass(frozen=True)
class Usage:
    """One subcommand, for doors that must declare theirs in advance."""

    name: str
    summary: str
    arguments: tuple[str, ...] = ()
    """In order. Optional ones are in [brackets]. Values are joined with spaces, after the name."""


class Desk(Protocol):
    """The commands, as a door sees them. No method raises: a failure is a reply.

    In any text, a door writes a mentioned person as `<@ID>` and undoes its platform's escaping.
    """

    @property
    def usages(self) -> Sequence[Usage]: ...

    async def command(self, request: Request, text: str) -> Reply | None:
        """`/incident TEXT`."""

    async def press(
        self, request: Request, action: str, value: str, answers: Mapping[str, str] | None = None
    ) -> Reply | None:
        """A button was pressed, or a form was submitted with `answers`."""

    async def mention(self, request: Request, text: str) -> None:
        """The bot was mentioned or messaged. It answers in `request.place` by itself."""

    async def joined(self, request: Request, *, bot: bool = False) -> Reply | None:
        """The actor joined a channel, or with `bot`, invited the bot to one."""

    async def deleted(self, platform: str, message: str) -> None:
        """A message was deleted."""

    async def suggest(self, argument: str, typed: str) -> Sequence[str]:
        """Completions for an argument of a `Usage`."""
