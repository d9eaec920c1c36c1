"""Case files: one incident's graph, alerts, changes and evidence, to rank again anywhere."""

import gzip
import json
import math
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from difflib import get_close_matches
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator, model_validator

from graph.disk import write_whole
from graph.records.base import BadInput, Record, digest
from graph.records.catalogue import Catalogue, normalise_name
from graph.records.checks import Observation
from graph.records.diagnosis import Case, Hint
from graph.records.manifests import without_secrets
from graph.records.places import WatchedPlaces, place_of
from graph.records.services import Dependency, DependencyKind, Flag, Service, ServiceKind
from graph.records.signals import (
    METRICS,
    Alert,
    AlertSeverity,
    Change,
    HealthLimits,
    Metrics,
    NamedSeries,
    Series,
)
from graph.records.time import Instant, parse_instant
from graph.text import count, format_list
from integrations.case_evidence import (
    ClusterObjects,
    LogColumns,
    SpanColumns,
    latest_times,
    read_logs,
    read_spans,
    table_body,
    workload_names,
)
from integrations.changes.registry import read_changes
from integrations.importers.containers import role_of
from integrations.parsing import MAX_FILE_BYTES, decode, parse_json, read_text, validate
from integrations.webhooks import Delivery

_Name = Annotated[str, Field(min_length=1)]
# Kinds that a recorded incident can hold, though the webhook does not take them.
_RECORDED_KINDS = ("merge", "restart", "scale")
_SEVERITIES: Mapping[str, AlertSeverity] = {"critical": "critical", "info": "info"}
_KNOWN_METRICS = METRICS | {"backlog", "pool_used"}
# Words that other tools use as keys, and that only happen to look like ours.
_OTHER_KEYS = frozenset({"name", "names", "notes", "reasons", "sources"})


