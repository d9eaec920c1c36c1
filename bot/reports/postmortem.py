"""The draft of an incident's postmortem, made from the graph.

It is blameless: it names who responded and who approved, never who made a change or was refused.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from bot.cards.postmortem import PostmortemDraft, PostmortemSection
from bot.history.memories import fixes_that_held, fixes_that_worked
from bot.tenant import Tenant
from bot.views.incident import SuspectView, cleared_changes, suspect_views
from bot.views.phrases import MECHANISM_WORDS, change_in_full, change_words, mechanism_label
from graph.queries import incidents, postmortems
from graph.records.base import digest
from graph.records.catalogue import Catalogue
from graph.records.incidents import Event, IncidentState
from graph.records.memory import FollowUp, Postmortem
from graph.records.signals import Change, distinct, tally
from graph.records.time import format_duration
from graph.records.work import STAND_DOWN
from graph.text import count, format_list

SUMMARY, CAUSE, TIMELINE = "Summary", "Cause", "Timeline (UTC)"
_LEFT_OUT = ("refused", "told", STAND_DOWN, "follow_up", "lesson", "issue", "reminder")
_OUTCOMES = {
    "recovered": "telemetry showed recovery",
    "not_recovered": "it did not help",
    "cannot_verify": "it was applied, but recovery could not be measured",
    "applied": "it was applied, and recovery is not yet measured",
    "failed": "it could not be applied",
    "unknown": "it is not known whether it was applied",
    "approved": "it is under way",
    "running": "it is under way",
}


@dataclass(frozen=True)
class PostmortemFacts:
    """All that a postmortem is drafted from."""

    state: IncidentState
    catalogue: Catalogue
    events: Sequence[Event]
    postmortem: Postmortem
    follow_ups: Sequence[FollowUp]

    @property
    def suspects(self) -> tuple[SuspectView, ...]:
        return suspect_views(self.state.suspects, self.catalogue)

    @property
    def cause(self) -> SuspectView | None:
        """The confirmed cause as the ranker saw it, if it did."""
        confirmed = self.state.incident.cause
        return next((s for s in self.suspects if s.service == confirmed), None)

    @property
    def change(self) -> Change | None:
        """The change to the confirmed cause whose undoing brought recovery."""
        undone = {fix.reverts for fix in fixes_that_worked(self.state)}
        blamed = self.state.suspects[self.cause.rank - 1].changes if self.cause else ()
        return next((change for change in blamed if change.id in undone), None)


async def postmortem_facts(tenant: Tenant, state: IncidentState) -> PostmortemFacts:
    return PostmortemFacts(
        state,
        await tenant.catalogue(),
        await incidents.timeline(tenant.store, state.id),
        await postmortems.postmortem(tenant.store, state.id),
        await postmortems.follow_ups(tenant.store, state.id),
    )


def draft_postmortem(facts: PostmortemFacts) -> PostmortemDraft:
    incident, written, plain = facts.state.incident, facts.postmortem, summary(facts)
    prose = written.prose if written.prose and written.prose_of == digest(plain) else plain
    follow_ups = [follow_up_line(each, facts.catalogue) for each in facts.follow_ups]
    return PostmortemDraft(
        f"Postmortem: {incident.id} · SEV{incident.severity} · {incident.title}",
        (
            PostmortemSection(SUMMARY, [prose], listed=False),
            PostmortemSection("Impact", list(_impact(facts))),
            PostmortemSection(CAUSE, list(_cause(facts))),
            PostmortemSection("Ruled out", list(_ruled_out(facts)) or ["Nothing was ruled out."]),
            PostmortemSection("What was tried", list(_tried(facts)) or ["The bot ran no fix."]),
            PostmortemSection("Times", list(_times(facts))),
            PostmortemSection(TIMELINE, list(_timeline(facts))),
            PostmortemSection("Lesson", [written.lesson or "None yet."], listed=False),
            PostmortemSection("Follow-ups", follow_ups or ["None yet."], listed=bool(follow_ups)),
        ),
    )


def summary(facts: PostmortemFacts) -> str:
    incident = facts.state.incident
    said = [f"On {incident.opened_at:%Y-%m-%d at %H:%M} UTC: {incident.title.rstrip('.')}."]
    if incident.cause:
        after = f", after {change_words(facts.change)}" if facts.change else ""
        said.append(f"The confirmed cause was {incident.cause}{after}.")
    if facts.cause and facts.cause.likely_mechanism:
        said.append(f"The evidence pointed to {MECHANISM_WORDS[facts.cause.likely_mechanism]}.")
    if incident.cause_note:
        said.append(f"What happened: {incident.cause_note.rstrip('.')}.")
    elif not incident.cause:
        said.append("The cause is unconfirmed.")
    if fixes := [fix.summary for fix in fixes_that_worked(facts.state)]:
        said.append(f"The fix that worked: {format_list(fixes)}.")
    if incident.resolved_at:
        lasted = format_duration(incident.resolved_at - incident.opened_at)
        said.append(f"It was resolved after {lasted}.")
    else:
        said.append("It is still open, so this is a draft.")
    return " ".join(said)


def follow_up_line(follow_up: FollowUp, catalogue: Catalogue) -> str:
    owner = catalogue.name_of(follow_up.owner) if follow_up.owner else "no owner"
    status = "done" if follow_up.closed_at else "open"
    return f"{follow_up.id}: {follow_up.text} ({owner}, {status})"


def describe_event(event: Event, catalogue: Catalogue) -> str:
    """Word an event for later readers, since some speak to whoever was there at the time."""
    people = [catalogue.name_of(person) for person in event.direct or event.mention]
    if event.kind == "paged" and people:
        return event.marked(f"Paged {format_list(people)}.")
    return event.marked("Every alert has resolved." if event.kind == "quiet" else event.text)


def correction_hint(tenant: Tenant, incident: str) -> str:
    slash = f"/{tenant.settings.command}"
    return (
        f"{slash} cause {incident} SERVICE: WHAT HAPPENED · {slash} lesson {incident} ONE LINE · "
        f"{slash} followup {incident} add WHAT @WHO · export: firstcause postmortem {incident}"
    )


def _impact(facts: PostmortemFacts) -> Iterator[str]:
    state, catalogue = facts.state, facts.catalogue
    if services := state.services:
        teams = sorted(filter(None, {catalogue.team_of(service) for service in services}))
        owned = f"; {count(len(teams), 'team')}: {format_list(teams, 10)}" if teams else ""
        yield f"{count(len(services), 'service')}: {format_list(services, 10)}{owned}"
    known = filter(None, map(catalogue.services.get, services))
    if facing := [service.name for service in known if service.user_facing]:
        yield f"Facing users: {format_list(facing)}"
    fired = [alert for alert in distinct(state.alerts) if alert.source != "person"]
    names = Counter(alert.name for alert in fired).most_common()
    alerts = count(tally(fired), "alert")
    if state.sampled:
        yield f"{alerts}, among them {', '.join(name for name, _ in names[:5])}"
    elif fired:
        yield f"{alerts}: {format_list([f'{name} ({times})' for name, times in names])}"
    else:
        yield "No alert fired."


def _cause(facts: PostmortemFacts) -> Iterator[str]:
    incident, suspects = facts.state.incident, facts.suspects
    if said := ": ".join(filter(None, (incident.cause, incident.cause_note))):
        yield f"Confirmed: {said}"
    else:
        yield "Nobody has confirmed the cause."
    if cause := facts.cause:
        if cause.mechanism:
            since = f", from {cause.since:%Y-%m-%d %H:%M} UTC" if cause.since else ""
            label = mechanism_label(cause.mechanism)
            yield f"Mechanism: {label}{since} (the bot's reading, on {cause.strength} evidence)"
        yield f"Path: {(cause.place and cause.route) or ' → '.join(cause.path)}"
        yield f"Evidence: {'; '.join([cause.headline, *cause.beyond_headline().evidence])}"
    elif incident.cause:
        yield f"The bot had not suspected {incident.cause}, and has no path to it on record."
    if suspects and suspects[0] != cause:
        first = suspects[0]
        yield f"The bot's first suspect, not confirmed, was {first.service}: {first.headline}"
    for other in suspects[1:]:
        if other.cause and other != cause:
            yield f"A separate fault, not confirmed, was in {other.service}: {other.headline}"
    if recalled := facts.state.investigation and facts.state.investigation.recalled:
        same = [each.incident for each in recalled if each.cause and each.cause == incident.cause]
        if same:
            yield f"{incident.cause} also caused {format_list(same)}."


def _ruled_out(facts: PostmortemFacts) -> Iterator[str]:
    state = facts.state
    for service in state.incident.ruled_out:
        if service != state.incident.cause:
            yield f"{service}: by a responder"
    if state.investigation:
        diagnosis = state.investigation.diagnosis
        settled = (state.incident.cause, *state.incident.ruled_out)
        # With no cause found, normal metrics clear nobody: the fault may be one that they miss.
        cleared = diagnosis.cleared if diagnosis.verdict == "cause_found" else ()
        yield from (f"{c.service}: {c.why}" for c in cleared if c.service not in settled)
        for one in cleared_changes(diagnosis, facts.catalogue)[:5]:
            # Whoever confirmed its service may know better than the ranker did.
            if one.target != state.incident.cause or facts.change:
                yield f"{one.change}: {one.why}"
        for change in diagnosis.off_path[:5]:
            if change.target.name != state.incident.cause:
                yield f"{change_words(change)}: on no known path to the alerts"


def _tried(facts: PostmortemFacts) -> Iterator[str]:
    held = fixes_that_held(facts.state)
    for fix in facts.state.proposals:
        who = facts.catalogue.name_of(fix.decided_by or "")
        if fix.state == "rejected":
            yield f"{fix.summary}: rejected by {who}, and never run"
        elif fix.state in _OUTCOMES:
            back = ", but alerts came back" if fix.state == "recovered" and fix not in held else ""
            outcome = _OUTCOMES[fix.state] + back
            yield f"{fix.summary}: approved by {who} for team {fix.team}; {outcome}"
        elif fix.state == "expired":
            yield f"{fix.summary}: proposed, and expired without a decision"


def _times(facts: PostmortemFacts) -> Iterator[str]:
    state, incident = facts.state, facts.state.incident
    opened, held = incident.opened_at, fixes_that_worked(state)
    signs = [(alert.started_at, "the first alert began") for alert in state.alerts]
    if state.investigation:
        signs.append((state.investigation.diagnosis.onset, "the first symptom"))
    if facts.cause and facts.cause.since:
        signs.append((facts.cause.since, "the first symptom"))
    if facts.change:
        signs.append((facts.change.at, "the change"))
    began, sign = min(signs, default=(opened, "it opened"))
    yield f"To detect: {format_duration(opened - min(began, opened))} after {sign}"

    def since_opening(at: datetime | None, missing: str) -> str:
        return f"{format_duration(max(at, opened) - opened)} after it opened" if at else missing

    yield f"To acknowledge: {since_opening(incident.acknowledged_at, 'nobody did')}"
    fixed = held[-1].applied_at if held else None
    yield f"To fix: {since_opening(fixed, 'no fix by the bot is known to have worked')}"
    ends = [alert.ended_at for alert in state.alerts if alert.ended_at]
    quiet = max(ends) if ends and all(a.source == "person" for a in state.firing) else None
    recovered = held[-1].ended_at if held else quiet
    by = "" if held or not quiet else ", when the last alert resolved"
    yield f"To recover: {since_opening(recovered, 'not measured')}{by}"


def _timeline(facts: PostmortemFacts) -> Iterator[str]:
    moments = [
        (e.at, describe_event(e, facts.catalogue)) for e in facts.events if e.kind not in _LEFT_OUT
    ]
    if change := facts.change:
        moments.append((change.at, change_in_full(change)))
    day = facts.state.incident.opened_at.date()
    for at, text in sorted(moments, key=lambda moment: moment[0]):
        yield f"{'' if at.date() == day else f'{at:%Y-%m-%d} '}{at:%H:%M:%S} {text}"
