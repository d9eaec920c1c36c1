"""An incident's title, severity and status, kept true to its alerts and told to its owner."""

import asyncio
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from bot.tenant import Tenant
from graph.queries import incidents, tasks
from graph.ranking.reach import Reach
from graph.records.alert_rules import (
    CLAIM_LABELS,
    POD_LABELS,
    WORKLOAD_LABELS,
    is_about_node,
    is_about_pod,
    label_values,
    node_of,
    rule_of,
    subject_labels,
)
from graph.records.base import digest
from graph.records.catalogue import Catalogue
from graph.records.incidents import Event, Incident, IncidentState
from graph.records.signals import Alert, distinct, stale_among, tally
from graph.records.time import format_duration
from graph.records.work import Transition
from graph.text import count, format_list, shorten
from playbooks.context import FixContext
from playbooks.planning import plan

_WIDESPREAD_SERVICES = 5
"""Services with critical alerts, from which a failure that users see counts as an outage."""
LONGEST_TITLE = 200
FLAPS = 3
FLAP_WINDOW = timedelta(hours=1)
"""An alert flaps once it has begun `FLAPS` times in this long."""
STEADY_AFTER = timedelta(minutes=15)

_NUMBER = r"(?<![\w.:-])\d[\d,]*(?:\.\d+)?"
_FIGURE = rf"{_NUMBER} ?(?:%|(?:m?s|sec|seconds|[KMG]i?B|rps)\b)"
_SAMPLE = re.compile(
    rf"(?i) ?\((?:(?:current|value|now)[^()]{{0,30}}\d[^()]{{0,20}}|{_FIGURE})\)"
    rf"|(?: (?:is|are))?(?: (?:now|currently))? (?:at|reached|hit) (?:{_FIGURE}|{_NUMBER}$)"
    rf"|(?: (?:is|are)|:| =)(?: (?:now|currently))? {_FIGURE}(?=$|[,.;]| (?:on|in|for|over) )"
    rf"|^{_NUMBER} ?% of "
)
_LIMIT = re.compile(
    rf"(?i)(?:\b(?:above|over|below|under|than|exceed\w*|for|in|last|within|threshold:?)"
    rf"|[<>]=?) ?{_FIGURE}"
)


async def review_incident(tenant: Tenant, incident_id: str) -> datetime | None:
    """Update the title and severity, and close a quiet incident. Return when that is due."""
    state = await incidents.load_state(tenant.store, incident_id)
    if not state or not state.is_open or not state.alerts:
        return None
    incident, now, catalogue = state.incident, tenant.clock(), await tenant.catalogue()
    wait = tenant.settings.incidents.close_after
    quiet_since = None if state.firing else incident.quiet_since or now
    values: dict[str, object] = {"quiet_since": quiet_since}
    events = []
    steady_at = flaps_until(state.alerts, now)
    values["flapping"] = steady_at is not None
    if steady_at:
        text = "Its alerts keep coming and going. The card holds still while they flap."
        said = Event(
            id=f"{incident.id}-flapping", at=now, kind="flapping", text=text, in_thread=True
        )
        events.append(said)
    if is_storm(state) and not incident.titled_by:
        values["title"] = storm_title(state.alerts, catalogue)
    elif not (incident.opened_by or incident.titled_by):
        values["title"] = await asyncio.to_thread(title_for, state.alerts, catalogue)
    if not incident.severity_by:
        values["severity"] = severity = await asyncio.to_thread(
            severity_of, state.alerts, catalogue
        )
        if severity < incident.severity:
            events.append(Event(at=now, kind="severity", text=f"Raised to SEV{severity}."))
    doubts = await _doubts(tenant, state, now)
    events += doubts
    if quiet_since and not incident.quiet_since:
        # Said once: an alert that flaps must not fill the thread.
        span = format_duration(wait)
        mark, text = f"{incident.id}-quiet", "Every alert has resolved."
        if stale := stale_among(state.alerts):
            mark += "-stale"
            text = (
                f"No alert is known to fire, but {count(tally(stale), 'is', 'are')} stale, "
                "so check that it has really recovered."
            )
        text += f" If none fires for {span}, I will close this."
        events.append(Event(id=mark, at=now, kind="quiet", text=text, in_thread=True))
    replan = tenant.store.after(Transition.INCIDENT_REVIEWED, incident.id)

    def undisputed(current: Incident) -> dict[str, object] | None:
        """Leave alone what a person has chosen since the state was read."""
        chosen = {"title": current.titled_by, "severity": current.severity_by}
        mine = {name: value for name, value in values.items() if not chosen.get(name)}
        return mine if current.is_open else None

    if doubts or any(getattr(incident, name) != value for name, value in values.items()):
        await incidents.revise(tenant.store, incident.id, undisputed, events, replan)
    elif len(state.causes) > 1:  # One fault's alerts may have cleared, and its fix with them.
        await tasks.enqueue(tenant.store, *replan)
    if quiet_since is None:
        return steady_at
    if now < quiet_since + wait:
        return min(filter(None, (steady_at, quiet_since + wait)))
    if state.fixes_under_way:
        return now + wait
    text = f"Closed after {format_duration(wait)} without an alert. The cause is unconfirmed."
    past = await incidents.timeline(tenant.store, incident.id)
    flapped = any(event.kind == "reopened" and not event.by for event in past)
    event = Event(at=now, kind="resolved", text=text, in_thread=not flapped)
    await incidents.close(tenant.store, incident, event, only_if_quiet=True)
    return None


