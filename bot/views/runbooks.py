"""What to read during an incident: the runbook that fits a fault, and the alerts' links."""

import re
from collections.abc import Iterable, Mapping

from graph.records.base import Record
from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Mechanism, Suspect
from graph.records.documents import Document
from graph.records.incidents import IncidentState
from graph.records.signals import Alert
from graph.text import shorten

_LONGEST_TITLE = 80
_SYMPTOM_ONLY = (None, "bad_change", "slow", "errors")
_MECHANISM_TOPICS: Mapping[str, tuple[Mechanism, ...]] = {
    r"pools?|locks?|deadlocks?|contention|too many connections": ("contention",),
    r"memory|oom\w*|heap": ("memory_leak", "out_of_memory"),
    r"cpu|throttl\w+": ("cpu_saturation", "overload"),
    r"overload\w*|surges?": ("overload", "cpu_saturation"),
    r"disks?|volumes?": ("disk_full",),
    r"cert|certs|certificates?|credentials?": ("credentials",),
    r"crash\w*": ("crash_loop", "out_of_memory", "missing_config", "probe_failing"),
    r"image ?pull\w*": ("image_pull",),
    r"probes?": ("probe_failing",),
    r"unschedulable": ("unschedulable",),
}
"""Words in a runbook's title, and the mechanisms that it is then written for."""
_SYMPTOM_TOPICS = {
    "latency": r"slow\w*|latency|time ?outs?",
    "errors": r"fail\w*|errors?|5xx",
    "down": r"down|unavailable|outage",
}


class RunbookView(Record):
    service: str | None
    """The cause that it is for. None while no cause is known, when it is an alert's runbook."""
    title: str
    url: str | None
    mitigation: tuple[str, ...] = ()


class LinkView(Record):
    text: str
    url: str


def fitting_runbooks(state: IncidentState, catalogue: Catalogue) -> tuple[RunbookView, ...]:
    """Return the runbook of each cause that has one, or with no cause, that of an alert."""
    causes: list[str | None] = [cause.service for cause in state.causes]
    found = (fitting_runbook(state, catalogue, service) for service in causes or [None])
    return tuple(filter(None, found))


def fitting_runbook(
    state: IncidentState, catalogue: Catalogue, service: str | None
) -> RunbookView | None:
    """Return the runbook for a service's present fault, or with no service, for an alert.

    One that is only about the same service does not fit: its steps may be for another fault.
    """
    suspect = next((one for one in state.causes if one.service == service), None)
    for alert in _nearest_first(state):
        if service not in (None, alert.service):
            continue
        linked = (d for d in catalogue.documents.values() if d.url == alert.runbook_url)
        runbook = next(linked, None) if alert.runbook_url else None
        runbook = runbook or catalogue.runbook_for(alert.name, alert.service)
        title, url = (runbook.title, runbook.url) if runbook else (alert.name, None)
        if (runbook or alert.runbook_url) and not _for_another_fault(title, suspect):
            return _view(service, title, url or alert.runbook_url, runbook)
    if not suspect:
        return None
    for runbook in catalogue.documents_about(suspect.service, "runbook", mainly=True):
        if not runbook.retired and _fits(runbook, suspect, state):
            return _view(service, runbook.title, runbook.url, runbook)
    return None


def alert_links(state: IncidentState) -> tuple[LinkView, ...]:
    """Return one dashboard, graph and runbook, each from the alert nearest the cause."""
    links: dict[str, LinkView] = {}
    for alert in _nearest_first(state):
        origin = "graph" if alert.source == "alertmanager" else "alert"
        for kind, text, url in (
            ("dashboard", "dashboard", alert.dashboard_url),
            ("origin", origin, alert.url),
            ("runbook", f"runbook for {shorten(alert.name, 40)}", alert.runbook_url),
        ):
            if url and all(url != link.url for link in links.values()):
                links.setdefault(kind, LinkView(text=text, url=url))
    return tuple(links[kind] for kind in ("dashboard", "origin", "runbook") if kind in links)


def _nearest_first(state: IncidentState) -> list[Alert]:
    """Order the alerts by their service's rank, and then firing and earliest first."""
    ranks: dict[str | None, int] = {one.service: n for n, one in enumerate(state.suspects)}
    return sorted(
        state.alerts,
        key=lambda a: (ranks.get(a.service, len(ranks)), a.status != "firing", a.started_at, a.id),
    )


def _view(service: str | None, title: str, url: str | None, text: Document | None) -> RunbookView:
    steps = text.mitigation if text and not text.retired else ()
    title = shorten(title, _LONGEST_TITLE)
    return RunbookView(service=service, title=title, url=url, mitigation=steps)


def _fits(runbook: Document, suspect: Suspect, state: IncidentState) -> bool:
    """Tell whether a service's runbook is for this fault, by its alerts, playbook or title."""
    if _for_another_fault(runbook.title, suspect):
        return False
    if runbook.alerts:
        explained = {alert.name for alert in state.alerts if alert.id in suspect.explains}
        return not explained.isdisjoint(runbook.alerts)
    if mechanisms := _mechanisms_in(runbook.title):
        return suspect.mechanism in mechanisms
    if runbook.playbook:
        offered = {one.playbook for one in state.proposals if one.suspect == suspect.service}
        return runbook.playbook in offered
    topics = (_SYMPTOM_TOPICS[name] for name in suspect.symptoms if name in _SYMPTOM_TOPICS)
    return suspect.mechanism in _SYMPTOM_ONLY and _names_any(runbook.title, topics)


def _for_another_fault(title: str, suspect: Suspect | None) -> bool:
    """Tell whether a title names mechanisms, and the suspect is known to have another."""
    if not suspect or suspect.mechanism in _SYMPTOM_ONLY:
        return False
    mechanisms = _mechanisms_in(title)
    return bool(mechanisms) and suspect.mechanism not in mechanisms


def _mechanisms_in(title: str) -> set[Mechanism]:
    topics = _MECHANISM_TOPICS.items()
    return {one for words, named in topics if _names_any(title, [words]) for one in named}


def _names_any(title: str, topics: Iterable[str]) -> bool:
    # An alert's name runs its words together, as in KubeCPUOvercommit.
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|_", " ", title).casefold()
    return any(re.search(rf"\b(?:{topic})\b", words) for topic in topics)
