"""What the card says of the suspects: what broke, how sure that is, and what speaks against it."""

import re
from collections.abc import Iterator

from bot.cards.card import Block, Bold, Line, Link, Time, linked, section
from bot.views.incident import SuspectView, separate_faults, suspect_views
from bot.views.phrases import MECHANISM_WORDS
from graph.records.catalogue import Catalogue
from graph.records.incidents import IncidentState, Investigation
from graph.records.logs import NewLog
from graph.records.memory import RecalledIncident, Remedy
from graph.text import format_list, shorten

MOST_REASONS = 3
MOST_DOUBTS = 4
LONGEST_QUOTE = 140
_NO_SIGN = "raises no alert itself"
"""Begins the headline of a suspect that is one only by its place in the graph."""
_GERUNDS = {
    "turn": "turning",
    "set": "setting",
    "roll": "rolling",
    "restart": "restarting",
    "scale": "scaling",
}


def suspect_blocks(
    state: IncidentState, investigation: Investigation, catalogue: Catalogue
) -> Iterator[Block]:
    """Yield each cause, or else the best lead, and then the rivals."""
    suspects = suspect_views(investigation.diagnosis.suspects, catalogue)
    if faults := separate_faults(suspects):
        live = state.is_open and state.firing
        yield section((Bold(faults), " Each needs its own fix." if live else ""))
    leading = [one.beyond_headline() for one in suspects if one.prominence == "full"]
    quoted: list[NewLog] = []
    for suspect in leading:
        logs = [
            log for log in _telling_logs(investigation, suspect, catalogue) if log not in quoted
        ]
        quoted += logs
        # While only a symptom is known, a past incident that was merely alike is a lead.
        understood = suspect.mechanism not in (None, "slow", "errors")
        yield section(*_verdict(suspect))
        yield section(
            _route(suspect),
            *_change(suspect),
            *(_log_line(log, suspect) for log in logs),
            *memory_lines(state, catalogue, suspect.service, brief=understood),
            small=True,
        )
    rivals = [one for one in suspects if _is_rival(one, investigation)]
    lines: list[str | Line] = []
    for suspect in rivals:
        logs = [log for log in investigation.logs_of(suspect.service)[:1] if log not in quoted]
        lines += [
            (Bold(f"Or {suspect.name}"), f": {suspect.headline} ({suspect.strength} evidence)"),
            *(_log_line(log, suspect) for log in logs if not _is_quoted(log, suspect.headline)),
        ]
    if lines:
        yield section(*lines, small=all(one.strength == "weak" for one in rivals))


def memory_lines(
    state: IncidentState, catalogue: Catalogue, service: str | None = None, *, brief: bool = False
) -> Iterator[str | Line]:
    """Yield a line for each kind of past match, or else an imported postmortem on the service.

    A second cause gets the incidents that it caused, and the first suspect all the rest. `brief`
    keeps only what bears on the decision: the same cause before, and fixes that did not help.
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
        if not brief or unsure or each.bearing in ("reuse", "stale"):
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
    if service and not recalled and not brief:
        written = catalogue.documents_about(service, "postmortem", mainly=True)
        if last := max(written, key=lambda document: document.date or "", default=None):
            title = shorten(last.title, 80)
            yield (f"• a past postmortem on {service}: ", Link(title, last.url or ""))


def example_trace(suspect: SuspectView) -> Line:
    """Link a trace that shows the suspect's trouble, or give its id where there is no address."""
    if suspect.trace_url:
        return (Link("an example trace", suspect.trace_url),)
    return (f"example trace: {suspect.trace}",) if suspect.trace else ()


def _is_rival(view: SuspectView, investigation: Investigation) -> bool:
    """Tell whether a runner-up could be the cause instead, and is no victim or bystander."""
    if view.prominence != "line":
        return False
    ranked = investigation.diagnosis.suspects
    suspect, causes = ranked[view.rank - 1], [one for one in ranked if one.cause]
    if suspect.strength != "weak" or not causes:
        return True
    if any(one.strength == "strong" or suspect.service in one.path for one in causes):
        return False
    return not suspect.headline.startswith(_NO_SIGN) or bool(investigation.logs_of(view.service))


def _verdict(suspect: SuspectView) -> Iterator[str | Line]:
    """Say what broke, how sure that is, and what speaks against it."""
    mechanism = f" · {suspect.mechanism_label}" if suspect.mechanism_label else ""
    yield (Bold(f"{'Likely cause' if suspect.cause else 'Best lead'}: {suspect.name}"), mechanism)
    yield suspect.headline
    released = {f"image {change.values}" for change in suspect.changes[:1]}
    if differences := [one for one in suspect.differences if one not in released]:
        yield f"New pods: {format_list(differences, MOST_REASONS)}"
    reasons = "; ".join(suspect.main_evidence[:MOST_REASONS])
    yield (Bold(f"{suspect.strength.capitalize()} evidence"), reasons and f": {reasons}")
    if suspect.against:
        more = "; and more in “Why?”" if suspect.against[MOST_DOUBTS:] else ""
        yield (Bold("Against"), f": {'; '.join(suspect.against[:MOST_DOUBTS])}{more}")


def _route(suspect: SuspectView) -> str:
    owner = f"team {suspect.team}" if suspect.team else "no known owner"
    if suspect.place and not suspect.team:
        owner = f"no team is known to own this {suspect.place}"
    return f"{suspect.route or suspect.name} ({owner})"


def _change(suspect: SuspectView) -> Iterator[Line]:
    """Say what the headline leaves out of the blamed change: who made it, and a setting's value."""
    for change in suspect.changes[:1]:
        unsaid = change.values in change.brief and change.values not in suspect.headline
        values = f" ({change.values})" if unsaid else ""
        if change.url or change.by or values:
            made = linked("The change", change.url)
            yield (made, f"{values} was made{change.by} at ", Time(change.at))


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


def _telling_logs(
    investigation: Investigation, suspect: SuspectView, catalogue: Catalogue
) -> list[NewLog]:
    """Pick its worst new line, then its own that name another service, then those naming it.

    A strong suspect gets one line and others two, less any that the headline quotes.
    """

    def named_in(log: NewLog) -> set[str]:
        words = re.findall(r"[\w-]+", log.example)
        return {catalogue.service_named(word) or word for word in words} - {log.service}

    own = investigation.logs_of(suspect.service)
    outward = [log for log in own[1:] if any(name in catalogue.services for name in named_in(log))]
    inward = [log for log in investigation.new_logs if suspect.service in named_in(log)]
    best = [*own[:1], *outward, *inward][: 1 if suspect.strength == "strong" else 2]
    return [log for log in best if not _is_quoted(log, suspect.headline)]


def _is_quoted(log: NewLog, headline: str) -> bool:
    return any(quote.strip("… ") in log.example for quote in re.findall("“(.+?)”", headline))


def _log_line(log: NewLog, suspect: SuspectView) -> str:
    brief = log.model_copy(update={"example": shorten(log.example, LONGEST_QUOTE)})
    return f"• {brief}" if log.service == suspect.service else f"• from {log.service}, {brief}"
