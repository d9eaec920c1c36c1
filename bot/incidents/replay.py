"""Cases to rank again: one kept from each incident, or one built from the stores' history."""

import asyncio
import base64
import hashlib
import re
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from pydantic import Field
from pydantic_core import from_json, to_json

from bot.incidents.deep_evidence import DeepSources
from bot.incidents.evidence import (
    candidate_changes,
    read_around,
    recent_changes,
    with_readings,
    with_rollouts,
)
from bot.tenant import Tenant
from graph.queries import incidents, investigations
from graph.ranking.ranker import rank
from graph.records.base import BadInput, Record, digest
from graph.records.catalogue import Catalogue
from graph.records.checks import Observation
from graph.records.diagnosis import Case, Diagnosis, Hint
from graph.records.incidents import IncidentState
from graph.records.logs import Logs
from graph.records.services import Dependency, Flag, Service
from graph.records.signals import Alert, Change, HealthLimits, Metrics, NamedSeries, Series
from graph.records.spans import Spans
from graph.records.time import Instant
from graph.store.connection import Store
from graph.text import count, format_list
from integrations.case_evidence import table_body
from integrations.cases import CaseFile
from integrations.telemetry.interface import Telemetry

MOST_SAMPLES = 800_000
"""A case with more keeps the series of the services nearest to the alerts and suspects."""
LARGEST_STORED = 6 * 2**20
"""In packed bytes. A larger case is kept without its spans, logs or objects, bulkiest first."""
REPLAY_TIMEOUT = timedelta(minutes=2)
STILL_CURRENT = timedelta(minutes=10)
"""A cluster keeps no history, so its objects are evidence only for a time this recent."""

type RankingSummary = tuple[tuple[str, str, tuple[str, ...]], ...]
type _Packed = dict[str, dict[str, tuple[int, tuple[float | None, ...]]]]
"""Series by service and metric, each with the index of its times."""


@dataclass(frozen=True)
class Replay:
    """All that a case file, or any other report of it, is made from."""

    file: CaseFile
    diagnosis: Diagnosis
    notes: tuple[str, ...] = ()
    """What is missing from it, in words."""


class _Evidence(Record):
    now: Instant
    alerts: tuple[Alert, ...]
    changes: tuple[Change, ...]
    flags: tuple[Flag, ...]
    ruled_out: frozenset[str]
    precedents: frozenset[str]
    limits: HealthLimits
    times: list[tuple[float, ...]]
    """Series mostly share their times, so each has an index into these."""
    series: _Packed
    ranking: RankingSummary
    notes: tuple[str, ...]
    observations: tuple[Observation, ...] = ()
    history: _Packed = Field(default_factory=dict)
    seasons: dict[str, _Packed] = Field(default_factory=dict)
    nodes: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    named: dict[str, NamedSeries] = Field(default_factory=dict)
    hints: tuple[Hint, ...] = ()
    spans: dict[str, Any] = Field(default_factory=dict)
    logs: dict[str, Any] = Field(default_factory=dict)
    kubernetes: tuple[Any, ...] = ()


async def keep_case(
    store: Store, state: IncidentState, case: Case, diagnosis: Diagnosis, gaps: Sequence[str]
) -> None:
    """Keep what was just ranked, unless a fix or the end of the alerts has changed the picture."""
    fixed = any(p.decided_at and p.state != "rejected" for p in state.proposals)
    if state.investigation and (fixed or not state.firing):
        return
    # A headline's counts move at every refresh, which is no reason to write megabytes again.
    bulky = [bool(case.spans), bool(case.logs), bool(case.kubernetes)]
    gist = digest(
        [
            (s.service, s.strength, s.path, s.mechanism if any(bulky) else s.headline)
            for s in diagnosis.suspects
        ],
        [bulky, *case.hints, *sorted(case.ruled_out)],
        [record.id for record in case.alerts] + [record.id for record in case.changes],
        [diagnosis.verdict, len(case.series), *gaps],
        [(one.check, one.outcome, one.stale) for one in case.observations],
    )
    topology, layout = await serialised_topology(store, case.catalogue)
    same, known = await investigations.has_case(store, state.id, gist, layout)
    if same:
        return
    evidence = await asyncio.to_thread(_packed_evidence, case, diagnosis, gaps)
    held = (store, state.id, case.now, gist, evidence, layout)
    if not (known and await investigations.save_case(*held, None)):
        await investigations.save_case(*held, await asyncio.to_thread(_pack, topology))


