"""The draft of an incident's postmortem, made from the graph.

It is blameless: it names who responded and who approved, never who made a change or was refused.
What people said is only ever quoted, with its author, and is read afresh each time.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cached_property
from typing import NamedTuple

from bot.cards.card import Block, Button, Buttons, Card, Line, linked, section
from bot.cards.postmortem import PostmortemDraft, PostmortemSection
from bot.history.impact import impact_headline, impact_lines, stored_impact
from bot.history.memories import fixes_that_held, fixes_that_worked
from bot.history.talk import Topic, is_response, is_small_talk, topic_of, without_blame
from bot.history.todos import proposed_todos, split_todos
from bot.tenant import Tenant
from bot.views.incident import SuspectView, cleared_changes, suspect_views
from bot.views.metric import MetricChart, metric_chart
from bot.views.phrases import MECHANISM_WORDS, change_in_full, change_words, mechanism_label
from graph.queries import incidents, postmortems
from graph.queries.remarks import remarks_of
from graph.records.base import digest
from graph.records.catalogue import Catalogue
from graph.records.impact import Impact
from graph.records.incidents import Event, IncidentState
from graph.records.memory import FollowUp, Postmortem, Todo
from graph.records.remarks import Remark
from graph.records.signals import Change, distinct, tally
from graph.records.time import format_duration
from graph.records.work import STAND_DOWN
from graph.text import count, format_list, shorten

SUMMARY, CAUSE, TIMELINE = "Summary", "Cause", "Timeline (UTC)"
MOST_READ = 5000
MOST_QUOTED = 12
"""Under one heading. The timeline takes more."""
MOST_IN_TIMELINE = 60
LONGEST_QUOTE = 500
MOST_WITH_BUTTONS = 5
_LEFT_OUT = (
    *("refused", "told", STAND_DOWN, "follow_up", "lesson", "issue", "reminder", "recheck"),
    "dependency",
)
_TYPED = ("note", "update")
_RESPONSES = ("ack", "lead", "role", "hint", "ruled_out", "severity", "title", "recheck", *_TYPED)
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


class Quote(NamedTuple):
    """Something that a person wrote: a message, a note or a status update."""

    at: datetime
    author: str
    text: str
    url: str | None
    topic: Topic | None

    @property
    def line(self) -> Line:
        return linked(self.author, self.url), f": “{shorten(self.text, LONGEST_QUOTE)}”"


@dataclass(frozen=True)
class PostmortemFacts:
    """All that a postmortem is drafted from."""

    state: IncidentState
    catalogue: Catalogue
    events: Sequence[Event]
    postmortem: Postmortem
    follow_ups: Sequence[FollowUp]
    impact: Impact = field(default_factory=Impact)
    remarks: Sequence[Remark] = ()
    todos: Sequence[Todo] = ()

    @cached_property
    def quotes(self) -> list[Quote]:
        """What people wrote, oldest first, without to-dos, small talk and reproaches."""
        said = [
            (r.at, r.author + " (guest)" * r.guest, split_todos(r.text)[0], r.url)
            for r in self.remarks
        ]
        said += [
            (e.at, e.by, e.text.partition(f"{e.by}: ")[2], None)
            for e in self.events
            if e.kind in _TYPED and e.by
        ]
        names = {r.author for r in self.remarks} | {p.label for p in self.catalogue.people.values()}
        return [
            Quote(at, author, " ".join(kept.split()), url, topic_of(text))
            for at, author, text, url in sorted(said, key=lambda one: one[0])
            if not is_small_talk(text) and (kept := without_blame(text, names))
        ]

    @property
    def chart(self) -> MetricChart | None:
        """The chart of the confirmed cause's most telling metric."""
        if not self.cause or not (ranking := self.state.investigation):
            return None
        return metric_chart(self.state.suspects[self.cause.rank - 1], ranking.diagnosis.onset)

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


async def postmortem_facts(
    tenant: Tenant, state: IncidentState, *, channel: str = "", guest: bool = False
) -> PostmortemFacts:
    """Gather the facts. What was said in a private channel comes only for that `channel`."""
    said = await remarks_of(tenant.store, state.id, channel=channel, guest=guest, most=MOST_READ)
    return PostmortemFacts(
        state,
        await tenant.catalogue(),
        await incidents.timeline(tenant.store, state.id),
        await postmortems.postmortem(tenant.store, state.id),
        await postmortems.follow_ups(tenant.store, state.id),
        await stored_impact(tenant, state),
        said,
        await proposed_todos(tenant, state.id, said),
    )