async def plan_and_notify(fixes: FixContext, incident: str) -> datetime | None:
    """Plan fixes, then tell the owners, so that whoever is paged for a fix is not told twice."""
    again = await plan(fixes, incident)
    state = await incidents.load_state(fixes.store, incident)
    if not state or not state.is_open or not state.firing:
        return again
    if state.investigation and not state.investigation.provisional:
        await _tell_owners(fixes, state)
    return again


def flaps_until(alerts: Sequence[Alert], now: datetime) -> datetime | None:
    """Return when the alerts will count as steady, or None unless all that fire are flapping."""
    starts = Counter(a.fingerprint for a in alerts if now - a.started_at < FLAP_WINDOW)
    flapping = [alert for alert in alerts if starts[alert.fingerprint] >= FLAPS]
    if not flapping or any(a.status == "firing" and starts[a.fingerprint] < FLAPS for a in alerts):
        return None
    steady_at = max(alert.ended_at or alert.started_at for alert in flapping) + STEADY_AFTER
    return steady_at if steady_at > now else None


def severity_of(alerts: Iterable[Alert], catalogue: Catalogue) -> int:
    """Return the severity, from 1 (worst) to 4. Resolved alerts count, so it never falls."""
    real = [alert for alert in alerts if not alert.inert]
    critical = [alert.service for alert in real if alert.severity == "critical"]
    warning = [alert.service for alert in real if alert.severity == "warning"]
    fronts = {name for name, service in catalogue.services.items() if service.user_facing}

    def may_reach_users(services: Sequence[str | None]) -> bool:
        known = [name for name in services if name is not None and name in catalogue.services]
        # Reach that cannot be worked out is not the same as no reach.
        if services and (not fronts or len(known) < len(services)):
            return True
        return not fronts.isdisjoint(catalogue.topology.above(*known))

    failing = {name for name in critical if name is not None}
    failing_fronts = len(failing & fronts)
    if failing_fronts >= max(2, len(fronts) / 2) or (
        failing_fronts and len(failing) >= _WIDESPREAD_SERVICES
    ):
        return 1
    if may_reach_users(critical):
        return 2
    return 3 if critical or may_reach_users(warning) else 4


def title_for(alerts: Sequence[Alert], catalogue: Catalogue) -> str:
    """Return the symptom nearest to users, like "frontend errors"."""
    names = sorted({alert.service for alert in alerts if alert.service})
    reach = Reach(catalogue.topology, names if len(names) > 1 else ())

    def nearness(alert: Alert) -> tuple[object, ...]:
        service = catalogue.services.get(alert.service or "")
        rule = rule_of(alert)
        advisory = bool(rule and rule.advisory)
        return (
            advisory and alert.severity != "critical",
            not (service and service.user_facing),
            ("critical", "warning", "info").index(alert.severity),
            advisory or not is_about_node(alert),
            service is None,
            reach.mask(alert.service or "").bit_count(),
            alert.started_at,
            alert.id,
        )

    alert = min(alerts, key=nearness)
    words = " ".join((alert.summary or alert.name).split())
    if alert.source != "person":
        words = without_samples(words) or " ".join(alert.name.split())
    subject = _subject(alert)
    if subject and subject.casefold() not in words.casefold():
        words = f"{subject} {words}" if words[:1].islower() else f"{subject}: {words}"
    return shorten(words, LONGEST_TITLE)


