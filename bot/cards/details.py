"""Private answers about an incident: the evidence in full, the timeline, a catch-up, a list."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from bot.cards.card import Block, Bold, Card, Divider, Line, Link, Time, linked, section
from bot.cards.fixes import affected
from bot.cards.incident import IncidentCardData, check_lines
from bot.cards.phrases import channel_phrase
from bot.cards.runbooks import mitigation_lines
from bot.cards.suspects import example_trace, memory_lines
from bot.views.incident import (
    MOST_CLEARED,
    MOST_DETAILED,
    ChangeLine,
    SuspectView,
    cleared_changes,
    separate_faults,
    suspect_views,
    undeclared_links,
)
from bot.views.phrases import change_summary, heading, mechanism_label, phase, source_phrases
from bot.views.runbooks import fitting_runbooks
from graph.records.catalogue import Catalogue
from graph.records.incidents import IncidentState
from graph.records.signals import distinct, tally
from graph.records.time import ago
from graph.records.work import CardPlacement
from graph.text import count, shorten

MOST_ALERTS = 10
MOST_DOCUMENTS = 2


def why_card(data: IncidentCardData) -> Card:
    state = data.state
    if not state.investigation:
        return Card((section("It has not been ranked yet."),), heading(state))
    diagnosis = state.investigation.diagnosis
    suspects = suspect_views(diagnosis.suspects, data.catalogue)
    sources = source_phrases(data.catalogue, state.investigation)
    ranked_at = state.investigation.at
    blocks: list[Block] = [
        section(
            ("The trouble began at ", Time(diagnosis.onset), "."),
            separate_faults(suspects) or "",
            (" · ".join([*_reach(data), *sources]), " · as of ", Time(ranked_at)),
            small=True,
        )
    ]
    for suspect in suspects[:MOST_DETAILED]:
        logs = map(str, state.investigation.logs_of(suspect.service))
        leading = suspect.prominence == "full"
        past = memory_lines(state, data.catalogue, suspect.service) if leading else ()
        reading = _documents(data.catalogue, suspect.service) if leading else ()
        blocks.append(section(*_evidence(suspect), *logs, *past, reading))
    # One that is listed above has what speaks against it there.
    ranked = {suspect.service for suspect in suspects[:MOST_DETAILED]}
    ruled_out = {
        c.service: f"{c.service}: {c.why}" for c in diagnosis.cleared if c.service not in ranked
    }
    ruled_out |= {name: f"{name}: a responder ruled it out" for name in state.incident.ruled_out}
    cleared = cleared_changes(diagnosis, data.catalogue)[:MOST_CLEARED]
    changes: list[Line] = [(*_dated(one), f": {one.why}") for one in cleared]
    changes += [
        (linked(change_summary(c), c.url), f": not on any known path ({ago(c.at, ranked_at)})")
        for c in diagnosis.off_path[:5]
    ]
    parts: Mapping[str, Sequence[str | Line]] = {
        "Links": undeclared_links(diagnosis, state.incident.hints),
        "Checks": list(check_lines(diagnosis.observations)),
        "Ruled out as the cause": [*ruled_out.values(), *changes],
        "Check next": diagnosis.next_checks,
        "Missing": state.investigation.gaps + state.investigation.log_gaps,
        "Alerts": list(_alerts(state)),
        "Mitigation": [
            line
            for runbook in fitting_runbooks(state, data.catalogue)
            if runbook.mitigation
            for line in mitigation_lines(runbook, whole=True)
        ],
        "The fix would": [
            line
            for fix in state.proposals_in("proposed")
            for line in (*(s.preview for s in fix.steps), affected(fix, data.catalogue, whole=True))
        ],
        "Authority": [f"{p.summary}: {p.authority}" for p in state.proposals if p.authority],
    }
    blocks.append(Divider())
    blocks += [section((Bold(title),), *lines) for title, lines in parts.items() if lines]
    return Card(tuple(blocks), f"Why · {heading(state)}")


def list_card(
    states: Sequence[IncidentState], placements: Mapping[str, CardPlacement | None], title: str
) -> Card:
    parts = [
        section(
            (Bold(shorten(heading(state), 120)), *channel_phrase(placements[state.id])),
            (
                f"{phase(state)} · opened ",
                Time(state.incident.opened_at),
                f" · first suspect {state.suspects[0].service}" if state.suspects else "",
            ),
        )
        for state in states
    ]
    return Card(tuple(parts), title)


def _evidence(suspect: SuspectView) -> Iterator[str | Line]:
    yield (
        Bold(f"{suspect.rank}  {suspect.name}"),
        f": {suspect.headline} · {suspect.strength} evidence",
    )
    yield suspect.route
    if suspect.likely_mechanism:
        since = (", since ", Time(suspect.since)) if suspect.since else ()
        yield (f"mechanism: {mechanism_label(suspect.likely_mechanism)}", *since)
    yield from (f"for: {reason}" for reason in suspect.evidence)
    yield from (f"against: {reason}" for reason in suspect.against)
    yield from (("change: ", *_dated(change)) for change in suspect.changes)
    yield from (f"new pods: {difference}" for difference in suspect.differences)
    yield example_trace(suspect)


def _reach(data: IncidentCardData) -> Iterator[str]:
    if services := data.state.services:
        teams = {data.catalogue.team_of(service) for service in services} - {None}
        yield f"Affected: {count(len(services), 'service')}, {count(len(teams), 'team')}"


def _documents(catalogue: Catalogue, service: str) -> Line:
    """Link a service's documents: "runbook: Slow scoring · decision: Fail closed"."""
    runbooks, decisions = (
        catalogue.documents_about(service, kind, mainly=True) for kind in ("runbook", "decision")
    )
    current = [one for one in runbooks if not one.retired][:MOST_DOCUMENTS]
    current += [one for one in decisions if one.accepted][:MOST_DOCUMENTS]
    parts = ((" · ", f"{one.kind}: ", linked(shorten(one.title, 80), one.url)) for one in current)
    return tuple(span for part in parts for span in part)[1:]


def _dated(change: ChangeLine) -> Line:
    return (linked(change.in_full, change.url), f"{change.by} at ", Time(change.at))


def _alerts(state: IncidentState) -> Iterator[Line]:
    alerts = distinct(state.alerts)
    firings = Counter(alert.fingerprint for alert in state.alerts)
    for alert in alerts[:MOST_ALERTS]:
        name, times = shorten(alert.name, 100), firings[alert.fingerprint]
        yield (
            Time(alert.started_at),
            " ",
            linked(name, alert.url),
            f" on {alert.service or 'no known service'}, {alert.status}",
            f" (fired {times:,} times)" if times > 1 else "",
            f": {shorten(words, 160)}" if (words := alert.summary or alert.description) else "",
            *((" · ", Link("dashboard", alert.dashboard_url)) if alert.dashboard_url else ()),
            *((" · ", Link("runbook", alert.runbook_url)) if alert.runbook_url else ()),
        )
    if more := tally(alerts) - len(alerts[:MOST_ALERTS]):
        yield (f"and {more:,} more",)