def draft_postmortem(facts: PostmortemFacts) -> PostmortemDraft:
    incident, written, plain = facts.state.incident, facts.postmortem, summary(facts)
    prose = written.prose if written.prose and written.prose_of == digest(plain) else plain
    follow_ups: list[str | Line] = [follow_up_line(f, facts.catalogue) for f in facts.follow_ups]
    follow_ups += [("Proposed: ", *todo_line(todo, facts.catalogue)) for todo in facts.todos]
    impact: list[str | Line] = [
        *impact_lines(facts.impact),
        *_quoted(facts, "impact"),
        *_reach(facts),
    ]
    # A guess made in the channel must not read as part of the finding above it.
    guesses = [("Said at the time, by ", *line) for line in _quoted(facts, "cause")]
    chapters = (
        PostmortemSection(SUMMARY, [prose], listed=False),
        PostmortemSection("Impact", impact),
        PostmortemSection(CAUSE, [*_cause(facts), *guesses], chart=facts.chart),
        PostmortemSection("What was tried", _tried(facts) or ["No fix was recorded."]),
        PostmortemSection("Ruled out", list(_ruled_out(facts))),
        PostmortemSection("Times", list(_times(facts))),
        PostmortemSection("People", list(_people(facts))),
        PostmortemSection("Lesson", [written.lesson or "None yet."], listed=False),
        PostmortemSection("Follow-ups", follow_ups or ["None yet."], listed=bool(follow_ups)),
        PostmortemSection(TIMELINE, list(_timeline(facts))),
    )
    return PostmortemDraft(
        f"Postmortem: {incident.id} · SEV{incident.severity} · {incident.title}",
        [chapter for chapter in chapters if chapter.lines],
    )


def summary(facts: PostmortemFacts) -> str:
    """Sum it up. It quotes no message, since a model's rewording of it is stored."""
    incident = facts.state.incident
    said = [f"On {incident.opened_at:%Y-%m-%d at %H:%M} UTC: {incident.title.rstrip('.')}."]
    said += filter(None, [impact_headline(facts.impact)])
    if incident.cause:
        after = f", after {change_words(facts.change)}" if facts.change else ""
        said.append(f"The confirmed cause was {incident.cause}{after}.")
    mechanism = facts.cause.likely_mechanism if facts.cause else None
    if mechanism and not (facts.change and mechanism == "bad_change"):
        said.append(f"The evidence pointed to {MECHANISM_WORDS[mechanism]}.")
    if incident.cause_note:
        said.append(f"What happened: {incident.cause_note.rstrip('.')}.")
    elif not incident.cause:
        said.append("The cause is unconfirmed.")
    if fixes := [fix.summary for fix in fixes_that_worked(facts.state)]:
        said.append(f"The fix that worked: {format_list(fixes)}.")
    elif incident.mitigation:
        said.append(f"{incident.mitigated_by} reported it mitigated: “{incident.mitigation}”.")
    if incident.resolved_at:
        lasted = format_duration(incident.resolved_at - incident.opened_at)
        said.append(f"It was resolved after {lasted}.")
    else:
        said.append("It is still open, so this is a draft.")
    return " ".join(said)


def follow_up_line(follow_up: FollowUp, catalogue: Catalogue, today: date | None = None) -> str:
    """Word a follow-up. Given `today`, it says whether it is overdue."""
    status = "done" if follow_up.closed_at else "open"
    status = "overdue" if today and follow_up.is_overdue(today) else status
    return f"{follow_up.id}: {follow_up.text} ({_terms(follow_up, catalogue)}, {status})"


def todo_line(todo: Todo, catalogue: Catalogue) -> Line:
    said_by = linked(todo.remark.author + " (guest)" * todo.remark.guest, todo.remark.url)
    return f"{todo.text} ({_terms(todo, catalogue)}), from ", said_by


