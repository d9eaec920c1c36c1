"""People, teams, who owns what, and who is on call when."""

from datetime import datetime, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

from pydantic import Field

from graph.records.base import Record
from graph.records.services import Target
from graph.records.time import Instant


class Person(Record):
    id: str
    name: str = ""
    email: str | None = None

    @property
    def label(self) -> str:
        return self.name or self.id


class Account(Record):
    """A person's identity on `slack`, `discord` or `github`."""

    platform: str
    id: str
    person: str
    source: str = ""
    """The kind of source that says so. Settling fills it in, here and in the records below."""


class Actor(Record):
    """Whoever sent a chat event, as the platform itself reports them."""

    platform: str
    id: str
    name: str = ""
    workspace: str = ""
    outsider: bool = False
    """Belongs to a workspace or guild other than the one the bot is installed in."""
    guest: bool = False
    bot: bool = False


class RotaLink(Record):
    """An entry of a team's `oncall` that is read from a calendar or from PagerDuty."""

    key: str
    """Changes with the entry, so that what an earlier one said never counts."""
    level: int
    kind: Literal["file", "url", "variable", "pagerduty"]
    place: str
    """A file, the catalogue file that holds the address, a variable's name, or a policy's id."""
    address: str = Field(default="", repr=False)
    """A digest of the address, which is a secret."""
    imported: str = Field(default="", repr=False)
    """A file's events as they were imported, packed."""
    timezone: str | None = None
    source: str = ""


class Team(Record):
    name: str
    channel: str | None = None
    discord_channel: str | None = None
    members: tuple[str, ...] = ()
    escalates_to: str | None = None
    escalation_may_approve: bool = False
    members_may_take: bool = False
    unread_levels: tuple[int, ...] = ()
    """Levels whose rota could not be read. They are not known to be empty."""
    rotas: tuple[RotaLink, ...] = ()
    routing_key_env: str | None = None
    """The variable that holds its PagerDuty routing key."""

    def channel_on(self, platform: str) -> str | None:
        return (self.discord_channel if platform == "discord" else None) or self.channel


class Ownership(Record):
    team: str
    target: Target
    source: str = ""


class Turn(Record):
    """One person's place in a rotation: turn `index` out of every `of`."""

    index: int
    of: int
    seconds: float
    timezone: str = "UTC"

    def number(self, start: datetime, at: datetime) -> int:
        """How many handovers lie between `start` and `at`."""
        number = int((at - start).total_seconds() // self.seconds)
        while self.handover(start, number) > at:
            number -= 1
        while self.handover(start, number + 1) <= at:
            number += 1
        return number

    def handover(self, start: datetime, number: int) -> datetime:
        """When turn `number` begins. Handovers keep their local time over clock changes."""
        local = start.astimezone(ZoneInfo(self.timezone))
        return (local + timedelta(seconds=self.seconds * number)).astimezone(start.tzinfo)


class Shift(Record):
    """`person` is on call from `start` (inclusive) to `end`, in their turns if it is a rotation."""

    person: str
    team: str
    level: int = 1
    start: Instant | None = None
    end: Instant | None = None
    turn: Turn | None = None
    source: str = ""
    rota: str | None = None
    """The key of the calendar or policy that it was read from."""
    as_of: Instant | None = None
    """When it was fetched, if its rota could not be read since."""

    @property
    def standing(self) -> str:
        """For a decision's recorded path."""
        if not self.as_of:
            return f"level {self.level}"
        fetched = f"as fetched at {self.as_of:%Y-%m-%d %H:%M:%S} UTC"
        return f"level {self.level}, {fetched}; the rota could not be read again"

    def covers(self, at: datetime) -> bool:
        if (self.start and at < self.start) or (self.end and at >= self.end):
            return False
        if self.turn and self.start:
            return self.turn.number(self.start, at) % self.turn.of == self.turn.index
        return True
