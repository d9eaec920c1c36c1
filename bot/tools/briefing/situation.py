"""Briefings on the fault: its cause, age, impact, symptoms and recovery."""

import asyncio
import math
from collections.abc import Sequence
from datetime import timedelta
from statistics import median

from bot.history.impact import impact_lines, measure_impact
from bot.reports.postmortem import describe_event
from bot.tools.briefing.facts import (
    BriefingFacts,
    Lines,
    alerts_sentence,
    cause_sentence,
    standing,
)
from bot.tools.changes import SKEW, ChangeView
from bot.tools.health import STALE, get_checks, get_logs, latest_health, readings_now
from bot.views.phrases import change_in_full, heading, phase
from bot.views.runbooks import alert_links
from graph.queries import changes as stored_changes
from graph.ranking.wording import amount, label
from graph.records.signals import Change, Metrics
from graph.records.time import ago, format_duration
from graph.records.work import STAND_DOWN
from graph.text import format_list, shorten

MOST_LISTED = 8
MOST_MEASURED = 5
MOST_EVENTS = 14
LOOK_BACK = timedelta(hours=1)

_SYMPTOMS = ("error_rate", "latency", "latency_p99")
_SHOWN = (
    *("error_rate", "latency", "latency_p90", "latency_p99", "requests", "cpu", "memory"),
    *("replicas_available", "restarts", "disk_used", "pool_used"),
)
_ROUTINE_EVENTS = ("refused", "reminder", "wake", STAND_DOWN)


async def cause(facts: BriefingFacts) -> Lines:
    """Give the cause with its evidence, after the standing of the service that was asked about."""
    top = facts.suspects[0].beyond_headline() if facts.suspects else None
    if facts.service and (not top or top.service != facts.service):
        return [*standing(facts, facts.service), cause_sentence(facts)]
    said = [cause_sentence(facts)]
    if not top or not facts.state.investigation or facts.incident.cause not in (None, top.service):
        return said
    if facts.incident.cause or facts.incident.cause_note:
        said.append(f"As ranked: {top.name}: {top.headline} ({top.strength} evidence).")
    said += [f"Path: {top.route}"] if top.route else []
    said += [f"• {reason}" for reason in top.evidence[:4]]
    said += [f"• {log}" for log in facts.state.investigation.logs_of(top.service)[:1]]
    said += [f"• against: {reason}" for reason in top.against[:3]]
    checks = facts.state.investigation.diagnosis.next_checks
    said += [f"Check next: {check}" for check in checks[:2]]
    return said + [f"Missing: {gap}" for gap in facts.state.investigation.gaps]


async def alternatives(facts: BriefingFacts) -> Lines:
    said = [cause_sentence(facts)]
    others = facts.suspects[1:MOST_MEASURED]
    said += ["Other suspects:" if others else "There is no other suspect."]
    said += [f"{s.rank}. {s.name}: {s.headline} ({s.strength} evidence)" for s in others]
    cleared = {one.service: one.why for one in facts.diagnosis.cleared} if facts.diagnosis else {}
    cleared = {name: why for name, why in cleared.items() if all(s.service != name for s in others)}
    cleared |= dict.fromkeys(facts.incident.ruled_out, "a responder ruled it out")
    said += [f"Ruled out: {name}: {why}" for name, why in [*cleared.items()][:MOST_LISTED]]
    return [*said, f"To rule a suspect out: {facts.slash} not SERVICE"]


async def duration(facts: BriefingFacts) -> Lines:
    incident, began = facts.incident, facts.began
    over = incident.resolved_at or (None if facts.firing else incident.quiet_since)
    over = min(filter(None, [over, incident.quiet_since])) if over else None
    length = format_duration((over or facts.now) - began)
    lead = f"It lasted {length}" if over else f"It has been going on for {length}"
    steps = {
        "First alert": facts.alerts[0].started_at if facts.alerts else None,
        "Opened": incident.opened_at,
        f"Acknowledged by {incident.acknowledged_by}": incident.acknowledged_at,
        f"Marked mitigated by {incident.mitigated_by}": incident.mitigated_at,
        "Last alert resolved": None if facts.firing else incident.quiet_since,
        "Resolved": incident.resolved_at,
    }
    return [
        f"{lead}: the trouble began at {facts.when(began)}.",
        *(
            f"• {step} at {at:%H:%M} UTC, {format_duration(at - began)} in"
            for step, at in steps.items()
            if at
        ),
    ]


