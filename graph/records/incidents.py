"""Incidents, what happens in them, and everything about one of them together."""

from collections.abc import Iterable
from typing import Any, Literal, Self
from uuid import uuid4

from pydantic import Field

from graph.records.base import Record
from graph.records.diagnosis import Diagnosis, Hint, Mechanism, Suspect
from graph.records.logs import NewLog
from graph.records.memory import RecalledIncident
from graph.records.proposals import Advice, Proposal
from graph.records.signals import Alert
from graph.records.time import Instant

MOST_HINTS = 20


class Role(Record):
    """A job in one incident, such as comms. It never gives the right to approve."""

    name: str
    holder: str
    """Their name, as the card shows it."""
    person: str | None = None


class LeadTerm(Record):
    """Who the lead is in the catalogue, and the shift that they held when they began to lead."""

    person: str
    since: Instant
    team: str | None = None
    level: int = 1


class Incident(Record):
    id: str
    number: int
    title: str
    status: Literal["open", "resolved", "merged"] = "open"
    severity: int
    """1 is the worst, 4 the least."""
    opened_at: Instant
    opened_by: str | None = None
    """Set when a person opened it. Its title then stays theirs."""
    severity_by: str | None = None
    """Set when a person chose the severity. Alerts then no longer change it."""
    titled_by: str | None = None
    """Set when a person chose the title. Alerts then no longer change it."""
    lead: str | None = None
    lead_term: LeadTerm | None = None
    roles: tuple[Role, ...] = ()
    """Those other than the lead."""
    responders: tuple[str, ...] = ()
    """The names of those who said that they are on it, or took a role."""
    summoned: tuple[str, ...] = ()
    """Teams that a person paged."""
    update_due: Instant | None = None
    """When the next status update should be posted."""
    mitigated_at: Instant | None = None
    mitigated_by: str | None = None
    mitigation: str | None = None
    """What that person says was done."""
    flapping: bool = False
    """Its alerts keep coming and going, and none fires steadily."""
    acknowledged_at: Instant | None = None
    acknowledged_by: str | None = None
    quiet_since: Instant | None = None
    """When its last firing alert resolved."""
    resolved_at: Instant | None = None
    resolved_by: str | None = None
    cause: str | None = None
    """The service that a person confirmed as the cause. Never set from a ranking."""
    cause_note: str | None = None
    cause_due: Instant | None = None
    """Until when the postmortem waits for the answer to the cause form."""
    fixed_by: str | None = None
    """The id of the proposal that a person says cured it, or `none`."""
    merged_into: str | None = None
    pinned: bool = False
    """A person split it, so grouping never merges it again."""
    storm: bool = False
    """It collects unconnected warnings, of which too many came at once for a card each."""
    ruled_out: tuple[str, ...] = ()
    hints: tuple[Hint, ...] = ()
    """What responders have told the ranking, oldest first."""
    offered: tuple[str, ...] = ()
    """The ids of the missing dependencies that were offered for keeping."""
    told: tuple[str, ...] = ()
    """Teams that were told they own the first suspect, or the cause of another fault."""
    rechecks: int = 0
    """How often a person has asked for a new ranking."""
    investigation: str | None = None
    advice: Advice | None = None
    further_advice: tuple[Advice, ...] = ()
    """For each further fault that has no buttons."""

    @property
    def is_open(self) -> bool:
        return self.status == "open"

    @property
    def on_it(self) -> list[str]:
        """The names of everyone who responded, by a word, a role or the first decision."""
        return list(dict.fromkeys(filter(None, (self.acknowledged_by, *self.responders))))


class Event(Record):
    """A line of the timeline, and who is to hear of it."""

    id: str = Field(default_factory=lambda: uuid4().hex)
    """An event with an id that is already stored is dropped."""
    at: Instant
    kind: str
    text: str
    by: str | None = None
    proposal: str | None = None
    in_thread: bool = False
    in_main: bool = False
    mention: tuple[str, ...] = ()
    """People who must act: mentioned in the thread."""
    direct: tuple[str, ...] = ()
    """People told by direct message."""
    teams: tuple[str, ...] = ()
    """Teams told in their channels."""
    origin: str | None = None
    """In a timeline, the merged incident in which it happened. It is never stored."""

    @classmethod
    def about(cls, proposal: Proposal, at: Instant, kind: str, text: str, **more: Any) -> Self:
        """Make an event that the incident's thread hears about a proposal."""
        return cls(at=at, kind=kind, text=text, proposal=proposal.id, in_thread=True, **more)

    @property
    def line(self) -> str:
        """Its text for a timeline, marked if it comes from a merged incident."""
        return self.marked(self.text)

    def marked(self, words: str) -> str:
        return f"[{self.origin}] {words}" if self.origin else words

    @property
    def is_news(self) -> bool:
        return bool(self.in_thread or self.in_main or self.direct or self.teams)


