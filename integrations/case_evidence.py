"""The spans, log lines and cluster objects of a case file, checked a column at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from statistics import median_low
from typing import Annotated, Any, Self, cast

from pydantic import BaseModel, BeforeValidator, FailFast, Field, model_validator

from graph.records.catalogue import Catalogue
from graph.records.diagnosis import KubernetesObject
from graph.records.logs import Logs
from graph.records.spans import SpanKind, Spans
from graph.records.time import parse_instant
from graph.text import redact
from integrations.webhooks import safe_url

type _Column[T] = Annotated[list[T], FailFast()]
_Name = Annotated[str, Field(min_length=1)]
_Seconds = Annotated[float, Field(allow_inf_nan=False)]
_YEAR_5138 = 1e11
_STRAY_SECONDS = 3 * 3600
"""A time this far past the middle of its column is a wrong clock's."""
_KINDS: Mapping[str, SpanKind | None] = {
    **{kind: kind for kind in SpanKind.__value__.__args__},
    **dict.fromkeys(("", "unspecified")),
}
_LEVELS = {
    **dict.fromkeys(("trace", "debug"), "debug"),
    **dict.fromkeys(("info", "information", "notice"), "info"),
    **dict.fromkeys(("warn", "warning"), "warning"),
    **dict.fromkeys(("err", "error", "severe", "critical", "fatal", "panic"), "error"),
}
_WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet")
_NAME_LABELS = ("app.kubernetes.io/name", "app")
_ID_TYPES = {str, int, type(None)}


class _Table(BaseModel):
    service: _Column[_Name]

    @model_validator(mode="before")
    @classmethod
    def _columns(cls, data: object) -> object:
        if not isinstance(data, dict):
            raise ValueError('should be columns of equal length, as in {"service": [...], ...}')
        for key in data.keys() - cls.model_fields.keys():
            # Another tool's column is no error, but a misspelling of a missing one is.
            missing = cls.model_fields.keys() - data.keys()
            if near := get_close_matches(key[:100].lower(), missing, n=1, cutoff=0.85):
                raise ValueError(f"unknown column {key[:40]!r}; did you mean {near[0]!r}?")
        return {key: column for key, column in data.items() if column is not None}

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        columns = {name: column for name, column in self if isinstance(column, list)}
        rows = len(self.service)
        for name, column in columns.items():
            if len(column) != rows and (column or type(self).model_fields[name].is_required()):
                raise ValueError(f"{name} has {len(column):,} rows but service has {rows:,}")
        for name in columns.keys() & {"start", "time"}:
            # Recordings hold a few stray times, which the ranker passes over.
            if (times := columns[name]) and not 0 <= (usual := median_low(times)) < _YEAR_5138:
                raise ValueError(f"{name}[{times.index(usual)}]: {usual:.0f} is not Unix seconds")
        for name in columns.keys() & {"trace", "id", "parent", "span"}:
            _refuse(name, columns[name], _is_id, "is not an id")
        return self


class SpanColumns(_Table):
    trace: _Column[Any]
    id: _Column[Any]
    parent: _Column[Any]
    operation: _Column[str | None]
    start: _Column[_Seconds]
    duration: _Column[_Seconds | None]
    kind: _Column[str | None] = []
    error: _Column[bool | None] = []
    peer: _Column[str | None] = []
    version: _Column[str | None] = []
    url: str | None = None

    @model_validator(mode="after")
    def _readable(self) -> Self:
        _refuse("trace", self.trace, lambda one: one not in (None, ""), "is not an id")
        _refuse("id", self.id, lambda one: one not in (None, ""), "is not an id")
        known = {kind for kind in set(self.kind) if _kind_name(kind) in _KINDS}
        why = "is not server, client, producer, consumer or internal"
        _refuse("kind", self.kind, known.__contains__, why)
        return self


class LogColumns(_Table):
    time: _Column[_Seconds]
    text: _Column[str]
    level: _Column[str | None] = []
    trace: _Column[Any] = []
    span: _Column[Any] = []
    read: Mapping[str, tuple[tuple[_Seconds, _Seconds], ...]] = {}