class _Open(BaseModel):
    """A part of a case file, which allows other tools' keys but not misspellings of ours."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _no_misspelling(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        for key in data.keys() - cls.model_fields.keys() - _OTHER_KEYS:
            # By length too, or `services` would pass for a misspelt `series`.
            alike = [ours for ours in cls.model_fields if abs(len(ours) - len(key)) < 2]
            if near := get_close_matches(key[:100].lower(), alike, n=1, cutoff=0.8):
                raise ValueError(f"unknown key {key[:40]!r}; did you mean {near[0]!r}?")
        required = {key for key, field in cls.model_fields.items() if field.is_required()}
        return {key: value for key, value in data.items() if value is not None or key in required}


class Truth(_Open):
    service: _Name | None
    """None for a case with no fault."""
    fault: str | None = None
    mechanism: str | None = None
    fix: JsonValue = None
    story: str | None = None


@dataclass(frozen=True)
class CaseFile:
    id: str
    case: Case
    dataset: str | None = None
    truth: Truth | None = None
    """For scoring. The ranker is never given it."""
    notes: tuple[str, ...] = ()
    """Warnings for whoever wrote the file: what in it will not be read as they may expect."""


class _Alert(_Open):
    time: Instant
    service: str | None = None
    metric: str | None = None
    id: str | None = None
    name: str | None = None
    status: Literal["firing", "resolved"] = "firing"
    labels: Mapping[str, str] = {}
    environment: str | None = None
    severity: JsonValue = None
    source: JsonValue = None
    """Other tools write these two in their own ways, so a value that is not ours is no error."""


class _Link(Record):
    kind: DependencyKind = "calls"
    optional: bool = False


class _Samples(Series):
    model_config = ConfigDict(extra="ignore")

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        if len(self.t) != len(self.v):
            raise ValueError(f"t has {len(self.t):,} times but v has {len(self.v):,} values")
        if self.t:
            for at in (min(self.t), max(self.t), sum(self.t) / len(self.t)):
                parse_instant(at)
        return self


type _ByService = Mapping[str, Mapping[str, _Samples]]


class _File(_Open):
    id: str | None = None
    dataset: str | None = None
    truth: Truth | None = None
    edges: tuple[tuple[_Name, _Name], ...]
    alert: _Alert | None = None
    alerts: tuple[_Alert, ...] = ()
    changes: tuple[dict[str, JsonValue], ...] = ()
    series: _ByService = {}
    history: _ByService = {}
    seasons: Mapping[Literal["yesterday", "last_week"], _ByService] = {}
    nodes: Mapping[_Name, tuple[_Name, ...]] = {}
    named: Mapping[str, NamedSeries] = {}
    now: Instant | None = None
    kinds: Mapping[str, ServiceKind] = {}
    links: Mapping[str, Mapping[str, _Link]] = {}
    flags: Mapping[str, tuple[_Name, ...]] = {}
    ruled_out: frozenset[str] = frozenset()
    precedents: frozenset[str] = frozenset()
    limits: HealthLimits = HealthLimits()
    observations: tuple[Observation, ...] = ()
    spans: SpanColumns | None = None
    logs: LogColumns | None = None
    kubernetes: ClusterObjects = []
    hints: tuple[Hint, ...] = ()
    aliases: Mapping[str, tuple[_Name, ...]] = {}
    namespaces: Mapping[str, _Name] = {}
    """Both by service. Log lines and cluster objects are matched to services by them."""
    known_services: tuple[_Name, ...] | None = None
    """If given, a name that only spans, logs or workloads hold is no service."""
    also_watched: frozenset[str] = frozenset()
    """Rehearsals whose changes count, as in "environment staging"."""

    @field_validator("aliases", "namespaces", mode="before")
    @classmethod
    def _by_service(cls, given: object) -> object:
        """Ignore the plain lists that other tools write under these keys."""
        return given if isinstance(given, dict) else {}

    @field_validator("spans", "logs", mode="before")
    @classmethod
    def _no_columns(cls, table: object) -> object:
        return table or None

    @field_validator("nodes", mode="before")
    @classmethod
    def _not_vertices(cls, nodes: object) -> object:
        """Ignore the list of vertices that graph tools write beside `edges`."""
        return {} if isinstance(nodes, list) else nodes

    def samples(self) -> Iterator[tuple[str, Mapping[str, _Samples]]]:
        """Yield each service's or node's metrics, in every period."""
        for period in (self.series, self.history, *self.seasons.values()):
            yield from period.items()


def case_paths(folder: Path) -> list[Path]:
    """List the case files in a folder and its subfolders. Raises BadInput if there is none."""
    found = sorted(
        path
        for path in folder.rglob("*")
        if path.name.lower().endswith((".json", ".json.gz")) and not path.name.startswith(".")
    )
    if not found:
        raise BadInput(f"{folder}: not a folder with case files (.json or .json.gz)")
    return found


def read_case(path: Path) -> CaseFile:
    """Read and check a case file. Raises BadInput."""
    where, text = str(path), _text(path)
    file = validate(_File, parse_json(text, where), where)
    names = _service_names(file)
    graph = _catalogue(file, names, {})
    alerts = _alerts(file, graph)
    series = _read_series(file.series)
    times = [alert.started_at for alert in alerts]
    times += [parse_instant(s.t[-1]) for found in series.values() for s in found.values() if s.t]
    known = partial(_known, graph=graph)
    spans, logs = read_spans(file.spans, known), read_logs(file.logs, known)
    times += map(parse_instant, latest_times(spans, logs, file.kubernetes))
    if file.now is None and not times:
        raise BadInput(f"{where}: has no alert and no series; give `alert` a service and a time")
    latest = file.now or max(times)
    spelt = [dict(body) for body in file.changes]
    if any(isinstance(v, float) for body in spelt for key, v in body.items() if key != "at"):
        # Read again with numbers as they were spelt: version 1.10 is not version 1.1.
        spelt = json.loads(text.removeprefix("\ufeff"), parse_float=str)["changes"]
    changes = [
        change
        for i, body in enumerate(spelt)
        for change in _changes(body, graph, latest, f"{where}: changes[{i}]")
    ]
    names.update(alert.service for alert in alerts if alert.service)
    catalogue = _catalogue(file, names, _flags(file, graph))
    local = where_alerts_are(_watched(changes, alerts, catalogue, file.also_watched), alerts)
    case = Case(
        catalogue=catalogue,
        alerts=alerts,
        now=file.now or max([latest, *(change.at for change in changes)]),
        changes=local,
        series=series,
        ruled_out=file.ruled_out,
        precedents=file.precedents,
        limits=file.limits,
        observations=[
            one.model_copy(update={"service": _known(one.service, graph)})
            for one in file.observations
        ],
        history=_read_series(file.history),
        seasons={season: _read_series(found) for season, found in file.seasons.items()},
        nodes={node: tuple(_known(s, graph) for s in on) for node, on in file.nodes.items()},
        named=file.named,
        spans=spans,
        logs=logs,
        kubernetes=tuple(without_secrets(file.kubernetes)),
        hints=[
            Hint(service=known(one.service), by=one.by, caller=one.caller and known(one.caller))
            for one in file.hints
        ],
    )
    name = path.name.removesuffix(".gz").removesuffix(".json")
    notes = [*_lookalikes(case.catalogue), *_undeclared(file)]
    if elsewhere := len(changes) - len(local):
        notes.append(f"left out {count(elsewhere, 'change')} made elsewhere than the alerts")
    warnings = tuple(f"{where}: {note}" for note in notes)
    return CaseFile(file.id or name, case, file.dataset, file.truth, warnings)


def where_alerts_are(recent: Sequence[Change], alerts: Sequence[Alert]) -> list[Change]:
    """Leave out the changes made in another environment, cluster or region than the alerts'.

    A storm can span two clusters, so a change is judged by its own service's alerts if it has any.
    """
    places, own = set(), defaultdict(set)
    for alert in alerts:
        places.add(place := place_of(alert))
        own[alert.service].add(place)
    return [
        change
        for change in recent
        if not places or any(map(place_of(change).may_affect, own[change.target.name] or places))
    ]


def write_case(path: Path, recorded: CaseFile) -> None:
    """Write a case whole or not at all, compressed if the name ends in `.gz`. Raises BadInput."""
    data = json.dumps(_document(recorded), separators=(",", ":"), allow_nan=False).encode()
    if len(data) > MAX_FILE_BYTES:
        raise BadInput(f"{path}: the case is over the limit of 50 MB; record a shorter window")
    write_whole(path, gzip.compress(data, mtime=0) if path.suffix == ".gz" else data)


def _text(path: Path) -> str:
    """Read a file, unpacking it if its content is gzip: browsers unpack one and keep its name."""
    try:
        if not _is_gzip(path):
            return read_text(path)
        with gzip.open(path) as packed:
            data = packed.read(MAX_FILE_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise BadInput(f"{path}: the gzip data is damaged or cut short; copy it again") from None
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise BadInput(f"{path}: unpacks to more than the limit of 50 MB; use a shorter window")
    return decode(data, str(path))


def _is_gzip(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def _alerts(file: _File, graph: Catalogue) -> list[Alert]:
    """Return the case's alerts once each, since `alert` may be repeated in `alerts`."""
    alerts = {}
    for alert in (*filter(None, [file.alert]), *file.alerts):
        name = alert.name or alert.metric or "alert"
        fingerprint = digest(name, alert.service, dict(alert.labels))
        key = alert.id or digest(fingerprint, alert.time)
        alerts[key] = Alert(
            id=key,
            fingerprint=fingerprint,
            source=alert.source if isinstance(alert.source, str) else "case",
            severity=_SEVERITIES.get(str(alert.severity).lower(), "warning"),
            name=name,
            status=alert.status,
            started_at=alert.time,
            labels=alert.labels,
            environment=alert.environment,
            service=_known(alert.service, graph) if alert.service else None,
        )
    return list(alerts.values())


