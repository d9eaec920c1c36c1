"""The incident's card: the suspects, their evidence, and the fix that waits for a decision."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from bot.cards.card import (
    Block,
    Bold,
    Button,
    Buttons,
    Card,
    Divider,
    Line,
    Link,
    Picture,
    Time,
    linked,
    section,
)
from bot.cards.fixes import fix_blocks
from bot.cards.suspects import memory_lines, suspect_blocks
from bot.views.phrases import change_summary, heading, phase, responder_phrases
from graph.records.catalogue import Catalogue
from graph.records.checks import Observation
from graph.records.incidents import IncidentState, Investigation
from graph.records.places import environments_of
from graph.records.proposals import Freeze
from graph.records.signals import distinct, stale_among, tally
from graph.records.time import ago, format_duration
from graph.text import count, format_list, shorten

_WORST_FIRST = ("failed", "not_run", "due", "passed")


MOST_ALERTS = 3
MOST_GAPS = 3


@dataclass(frozen=True)
class IncidentCardData:
    """All that a card about an incident is drawn from."""

    state: IncidentState
    catalogue: Catalogue
    now: datetime
    freeze: Freeze | None = None
    shadow: bool = False
    public_url: str | None = None
    continues: Line = ()
    """For a merged incident, where the one that absorbed it is."""


def incident_card(
    data: IncidentCardData, picture: Picture | None = None, notice: str | None = None
) -> Card:
    state = data.state
    incident = state.incident
    if incident.merged_into:
        merged = ("Merged into ", Bold(incident.merged_into), *data.continues, ".")
        return Card((section(merged),), heading(state))
    fixes = fix_blocks(state, data.catalogue, data.now, data.freeze, data.shadow)
    blocks: list[Block] = [
        section((*_status_line(state), *_console_link(data)), small=True),
        *_ending(state),
        *_findings(data, picture),
        section(*_background(data), notice or "", small=True),
    ]
    if fixes:
        blocks += [Divider(), *fixes]
    why = Button("Why?", "why", state.id)
    others = [why] if state.suspects else []
    if state.is_open and (state.recovered or not _is_live(state) or incident.mitigated_at):
        others.insert(0, Button("Resolve", "resolve", state.id, "primary"))
    elif state.is_open and not (state.proposals_in("proposed") or state.fixes_under_way):
        others.insert(0, Button("I'm on it", "ack", state.id))
    elif not state.is_open and not (incident.cause or incident.cause_note):
        others.insert(0, Button("Confirm the cause", "resolve", state.id))
    # A person's report never resolves by itself, so it must not hide the button.
    if phase(state) == "investigating" and all(a.source == "person" for a in state.firing):
        others.append(Button("Resolve", "resolve", state.id))
    last = blocks[-1]
    if isinstance(last, Buttons):
        blocks[-1] = Buttons((*last.buttons, *others))
    elif others:
        blocks.append(Buttons(tuple(others)))
    return Card(tuple(blocks), heading(state), _tone(state))


def _checks_summary(observations: Sequence[Observation]) -> str:
    """Sum up the checks in one line. A suspect's own failure is told with its evidence."""
    words = {"failed": "failed", "not_run": "could not run", "due": "under way", "passed": "passed"}
    groups: dict[str, list[str]] = {}
    for one in _worst_first(observations):
        verdict = "gone stale" if one.stale else words[one.outcome]
        groups.setdefault(verdict, []).append(f"{one.check} ({one.service})")
    return " · ".join(
        f"Checks {verdict}: {format_list(names, 3)}" for verdict, names in groups.items()
    )


def check_lines(observations: Sequence[Observation]) -> Iterator[Line]:
    for one in _worst_first(observations):
        name = f"{one.service} {one.version}" if one.version else one.service
        title, url = one.requirement, one.requirement_url
        yield (
            Time(one.at),
            f" {name}{':' * (one.outcome in ('not_run', 'due'))} {one}",
            " (stale: something has changed since)" if one.stale else "",
            *((" · requirement: ", linked(title, url)) if title else ()),
        )


def _worst_first(observations: Sequence[Observation]) -> list[Observation]:
    return sorted(
        observations, key=lambda one: (one.stale, _WORST_FIRST.index(one.outcome), one.check)
    )


def _tone(state: IncidentState) -> Literal["alarm", "warning", "good"]:
    if not state.is_open or state.recovered:
        return "good"
    if not _is_live(state):
        return "warning" if stale_among(state.alerts) else "good"
    calmer = state.incident.severity > 2 or state.incident.mitigated_at
    return "warning" if calmer else "alarm"


def _is_live(state: IncidentState) -> bool:
    """Tell whether alerts fire. A flapping one counts as firing between its firings too."""
    return bool(state.firing) or state.incident.flapping


def _status_line(state: IncidentState) -> Line:
    incident = state.incident
    real = [alert for alert in distinct(state.alerts) if alert.source != "person"]
    every, firing = tally(real), tally(alert for alert in real if alert.status == "firing")
    partly = firing < every and not incident.flapping
    parts = [count(every, "alert") + (f", {firing:,} firing" if partly else "")]
    if not real and state.alerts:  # A report's name says whose it is.
        parts = [state.alerts[0].name.replace("Reported", "reported", 1)]
    if places := environments_of(state.alerts):
        parts.insert(0, shorten(format_list(places, 3), 80))
    parts += responder_phrases(incident)
    return (Bold(phase(state)), f" · {' · '.join(parts)} · opened ", Time(incident.opened_at))


