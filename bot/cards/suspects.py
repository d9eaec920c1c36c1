"""What the card says of each suspect: what broke, the evidence, past incidents and runbooks."""

import re
from collections.abc import Iterator, Sequence

from bot.cards.card import Block, Bold, Inline, Line, Link, Picture, Time, linked, section
from bot.views.incident import (
    ClearedChangeView,
    SuspectView,
    cleared_changes,
    separate_faults,
    suspect_views,
    undeclared_links,
)
from bot.views.phrases import MECHANISM_WORDS
from graph.records.catalogue import Catalogue
from graph.records.incidents import IncidentState, Investigation
from graph.records.logs import NewLog
from graph.records.memory import RecalledIncident, Remedy
from graph.text import count, format_list, shorten

_GERUNDS = {
    "turn": "turning",
    "set": "setting",
    "roll": "rolling",
    "restart": "restarting",
    "scale": "scaling",
}


MOST_DECISIONS = 2
_LONGEST_TITLE = 80
MOST_REASONS = 4
MOST_LOG_LINES = 2
MOST_CLEARED_CHANGES = 2


def suspect_blocks(
    state: IncidentState,
    investigation: Investigation,
    catalogue: Catalogue,
    picture: Picture | None,
) -> Iterator[Block]:
    """Yield the suspects that are shown in full, then the picture, then the runners-up."""
    diagnosis = investigation.diagnosis
    suspects = suspect_views(diagnosis.suspects, catalogue)
    if faults := separate_faults(suspects):
        live = state.is_open and state.firing
        yield section((Bold(faults), " Each needs its own fix." if live else ""))
    quoted: list[NewLog] = []
    for suspect in (one for one in suspects if one.prominence == "full"):
        logs = [
            log for log in _telling_logs(investigation, suspect, catalogue) if log not in quoted
        ]
        quoted += logs
        reading = documents_line(state, catalogue, suspect.service)
        yield section(
            _headline(suspect),
            *_evidence(suspect.beyond_headline()),
            *(_log_line(log, suspect) for log in logs),
            *memory_lines(state, catalogue, suspect.service),
            reading and ("• ", *reading),
        )
    if links := undeclared_links(diagnosis, state.incident.hints):
        yield section(*links[:MOST_REASONS], small=True)
    if picture:
        yield picture
    others: list[str | Line] = []
    for suspect in (one for one in suspects if one.prominence == "line"):
        logs = [log for log in investigation.logs_of(suspect.service)[:1] if log not in quoted]
        others += [_headline(suspect), *(_log_line(log, suspect) for log in logs)]
    if others:
        yield section(*others, small=diagnosis.verdict == "cause_found")
    if cleared := cleared_changes(diagnosis, catalogue):
        yield section(*_cleared_lines(cleared))


def memory_lines(
    state: IncidentState, catalogue: Catalogue, service: str | None = None
) -> Iterator[str | Line]:
    """Yield a line for each kind of past match, or else an imported postmortem on the service.

    A second cause gets the incidents that it caused, and the first suspect all the rest.
    """
    if not state.investigation:
        return
    first = state.suspects[0].service if state.suspects else None
    causes = {one.service for one in state.suspects if one.cause}
    recalled = [
        each
        for each in state.investigation.recalled
        if service == (each.cause if each.cause in causes else first)
    ]
    unsure = state.investigation.diagnosis.verdict == "insufficient_evidence"
    alike: dict[tuple[str | None, ...], list[RecalledIncident]] = {}
    for each in recalled:
        alike.setdefault((each.bearing, each.cause, _contrast(each)), []).append(each)
    for group in alike.values():
        best = next((each for each in group if each.worked), group[0])
        others = [each.incident for each in group if each is not best]
        # Memory must not sound surer than the evidence is.
        doubt = best.bearing in ("reuse", "stale") and (unsure or best.cause != service)
        also = f" · also {format_list(others)}" if others else ""
        yield f"• {f'if it is {best.cause}: ' if doubt else ''}{_citation(best)}{also}"
    for each in recalled:
        if each.failed:
            fixes = format_list(list(dict.fromkeys(map(_as_gerund, each.failed))), 2)
            yield f"• warning: {fixes} did not help in {each.incident}"
    if service and not recalled:
        written = catalogue.documents_about(service, "postmortem", mainly=True)
        if last := max(written, key=lambda document: document.date or "", default=None):
            title = shorten(last.title, 80)
            yield (f"• a past postmortem on {service}: ", Link(title, last.url or ""))


def documents_line(state: IncidentState, catalogue: Catalogue, service: str) -> Line:
    """Link a service's documents: "runbook: Slow scoring · decision: Fail closed"."""
    parts: list[Line] = []
    if runbook := _runbook(state, service, catalogue):
        parts.append(("runbook: ", runbook))
    decisions = [
        d for d in catalogue.documents_about(service, "decision", mainly=True) if d.accepted
    ]
    parts += [("decision: ", _titled(d.title, d.url)) for d in decisions[:MOST_DECISIONS]]
    return tuple(span for part in parts for span in (" · ", *part))[1:]


def example_trace(suspect: SuspectView) -> Line:
    """Link a trace that shows the suspect's trouble, or give its id where there is no address."""
    if suspect.trace_url:
        return (Link("an example trace", suspect.trace_url),)
    return (f"example trace: {suspect.trace}",) if suspect.trace else ()