def _known(name: str, graph: Catalogue) -> str:
    """Match a name as webhooks do: `Fraud_Check` is `fraud-check`, unless the file has both."""
    return graph.service_named(name) or name


def _lookalikes(graph: Catalogue) -> Iterator[str]:
    """Warn of names that differ only in case, spaces or underscores."""
    alike = defaultdict(list)
    for name in graph.services:
        alike[normalise_name(name)].append(repr(name[:60]))
    for names in alike.values():
        if len(names) > 1:
            yield f"{format_list(names)} are read as different services; spell each name one way"


def _undeclared(file: _File) -> Iterator[str]:
    """Warn of each metric that the ranker has no way to read."""
    known = _KNOWN_METRICS | file.named.keys()
    holders: defaultdict[str, set[str]] = defaultdict(set)
    for service, metrics in file.samples():
        for metric in metrics.keys() - known:
            holders[metric].add(service)
    for metric, services in sorted(holders.items()):
        near = get_close_matches(metric[:100].lower(), known, n=1)
        declared = json.dumps({metric[:100]: {"unit": "", "bad": "high"}}, ensure_ascii=False)
        yield (
            f"the series {metric[:100]!r} of {format_list(sorted(services), 3)} is not used, "
            + "as it is no known metric"
            + (f"; did you mean {near[0]!r}? " if near else ". ")
            + f'To use it as it is, add "named": {declared}'
        )


