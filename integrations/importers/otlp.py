"""OTLP traces in JSON. A span whose parent is in another service is a call, or a message."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pydantic import AliasChoices, Field

from graph.records.facts import Facts
from graph.records.services import Dependency, DependencyKind, Service
from integrations.importers.calls import Peer, facts_of_calls
from integrations.importers.entries import ForeignEntry, Text
from integrations.importers.interface import ImportContext, Importer, ImportFile, source_of
from integrations.parsing import as_text, validate

_HEX = re.compile(r"(?i)[0-9a-f]{16}|[0-9a-f]{32}")
_START = re.compile(r'\s*\{\s*"resource_?[sS]pans"')
_ROLES = {
    **dict.fromkeys(("4", "producer", "publish", "send", "create"), "producer"),
    **dict.fromkeys(("5", "consumer", "receive", "process", "deliver"), "consumer"),
}
"""By a span's kind, as a number or a word, or by its messaging operation."""
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")


class _Attribute(ForeignEntry):
    key: str
    value: Mapping[str, object] = Field(default_factory=dict)


def _said(attributes: Sequence[_Attribute]) -> dict[str, str]:
    return {a.key: as_text(v) for a in attributes for v in a.value.values()}


class _Span(ForeignEntry):
    trace: str = Field(default="", validation_alias=AliasChoices("traceId", "trace_id"))
    id: str = Field(default="", validation_alias=AliasChoices("spanId", "span_id"))
    parent: str = Field(default="", validation_alias=AliasChoices("parentSpanId", "parent_span_id"))
    kind: Text = ""
    attributes: tuple[_Attribute, ...] = ()


class _Scope(ForeignEntry):
    spans: tuple[_Span, ...] = ()


class _Resource(ForeignEntry):
    attributes: tuple[_Attribute, ...] = ()


class _Batch(ForeignEntry):
    resource: _Resource = _Resource()
    scopes: tuple[_Scope, ...] = Field(default=(), validation_alias=AliasChoices(*_SCOPES))

    @property
    def peer(self) -> Peer:
        said = _said(self.resource.attributes)
        return Peer(said.get("service.name", ""), said.get("k8s.namespace.name", ""))

    @property
    def group(self) -> str:
        return _said(self.resource.attributes).get("service.namespace", "")


class _Export(ForeignEntry):
    batches: tuple[_Batch, ...] = Field(
        default=(), validation_alias=AliasChoices("resourceSpans", "resource_spans", "batches")
    )


class _Seen(NamedTuple):
    peer: Peer
    id: tuple[str, str]
    parent: tuple[str, str] | None
    role: str
    """`producer`, `consumer`, or empty."""
    broker: str
    group: str
    """Its `service.namespace`."""


def hex_id(text: str) -> str:
    """Read an id in hex, as the specification says, or in base64, as protobuf's JSON does."""
    if _HEX.fullmatch(text):
        return text.lower()
    try:
        return base64.urlsafe_b64decode(text + "==").hex()
    except ValueError:
        return text


def _recognises(file: ImportFile) -> bool:
    first = next(iter(file.documents), None)
    return isinstance(first, dict) and any(
        isinstance(batches, list)
        and any(isinstance(batch, dict) and batch.keys() & _SCOPES for batch in batches[:10])
        for batches in first.values()
    )


def _spans(file: ImportFile) -> Iterator[_Seen]:
    for document in file.documents:
        for batch in validate(_Export, document, str(file.path)).batches:
            peer, group = batch.peer, batch.group
            for span in (span for scope in batch.scopes for span in scope.spans):
                trace = hex_id(span.trace)
                parent = (trace, hex_id(span.parent)) if span.parent else None
                said = _said([a for a in span.attributes if a.key.startswith("messaging.")])
                kind = span.kind.lower().removeprefix("span_kind_")
                does = said.get("messaging.operation.type") or said.get("messaging.operation", "")
                role = _ROLES.get(kind) or _ROLES.get(does, "")
                broker = said.get("messaging.system", "")
                yield _Seen(peer, (trace, hex_id(span.id)), parent, role, broker, group)


def _read(files: Sequence[ImportFile], _: ImportContext) -> Iterator[Facts]:
    spans = _told_apart([list(_spans(file)) for file in files])
    # Each service exports its own spans, so a parent may be in another file.
    by_id = {span.id: span for group in spans for span in group}
    for file, group in zip(files, spans, strict=True):
        calls = [
            (parent.peer, span.peer)
            for span in group
            if span.parent and (parent := by_id.get(span.parent))
            # Whoever sends a message does not wait for whoever reads it.
            if parent.role != "producer" and span.role != "consumer"
            if not (parent.broker and span.broker)
        ]
        facts = facts_of_calls(source_of("otlp", file), calls, {span.peer for span in group})
        grouped = {str(span.peer) for span in group if span.group == span.peer.namespace != ""}
        facts = _with_queues(facts, group)
        yield facts.model_copy(update={"grouped": tuple(sorted(grouped))}) if grouped else facts


def _told_apart(spans: Sequence[Sequence[_Seen]]) -> list[list[_Seen]]:
    """Name a peer by its `service.namespace`, unless its Kubernetes namespace tells it apart."""
    groups = defaultdict(set)
    for span in (span for some in spans for span in some if span.group):
        groups[span.peer].add(span.group)

    def placed(span: _Seen) -> _Seen:
        if span.group and (not span.peer.namespace or len(groups[span.peer]) > 1):
            return span._replace(peer=Peer(span.peer.name, span.group))
        return span._replace(group="")

    return [list(map(placed, some)) for some in spans]


def _with_queues(facts: Facts, spans: Sequence[_Seen]) -> Facts:
    """Link producers and consumers to their broker. One that does both counts as a producer."""
    links: dict[tuple[str, str], DependencyKind] = {}
    for span in spans:
        if span.role and span.peer.is_named and (broker := Peer(span.broker)).is_named:
            ends = str(span.peer), str(broker)
            links[ends] = "publishes" if span.role == "producer" else links.get(ends, "consumes")
    queues = (Service(name=name, kind="queue") for name in sorted({end for _, end in links}))
    edges = (Dependency(caller=a, callee=b, kind=kind) for (a, b), kind in sorted(links.items()))
    return facts.model_copy(
        update={
            "services": (*facts.services, *queues),
            "dependencies": (*facts.dependencies, *edges),
        }
    )


def _resembles(file: ImportFile) -> bool:
    return bool(file.fault and _START.match(file.text))


IMPORTER = Importer("OTLP trace", _recognises, _read, _resembles)
