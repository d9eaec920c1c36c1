"""The incident's card: what broke, how sure, what to do and who decides, on one phone screen.

What bears on whether a fix is safe stands above its button. The rest is in `details.why_card`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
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
from bot.cards.phrases import joined
from bot.cards.suspects import memory_lines, suspect_blocks
from bot.views.incident import undeclared_links
from bot.views.phrases import change_summary, heading, phase, responder_phrases, source_phrases
from bot.views.runbooks import alert_links, fitting_runbooks
from graph.records.catalogue import Catalogue
from graph.records.checks import Observation
from graph.records.incidents import IncidentState
from graph.records.places import environments_of
from graph.records.proposals import Freeze
from graph.records.signals import distinct, stale_among, tally
from graph.records.time import ago, format_duration
from graph.text import count, format_list, shorten

MOST_ALERTS = 3
MOST_GAPS = 3
MOST_CHECKS = 3
MOST_LINKS = 4
_WORST_FIRST = ("failed", "not_run", "due", "passed")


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
    fixes = [
        *_next_checks(state),
        *fix_blocks(state, data.catalogue, data.now, data.freeze, data.shadow),
    ]
    blocks: list[Block] = [
        section(_status_line(state), small=True),
        *_ending(state),
        *_findings(data),
        section(*_doubts(data), small=True),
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
    # The picture comes in a later edit, and must not move a button from under a thumb.
    blocks.append(section(_links(data), _not_blamed(data), notice or "", small=True))
    blocks += [picture] if picture else []
    return Card(tuple(blocks), heading(state), _tone(state))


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


def _checks_summary(observations: Sequence[Observation]) -> str:
    """Sum up the checks that did not pass, in one line."""
    words = {"failed": "failed", "not_run": "could not run", "due": "under way"}
    groups: dict[str, list[str]] = {}
    for one in _worst_first(observations):
        if verdict := "gone stale" if one.stale else words.get(one.outcome):
            groups.setdefault(verdict, []).append(f"{one.check} ({one.service})")
    return " · ".join(
        f"Checks {verdict}: {format_list(names, 3)}" for verdict, names in groups.items()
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


def _links(data: IncidentCardData) -> Line:
    state = data.state
    shown = {runbook.url for runbook in fitting_runbooks(state, data.catalogue)}
    links = [Link(one.text, one.url) for one in alert_links(state) if one.url not in shown]
    traces = (one.trace_url for one in state.causes or state.suspects[:1])
    links += [Link("an example trace", url) for url in traces if url][:1]
    if data.public_url:
        links.append(Link("see the map", f"{data.public_url}/#/incidents/{state.id}"))
    return joined(links, " · ")


def _not_blamed(data: IncidentCardData) -> Line:
    """Name the recent changes that a responder might otherwise undo. “Why?” has the reasons."""
    if not data.state.investigation or not data.state.causes:
        return ()
    diagnosis = data.state.investigation.diagnosis
    changes = [*(one.change for one in diagnosis.cleared_changes), *diagnosis.off_path]
    against = (why for one in data.state.causes for why in one.reasons if not why.supports)
    doubted = {name for why in against if why.term == "change" for name in why.services}
    changes = [change for change in changes if change.target.name not in doubted]
    if not changes:
        return ()
    more = f" and {count(len(changes) - 1, 'more change')}" if changes[1:] else ""
    return ("Not blamed: ", linked(change_summary(changes[0]), changes[0].url), more)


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


def _findings(data: IncidentCardData) -> Iterator[Block]:
    state = data.state
    if not state.investigation:
        return
    diagnosis = state.investigation.diagnosis
    if not state.suspects and all(alert.source == "person" for alert in state.alerts):
        yield section("No service was named and no alert has joined, so there is nothing to rank.")
        return
    confirmed = state.incident.cause or state.incident.cause_note
    unsure = diagnosis.verdict == "insufficient_evidence" and not confirmed
    if unsure:
        yield section((Bold("Not enough evidence to name a cause."),))
    if not state.suspects:
        yield section(*_alert_lines(state), *memory_lines(state, data.catalogue))
    else:
        if state.recovered or not _is_live(state):
            yield section("As it was found during the incident:", small=True)
        yield from suspect_blocks(state, state.investigation, data.catalogue)
    if gaps := (*state.investigation.gaps, *state.investigation.log_gaps):
        yield section(*_gap_lines(gaps), small=diagnosis.verdict == "cause_found")


def _next_checks(state: IncidentState) -> Iterator[Block]:
    """Say what a person could look at, while no cause is known."""
    incident, investigation = state.incident, state.investigation
    known = state.causes or incident.cause or incident.cause_note
    live = state.is_open and _is_live(state)
    if investigation and live and not known and (checks := investigation.diagnosis.next_checks):
        yield section((Bold("Check next:"),), *(f"• {check}" for check in checks[:MOST_CHECKS]))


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


def _doubts(data: IncidentCardData) -> Iterator[str | Line]:
    """List what the ranking could not see or place, and what people have told it."""
    state, catalogue = data.state, data.catalogue
    investigation = state.investigation
    if not investigation:
        return
    diagnosis, at = investigation.diagnosis, investigation.at
    yield from undeclared_links(diagnosis, state.incident.hints)[:MOST_LINKS]
    yield _checks_summary(diagnosis.observations)
    if not state.causes and (off_path := diagnosis.off_path):
        # Relative to the ranking, not to now: a card is read long after it was last edited.
        shown = [
            span
            for c in off_path[:3]
            for span in ("; ", linked(change_summary(c), c.url), f" {ago(c.at, at)}")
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
    if blind := list(source_phrases(catalogue, investigation, only_faults=True)):
        yield (Bold("Sources: "), " · ".join(blind))