def _read_series(found: _ByService) -> dict[str, Metrics]:
    return {
        service: {metric: _in_order(samples) for metric, samples in metrics.items()}
        for service, metrics in found.items()
    }


def _in_order(samples: Series) -> Series:
    times, values = samples.t, samples.v
    if any(later <= earlier for earlier, later in pairwise(times)):
        times, values = zip(*sorted(dict(zip(times, values, strict=True)).items()), strict=True)
    return Series(t=times, v=_finite(values))


def _finite(values: Iterable[float | None]) -> tuple[float | None, ...]:
    return tuple(value if value is not None and math.isfinite(value) else None for value in values)


def _changes(body: dict[str, Any], graph: Catalogue, now: datetime, where: str) -> list[Change]:
    """Return the case's changes, leaving out a sender's events that took no effect."""
    if isinstance(service := body.get("service"), str):
        body["service"] = _known(service, graph)
    kept = {"id": str(body.pop("id"))} if "id" in body else {}
    if body.get("kind") in _RECORDED_KINDS:
        kept["kind"], body["kind"] = body["kind"], "flag" if "flag" in body else "config"
    elif body.get("kind") == "flag":
        body.pop("service", None)  # What the flag affects, which `_flags` reads.
    try:
        changes = read_changes(Delivery(json.dumps(body).encode(), {}, now))
    except BadInput as error:
        raise BadInput(str(error).replace("change body", where)) from None
    return [change.model_copy(update=kept) for change in changes]


def _watched(
    changes: Iterable[Change], alerts: Iterable[Alert], graph: Catalogue, also: Iterable[str]
) -> list[Change]:
    """Leave out the changes made in a rehearsal, unless the alerts come from there too."""
    outside = WatchedPlaces(catalogue=graph).outside
    if any(outside(place_of(alert)) for alert in alerts):
        return list(changes)
    watched = {None, *also}
    return [change for change in changes if outside(place_of(change)) in watched]


def _flags(file: _File, graph: Catalogue) -> dict[str, Flag]:
    affects = {name: list(services) for name, services in file.flags.items()}
    for body in file.changes:
        flag, service = body.get("flag"), body.get("service")
        if flag and service and isinstance(flag, str) and isinstance(service, str):
            affects.setdefault(flag, []).append(service)
    return {
        name: Flag(name=name, affects=tuple(dict.fromkeys(_known(s, graph) for s in services)))
        for name, services in affects.items()
    }


def _service_names(file: _File) -> set[str]:
    names = {name for edge in file.edges for name in edge}
    names.update(file.kinds, (name for name, _ in file.samples()), file.known_services or ())
    if file.known_services is None:
        spelt = {normalise_name(a): name for name in names for a in file.aliases.get(name, ())}
        spelt |= {normalise_name(name): name for name in names}
        for table in filter(None, (file.spans, file.logs)):
            for name in dict.fromkeys(table.service):
                names.add(spelt.setdefault(normalise_name(name), name))
        graph = Catalogue(services={name: _service(file, name) for name in names})
        names.update(workload_names(file.kubernetes, graph))
    return names


def _catalogue(file: _File, names: Collection[str], flags: Mapping[str, Flag]) -> Catalogue:
    told = file.kinds if "kinds" in file.model_fields_set else _guessed_kinds(names)
    kinds: dict[str, ServiceKind] = {**dict.fromkeys(file.nodes, "host"), **told}
    plain = _Link()
    links = [(a, b, file.links.get(a, {}).get(b, plain)) for a, b in file.edges]
    return Catalogue(
        services={name: _service(file, name, kinds.get(name, "service")) for name in sorted(names)},
        dependencies=[
            Dependency(caller=caller, callee=callee, kind=link.kind, optional=link.optional)
            for caller, callee, link in links
        ],
        flags=flags,
    )


