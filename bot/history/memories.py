"""The memory that a resolved incident leaves, and its vector for search."""

import asyncio
import re
from collections.abc import Mapping, Sequence

from bot.views.phrases import MECHANISM_WORDS, UNSPECIFIC
from graph.queries import memory as queries
from graph.queries import tasks
from graph.queries.documents import tokens
from graph.records.diagnosis import Suspect
from graph.records.incidents import IncidentState
from graph.records.memory import Memory, Remedy, ServiceSymptoms
from graph.records.proposals import Proposal
from graph.records.signals import Alert
from graph.records.work import Transition
from graph.store.connection import Store
from graph.text import shorten
from integrations.embeddings import DIMENSIONS, Embedder
from playbooks.treatments import treats

MOST_NAMES = 50
LONGEST_TEXT = 2000
_BATCH = 32
# Two rules for one symptom seldom share a name, and many services have alerts but no metrics.
_NAMED = {
    "errors": r"error|5xx|fail|exception",
    "latency": r"latency|slow|duration",
    "down": r"\bdown\b|unreachable|unavailable|crash",
    "cpu": r"cpu",
    "memory": r"memory|\boom",
}


async def remember(
    store: Store, embedder: Embedder | None, state: IncidentState, lesson: str | None
) -> None:
    """Bring an incident's memory in line with what people have confirmed."""
    incident = state.incident
    await queries.link_cures(store, state.id, [fix.id for fix in fixes_that_worked(state)])
    causes = [incident.cause] if incident.cause else []
    versions = await queries.versions(store, causes, incident.opened_at)
    if not (memory := memory_of(state, lesson, versions)):
        await queries.forget(store, state.id)
        return
    shown = state.investigation.recalled if state.investigation else ()
    await queries.save(store, [memory], [recalled.incident for recalled in shown])
    if embedder:
        await tasks.enqueue(store, *store.after(Transition.REMEMBERED))


def memory_of(
    state: IncidentState, lesson: str | None, versions: Mapping[str, str]
) -> Memory | None:
    """Return an incident's memory, or None if nobody confirmed anything and no fix failed."""
    incident, cause = state.incident, state.incident.cause
    confirmed = cause or incident.cause_note or fixes_that_worked(state)
    failed = [fix for fix in state.proposals_in("not_recovered") if fix.id != incident.fixed_by]
    if not incident.resolved_at or not (confirmed or lesson or failed):
        return None
    suspect = next((s for s in state.suspects if s.service == cause), None)
    worked = fixes_that_worked(state)
    said = [cause, incident.cause_note, lesson, *finding_of(suspect)]
    return Memory(
        incident=state.id,
        title=incident.title,
        at=incident.resolved_at,
        cause=signs_of(cause, suspect, state.alerts, versions) if cause else None,
        note=incident.cause_note,
        lesson=lesson,
        services=affected(state, cause),
        alerts=alert_names(state.alerts),
        worked=tuple(map(_remedy, worked)),
        failed=tuple(map(_remedy, failed)),
        text=text_of(state, said),
    )


def fixes_that_worked(state: IncidentState) -> list[Proposal]:
    """Return the fix that a person named, or else those that held and treat the confirmed cause."""
    cause, named = state.incident.cause, state.incident.fixed_by
    if named:
        return [fix for fix in state.proposals if fix.id == named]
    return [
        fix
        for fix in fixes_that_held(state)
        if treats(fix, cause, fix.mechanism or state.mechanism_of(cause))
    ]


def fixes_that_held(state: IncidentState) -> list[Proposal]:
    """Return the fixes that telemetry saw recover, and after which no alert started."""
    return [
        fix
        for fix in state.proposals_in("recovered")
        if fix.ended_at and all(alert.started_at <= fix.ended_at for alert in state.alerts)
    ]


def signs_of(
    service: str, suspect: Suspect | None, alerts: Sequence[Alert], versions: Mapping[str, str]
) -> ServiceSymptoms:
    change = suspect.changes[0] if suspect and suspect.changes else None
    own = alert_names([alert for alert in alerts if alert.service == service])
    words = " ".join(tokens(" ".join(own)))
    symptoms = {symptom for symptom, sign in _NAMED.items() if re.search(sign, words)}
    symptoms |= set(suspect.symptoms if suspect else ()) - {"alerting"}
    return ServiceSymptoms(
        service=service,
        symptoms=tuple(sorted(symptoms)),
        alerts=own,
        version=versions.get(service),
        trigger=f"{change.kind} {change.target.name}" if change else None,
        mechanism=suspect.mechanism if suspect else None,
    )


def finding_of(suspect: Suspect | None) -> list[str]:
    """Return what the ranker said of a suspect, in the words that someone would search for."""
    if not suspect:
        return []
    if not suspect.mechanism or suspect.mechanism in UNSPECIFIC:
        return [suspect.headline]
    return [MECHANISM_WORDS[suspect.mechanism], suspect.headline]


def affected(state: IncidentState, cause: str | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, (cause, *state.services))))[:MOST_NAMES]


def alert_names(alerts: Sequence[Alert]) -> tuple[str, ...]:
    """Return the alerts' names, but for people's reports, which are named after the person."""
    return tuple(sorted({a.name for a in alerts if a.source != "person"}))[:MOST_NAMES]


def text_of(state: IncidentState, said: Sequence[str | None]) -> str:
    """Build the text to search. What says most comes first, since a search takes few words."""
    summaries = [alert.summary for alert in state.alerts[:MOST_NAMES]]
    names = (*alert_names(state.alerts), *affected(state, None))
    parts = dict.fromkeys(filter(None, (*said, state.incident.title, *names, *summaries)))
    return shorten(". ".join(parts), LONGEST_TEXT)


async def embed_memories(store: Store, embedder: Embedder | None, _: str = "") -> None:
    if embedder:
        await add_vectors(store, embedder)


async def add_vectors(store: Store, embedder: Embedder) -> None:
    """Load the model, and give a vector to each memory that has none from it."""
    await queries.index_vectors(store, DIMENSIONS)
    await asyncio.to_thread(embedder.load)
    while batch := await queries.without_vectors(store, embedder.name, _BATCH):
        vectors = await asyncio.to_thread(embedder.embed, [memory.text for memory in batch])
        await queries.set_vectors(store, dict(zip(batch, vectors, strict=True)), embedder.name)


def _remedy(fix: Proposal) -> Remedy:
    return Remedy(
        playbook=fix.playbook, target=fix.target, summary=fix.summary, suspect=fix.suspect
    )