class Challenge(Record):
    """A rival's first clear lead over the first suspect."""

    service: str
    at: Instant
    measured_at: Instant


class Investigation(Record):
    id: str
    at: Instant
    diagnosis: Diagnosis
    rechecks: int = 0
    measured_at: Instant | None = None
    """The newest sample that it saw."""
    measured: bool = False
    """It, or an earlier ranking of the incident, saw samples."""
    provisional: bool = False
    """Made while the first telemetry was on its way, so nobody is to act on it."""
    challenge: Challenge | None = None
    gaps: tuple[str, ...] = ()
    """Telemetry sources that were slow or down, in words."""
    recalled: tuple[RecalledIncident, ...] = ()
    """The past incidents that the card cites."""
    logs: tuple[NewLog, ...] = ()
    """Only in rankings that were stored before logs ranked. Read `new_logs`."""
    log_gaps: tuple[str, ...] = ()

    @property
    def new_logs(self) -> tuple[NewLog, ...]:
        return self.diagnosis.logs or self.logs

    def logs_of(self, service: str) -> list[NewLog]:
        return [one for one in self.new_logs if one.service == service]


class IncidentState(Record):
    """One incident with what it holds, read in one query."""

    incident: Incident
    alerts: tuple[Alert, ...] = ()
    """Oldest first. Of a storm, a sample: count them with `tally`."""
    sampled: bool = False
    investigation: Investigation | None = None
    proposals: tuple[Proposal, ...] = ()

    @property
    def id(self) -> str:
        return self.incident.id

    @property
    def is_open(self) -> bool:
        return self.incident.is_open

    @property
    def firing(self) -> list[Alert]:
        return [alert for alert in self.alerts if alert.status == "firing"]

    @property
    def services(self) -> list[str]:
        return sorted({alert.service for alert in self.alerts if alert.service})

    @property
    def suspects(self) -> tuple[Suspect, ...]:
        return self.investigation.diagnosis.suspects if self.investigation else ()

    def mechanism_of(self, service: str | None) -> Mechanism | None:
        return next((one.mechanism for one in self.suspects if one.service == service), None)

    def tally_of(self, alerts: Iterable[str]) -> int:
        """Count the alerts that these ids stand for."""
        ids = set(alerts)
        return len(ids) + sum(alert.alike or 0 for alert in self.alerts if alert.id in ids)

    def proposal(self, proposal_id: str) -> Proposal:
        return next(proposal for proposal in self.proposals if proposal.id == proposal_id)

    def proposals_in(self, *states: str) -> list[Proposal]:
        return [proposal for proposal in self.proposals if proposal.state in states]

    @property
    def causes(self) -> list[Suspect]:
        """The suspects with the evidence to act on: one for each fault."""
        return [s for s in self.suspects if s.cause and s.service not in self.incident.ruled_out]

    @property
    def fixes_under_way(self) -> list[Proposal]:
        return self.proposals_in("approved", "running", "applied", "unknown")

    @property
    def standing_fixes(self) -> list[Proposal]:
        """The fixes under way, and those that were applied with no alert starting since."""
        return self.fixes_under_way + [
            proposal
            for proposal in self.proposals_in("recovered", "cannot_verify")
            if proposal.ended_at and all(a.started_at <= proposal.ended_at for a in self.firing)
        ]

    def faults_beside(self, cause: str | None) -> tuple[str, ...]:
        """Return the causes of the other faults that have not recovered."""
        names = [suspect.service for suspect in self.causes]
        if cause not in names:
            return ()
        cured = {proposal.suspect for proposal in self.proposals_in("recovered")}
        return tuple(name for name in names if name != cause and name not in cured)

    def is_treated(self, cause: str) -> bool:
        return any(not fix.beside or fix.suspect == cause for fix in self.standing_fixes)

    @property
    def fix_stands(self) -> bool:
        """Whether every fault has a fix that stands."""
        return self._cover_every_fault(self.standing_fixes)

    @property
    def recovered(self) -> bool:
        return self._cover_every_fault(self.proposals_in("recovered")) and self.fix_stands

    def _cover_every_fault(self, fixes: list[Proposal]) -> bool:
        if not fixes or not all(fix.beside for fix in fixes):
            return bool(fixes)
        faults = {name for fix in fixes for name in fix.beside} | {s.service for s in self.causes}
        return faults <= {*self.incident.ruled_out, *(fix.suspect for fix in fixes)}


class Mute(Record):
    """Silences an alert name, on one service or on all."""

    alert: str
    service: str | None = None
    until: Instant
    by: str

    def covers(self, alert: Alert) -> bool:
        same_name = alert.name.casefold() == self.alert.casefold()
        return same_name and self.service in (None, alert.service)