def _service(file: _File, name: str, kind: ServiceKind = "service") -> Service:
    aliases, namespace = file.aliases.get(name, ()), file.namespaces.get(name)
    return Service(name=name, kind=kind, aliases=aliases, namespace=namespace)


def _guessed_kinds(names: Iterable[str]) -> dict[str, ServiceKind]:
    """Know a datastore or queue by its name, so that none is offered a restart or more replicas."""
    kinds: dict[str, ServiceKind] = {}
    for name in names:
        words = normalise_name(name).split("-")
        roles = [role_of("", word) for word in (name, words[0], words[-1])]
        if "datastore" in roles or words[-1] in ("db", "database"):
            kinds[name] = "datastore"
        elif "queue" in roles[::2]:
            kinds[name] = "queue"
    return kinds


def _document(recorded: CaseFile) -> dict[str, object]:
    case = recorded.case
    topology = case.catalogue.topology
    alerts = [
        {
            "id": alert.id,
            "service": alert.service,
            "name": alert.name,
            "time": alert.started_at.timestamp(),
            "status": alert.status,
            "severity": alert.severity,
            "source": alert.source,
            "labels": dict(alert.labels),
            **({"environment": alert.environment} if alert.environment else {}),
        }
        for alert in sorted(case.alerts, key=lambda alert: (alert.started_at, alert.id))
        if not alert.inert
    ]
    links: dict[str, dict[str, object]] = {}
    for (caller, callee), link in sorted(topology.links.items()):
        if link.kind != "calls" or link.optional:
            links.setdefault(caller, {})[callee] = {"kind": link.kind, "optional": link.optional}
    changes = [change for change in case.changes if change.proposal is None]
    changed_flags = {change.target.name for change in changes if change.target.kind == "flag"}
    outside = WatchedPlaces().outside
    optional = {
        "dataset": recorded.dataset,
        "truth": recorded.truth and recorded.truth.model_dump(exclude_defaults=True),
        "alert": alerts[0] if alerts else None,
        "alerts": alerts,
        "changes": [_change_body(change) for change in changes],
        "links": links,
        "flags": {n: f.affects for n, f in case.catalogue.flags.items() if n in changed_flags},
        "observations": [
            one.model_dump(mode="json", exclude_defaults=True) for one in case.observations
        ],
        "ruled_out": sorted(case.ruled_out),
        "precedents": sorted(case.precedents),
        "limits": case.limits.model_dump(
            include=set(HealthLimits.model_fields), exclude_defaults=True
        ),
        "history": _series_body(case.history),
        "seasons": {season: _series_body(found) for season, found in case.seasons.items()},
        "nodes": dict(case.nodes),
        "named": {name: how.model_dump(exclude_defaults=True) for name, how in case.named.items()},
        "also_watched": sorted(filter(None, {outside(place_of(change)) for change in changes})),
        "hints": [hint.model_dump(exclude_none=True) for hint in case.hints],
        "spans": table_body(case.spans),
        "logs": table_body(case.logs),
        "kubernetes": list(case.kubernetes),
    }
    if case.spans or case.logs or case.kubernetes:
        services = case.catalogue.services
        optional["known_services"] = sorted(services)
        optional["aliases"] = {name: one.aliases for name, one in services.items() if one.aliases}
        optional["namespaces"] = {n: one.namespace for n, one in services.items() if one.namespace}
    return {
        "id": recorded.id,
        "now": case.now.timestamp(),
        "edges": sorted(topology.links),
        "kinds": {n: s.kind for n, s in case.catalogue.services.items() if s.kind != "service"},
        **{key: value for key, value in optional.items() if value},
        "series": _series_body(case.series),
    }


def _series_body(found: Mapping[str, Metrics]) -> dict[str, object]:
    return {
        service: {metric: {"t": s.t, "v": _finite(s.v)} for metric, s in metrics.items()}
        for service, metrics in found.items()
    }


def _change_body(change: Change) -> dict[str, object]:
    before, after = ("previous", "version") if change.kind == "deploy" else ("from", "to")
    body = {
        "id": change.id,
        "kind": change.kind,
        change.target.kind: change.target.name,
        "at": change.at.isoformat(),
        before: change.before,
        after: change.after,
        **change.model_dump(
            include={"summary", "author", "url", "environment", "cluster", "namespace", "region"}
        ),
    }
    return {key: value for key, value in body.items() if value}
