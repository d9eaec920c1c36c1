"""What a period's digest holds, and the gaps that will hurt in the next incident."""

from datetime import date
from typing import Literal

from graph.records.base import Record
from graph.records.diagnosis import Mechanism
from graph.records.incidents import Incident
from graph.records.people import TimeSpan
from graph.records.proposals import Proposal
from graph.records.time import Instant


class Gap(Record):
    kind: Literal["rota", "account", "owner", "alerts"]
    text: str
    fix: str
    lines: tuple[str, ...] = ()
    """What to put in the catalogue file. Words in capitals are for the user to fill in."""
    names: tuple[str, ...] = ()
    """Everything that it is about. The text names only the first few."""
    team: str | None = None
    holes: tuple[TimeSpan, ...] = ()
    """When nobody is on call, so that a page can give the times in its reader's zone."""


class Episode(Record):
    """An incident, with as much as a digest reads of it."""

    incident: Incident
    services: tuple[str, ...]
    fixes: tuple[Proposal, ...]
    """Those that someone approved, in that order."""
    mechanism: Mechanism | None = None
    """That of its confirmed cause."""
    lesson: str | None = None
    lesson_at: Instant | None = None


class DigestEntry(Record):
    id: str
    title: str
    severity: int
    earlier: bool
    """It was opened before the period."""
    seconds: float | None
    """From opening to resolving. None while it is open."""
    cause: str | None
    note: str | None
    fixes: tuple[str, ...]


class ResponseTimes(Record):
    """Medians in seconds from opening, over the incidents of one period that got so far."""

    start: Instant
    incidents: int
    acknowledge: float | None
    fix: float | None
    resolve: float | None


class RepeatedCause(Record):
    cause: str
    incidents: tuple[str, ...]


class RepeatedMechanism(Record):
    mechanism: Mechanism
    incidents: tuple[str, ...]
    causes: tuple[str, ...]


class Lesson(Record):
    incident: str
    text: str


class NoisyAlert(Record):
    alert: str
    service: str | None
    firings: int


class OutstandingItem(Record):
    """A postmortem or follow-up that is still open."""

    id: str
    text: str
    owner: str | None
    due: date | None = None
    overdue: bool = False


class Digest(Record):
    """A summary of the time after `start`, up to and including `end`."""

    start: Instant
    end: Instant
    team: str | None = None
    incidents: tuple[DigestEntry, ...] = ()
    times: tuple[ResponseTimes, ...] = ()
    """For periods of this length, oldest first and ending with this one."""
    repeats: tuple[RepeatedCause, ...] = ()
    mechanisms: tuple[RepeatedMechanism, ...] = ()
    lessons: tuple[Lesson, ...] = ()
    confirmed: int = 0
    """Incidents resolved in the period with a confirmed cause."""
    first_suspect_right: int = 0
    postmortems: tuple[OutstandingItem, ...] = ()
    follow_ups: tuple[OutstandingItem, ...] = ()
    noisiest: tuple[NoisyAlert, ...] = ()
    gaps: tuple[Gap, ...] = ()
