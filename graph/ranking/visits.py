"""Spans as visits: one request as one service handled it, with the calls that it made."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import repeat

import numpy as np

from graph.ranking.hosts import service_at
from graph.ranking.samples import Array
from graph.records.catalogue import Catalogue
from graph.records.services import Dependency
from graph.records.spans import Spans
from graph.records.topology import Topology

NOBODY = -1


def coded[T: Hashable](values: Sequence[T], codes: dict[T, int]) -> Array:
    """Number the values, adding those that are new to `codes`."""
    for value in dict.fromkeys(values):
        codes.setdefault(value, len(codes))
    return np.fromiter(map(codes.__getitem__, values), int, len(values))


def grouped(keys: Array, members: Array) -> Iterator[tuple[int, Array]]:
    """Yield each key with its members, in the order given."""
    order = np.argsort(keys, kind="stable")
    found, firsts = np.unique(keys[order], return_index=True)
    yield from zip(found.tolist(), np.split(members[order], firsts[1:]), strict=False)


class Visits:
    """Columns by span. A visit is known by the span at which the request entered the service."""

    def __init__(self, spans: Spans, now: float, catalogue: Catalogue) -> None:
        self.rows = _rows(spans)
        if len(self.rows) < len(spans):
            self.rows = _rows(spans := _each_once(spans))
        self.spans, size = spans, len(spans)
        names: dict[str | None, int] = {}
        operations: dict[str, int] = {}
        self.service = coded(spans.service, names)
        self.traced = frozenset(names)
        self.operation = coded(spans.operation, operations)
        self.trace = coded(spans.trace, {})
        self.start, self.duration = np.array(spans.start, float), np.array(spans.duration, float)
        self.failed = np.array(spans.error, bool) if spans.error else np.zeros(size, bool)
        parents = zip(spans.trace, spans.parent, strict=True)
        self.parent = np.fromiter(map(self.rows.get, parents, repeat(NOBODY)), int, size)
        kinds = np.array(spans.kind or [None] * size, object)
        own = np.arange(size)
        crosses = (self.parent != NOBODY) & (self.service[self.parent] != self.service)
        enters = crosses | (self.parent == NOBODY) | (kinds == "consumer")
        self.visit = _ancestor(np.where(enters, own, self.parent))
        self.entries = self.in_order(np.flatnonzero(enters & (self.start <= now)))

        known = {host: service_at(catalogue, host) or host for host in set(spans.peer) if host}
        peers = [known.get(host or "") for host in spans.peer]
        self.peer = coded(peers, names) if peers else np.full(size, NOBODY)
        self.peer[self.peer == names.get(None, NOBODY)] = NOBODY
        self.peer[self.peer == self.service] = NOBODY
        self.names = [name or "" for name in names]
        self.operations = list(operations)
        self.publishes, self.consumes = kinds == "producer", kinds == "consumer"

        crossings = self.entries[crosses[self.entries]]
        queued = self.consumes[crossings] | self.publishes[self.parent[crossings]]
        self.calls = self._awaited(crossings[~queued], catalogue.topology)
        """The visits for which a caller waited."""
        client = self.parent[self.calls]
        alone = (np.bincount(client, minlength=size)[client] == 1) & ~enters[client]
        self.timed_calls = self.calls[alone & (kinds[client] != "internal")]
        """Those whose parent is a span for that call alone. Some tracers write no such span."""
        self.answered = np.zeros(size, bool)
        self.answered[self.parent[self.calls]] = True
        outward = (self.peer != NOBODY) & ~self.answered & ~self.consumes & (kinds != "server")
        self.peer_calls = self.in_order(np.flatnonzero(outward & (self.start <= now)))
        """Client spans whose other end is known by name, and sent no span."""
        childless = np.ones(size, bool)
        childless[self.parent[self.parent != NOBODY]] = False
        named = self.service * len(self.operations) + self.operation
        calling = np.isin(named, named[self.parent[self.timed_calls]]) | (kinds == "client")
        self.unanswered = np.flatnonzero(calling & childless & ~outward & ~enters)
        """Calls that reached nobody, or somebody unknown."""

        versions: dict[str | None, int] = {None: NOBODY, "": NOBODY}
        self.version = coded(spans.version, versions) if spans.version else np.full(size, NOBODY)
        self.versions = [name or "" for name in versions]
        self.longest = np.zeros(size)
        """By trace: how long its longest span took."""
        np.maximum.at(self.longest, self.trace, self.duration)

    def in_order(self, rows: Array) -> Array:
        return np.asarray(rows[np.argsort(self.start[rows], kind="stable")])

    def starts_of(self, name: str) -> Array:
        """Return when each visit to a service began."""
        code = self.names.index(name) if name in self.traced else NOBODY
        return np.asarray(self.start[self.entries[self.service[self.entries] == code]])

    def calls_from(self, rows: Array) -> Array:
        """Return the calls that these visits made."""
        return np.asarray(self.calls[np.isin(self.visit[self.parent[self.calls]], rows)])

    def link(self, calls: Array) -> Array:
        """Number each call's caller and callee."""
        return np.asarray(self.service[self.parent[calls]] * len(self.names) + self.service[calls])

    def ends(self, link: int) -> tuple[str, str]:
        caller, callee = divmod(link, len(self.names))
        return self.names[caller], self.names[callee]

    def dependencies(self) -> Iterator[Dependency]:
        """Yield the links that the spans show. A producer needs its queue, not its consumer."""
        for link in np.unique(self.link(self.calls)).tolist():
            caller, callee = self.ends(link)
            yield Dependency(caller=caller, callee=callee)
        rows = np.union1d(self.peer_calls, np.flatnonzero(self.consumes & (self.peer != NOBODY)))
        links = self.service[rows] * len(self.names) + self.peer[rows]
        for link, (row, *_) in grouped(links, rows):
            caller, callee = self.ends(link)
            queued = self.consumes[row] or self.publishes[row]
            kind = "calls" if not queued else "consumes" if self.consumes[row] else "publishes"
            yield Dependency.model_validate({"caller": caller, "callee": callee, "kind": kind})

    def above(self, marked: Array) -> Array:
        """Mark the visits that waited for a marked visit, however far below."""
        found = np.zeros(len(marked), bool)
        caller = np.full(len(marked), NOBODY)
        caller[self.calls] = self.visit[self.parent[self.calls]]
        rows = np.flatnonzero(marked)
        while len(rows := np.unique(caller[rows])):
            rows = rows[(rows != NOBODY) & ~found[rows]]
            found[rows] = True
        return found

    def rows_of(self, traces: Sequence[object], spans: Sequence[object]) -> Array:
        return np.array(
            [self.rows.get(key, NOBODY) for key in zip(traces, spans, strict=True)], int
        )

    def _awaited(self, crossings: Array, topology: Topology) -> Array:
        """Leave out the links on which the callee usually outlasts the caller's span."""
        kept = np.ones(len(self.start), bool)
        for link, rows in grouped(self.link(crossings), crossings):
            usual = rows[: max(len(rows) // 4, 1)]
            client = self.parent[usual]
            longer = self.duration[usual] > 2 * self.duration[client]
            # Clocks differ, so starting late tells only where the graph knows of no call.
            late = self.start[usual] >= self.start[client] + self.duration[client]
            kept[rows] = (longer | (late & (self.ends(link) not in topology.links))).mean() <= 0.5
        return np.asarray(crossings[kept[crossings]])


def _rows(spans: Spans) -> dict[tuple[object, object], int]:
    return dict(zip(zip(spans.trace, spans.id, strict=True), range(len(spans)), strict=True))


def _each_once(spans: Spans) -> Spans:
    """Drop spans that were exported twice, and part a client and server that share an id."""
    once = {
        key: row for row, key in enumerate(zip(spans.trace, spans.id, spans.service, strict=True))
    }
    ids, parents = list(spans.id), list(spans.parent)
    clients: dict[tuple[object, object], int] = {}
    for (trace, span, _), row in sorted(once.items(), key=lambda one: -spans.duration[one[1]]):
        if (client := clients.setdefault((trace, span), row)) != row:
            ids[client] = parents[row] = f"{span} client"
    columns = {**vars(spans), "id": ids, "parent": parents}
    kept = {k: [c[row] for row in once.values()] for k, c in columns.items() if c and k != "url"}
    return Spans(**kept, url=spans.url)


def _ancestor(up: Array) -> Array:
    """Follow pointers to those that point at themselves. Doubling ends even on a cycle."""
    for _ in range(len(up).bit_length()):
        if np.array_equal(higher := up[up], up):
            break
        up = higher
    return up
