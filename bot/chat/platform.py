"""What the bot needs from a chat platform, and the ways in which that fails."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from bot.cards.card import Card


class ChatDown(Exception):
    """The platform is unreachable or asks us to slow down. Trying later will work."""

    def __init__(self, reason: str, retry_after: float | None = None) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class ChatRefused(Exception):
    """The platform refused for good. The message tells an admin what to grant or change."""


class MessageGone(ChatRefused):
    """Someone deleted the message."""


@dataclass(frozen=True)
class ChatLocation:
    channel: str
    thread: str | None = None
    """The id of the message that the thread hangs from."""


class Chat(Protocol):
    """The calls that a chat platform offers.

    Each may raise `ChatDown` or `ChatRefused`, and paces itself under the rate limits.
    """

    @property
    def platform(self) -> str: ...

    @property
    def connected(self) -> bool:
        """Whether events can reach the bot right now."""

    @property
    def main_channel(self) -> str:
        """The configured name or id of the channel for announcements and fallbacks."""

    async def find_channel(self, name_or_id: str) -> str:
        """Return the id of an existing channel, which the bot joins if it must."""

    async def open_channel(self, name: str, topic: str) -> str:
        """Create the channel, or join it if it exists, and return its id."""

    async def set_topic(self, channel: str, topic: str, replacing: str) -> None:
        """Change a channel's topic if it starts with `replacing`, and so is not a person's."""

    async def invite(self, channel: str, accounts: Sequence[str]) -> None:
        """Bring people in. Those who are there already, or cannot be found, are skipped."""

    async def direct_channel(self, account: str) -> str:
        """Return the id of the bot's private conversation with someone."""

    async def post(
        self, place: ChatLocation, card: Card, key: str, tried_at: datetime | None = None
    ) -> str:
        """Post a message and return its id.

        `tried_at` is when an earlier try with this key began, whose outcome is not known. If that
        one landed, its id is returned and nothing is posted.
        """

    async def edit(self, place: ChatLocation, message: str, card: Card) -> None:
        """Replace a message. Raises MessageGone if it was deleted."""

    async def account_for(self, email: str) -> str | None:
        """Return the full member with this address, if the platform can tell."""