def without_samples(summary: str) -> str | None:
    """Drop the measured figures, which go stale, from a summary. A rule's limits stay.

    Return None if a figure is so much part of the sentence that it cannot go.
    """
    words = _SAMPLE.sub("", summary[: 5 * LONGEST_TITLE]).strip()
    return None if re.search(_FIGURE, _LIMIT.sub("", words)) else words


def is_storm(state: IncidentState) -> bool:
    """Tell whether an incident collects unconnected warnings. A merge by hand can end that."""
    return state.incident.storm and not any_critical(state.alerts)


def any_critical(alerts: Iterable[Alert]) -> bool:
    return any(alert.severity == "critical" for alert in alerts)


def storm_title(alerts: Sequence[Alert], catalogue: Catalogue) -> str:
    subjects = {alert.service or alert.name for alert in alerts}
    if len(subjects) == 1:
        return title_for(alerts, catalogue)
    return f"Storm of warnings on {count(len(subjects), 'service')}"


def describe_alerts(alerts: Sequence[Alert]) -> str:
    """Count and name alerts, like "3 alerts: HighErrorRate on frontend, …"."""
    names = dict.fromkeys(
        shorten(alert.name, 80) + (f" on {subject}" if (subject := _subject(alert)) else "")
        for alert in alerts
    )
    return f"{count(len(alerts), 'alert')}: {format_list(list(names), 4)}"


async def _doubts(tenant: Tenant, state: IncidentState, now: datetime) -> list[Event]:
    """Return the events that say which alerts are stale or were misdated. Each is said once."""
    found: defaultdict[tuple[str, str], list[Alert]] = defaultdict(list)
    for alert in stale_among(state.alerts):
        found["stale", alert.stale or ""].append(alert)
    for alert in distinct(state.alerts):
        if alert.caveat:
            found["caveat", alert.caveat].append(alert)
    if not found:
        return []
    said = {event.id for event in await incidents.timeline(tenant.store, state.id)}
    events = [
        Event(
            id=digest(state.id, why, sorted({alert.name for alert in some})),
            at=now,
            kind=kind,
            text=f"{'Stale' if kind == 'stale' else 'Note'}: {why}. For {describe_alerts(some)}.",
            in_thread=not state.incident.storm,
        )
        for (kind, why), some in found.items()
    ]
    return [event for event in events if event.id not in said]


async def _tell_owners(fixes: FixContext, state: IncidentState) -> None:
    """Tell the team of each fault, or else of the first suspect, once."""
    catalogue, causes = await fixes.catalogue(), state.causes
    live = [*state.proposals_in("proposed"), *state.standing_fixes]
    paged = {person for proposal in live for person in proposal.deciders}
    told, events = list(state.incident.told), []
    for suspect in causes or state.suspects[:1]:
        team = catalogue.team_of(suspect.service)
        if team is None or team in told:
            continue
        others = [cause.service for cause in causes if cause is not suspect]
        role = f"one of {len(causes)} separate faults" if others else "the first suspect"
        also = f" Also at fault: {format_list(others)}." if others else ""
        on_call = await fixes.first_on_call(suspect.service, state.id)
        event = Event(
            at=fixes.clock(),
            kind="told",
            text=f"Team {team} owns {role}, {suspect.service}: {suspect.headline} "
            f"({suspect.strength} evidence).{also}",
            teams=(team,),
            direct=tuple(person for person in on_call if person not in paged),
        )
        told.append(team)
        events.append(event)
    if events:
        await incidents.update(fixes.store, state.id, {"told": tuple(told)}, events)


def _subject(alert: Alert) -> str | None:
    """Return the alert's service, or else its node, claim or workload."""
    if alert.service:
        return alert.service
    labels = subject_labels(alert)
    if is_about_node(alert):
        # node-exporter shares its node's network, so its address is the next best thing to a name.
        address = "" if alert.name.startswith("Kube") else labels.get("instance", "")
        names = [node_of(alert) or address.rsplit(":", 1)[0]]
    else:
        pods = POD_LABELS if is_about_pod(alert) else ()
        names = label_values(labels, (*CLAIM_LABELS, *WORKLOAD_LABELS, *pods))
    return shorten(names[0], 80) if names else None
