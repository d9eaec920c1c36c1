"""What a briefing is drawn from, and the sentences that several topics share."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from bot.tools.changes import SKEW
from bot.tools.context import ToolContext
from bot.views.incident import SuspectView, separate_faults, suspect_views
from bot.views.phrases import change_words
from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Diagnosis
from graph.records.incidents import Event, Incident, IncidentState
from graph.records.signals import Alert, Change, distinct, tally
from graph.records.time import ago
from graph.text import count, format_list

type Lines = list[str]
"""A topic's answer. Empty lines are dropped."""


@dataclass(frozen=True)
class BriefingFacts:
    context: ToolContext
    catalogue: Catalogue
    state: IncidentState
    events: Sequence[Event]
    now: datetime
    service: str | None = None
    """The service that was asked about, if any."""
    playbook: str | None = None
    """The kind of fix that was asked about, if any."""

    @property
    def incident(self) -> Incident:
        return self.state.incident

    @property
    def diagnosis(self) -> Diagnosis | None:
        return self.state.investigation.diagnosis if self.state.investigation else None

    @property
    def began(self) -> datetime:
        """The earliest sign of trouble, in the metrics or an alert."""
        onset = [self.diagnosis.onset] if self.diagnosis else []
        return min([self.incident.opened_at, *onset, *(a.started_at for a in self.alerts)])

    @property
    def slash(self) -> str:
        return f"/{self.context.settings.command}"

    @cached_property
    def suspects(self) -> tuple[SuspectView, ...]:
        return suspect_views(self.state.suspects, self.catalogue)

    @cached_property
    def alerts(self) -> list[Alert]:
        """Each alert once, oldest first. A person's report is not one."""
        return [alert for alert in distinct(self.state.alerts) if alert.source != "person"]

    @property
    def firing(self) -> list[Alert]:
        return [alert for alert in self.alerts if alert.status == "firing"]

    @property
    def culprit(self) -> str | None:
        """The confirmed cause, or else the first suspect that is a service."""
        names = [self.incident.cause, *(s.service for s in self.suspects), *self.state.services]
        return next((name for name in names if name in self.catalogue.services), None)

    def when(self, at: datetime) -> str:
        day = "" if at.date() == self.now.date() else f"{at:%Y-%m-%d} "
        return f"{day}{at:%H:%M} UTC ({ago(at, self.now)})"

    def people(self, ids: Sequence[str], last: str = "and") -> str:
        return format_list([*map(self.catalogue.name_of, ids)], 8, last=last)

    def is_own(self, change: Change) -> bool:
        """Tell whether a change is an approved fix, or the changed system's own report of one."""
        return bool(change.proposal) or any(
            change.target in fix.targets
            and fix.decided_at - SKEW <= change.at <= (fix.ended_at or self.now) + SKEW
            for fix in self.state.proposals
            if fix.decided_at and fix.steps_begun
        )

    def events_of(self, *kinds: str) -> list[Event]:
        return [event for event in self.events if event.kind in kinds]


def cause_sentence(facts: BriefingFacts) -> str:
    """Name the confirmed cause, or else the first suspect and how sure that is."""
    incident = facts.incident
    if known := [part for part in (incident.cause, incident.cause_note) if part]:
        return f"{'Confirmed cause' if incident.cause else 'Cause, as noted'}: {' · '.join(known)}."
    if not facts.suspects:
        return "There is no suspect yet."
    top = facts.suspects[0]
    how = f"{top.mechanism_label}, " if top.mechanism_label else ""
    said = f"{top.name}: {top.headline} ({how}{top.strength} evidence, not confirmed)."
    if not any(one.cause for one in facts.suspects):
        return f"There is not enough evidence to name a cause. The best lead is {said}"
    return f"{separate_faults(facts.suspects) or ''} The first suspect is {said}".strip()


def standing(facts: BriefingFacts, service: str) -> Lines:
    """Say where a service stands in the ranking, and what was made of its changes."""
    diagnosis = facts.diagnosis
    if service == facts.incident.cause:
        return [f"{service} is the confirmed cause."]
    if service in facts.incident.ruled_out:
        return [f"A responder ruled {service} out."]
    if not diagnosis:
        return [f"{facts.state.id} has not been ranked yet."]
    said = [f"{service} is not among the suspects."]
    said = [
        f"{service} was ruled out: {c.why}." for c in diagnosis.cleared if c.service == service
    ][:1] or said
    for one in (one for one in facts.suspects if one.service == service):
        place = "the first suspect" if one.rank == 1 else f"suspect {one.rank}"
        ranked = f"was {place} at the time" if facts.alerts and not facts.firing else f"is {place}"
        said = [f"{one.name} {ranked}: {one.headline} ({one.strength} evidence)."]
        said += [f"• against: {reason}" for reason in one.beyond_headline().against[:2]]
    if service in diagnosis.unconnected:
        said.append("It is sick too, but no known path connects it to the alerts.")
    why_not = [(one.change, one.why) for one in diagnosis.cleared_changes]
    why_not += [(change, "it is on no known path from the alerts") for change in diagnosis.off_path]
    return said + [
        f"Not blamed: {change_words(change)}: {why}."
        for change, why in why_not
        if change.target.name == service
    ]


def alerts_sentence(facts: BriefingFacts) -> str:
    """Say how many alerts fire now, and where."""
    if not facts.alerts:
        return f"No alert has fired: {facts.incident.opened_by or 'a person'} reported it."
    total = count(tally(facts.alerts), "alert")
    if firing := facts.firing:
        services = list(dict.fromkeys(alert.service for alert in firing if alert.service))
        where = f", on {format_list(services, 8)}" if services else ""
        return f"Still firing: {tally(firing)} of {total}{where}."
    if any(alert.stale for alert in facts.alerts):
        return "No alert is firing, but some went stale: their sender never reported a recovery."
    quiet = facts.incident.quiet_since
    return f"No alert is firing ({total} resolved{f', {ago(quiet, facts.now)}' if quiet else ''})."
