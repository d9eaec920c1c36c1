"""What is kept of a resolved incident: its postmortem, its follow-ups and its memory."""

from collections.abc import Sequence
from datetime import date
from typing import Literal

from graph.records.base import Record
from graph.records.diagnosis import Mechanism
from graph.records.remarks import Remark
from graph.records.services import Target
from graph.records.time import Instant

type Bearing = Literal["reuse", "stale", "hypothesis", "lookalike"]
"""What a memory is worth to the incident in hand.

- `reuse`: the same service, broken in the same way, on the same version
- `stale`: the same, on another version
- `hypothesis`: the same service, with another mechanism, change or symptom
- `lookalike`: its cause is not the service that is suspected now
"""

type Difference = Literal["mechanism", "change", "symptom"]


class FollowUp(Record):
    incident: str
    number: int
    text: str
    owner: str | None = None
    """A person's id."""
    due: date | None = None
    created_at: Instant
    closed_at: Instant | None = None

    @property
    def id(self) -> str:
        return f"{self.incident}.{self.number}"

    def is_overdue(self, today: date) -> bool:
        return not self.closed_at and self.due is not None and self.due < today


class Todo(Record):
    """A follow-up that a message proposes. It is read from the message, and never stored."""

    key: str
    """The same for as long as the message exists, such as `t3f9a1`."""
    text: str
    owner: str | None = None
    due: date | None = None
    remark: Remark


class Postmortem(Record):
    """What people and the model have added. The rest is drafted from the incident each time."""

    incident: str
    lesson: str | None = None
    lesson_at: Instant | None = None
    prose: str | None = None
    """The summary as the model reworded it."""
    prose_of: str | None = None
    """A digest of the facts that it was given. With other facts the prose is not used."""
    posted_for: Instant | None = None
    """The resolution that it was posted in chat for."""
    posted_cause: str | None = None
    posted_slots: tuple[str, ...] = ()
    """The slots of the messages that show it."""
    posted_shown: str | None = None
    """A digest of those messages as last sent."""
    issue_tried_at: Instant | None = None
    """Set before GitHub is asked for an issue."""
    issue_number: int | None = None
    issue_url: str | None = None
    issue_shown: str | None = None
    """A digest of the issue's text as last sent."""


class UnfinishedPostmortem(Record):
    """A resolved incident whose postmortem lacks a confirmed cause or a lesson."""

    incident: str
    title: str
    severity: int
    resolved_at: Instant
    lacks: tuple[str, ...]
    """`cause`, `lesson`, or both."""
    owner: str | None = None
    """The name of its lead, or else of whoever resolved or acknowledged it."""
    services: tuple[str, ...] = ()
    """Its confirmed cause, and the services that alerted."""


class Remedy(Record):
    """A fix that was run, and that telemetry then judged."""

    playbook: str
    target: Target
    summary: str
    suspect: str | None = None


class ServiceSymptoms(Record):
    """How one service looked in one incident."""

    service: str
    symptoms: tuple[str, ...] = ()
    """Measured, or named by its alerts: `errors`, `latency`, `down`, `cpu` or `memory`."""
    alerts: tuple[str, ...] = ()
    """The names of its own alerts."""
    version: str | None = None
    trigger: str | None = None
    """The change that came just before: "deploy payment", "flag fraud_model_v2"."""
    mechanism: Mechanism | None = None
    """None if it was not ranked, or was remembered before mechanisms were kept."""


class Memory(Record):
    incident: str
    title: str
    at: Instant
    cause: ServiceSymptoms | None = None
    """Only ever what a person confirmed."""
    note: str | None = None
    lesson: str | None = None
    services: tuple[str, ...] = ()
    alerts: tuple[str, ...] = ()
    worked: tuple[Remedy, ...] = ()
    failed: tuple[Remedy, ...] = ()
    text: str = ""
    """What it is searched by."""


class RecalledIncident(Record):
    """A past incident, as it bears on the incident in hand."""

    incident: str
    bearing: Bearing
    cause: str | None = None
    note: str | None = None
    lesson: str | None = None
    mechanism: Mechanism | None = None
    trigger: str | None = None
    differs: Difference | None = None
    """Why it is only a `hypothesis`."""
    version: str | None = None
    version_now: str | None = None
    worked: tuple[Remedy, ...] = ()
    failed: tuple[Remedy, ...] = ()


def track_record(recalled: Sequence[RecalledIncident], playbook: str, service: str) -> int:
    """Count how often a fix worked on a service, less how often not, in reusable memories."""
    return sum(
        worth
        for each in recalled
        if each.bearing == "reuse"
        for worth, fixes in ((1, each.worked), (-1, each.failed))
        for fix in fixes
        if (fix.playbook, fix.target.name) == (playbook, service)
    )


type Aging = Literal["alerts", "runs", "memories", "messages"]


class RetentionCandidate(Record):
    """What a preview has marked to be archived."""

    kind: Aging
    count: int
    due: Instant