async def serialised_topology(store: Store, catalogue: Catalogue) -> tuple[bytes, str]:
    """Return the graph as a case keeps it, and its hash. It is worked out once for a catalogue."""
    return await store.latest.of(
        "topology", catalogue.topology, lambda: asyncio.to_thread(_topology, catalogue)
    )


async def graph_as_ranked(store: Store, incident: str) -> Catalogue | None:
    """Return the services and links that an incident was ranked on, while its case is kept."""
    if not (layout := await investigations.layout_of(store, incident)):
        return None

    async def read() -> Catalogue | None:
        packed = await investigations.load_topology(store, layout)
        return await asyncio.to_thread(_kept_catalogue, packed) if packed else None

    return await store.latest.of("kept topology", layout, read)


async def incident_named(store: Store, incident: str) -> IncidentState:
    """Load an incident by `INC-12`, `#12` or `12`. Raises BadInput."""
    number = re.fullmatch(r"(?i)(?:inc-?|#)?(\d{1,9})", incident.strip())
    state = await incidents.load_state(store, f"INC-{int(number[1])}") if number else None
    if not state:
        raise BadInput(f"There is no incident {incident[:40]!r} in the store at {store.place}.")
    return state


async def recorded_replay(store: Store, incident: str) -> Replay:
    """Return the incident as it was last ranked before any fix. Raises BadInput."""
    state = await incident_named(store, incident)
    if not (packed := await investigations.load_case(store, state.id)):
        if into := state.incident.merged_into:
            raise BadInput(f"{state.id} was merged into {into}: record that one.")
        raise BadInput(
            f"{state.id} has no case: one is kept once it is ranked, for the last "
            f"{investigations.KEPT} incidents. Rebuild it from Prometheus: "
            "firstcause diagnose --service S --at TIME"
        )
    return await asyncio.to_thread(_replay, state.id, *packed)


async def replay_from_history(
    tenant: Tenant,
    telemetry: Sequence[Telemetry],
    deep_sources: DeepSources,
    services: Sequence[str],
    at: datetime,
    after: timedelta,
) -> Replay:
    """Rank as if `services` had alerted `at`, seen `after` later, on today's graph.

    A node's name may stand among them. Raises BadInput.
    """
    measured = bool(tenant.settings.telemetry.prometheus)
    if not measured and not deep_sources.kinds:
        raise BadInput("No Prometheus is set. Give telemetry.prometheus.url: see docs/setup.md.")
    if at > tenant.clock():
        raise BadInput(f"--at: {at:%Y-%m-%d %H:%M} UTC is in the future. Give the time's zone.")
    catalogue, now = await tenant.catalogue(), min(at + after, tenant.clock())
    if not catalogue.services:
        raise BadInput("The graph is empty. Fill it first: firstcause import PATH")
    names = list(dict.fromkeys(catalogue.service_named(name) or name for name in services))
    alerts = [_alert_on(name, at, catalogue) for name in names]
    stored = await recent_changes(tenant, at, now)
    readings = await read_around(tenant, telemetry, names, alerts, stored, at, now, REPLAY_TIMEOUT)
    for name in names:
        if name not in catalogue.services and name not in readings.nodes:
            raise BadInput(_unknown(name, catalogue))
    changes = candidate_changes(with_rollouts(stored, readings.changes), at)
    case = Case(catalogue, alerts, now, changes, limits=tenant.settings.health)
    case = with_readings(case, readings)
    diagnosis, notes = await asyncio.to_thread(rank, case), list(readings.gaps)
    if deep_sources.clusters and tenant.clock() - now > STILL_CURRENT:
        deep_sources = replace(deep_sources, clusters=())
        notes.append("the cluster's objects were not read, since it keeps none from that time")
    if deep_sources.kinds:
        deep = await deep_sources.read(tenant, case, diagnosis, REPLAY_TIMEOUT)
        case, notes = deep.added_to(case), [*notes, *deep.gaps]
        diagnosis = await asyncio.to_thread(rank, case)
    if not (readings.series or readings.ambiguous or case.spans or case.logs or case.kubernetes):
        why = "; ".join(notes) or "nothing was recorded on these services"
        what = "metrics" if measured else "evidence"
        raise BadInput(f"No {what} for {at:%Y-%m-%d %H:%M} UTC: {why}.")
    unmeasured = [n for n in names if n not in readings.series and n not in readings.ambiguous]
    if measured and unmeasured:
        notes.append(f"Prometheus has no metrics for {format_list(unmeasured)}")
    kept, left_out = _bounded(case, diagnosis)
    name = re.sub(r"[^\w.-]+", "-", f"{names[0]}-{at:%Y%m%dT%H%M%SZ}")
    return Replay(CaseFile(name, kept), diagnosis, (*notes, *left_out))