def _unlisted(given: object) -> object:
    """Take the items out of `kind: List`, and out of a `PodList`, whose items have no kind."""
    if not isinstance(given, dict | list):
        return given
    objects: list[object] = []
    for one in given if isinstance(given, list) else [given] if given else []:
        if isinstance(one, dict) and isinstance(items := one.get("items"), list):
            kind = str(one.get("kind", "")).removesuffix("List")
            objects += [{"kind": kind, **it} if isinstance(it, dict) else it for it in items]
        else:
            objects.append(one)
    for row, one in enumerate(objects):
        if not (isinstance(one, dict) and one.get("kind") and isinstance(one["kind"], str)):
            raise ValueError(f"object {row} has no kind; use the output of kubectl get -o json")
        if not isinstance(one.get("metadata", {}), dict):
            raise ValueError(f"object {row}: metadata should be a mapping")
    return [one for one in cast(list[dict[str, Any]], objects) if one["kind"] != "Secret"]


ClusterObjects = Annotated[list[Any], BeforeValidator(_unlisted)]


def read_spans(columns: SpanColumns | None, known: Callable[[str], str]) -> Spans:
    """Return the spans with their text redacted, and their services named as `known` says."""
    if not columns:
        return Spans()
    named, hidden = cache(known), cache(redact)
    kinds = {kind: _KINDS[_kind_name(kind)] for kind in set(columns.kind)}
    return Spans(
        trace=_ids(columns.trace),
        id=_ids(columns.id),
        parent=_ids(columns.parent),
        service=list(map(named, columns.service)),
        operation=[hidden(name or "") for name in columns.operation],
        start=columns.start,
        duration=[max(seconds or 0.0, 0.0) for seconds in columns.duration],  # Clocks step back.
        kind=[kinds[kind] for kind in columns.kind],
        error=columns.error,
        peer=[named(hidden(peer)) if peer else None for peer in columns.peer],
        version=columns.version,
        url=columns.url if safe_url(columns.url) else None,
    )


def read_logs(columns: LogColumns | None, known: Callable[[str], str]) -> Logs:
    """Return the lines redacted, and their services named as `known` says."""
    if not columns:
        return Logs()
    named = cache(known)
    return Logs(
        service=list(map(named, columns.service)),
        time=columns.time,
        text=list(map(redact, columns.text)),
        level=[_LEVELS.get((level or "").lower()) for level in columns.level],
        trace=_ids(columns.trace),
        span=_ids(columns.span),
        read={named(service): periods for service, periods in columns.read.items()},
    )


def table_body(table: Spans | Logs) -> dict[str, Any]:
    """Return a table as a case file holds it, without the optional columns that are empty."""
    model = SpanColumns if isinstance(table, Spans) else LogColumns
    body = {
        name: column
        for name, field in model.model_fields.items()
        if (column := getattr(table, name)) or field.is_required()
    }
    return body if table or "read" in body else {}


def workload_names(objects: Iterable[KubernetesObject], graph: Catalogue) -> Iterator[str]:
    """Yield the name of each workload that is not already a service, by its name or labels."""
    for one in objects:
        metadata = one.get("metadata", {})
        if one["kind"] in _WORKLOADS and isinstance(name := metadata.get("name"), str):
            labels = metadata["labels"] if isinstance(metadata.get("labels"), dict) else {}
            names = [name, *(str(labels[key]) for key in _NAME_LABELS if key in labels)]
            if name and not any(map(graph.service_named, names)):
                yield name


def latest_times(spans: Spans, logs: Logs, objects: Iterable[KubernetesObject]) -> Iterator[float]:
    """Yield the last moment that each piece of evidence speaks of."""
    for times in filter(None, (spans.start, logs.time)):
        stray = median_low(times) + _STRAY_SECONDS
        yield max(at for at in times if at < stray)
    for one in objects:
        created = one.get("metadata", {}).get("creationTimestamp")
        for stamp in filter(None, (created, one.get("lastTimestamp"), one.get("eventTime"))):
            with suppress(ValueError):
                yield parse_instant(stamp).timestamp()


def _ids(column: Sequence[Any]) -> list[Any]:
    """Spell each id one way: 7, 7.0 and "7" are one span, and "" is none."""
    whole = (int(one) if type(one) is float else one for one in column)
    return [None if one is None or one == "" else str(one) for one in whole]


def _is_id(one: object) -> bool:
    # A data frame writes a column of whole numbers with a point once it holds a null.
    return type(one) in _ID_TYPES or (type(one) is float and one.is_integer() and one < 2**53)


def _kind_name(kind: str | None) -> str:
    return (kind or "").lower().removeprefix("span_kind_")


def _refuse(name: str, column: Sequence[Any], fits: Callable[[Any], bool], why: str) -> None:
    if not all(map(fits, column)):
        row = next(row for row, value in enumerate(column) if not fits(value))
        raise ValueError(f"{name}[{row}]: {repr(column[row])[:40]} {why}")
