"""From a store's spans to the ranker's: whose they are, what they called, and nothing private."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple, cast
from urllib.parse import urlsplit

from graph.records.catalogue import Catalogue, normalise_name
from graph.records.places import Location, WatchedPlaces, lives_elsewhere, place_in
from graph.records.services import Service
from graph.records.spans import SpanKind
from graph.text import shorten
from integrations.traces.store import Attributes, StoredSpan, StoredTrace

_KINDS = frozenset(SpanKind.__value__.__args__)
_MESSAGING: Mapping[str, SpanKind] = {
    **dict.fromkeys(("publish", "send", "create"), "producer"),
    **dict.fromkeys(("receive", "process", "deliver"), "consumer"),
}
_RESOURCE_KEYS = (
    *("service.name", "service.namespace", "k8s.namespace.name", "k8s.cluster.name"),
    *("deployment.environment.name", "deployment.environment", "environment", "env"),
    *("k8s.deployment.name", "service.version"),
)
_HOST_KEYS = ("peer.service", "server.address", "net.peer.name", "peer.hostname", "http.host")
_URL_KEYS = ("url.full", "http.url")
_SYSTEM_KEYS = ("messaging.system", "db.system.name", "db.system")
_STATUS_KEYS = ("http.response.status_code", "http.status_code")
_ADDRESS = re.compile(r"[\d.]*|.*:.*|localhost")
# A query string, a quoted value, and a path's segment that is an id or an email address.
_PARTICULARS = re.compile(
    r"(?<=\S)\?\S+|'[^']*'|(?<=/)(?:\d+|[^/\s]*@[^/\s]*|(?=[^/\s]*\d)[\w-]{16,})(?![^/\s?])"
)


class SpanRow(NamedTuple):
    """One row of `Spans`."""

    trace: str
    id: str
    parent: str | None
    service: str
    operation: str
    start: float
    duration: float
    kind: SpanKind | None
    error: bool
    peer: str | None
    version: str | None


def names_in_store(
    stored: Iterable[str], services: Sequence[Service], catalogue: Catalogue
) -> dict[str, list[str]]:
    """Return what a store calls each of the services that it has, in their order."""
    found: dict[str, list[str]] = {service.name: [] for service in services}
    # `shop/cart` and `blog/cart` are both `cart` there, and only their spans tell them apart.
    bare: dict[str, list[str]] = {}
    for name in found:
        bare.setdefault(normalise_name(name.rpartition("/")[2]), []).append(name)
    for name in sorted(stored):
        known = _service_called(name, "", catalogue)
        for service in [known] if known else bare.get(normalise_name(name), ()):
            if service in found:
                found[service].append(name)
    return {service: names for service, names in found.items() if names}


class SpanNamer:
    """Names spans as the catalogue does, and sets aside the traces of other places."""

    def __init__(
        self, watched: WatchedPlaces, places: Sequence[Location], hide: Callable[[str], str]
    ) -> None:
        self._watched, self._catalogue, self._places = watched, watched.catalogue, places
        self._shown = cache(lambda text: shorten(hide(text[:2000]), 120))
        self._operation = cache(lambda name: self._shown(_without_particulars(hide(name[:2000]))))
        self._owner, self._peer = cache(self._find_owner), cache(self._find_peer)

    def rows(self, trace: StoredTrace) -> list[SpanRow]:
        """Return a trace's spans, or none if any was made in another environment or cluster."""
        rows = {}
        for span in trace.spans:
            # Through Zipkin's protocol, a resource's attributes arrive as the span's own.
            said = (span.resource.get(key) or span.attributes.get(key) for key in _RESOURCE_KEYS)
            *whose, version = (str(value or "") for value in said)
            service, namespace = self._owner(*whose)
            if service is None:
                return []
            kind = _kind(span)
            rows[span.id] = SpanRow(
                trace=trace.id,
                id=span.id,
                parent=span.parent,
                service=service,
                operation=self._operation(span.operation),
                start=round(span.start, 6),
                duration=round(max(span.duration, 0.0), 6),
                kind=kind,
                error=span.failed or _is_server_error(span.attributes),
                peer=self._peer(namespace, *_callees(span))
                if kind in ("client", "producer")
                else None,
                version=self._shown(version) or None,
            )
        return sorted(rows.values(), key=lambda row: row.start)

    def _find_owner(self, *said: str) -> tuple[str | None, str]:
        """Return the service with these resource attributes, and its namespace."""
        labels = {k.replace(".", "_"): v for k, v in zip(_RESOURCE_KEYS, said, strict=False)}
        name, group, place = labels["service_name"], labels["service_namespace"], place_in(labels)
        # A mesh writes `cart.shop`.
        namespace = place.namespace or _mesh_namespace(name, self._catalogue)
        outside = (
            self._watched.outside(Location(place.environment, place.cluster, one, place.rehearsal))
            for one in {namespace, namespace or group}
        )
        if any(outside) or (self._places and not any(map(place.may_affect, self._places))):
            return None, namespace
        known = _service_called(name, namespace or group, self._catalogue)
        if not known and (workload := labels["k8s_deployment_name"]):
            known = self._catalogue.service_named(workload, namespace)
        if known and lives_elsewhere(known, namespace, self._catalogue):
            return self._shown(f"{namespace}/{name}"), namespace
        return known or self._shown(name) or "unknown", namespace

    def _find_peer(self, namespace: str, *names: str) -> str | None:
        known = (_service_called(name, namespace, self._catalogue) for name in names)
        return next(filter(None, known), None) or (self._shown(names[0]) if names else None)