def todo_card(tenant: Tenant, incident: str, todos: Sequence[Todo], catalogue: Catalogue) -> Card:
    """Offer proposed follow-ups for accepting or dropping. The rest move up as those go."""
    blocks: list[Block] = []
    for todo in todos[:MOST_WITH_BUTTONS]:
        name, brief = f"{incident}.{todo.key}", shorten(todo.text, 30)
        accept = Button(f"Accept: {brief}", "todo-accept", name, "primary")
        blocks += [
            section((*todo_line(todo, catalogue), f" · {name}")),
            Buttons((accept, Button(f"Drop: {brief}", "todo-drop", name))),
        ]
    notes = [f"/{tenant.settings.command} followup {incident} accept all"]
    if later := todos[MOST_WITH_BUTTONS:]:
        notes.insert(0, f"{len(later):,} more will follow as these are decided")
    if any(todo.remark.private for todo in todos):
        notes.append("an accepted follow-up can be read outside this private channel")
    blocks.append(section(" · ".join(notes), small=True))
    return Card(tuple(blocks), f"Proposed follow-ups of {incident}")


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
        f"{slash} followup {incident} add WHAT @WHO by WHEN · "
        f"export: firstcause postmortem {incident}"
    )


def _terms(item: FollowUp | Todo, catalogue: Catalogue) -> str:
    owner = catalogue.name_of(item.owner) if item.owner else "no owner"
    return owner + (f", due {item.due:%a %Y-%m-%d}" if item.due else "")


def _quoted(facts: PostmortemFacts, topic: Topic) -> list[Line]:
    return [(*quote.line, f" ({_clock(quote.at, facts)})") for quote in _about(facts, topic)]


def _about(facts: PostmortemFacts, topic: Topic) -> list[Quote]:
    """Return the quotes on a topic. Of too many, it keeps the last, which know the most."""
    return [quote for quote in facts.quotes if quote.topic == topic][-MOST_QUOTED:]


def _clock(at: datetime, facts: PostmortemFacts) -> str:
    same_day = at.date() == facts.state.incident.opened_at.date()
    return f"{at:%H:%M:%S}" if same_day else f"{at:%Y-%m-%d %H:%M:%S}"


def _reach(facts: PostmortemFacts) -> Iterator[str]:
    state, catalogue = facts.state, facts.catalogue
    fired = [alert for alert in distinct(state.alerts) if alert.source != "person"]
    names = [name for name, _ in Counter(alert.name for alert in fired).most_common()]
    services = format_list(state.services, 10)
    teams = sorted(filter(None, {catalogue.team_of(service) for service in state.services}))
    owned = f" ({'teams' if teams[1:] else 'team'} {format_list(teams, 10)})" if teams else ""
    if fired:
        where = f" on {services}{owned}" if services else ""
        yield f"{count(tally(fired), 'alert')} fired{where}: {format_list(names)}."
    else:
        yield "No alert fired." + (f" It was reported on {services}{owned}." if services else "")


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
        by_reason = defaultdict(list)
        for each in (each for each in cleared if each.service not in settled):
            by_reason[each.why].append(each.service)
        for why, names in by_reason.items():
            yield f"{format_list(names, 10)}: {why.removeprefix('its ') if names[1:] else why}"
        for one in cleared_changes(diagnosis, facts.catalogue)[:5]:
            # Whoever confirmed its service may know better than the ranker did.
            if one.target != state.incident.cause or facts.change:
                yield f"{one.change}: {one.why}"
        for change in diagnosis.off_path[:5]:
            if change.target.name != state.incident.cause:
                yield f"{change_words(change)}: on no known path to the alerts"


def _tried(facts: PostmortemFacts) -> list[Line]:
    """List the bot's fixes among those that people reported, in the order of time."""
    incident, name_of = facts.state.incident, facts.catalogue.name_of
    held, worked = fixes_that_held(facts.state), fixes_that_worked(facts.state)
    tried = [(quote.at, quote.line) for quote in _about(facts, "tried")]
    for fix in facts.state.proposals:
        who = name_of(fix.decided_by or "")
        if fix.state == "rejected":
            said = f"rejected by {who}, and never run"
        elif fix.state in _OUTCOMES:
            said = f"approved by {who} for team {fix.team}; {_OUTCOMES[fix.state]}"
            if fix in worked:
                said += ". This is what worked"
            elif fix.state == "recovered":
                said += ", but " + ("it was not the cure" if fix in held else "alerts came back")
        elif fix.state == "expired":
            said = "proposed, and expired without a decision"
        else:
            continue
        tried.append(
            (
                fix.decided_at or fix.created_at,
                (f"{fix.summary[:1].upper()}{fix.summary[1:]}: {said}.",),
            )
        )
    if incident.mitigated_at:
        how = f": “{incident.mitigation}”" if incident.mitigation else "."
        tried.append(
            (incident.mitigated_at, (f"{incident.mitigated_by} reported it mitigated{how}",))
        )
    return [(f"{_clock(at, facts)} ", *line) for at, line in sorted(tried, key=lambda t: t[0])]