async def impact(facts: BriefingFacts) -> Lines:
    catalogue, services = facts.catalogue, _known(facts, facts.state.services)
    teams = list(dict.fromkeys(filter(None, map(catalogue.team_of, services))))
    quiet = [name for name in catalogue.services if name not in services]
    measured = await measure_impact(facts.context, facts.context.telemetry, facts.state)
    return [
        customers_sentence(facts),
        *await _failing_checks(facts),
        *impact_lines(measured),
        *await _measured(facts, _facing(facts) or services, _SYMPTOMS),
        f"Affected: {format_list(services, MOST_LISTED)}"
        + (f" (team{'s' * (len(teams) > 1)} {format_list(teams, MOST_LISTED)})." if teams else ".")
        if services
        else "",
        f"No alert on: {format_list(quiet, MOST_LISTED)}." if 0 < len(quiet) <= MOST_LISTED else "",
    ]


def customers_sentence(facts: BriefingFacts) -> str:
    """Say whether customers feel it, going by the alerts on services that face them."""
    facing = _facing(facts)
    if now := [name for name in facing if any(a.service == name for a in facts.firing)]:
        return f"Customers are affected: alerts are firing on user-facing {format_list(now)}."
    if then := [name for name in facing if any(a.service == name for a in facts.alerts)]:
        alerted = f"user-facing {format_list(then)} alerted"
        if facts.state.is_open and not facts.state.recovered:
            return f"Customers may still be affected: {alerted}, and no recovery is confirmed."
        return f"Customers were affected: {alerted}, and has stopped."
    if not facts.alerts:
        return f"No alert measures the impact. It was reported as: {facts.incident.title}."
    if facing:
        return (
            f"No user-facing service has alerted. Customers may still feel it through "
            f"{format_list(facing)}, which depends on what alerted."
        )
    if any(service.user_facing for service in facts.catalogue.services.values()):
        return "No user-facing service has alerted, or is known to depend on one that has."
    return "I cannot tell whether customers are affected: no service is marked user_facing."


async def recovery(facts: BriefingFacts) -> Lines:
    incident, state = facts.incident, facts.state
    lead = f"{state.id} has not recovered."
    if incident.resolved_at:
        by = f" by {incident.resolved_by}" if incident.resolved_by else ""
        lead = f"{state.id} was resolved{by} at {facts.when(incident.resolved_at)}."
    elif state.recovered:
        fixes = format_list([fix.summary for fix in state.proposals_in("recovered")])
        lead = f"{state.id} has recovered, after the fix: {fixes}. It is open until it is resolved."
    elif state.fixes_under_way:
        lead = f"Recovery is not confirmed yet. Under way: {state.fixes_under_way[-1].summary}."
    elif incident.flapping:
        lead = f"{state.id} is flapping: its alerts come and go."
    elif not facts.alerts:
        lead = f"{state.id} is still open, and I have seen no recovery."
    elif not facts.firing:
        lead = f"{state.id} is quiet, but still open: nobody has resolved it."
    elif incident.mitigated_at:
        lead = f"{state.id} is still open."
    return [
        lead,
        mitigation_sentence(facts),
        alerts_sentence(facts),
        *await _failing_checks(facts),
        *await _measured(facts, _watched(facts), _SYMPTOMS),
    ]


def mitigation_sentence(facts: BriefingFacts) -> str:
    incident = facts.incident
    if not incident.mitigated_at:
        return ""
    how = f": {incident.mitigation}" if incident.mitigation else "."
    return (
        f"{incident.mitigated_by} marked it mitigated at {facts.when(incident.mitigated_at)}{how}"
    )


async def metrics(facts: BriefingFacts) -> Lines:
    found = await _measured(facts, _watched(facts), _SHOWN)
    if not found:
        return ["I have no recent metrics for that.", alerts_sentence(facts)]
    return ["Measured now (before the incident → now):", *found]


async def service(facts: BriefingFacts) -> Lines:
    """Say how one service is, and what part it has in the incident."""
    if not (name := facts.service or facts.culprit):
        return [cause_sentence(facts)]
    own = [alert for alert in facts.alerts if alert.service == name]
    said = f"{name} has no alert in {facts.state.id}."
    if firing := [alert.name for alert in own if alert.status == "firing"]:
        said = f"{name} is affected. Firing on it: {format_list(firing)}."
    elif own:
        said = f"{name} was affected, and its alerts have resolved."
    measured = await _measured(facts, [name], _SYMPTOMS)
    measured = measured or ["I have no recent metrics for it."]
    return [said, *await _failing_checks(facts, name), *measured, *standing(facts, name)]


