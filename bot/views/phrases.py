"""The words for an incident, a suspect, a mechanism and a change, as plain text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Mechanism, Suspect
from graph.records.incidents import Incident, IncidentState, Investigation
from graph.records.signals import Change, stale_among
from graph.records.time import ago, format_duration
from graph.text import REDACTED, format_list, mentions_a_secret, shorten

LONGEST_PATH = 7
LONGEST_VALUE = 60
STALE_METRICS = timedelta(minutes=5)

MECHANISM_WORDS: Mapping[Mechanism, str] = {
    "bad_change": "a bad change",
    "crash_loop": "a crash loop",
    "image_pull": "a failed image pull",
    "probe_failing": "a failing probe",
    "missing_config": "missing configuration",
    "memory_leak": "a memory leak",
    "out_of_memory": "running out of memory",
    "cpu_saturation": "CPU saturation",
    "overload": "overload",
    "traffic_drop": "a drop in traffic",
    "contention": "an exhausted pool or lock",
    "unavailable": "having no replicas",
    "disk_full": "a full disk",
    "node": "a node fault",
    "unschedulable": "unschedulable pods",
    "admission": "pods refused admission",
    "routing": "a routing fault",
    "external": "a vendor's fault",
    "credentials": "bad credentials",
    "network": "network delay",
    "slow": "unexplained slowness",
    "errors": "unexplained errors",
}
"""Each can follow "it was"."""
UNSPECIFIC = (None, "bad_change", "slow", "errors")
"""Mechanisms that say no more than a suspect's symptoms and change do."""


def phase(state: IncidentState) -> str:
    """Say where an incident stands, in a word or two."""
    if not state.is_open:
        return state.incident.status
    if state.proposals_in("approved", "running"):
        return "fixing"
    if state.proposals_in("applied"):
        return "checking recovery"
    if state.recovered:
        return "recovered"
    if state.incident.flapping:
        return "flapping"
    if state.incident.mitigated_at:
        return "mitigated"
    if state.firing:
        return "investigating"
    return "alerts stale" if stale_among(state.alerts) else "alerts resolved"


def responder_phrases(incident: Incident) -> list[str]:
    """Say who does what, as in "lead: Ana", "comms: Ben" and "Cy and Di are on it"."""
    held = [("lead", incident.lead)] if incident.lead else []
    held += [(role.name, role.holder) for role in incident.roles]
    phrases = [f"{role}: {holder}" for role, holder in held]
    if others := [name for name in incident.on_it if all(name != holder for _, holder in held)]:
        present = "are on it" if others[1:] else "is on it"
        phrases.append(f"{format_list(others, 3)} {present if incident.is_open else 'responded'}")
    return phrases


def source_phrases(
    catalogue: Catalogue, investigation: Investigation, *, only_faults: bool = False
) -> Iterator[str]:
    """Say how old a ranking's topology and metrics were, and which sources were failing."""
    imported, at = catalogue.imported_at, investigation.at
    if not imported:
        yield "no topology imported"
    elif not only_faults:
        yield f"topology imported {ago(min(imported, at), at)}"
    for feed in [feed for feed in catalogue.feeds if feed.error][:3]:
        read = f"last read {ago(min(feed.good_at, at), at)}" if feed.good_at else "never read"
        yield f"source {feed.name} is failing, {read}"
    if investigation.measured_at:
        age = max(at - investigation.measured_at, timedelta(seconds=1))
        if age >= STALE_METRICS or not only_faults:
            yield f"metrics {format_duration(age)} old"
    elif not investigation.gaps:
        yield "no metrics"


def heading(state: IncidentState) -> str:
    return f"{state.id} · SEV{state.incident.severity} · {state.incident.title}"


def format_path(path: Sequence[str]) -> str:
    if len(path) > LONGEST_PATH:
        path = [*path[:3], f"… {len(path) - 6} more …", *path[-3:]]
    return " → ".join(path)


def mechanism_label(mechanism: Mechanism) -> str:
    """Return a mechanism as a label that stands alone: "memory leak"."""
    return re.sub(r"^(an?|having|running) ", "", MECHANISM_WORDS[mechanism])


def specific_mechanism(suspect: Suspect) -> str | None:
    """Return a suspect's mechanism as a label, unless it is a guess or the headline says it."""
    if suspect.strength == "weak" or suspect.mechanism in (*UNSPECIFIC, "node"):
        return None
    return suspect.mechanism and mechanism_label(suspect.mechanism)


def route(suspect: Suspect) -> str:
    """Word the path from the symptoms to a suspect. It is empty if they are its own."""
    if len(suspect.path) < 2:
        return ""
    if suspect.place:
        inside = "on" if suspect.place == "node" else "in"
        return f"{format_path(suspect.path[:-1])}, which runs {inside} {suspect.service}"
    return format_path(suspect.path)


def change_values(change: Change) -> str:
    """Word the old and new value, as in "v1 → v2". It is empty if they are unknown or secret."""
    config = change.kind == "config"
    if change.after in (None, REDACTED, change.before) or (
        config and mentions_a_secret(change.summary)
    ):
        return ""
    # Every other kind of change names its new value itself.
    if not change.before and not config:
        return ""
    setting = change.summary if config and " " not in change.summary else ""
    parts = (setting, change.before, "→" if change.before else "set to", change.after)
    return " ".join(_brief(part) for part in parts if part)


def change_words(change: Change) -> str:
    """Word a change: "notify v1.2.1 deployed", or "flag fraud_model_v2 turned on"."""
    return str(change) if change.kind == "flag" else f"{change.target} {change}"


def change_in_full(change: Change) -> str:
    """Word a change with its values: "payment config changed (timeout 2 → 0.002)"."""
    words, values = change_words(change), change_values(change)
    if not values or "→" in words:
        return words
    if change.kind == "config" and values.startswith(change.summary):
        words = words.removesuffix(f" ({change.summary})")
    return f"{words} ({values})"


def change_summary(change: Change) -> str:
    """Word a change for a list. Only a config change needs its values to be recognised."""
    return change_in_full(change) if change.kind == "config" else change_words(change)


def _brief(value: str) -> str:
    """On one line, and a commit as people write it: by its first seven digits."""
    short = re.sub(r"^([0-9a-f]{7})[0-9a-f]{33}$", r"\1", " ".join(value.split()))
    return shorten(short, LONGEST_VALUE)