def _times(facts: PostmortemFacts) -> Iterator[str]:
    state, incident = facts.state, facts.state.incident
    opened, held = incident.opened_at, fixes_that_worked(state)
    signs = [(alert.started_at, "the first alert began") for alert in state.alerts]
    if state.investigation:
        signs.append((state.investigation.diagnosis.onset, "the first symptom"))
    if facts.cause and facts.cause.since:
        signs.append((facts.cause.since, "the first symptom"))
    signs += [
        (edge.first, "the first failed requests") for edge in facts.impact.edges if edge.first
    ]
    if facts.change:
        signs.append((facts.change.at, "the change"))
    began, sign = min(signs, default=(opened, "it opened"))
    yield f"To detect: {format_duration(opened - min(began, opened))} after {sign}"

    def since_opening(at: datetime | None, missing: str) -> str:
        return f"{format_duration(max(at, opened) - opened)} after it opened" if at else missing

    if first := min(_responses(facts), default=None):
        yield f"To acknowledge: {since_opening(first[0], '')}, by {first[1]}"
    else:
        yield "To acknowledge: no response is on record"
    stops = [(fix.applied_at, "when the fix was applied") for fix in held[-1:] if fix.applied_at]
    if incident.mitigated_at:
        stops.append((incident.mitigated_at, f"as {incident.mitigated_by} reported"))
    ends = [alert.ended_at for alert in state.alerts if alert.ended_at]
    if ends and all(alert.source == "person" for alert in state.firing) and not stops:
        stops.append((max(ends), "going by when the last alert resolved"))
    if stop := min(stops, default=None):
        yield f"To mitigate: {since_opening(stop[0], '')}, {stop[1]}"
    else:
        yield "To mitigate: not recorded"
    yield f"To resolve: {since_opening(incident.resolved_at, 'it is still open')}"


def _responses(facts: PostmortemFacts) -> list[tuple[datetime, str]]:
    """Return when anyone did or said anything about the incident, with their name."""
    incident, name_of = facts.state.incident, facts.catalogue.name_of
    acts = [
        (incident.acknowledged_at, incident.acknowledged_by),
        (incident.opened_at, incident.opened_by),
        (incident.resolved_at, incident.resolved_by),
        *((fix.decided_at, name_of(fix.decided_by or "")) for fix in facts.state.proposals),
        *((event.at, event.by) for event in facts.events if event.kind in _RESPONSES),
        *((one.at, one.author) for one in facts.remarks if not one.guest and is_response(one.text)),
    ]
    until = incident.resolved_at
    return [(at, who) for at, who in acts if at and who and not (until and at > until)]


def _people(facts: PostmortemFacts) -> Iterator[str]:
    incident = facts.state.incident
    held = [("lead", incident.lead)] if incident.lead else []
    held += [(role.name, role.holder) for role in incident.roles]
    yield from (f"{role.capitalize()}: {holder}" for role, holder in held)
    everyone = dict.fromkeys([*(who for _, who in sorted(_responses(facts))), *incident.on_it])
    if others := [name for name in everyone if all(name != holder for _, holder in held)]:
        yield f"{'Also responded' if held else 'Responded'}: {format_list(others, 15)}"


def _timeline(facts: PostmortemFacts) -> Iterator[str | Line]:
    moments: list[tuple[datetime, Line]] = [
        (event.at, (describe_event(event, facts.catalogue),)) for event in _milestones(facts.events)
    ]
    if change := facts.change:
        moments.append((change.at, (f"{change_in_full(change)}.",)))
    by_worth = sorted(facts.quotes, key=lambda q: (not q.topic, "?" in q.text, -len(q.text)))
    moments += [(quote.at, quote.line) for quote in by_worth[:MOST_IN_TIMELINE]]
    for at, line in sorted(moments, key=lambda moment: moment[0]):
        yield (f"{_clock(at, facts)} ", *line)
    if left_out := by_worth[MOST_IN_TIMELINE:]:
        yield f"{count(len(left_out), 'more message is', 'more messages are')} left out."


def _milestones(events: Sequence[Event]) -> Iterator[Event]:
    """Leave out the bot's housekeeping, and rankings that keep the same first suspect."""
    suspected = None
    for event in events:
        if event.kind == "ranked":
            suspected, before = event.line.partition(": ")[0], suspected
            if suspected == before:
                continue
        if event.kind not in (*_LEFT_OUT, *_TYPED):
            yield event