async def errors(facts: BriefingFacts) -> Lines:
    """Give error rates, and the warnings and errors in whatever logs can be read."""
    names, context = _watched(facts), facts.context
    since = max(facts.now - facts.began + timedelta(minutes=1), timedelta(minutes=5))
    logs = await asyncio.gather(
        *(get_logs(context, name, since, "warning", limit=3) for name in names)
    )
    said = [one.summary for one in logs if one.lines]
    if calm := [one.service for one in logs if one.available and not one.lines]:
        said.append(f"I found no warning or error in the logs of {format_list(calm)}.")
    new = facts.state.investigation.new_logs if facts.state.investigation else ()
    silent = [one.service for one in logs if not one.lines]
    said += [f"{log.service}: {log}" for log in new if log.service in silent][:3]
    if unread := [one.service for one in logs if not one.available]:
        said.append(f"I have no logs for {format_list(unread)}.")
    measured = await _measured(facts, names, _SYMPTOMS)
    return [*await _failing_checks(facts), *(measured or await alerts(facts)), *said]


async def alerts(facts: BriefingFacts) -> Lines:
    found = [alert for alert in facts.alerts if facts.service in (None, alert.service)]
    lead = f"No alert of {facts.state.id} is on {facts.service}." if facts.service else ""
    return [
        "" if found else lead,
        alerts_sentence(facts) + (" Oldest first:" if found else ""),
        *(
            f"• {alert.name} on {alert.service or 'no known service'}, {alert.status}, "
            f"began {alert.started_at:%H:%M:%S} UTC"
            + (f": {shorten(alert.summary, 120)}" if alert.summary else "")
            for alert in found[:MOST_LISTED]
        ),
        f"And more: {facts.slash} why" if found[MOST_LISTED:] else "",
    ]


async def severity(facts: BriefingFacts) -> Lines:
    incident = facts.incident
    by = f"set by {incident.severity_by}" if incident.severity_by else "set automatically"
    return [
        f"{heading(facts.state)} ({phase(facts.state)}).",
        f"Its severity was {by}. SEV1 is the worst; to change it: {facts.slash} severity 1…4",
        customers_sentence(facts),
        alerts_sentence(facts),
    ]


async def changes(facts: BriefingFacts) -> Lines:
    """List the changes around the incident, each with what the ranking made of it."""
    verdicts: dict[str, tuple[Change, str]] = {}
    if diagnosis := facts.diagnosis:
        for suspect in facts.state.suspects:
            blame = "blamed" if suspect.cause else f"suspected, on {suspect.strength} evidence"
            verdicts |= {c.id: (c, blame) for c in suspect.changes if c.id not in verdicts}
        cleared = [(one.change, f"not the cause: {one.why}") for one in diagnosis.cleared_changes]
        cleared += [(change, "not on any known path") for change in diagnosis.off_path]
        verdicts |= {c.id: (c, why) for c, why in cleared if c.id not in verdicts}
    end = facts.incident.resolved_at or facts.now + SKEW
    rest = await stored_changes.between(facts.context.store, facts.began - LOOK_BACK, end, 50)
    verdicts |= {c.id: (c, "") for c in reversed(rest) if c.id not in verdicts}
    # The changed system reports an approved fix too, and once is enough.
    fixed = {(c.target, c.after) for c in rest if c.proposal}
    for echo in (c for c in rest if not c.proposal and (c.target, c.after) in fixed):
        if facts.is_own(echo):
            del verdicts[echo.id]
    if not verdicts:
        return [f"No change was reported from {format_duration(LOOK_BACK)} before it began."]
    said = [f"Changes around {facts.state.id}, which began at {facts.when(facts.began)}:"]
    for change, verdict in [*verdicts.values()][:MOST_LISTED]:
        author = ChangeView.of(change, facts.catalogue, facts.now).author
        notes = [
            f"by {author}" if author else "",
            "an approved fix" if change.proposal else verdict,
        ]
        said.append(
            " · ".join(
                filter(None, [f"• {change_in_full(change)} at {facts.when(change.at)}", *notes])
            )
            + (f" · {change.url}" if change.url else "")
        )
    return [*said, "There are more." if len(verdicts) > MOST_LISTED else ""]