def _headline(suspect: SuspectView) -> Line:
    """Say who, what broke, and how sure that is."""
    strength = f"{suspect.strength} evidence"
    return (
        Bold(f"{suspect.rank}  {suspect.name}"),
        f": {suspect.headline} · ",
        *((Bold(suspect.mechanism_label), " · ") if suspect.mechanism_label else ()),
        Bold(strength) if suspect.strength == "strong" else strength,
    )


def _evidence(suspect: SuspectView) -> Iterator[str | Line]:
    owner = f"team {suspect.team}" if suspect.team else "no known owner"
    if suspect.place and not suspect.team:
        owner = f"no team is known to own this {suspect.place}"
    if suspect.route:
        yield f"{suspect.route} ({owner})"
    else:
        yield f"owned by {owner}" if suspect.team else owner
    if suspect.evidence:
        yield f"• {'; '.join(suspect.evidence[:MOST_REASONS])}"
    if suspect.against:
        yield f"• against: {'; '.join(suspect.against[:MOST_REASONS])}"
    for change in suspect.changes[:1]:
        unsaid = "" if change.values in suspect.headline else f" ({change.values})"
        if change.url or change.by or unsaid:
            made = linked("the change", change.url)
            yield ("• ", made, f"{unsaid} was made{change.by} at ", Time(change.at))
    if suspect.differences:
        yield f"• new pods: {format_list(suspect.differences, MOST_REASONS)}"
    if suspect.trace:
        yield ("• ", *example_trace(suspect))


def _cleared_lines(cleared: Sequence[ClearedChangeView]) -> Iterator[str | Line]:
    for one in cleared[:MOST_CLEARED_CHANGES]:
        what = linked(one.brief, one.url)
        yield (Bold("Change ruled out: "), what, " at ", Time(one.at), f": {one.why}")
    if more := len(cleared[MOST_CLEARED_CHANGES:]):
        yield f"{count(more, 'more change is', 'more changes are')} cleared in “Why?”."


def _contrast(recalled: RecalledIncident) -> str | None:
    """Say how a past fault of the same service differed from this one."""
    if recalled.bearing != "hypothesis":
        return None
    if recalled.differs == "mechanism" and recalled.mechanism:
        return f"but that was {MECHANISM_WORDS[recalled.mechanism]}"
    if recalled.differs != "change":
        return "with another symptom"
    if not recalled.trigger:
        return "but no change was blamed then"
    kind, _, target = recalled.trigger.partition(" ")
    change = {"deploy": "a deploy", "flag": f"a change to flag {target}"}.get(kind)
    return f"but that followed {change or f'a {kind} change'}"


def _citation(recalled: RecalledIncident) -> str:
    """Cite a past incident: "same cause as INC-27, fixed then by turning fraud_model_v2 off"."""
    past, cause = recalled.incident, recalled.cause
    fixes = format_list([_as_gerund(fix) for fix in recalled.worked], 2)
    tail = f", fixed then by {fixes}" if fixes else ""
    if recalled.version != recalled.version_now:
        then, now = (v or "an unknown version" for v in (recalled.version, recalled.version_now))
        tail += f" (stale: {cause} ran {then} then, and {now} now)"
    if recalled.lesson:
        tail += f" · lesson: {shorten(recalled.lesson, 200)}"
    match recalled.bearing:
        case "reuse" | "stale":
            return f"same cause as {past}{tail}"
        case "hypothesis":
            return f"only a hypothesis: {cause} also caused {past}, {_contrast(recalled)}{tail}"
        case "lookalike":
            was = cause or shorten(recalled.note or "never confirmed", 120)
            return f"only a hypothesis: {past} looked alike, and its cause was {was}{tail}"


def _as_gerund(fix: Remedy) -> str:
    verb, _, rest = fix.summary.partition(" ")
    return f"{_GERUNDS[verb]} {rest}" if verb in _GERUNDS else f"“{fix.summary}”"


def _runbook(state: IncidentState, service: str, catalogue: Catalogue) -> Inline | None:
    """Link the runbook of one of the service's own alerts, or else the service's."""
    alerts = [alert for alert in state.alerts if alert.service == service]
    for alert in sorted(alerts, key=lambda alert: (alert.status != "firing", alert.started_at)):
        if runbook := catalogue.runbook_for(alert.name, service):
            return _titled(runbook.title, runbook.url or alert.runbook_url)
        if alert.runbook_url:
            titles = (d.title for d in catalogue.documents.values() if d.url == alert.runbook_url)
            return _titled(next(titles, alert.name), alert.runbook_url)
    runbooks = catalogue.documents_about(service, "runbook", mainly=True)
    return next((_titled(d.title, d.url) for d in runbooks if not d.retired), None)


def _titled(title: str, url: str | None) -> Inline:
    return linked(shorten(title, _LONGEST_TITLE), url)


def _telling_logs(
    investigation: Investigation, suspect: SuspectView, catalogue: Catalogue
) -> list[NewLog]:
    """Pick its worst new line, then its own that name another service, then those naming it."""

    def named_in(log: NewLog) -> set[str]:
        words = re.findall(r"[\w-]+", log.example)
        return {catalogue.service_named(word) or word for word in words} - {log.service}

    own = investigation.logs_of(suspect.service)
    outward = [log for log in own[1:] if any(name in catalogue.services for name in named_in(log))]
    inward = [log for log in investigation.logs if suspect.service in named_in(log)]
    return [*own[:1], *outward, *inward][:MOST_LOG_LINES]


def _log_line(log: NewLog, suspect: SuspectView) -> str:
    return f"• {log}" if log.service == suspect.service else f"• from {log.service}, {log}"