def _console_link(data: IncidentCardData) -> Line:
    address = f"{data.public_url}/#/incidents/{data.state.id}"
    return (" · ", Link("see the map", address)) if data.public_url else ()


def _ending(state: IncidentState) -> Iterator[Block]:
    incident = state.incident
    if incident.mitigated_at and state.is_open:
        how = f": {incident.mitigation}" if incident.mitigation else "."
        yield section(
            ("Mitigated at ", Time(incident.mitigated_at), f", says {incident.mitigated_by}{how}")
        )
    if incident.resolved_at:
        took = format_duration(incident.resolved_at - incident.opened_at)
        who = f"Resolved by {incident.resolved_by}" if incident.resolved_by else "Closed"
        cause = ": ".join(filter(None, (incident.cause, incident.cause_note)))
        yield section(
            (
                Bold(f"{who} after {took}."),
                f" Confirmed cause: {cause}" if cause else " The cause is unconfirmed.",
            )
        )


def _findings(data: IncidentCardData, picture: Picture | None) -> Iterator[Block]:
    state = data.state
    if not state.investigation:
        return
    diagnosis = state.investigation.diagnosis
    if not state.suspects and all(alert.source == "person" for alert in state.alerts):
        yield section("No service was named and no alert has joined, so there is nothing to rank.")
        return
    confirmed = state.incident.cause or state.incident.cause_note
    if diagnosis.verdict == "insufficient_evidence" and not confirmed:
        live = state.is_open and _is_live(state)
        checks = [f"• {check}" for check in diagnosis.next_checks[:3]] if live else []
        yield section(
            (Bold("Not enough evidence to name a cause."), " Check next:" if checks else ""),
            *checks,
        )
    if not state.suspects:
        yield section(*_alert_lines(state), *memory_lines(state, data.catalogue))
    else:
        if state.recovered or not _is_live(state):
            yield section("As it was found during the incident:", small=True)
        yield from suspect_blocks(state, state.investigation, data.catalogue, picture)
    if gaps := (*state.investigation.gaps, *state.investigation.log_gaps):
        yield section(*_gap_lines(gaps), small=diagnosis.verdict == "cause_found")


def _gap_lines(gaps: Sequence[str]) -> Iterator[str | Line]:
    """List what could not be read, a line each, since each may name a setting to change."""
    for gap in gaps[:MOST_GAPS]:
        yield (Bold("Missing: "), gap)
    if more := len(gaps[MOST_GAPS:]):
        yield f"{count(more, 'more gap is', 'more gaps are')} in “Why?”."


def _alert_lines(state: IncidentState) -> Iterator[Line]:
    """List the alerts, for a card that has no suspect to show."""
    for alert in distinct(state.firing or state.alerts)[:MOST_ALERTS]:
        name = shorten(alert.name, 150)
        words = shorten(" ".join((alert.description or alert.summary).split()), 400)
        yield (Link(name, alert.url) if alert.url else Bold(name), f": {words}" if words else "")


def _background(data: IncidentCardData) -> Iterator[str | Line]:
    state, catalogue = data.state, data.catalogue
    investigation = state.investigation
    if not investigation:
        return
    diagnosis = investigation.diagnosis
    yield _checks_summary(diagnosis.observations)
    if off_path := diagnosis.off_path:
        # Relative to the ranking, not to now: a card is read long after it was last edited.
        shown = [
            span
            for c in off_path[:3]
            for span in ("; ", linked(change_summary(c), c.url), f" {ago(c.at, investigation.at)}")
        ]
        more = f"; and {len(off_path) - 3} more" if len(off_path) > 3 else ""
        yield ("Not on any known path: ", *shown[1:], more)
    if diagnosis.unconnected:
        sick = format_list(diagnosis.unconnected, 3)
        yield f"Also sick, with no known path to the alerts: {sick}"
    if state.incident.ruled_out:
        yield f"Ruled out by a responder: {format_list(state.incident.ruled_out)}"
    if unmatched := tally(a for a in state.alerts if a.service is None and a.source != "person"):
        yield f"{count(unmatched, 'alert names', 'alerts name')} no known service"
    yield (
        " · ".join(_freshness(state.services, catalogue, investigation)),
        " · as of ",
        Time(investigation.at),
    )


def _freshness(
    services: Sequence[str], catalogue: Catalogue, investigation: Investigation
) -> Iterator[str]:
    if services:
        teams = {catalogue.team_of(service) for service in services} - {None}
        yield f"Affected: {count(len(services), 'service')}, {count(len(teams), 'team')}"
    imported, at = catalogue.imported_at, investigation.at
    yield f"topology imported {ago(min(imported, at), at)}" if imported else "no topology imported"
    for feed in [feed for feed in catalogue.feeds if feed.error][:3]:
        read = f"last read {ago(min(feed.good_at, at), at)}" if feed.good_at else "never read"
        yield f"source {feed.name} is failing, {read}"
    if investigation.measured_at:
        age = max(at - investigation.measured_at, timedelta(seconds=1))
        yield f"metrics {format_duration(age)} old"
    elif not investigation.gaps:
        yield "no metrics"