def _alert_on(name: str, at: datetime, catalogue: Catalogue) -> Alert:
    """Make an alert that says only where. A name that is no service's is taken for a node's."""
    alert = Alert(id=name, fingerprint=name, source="replay", name="alert", started_at=at)
    if name in catalogue.services:
        return alert.model_copy(update={"service": name})
    return alert.model_copy(update={"name": "NodeAlert", "labels": {"node": name}})


def _unknown(name: str, catalogue: Catalogue) -> str:
    near = catalogue.services_like(name)
    hint = f"Did you mean {format_list(near, last='or')}?" if near else "See: firstcause topology"
    return f"--service: no service or node is called {name[:80]!r}. {hint}"


def _ranking(diagnosis: Diagnosis) -> RankingSummary:
    return tuple((s.service, s.strength, s.path) for s in diagnosis.suspects)


def _bounded(case: Case, diagnosis: Diagnosis) -> tuple[Case, list[str]]:
    sizes: Counter[str] = Counter()
    for period in (case.series, case.history, *case.seasons.values()):
        sizes.update(
            {name: sum(len(s.t) for s in found.values()) for name, found in period.items()}
        )
    if sum(sizes.values()) <= MOST_SAMPLES:
        return case, []
    named = [suspect.service for suspect in diagnosis.suspects]
    named += [*diagnosis.health, *(alert.service for alert in case.alerts if alert.service)]
    named += [*(cleared.service for cleared in diagnosis.cleared), *diagnosis.unconnected]
    topology, far = case.catalogue.topology, len(case.catalogue.services)
    below, above = topology.below(*named), topology.above(*named)
    nearest = sorted(sizes, key=lambda name: min(below.get(name, far), above.get(name, far) + 0.5))
    kept, spare = set(), MOST_SAMPLES
    for name in dict.fromkeys([*named, *nearest]):
        if 0 < sizes[name] <= spare:
            kept.add(name)
            spare -= sizes[name]

    def cut(period: Mapping[str, Metrics]) -> dict[str, Metrics]:
        return {name: metrics for name, metrics in period.items() if name in kept}

    seasons = {season: cut(period) for season, period in case.seasons.items()}
    smaller = replace(case, series=cut(case.series), history=cut(case.history), seasons=seasons)
    left_out = count(len(sizes) - len(kept), "service")
    return smaller, [f"the case omits the series of {left_out} further away"]


def _packed_evidence(case: Case, diagnosis: Diagnosis, gaps: Sequence[str]) -> str:
    evidence = _evidence(case, diagnosis, gaps)
    parts = {"spans": "spans", "logs": "logs", "kubernetes": "cluster objects"}
    while len(packed := _pack(to_json(evidence))) > LARGEST_STORED:
        if not (held := [part for part in parts if getattr(evidence, part)]):
            break
        sizes = {part: len(_pack(to_json(getattr(evidence, part)))) for part in held}
        bulkiest = max(sizes, key=sizes.__getitem__)
        note = f"the case omits its {parts[bulkiest]}, which were too large to keep"
        empty = type(getattr(evidence, bulkiest))()
        evidence = evidence.model_copy(update={bulkiest: empty, "notes": (*evidence.notes, note)})
    return packed