def _service_called(name: str, namespace: str, catalogue: Catalogue) -> str | None:
    """Return the service with this name, or with this address in a cluster."""
    if known := catalogue.service_named(name, namespace):
        return known
    first, *rest = name.split(".")
    if rest and (len(rest) == 1 or rest[1] == "svc"):
        known = catalogue.service_named(first, rest[0])
        # `stripe.com` is not the service `stripe`.
        if known and (len(rest) > 1 or catalogue.services[known].namespace == rest[0]):
            return None if lives_elsewhere(known, rest[0], catalogue) else known
    return None


def _mesh_namespace(name: str, catalogue: Catalogue) -> str:
    first, _, rest = name.partition(".")
    return rest if rest and not catalogue.service_named(name) and first else ""


def _kind(span: StoredSpan) -> SpanKind | None:
    """Return a span's kind. Jaeger's Zipkin intake loses a producer's and a consumer's."""
    if span.kind in _KINDS:
        return cast(SpanKind, span.kind)
    if not (said := span.attributes).get("messaging.system"):
        return None
    does = said.get("messaging.operation.type") or said.get("messaging.operation") or span.operation
    return next(filter(None, map(_MESSAGING.get, str(does).lower().split())), None)


def _callees(span: StoredSpan) -> list[str]:
    """List the names that a span gives to what it called, the most telling first."""
    said, hosts = span.attributes, []
    addresses = [f"//{said[key]}" for key in _HOST_KEYS if said.get(key)]
    for address in (*addresses, *(str(said[key]) for key in _URL_KEYS if said.get(key))):
        with suppress(ValueError):
            hosts.append(urlsplit(address).hostname or "")
    systems = [str(said[key]) for key in _SYSTEM_KEYS if said.get(key)]
    named = [host for host in hosts if not _ADDRESS.fullmatch(host)]
    # `postgresql` at a host of another name need not be the catalogue's `postgresql`.
    return named or systems


def _is_server_error(attributes: Attributes) -> bool:
    return any(str(attributes.get(key, "")).startswith("5") for key in _STATUS_KEYS)


def _without_particulars(operation: str) -> str:
    """Take out of a span's name what differs with each request, and may be someone's data."""
    return _PARTICULARS.sub(lambda found: "" if found[0][0] == "?" else "{…}", operation)
