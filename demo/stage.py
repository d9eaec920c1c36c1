"""A chat platform with people in it, which the demo and the behaviour tests drive alike."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from bot.app.tenants import ChatAdapter
from bot.settings import Settings


@dataclass(frozen=True)
class Post:
    """A message, as it reads at this moment."""

    id: str
    channel: str
    """The channel's name, or `@PERSON` for a direct message."""
    text: str
    thread: str | None = None
    """The id of the message in whose thread it is."""
    buttons: tuple[str, ...] = ()
    mentions: tuple[str, ...] = ()
    """People's ids, and `everyone` for a broadcast."""
    pictures: int = 0
    handle: object = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Private:
    """What one person alone was shown: a reply, or a form."""

    text: str
    buttons: tuple[str, ...] = ()
    form: Mapping[str, Sequence[str]] | None = None
    """The form's fields by name, each with the labels of its choices."""
    handle: object = field(default=None, repr=False, compare=False)


class Stage(Protocol):
    """Drives a chat platform, where people go by their ids.

    It is an async context manager, and starts with an `incidents` channel.
    """

    @property
    def platform(self) -> str: ...

    def adapter(self, settings: Settings) -> ChatAdapter:
        """Make a real adapter that connects here. Ask again for a bot that restarts."""

    async def add_person(
        self, person: str, name: str, account: str, email: str | None = None, *, guest: bool = False
    ) -> str:
        """Add a person, and return their account's id: `account`, if the platform allows."""

    async def add_channel(self, name: str) -> None: ...

    async def ready(self) -> None:
        """Wait until the bot is connected."""

    def posts(self) -> Sequence[Post]:
        """Return all that the bot has posted, but for private replies, oldest first."""

    def at(self, person: str) -> str:
        """Return how a person is mentioned in typed text."""

    async def command(self, person: str, text: str, channel: str = "incidents") -> Private: ...

    async def click(self, person: str, on: Post | Private, label: str) -> Private: ...

    async def submit(self, person: str, form: Private, answers: Mapping[str, str]) -> Private:
        """Fill in a form. A choice is given by the start of its label."""

    async def mention(self, person: str, text: str, thread: Post | None = None) -> None:
        """Write to the bot in the main channel, or in a message's thread."""

    async def write(self, person: str, text: str, where: str | Post) -> Post:
        """Say something to the people in a channel, or in a message's thread."""

    async def edit(self, person: str, post: Post, text: str) -> None:
        """Change what that person wrote."""

    async def delete(self, post: Post) -> None: ...

    async def join(self, person: str, channel: str) -> None:
        """Arrive in a channel. On Discord, where nobody joins one, that is to say hello."""

    def whispers(self, person: str) -> Sequence[Private]:
        """Return what the bot showed that person alone, by any means that outlasts a reply."""

    def withhold_messages(self) -> None:
        """Take away the bot's leave to read channels' messages, before it connects."""


async def until[T](found: Callable[[], T | None], what: str, timeout: float = 15) -> T:
    """Return the first true result. Raises TimeoutError, naming what never came."""
    for _ in range(int(timeout / 0.02)):
        if result := found():
            return result
        await asyncio.sleep(0.02)
    raise TimeoutError(f"waited {timeout:.0f} s for {what}")


def card_of(stage: Stage, incident: str) -> Post | None:
    """Return an incident's newest message that has the card's title and its background."""
    cards = [
        post
        for post in stage.posts()
        if f"{incident} · SEV" in post.text.partition("\n")[0]
        and " · opened " in post.text
        and not post.channel.startswith("@")  # A catch-up begins in the same way.
    ]
    return cards[-1] if cards else None
