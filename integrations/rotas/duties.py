"""What a rota says, before anyone has been looked up."""

from graph.records.base import Record
from graph.records.rotas import Span


class Unread(Exception):
    """The message is stored and shown: it says what to do, and holds no secret."""


class Attendee(Record):
    email: str = ""
    name: str = ""
    organiser: bool = False


class Who(Record):
    summary: str = ""
    attendees: tuple[Attendee, ...] = ()


class Duty(Record):
    who: Who
    span: Span