async def timeline(facts: BriefingFacts) -> Lines:
    events = [event for event in facts.events if event.kind not in _ROUTINE_EVENTS]
    said = [
        f"• {event.at:%H:%M:%S} {shorten(describe_event(event, facts.catalogue), 200)}"
        for event in events
    ]
    if (hidden := len(said) - MOST_EVENTS) > 0:
        said[3 : 3 + hidden] = [f"• … {hidden} more, in {facts.slash} timeline"]
    return [f"{facts.state.id} so far (UTC):", *said]


async def links(facts: BriefingFacts) -> Lines:
    console = facts.context.settings.public_url
    found = {f"{console}/#/incidents/{facts.state.id}": "Map and charts"} if console else {}
    found |= {s.trace_url: f"A trace of {s.name}" for s in facts.suspects if s.trace_url}
    found |= {c.url: c.brief for s in facts.suspects for c in s.changes if c.url}
    found |= {link.url: link.text for link in alert_links(facts.state)}
    said = [f"• {name}: {url}" for url, name in found.items()][:MOST_LISTED]
    if not said:
        return [f"{facts.state.id} came with no links."]
    return [f"The only links that I have for {facts.state.id}:", *said]


def _known(facts: BriefingFacts, names: Sequence[str | None]) -> list[str]:
    return [name for name in dict.fromkeys(names) if name and name in facts.catalogue.services]


def _facing(facts: BriefingFacts) -> list[str]:
    """Return the user-facing services that alerted, or that depend on one that did."""
    catalogue = facts.catalogue
    above = catalogue.topology.above(*_known(facts, facts.state.services))
    return [name for name in above if catalogue.services[name].user_facing]


def _watched(facts: BriefingFacts) -> list[str]:
    """Return the service that was asked about, or else the culprit and those that alerted."""
    facing = [name for name in _facing(facts) if name in facts.state.services]
    names = [facts.service] if facts.service else [facts.culprit, *facing, *facts.state.services]
    return _known(facts, names)[:MOST_MEASURED]


async def _failing_checks(facts: BriefingFacts, service: str | None = None) -> Lines:
    """Word the checks that last failed, since a wrong answer leaves the metrics healthy."""
    checks = (await get_checks(facts.context, service)).checks if facts.state.is_open else ()
    return [
        f"{one.service}: {one.last} ({ago(one.last.at, facts.now)})."
        for one in checks
        if one.last and one.last.outcome == "failed" and not one.last.stale
    ][:MOST_LISTED]


async def _measured(facts: BriefingFacts, names: Sequence[str], shown: Sequence[str]) -> Lines:
    """Give a line of fresh figures for each of these services that has any."""
    services = [facts.catalogue.services[name] for name in names[:MOST_MEASURED]]
    readings, said = await readings_now(facts.context, services), []
    for one in services:
        series = readings.series.get(one.name, {})
        figures = ", ".join(filter(None, (_figure(facts, series, metric) for metric in shown)))
        health = latest_health(facts.context, readings, one)
        if health.state != "unknown":
            alerting = any(alert.service == one.name for alert in facts.firing)
            state = "alerting" if alerting else health.state.replace("healthy", "within limits")
            said.append(f"• {one.name} ({state}): {figures or health.detail}")
    return said


def _figure(facts: BriefingFacts, series: Metrics, metric: str) -> str:
    """Word a metric as "errors 0% → 31% (worst 48%)", or as nothing without a fresh sample."""
    if metric not in series:
        return ""
    pairs = zip(series[metric].t, series[metric].v, strict=False)
    samples = [(at, value) for at, value in pairs if value is not None and math.isfinite(value)]
    if not samples or samples[-1][0] < (facts.now - STALE).timestamp():
        return ""
    began, last = facts.began.timestamp(), samples[-1][1]
    before = [value for at, value in samples if at < began]
    worst = max((value for at, value in samples if at >= began), default=last)
    now, usual = amount(metric, last), amount(metric, median(before)) if before else None
    peak = f" (worst {amount(metric, worst)})" if metric in _SYMPTOMS and worst > last * 1.2 else ""
    percentile = f"{metric.removeprefix('latency_')} " if metric.startswith("latency_p") else ""
    was = f"{usual} → " if usual not in (None, now) else ""
    return f"{percentile}{label(metric)} {was}{now}{peak}"