def _evidence(whole: Case, diagnosis: Diagnosis, gaps: Sequence[str]) -> _Evidence:
    case, left_out = _bounded(whole, diagnosis)
    times: dict[tuple[float, ...], int] = {}

    def packed(period: Mapping[str, Metrics]) -> _Packed:
        return {
            name: {m: (times.setdefault(s.t, len(times)), s.v) for m, s in metrics.items()}
            for name, metrics in period.items()
        }

    series, history = packed(case.series), packed(case.history)
    seasons = {season: packed(period) for season, period in case.seasons.items()}
    changed = {change.target.name for change in case.changes if change.target.kind == "flag"}
    return _Evidence(
        now=case.now,
        alerts=tuple(alert.model_copy(update={"description": ""}) for alert in case.alerts),
        changes=tuple(case.changes),
        flags=tuple(flag for name, flag in case.catalogue.flags.items() if name in changed),
        ruled_out=case.ruled_out,
        precedents=case.precedents,
        limits=HealthLimits(**case.limits.model_dump(include=set(HealthLimits.model_fields))),
        observations=tuple(case.observations),
        times=list(times),
        series=series,
        history=history,
        seasons=seasons,
        nodes=dict(case.nodes),
        named=dict(case.named),
        hints=tuple(case.hints),
        spans=table_body(case.spans),
        logs=table_body(case.logs),
        kubernetes=tuple(case.kubernetes),
        ranking=_ranking(diagnosis),
        notes=(*gaps, *left_out),
    )


def _topology(catalogue: Catalogue) -> tuple[bytes, str]:
    """Serialise and hash only what the ranker reads: an address can hold a password."""
    links, services = catalogue.topology.links, catalogue.services
    text = to_json(
        {
            "kinds": {name: service.kind for name, service in services.items()},
            "aliases": {name: one.aliases for name, one in services.items() if one.aliases},
            "namespaces": {name: one.namespace for name, one in services.items() if one.namespace},
            "edges": list(links),
            "forms": [link.kind for link in links.values()],
            "optional": [link.optional for link in links.values()],
        }
    )
    return text, hashlib.sha256(text).hexdigest()


def _kept_catalogue(packed_topology: str, flags: Sequence[Flag] = ()) -> Catalogue:
    topology = _unpack(packed_topology)
    links = zip(topology["edges"], topology["forms"], topology["optional"], strict=True)
    aliases, namespaces = topology.get("aliases", {}), topology.get("namespaces", {})
    return Catalogue(
        services={
            n: Service(name=n, kind=kind, aliases=aliases.get(n, ()), namespace=namespaces.get(n))
            for n, kind in topology["kinds"].items()
        },
        dependencies=[
            Dependency(caller=caller, callee=callee, kind=kind, optional=optional)
            for (caller, callee), kind, optional in links
        ],
        flags={flag.name: flag for flag in flags},
    )


def _replay(incident: str, packed_evidence: str, packed_topology: str) -> Replay:
    evidence = _Evidence.model_validate(_unpack(packed_evidence))

    def unpacked(period: _Packed) -> dict[str, Metrics]:
        return {
            name: {m: Series(t=evidence.times[index], v=v) for m, (index, v) in metrics.items()}
            for name, metrics in period.items()
        }

    case = Case(
        catalogue=_kept_catalogue(packed_topology, evidence.flags),
        alerts=evidence.alerts,
        now=evidence.now,
        changes=evidence.changes,
        series=unpacked(evidence.series),
        history=unpacked(evidence.history),
        seasons={season: unpacked(period) for season, period in evidence.seasons.items()},
        nodes=evidence.nodes,
        named=evidence.named,
        ruled_out=evidence.ruled_out,
        precedents=evidence.precedents,
        limits=evidence.limits,
        observations=evidence.observations,
        hints=evidence.hints,
        spans=Spans(**evidence.spans),
        logs=Logs(**evidence.logs),
        kubernetes=evidence.kubernetes,
    )
    diagnosis, notes = rank(case), evidence.notes
    if _ranking(diagnosis) != evidence.ranking:
        then = format_list([f"{name} ({strength})" for name, strength, _ in evidence.ranking], 3)
        notes += (f"it does not rank exactly as it did then, which was: {then or 'no suspect'}",)
    return Replay(CaseFile(incident, case), diagnosis, notes)


def _pack(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data, 1)).decode()


def _unpack(packed: str) -> Any:
    return from_json(zlib.decompress(base64.b64decode(packed)))
