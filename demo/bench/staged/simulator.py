"""Sends requests one by one through a made-up system, so its metrics, spans and logs agree."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from math import inf
from random import Random
from typing import Any

from demo.bench.staged.systems import make_up, versions
from demo.bench.staged.wordings import LogVoice

STEP, REFERENCE = 60, 1320
_VENDORS = ("paygate", "mailwave", "geolens", "taxwise", "textrelay", "idcheck", "shipnow")
_NOUNS = ("order", "quote", "account", "item", "booking", "report", "session", "invoice")
_SPAN = ("trace", "id", "parent", "service", "operation", "start", "duration")
_SPAN_EXTRAS = ("kind", "error", "peer", "version")
_LOG, _LOG_EXTRAS = ("service", "time", "text"), ("level", "trace", "span")


@dataclass(frozen=True)
class Effect:
    """How a service, datastore or vendor misbehaves, for a share of its requests."""

    start: float
    end: float = inf
    share: float = 1
    canary: bool = False
    """Only in the pods of its newest release."""
    waits: float = 0
    fails: bool = False
    unreached: bool = False
    """Calls fail before they get to it."""
    lag: float = 0
    """Seconds that the network adds to what it sends."""
    says: str = ""
    heard: str = ""
    """The wordings of its own line, and of its caller's."""
    quits: bool = False
    """It answers at once, without its calls or its usual work."""
    calls: tuple[str, int] = ("", 1)
    """A dependency, and how many times it is now called for each request."""
    impatient: bool = False
    """It gives up on each of those calls before the answer comes."""


_WELL = Effect(0)


@dataclass(frozen=True)
class SimulatedRelease:
    at: float
    version: str
    share: float = 1


class Simulator:
    """A system with a cache, a vendor, and a queue between a producer and a consumer."""

    def __init__(self, rng: Random) -> None:
        self.rng, self.system = rng, make_up(rng, rng.randint(5, 8), ("postgres",))
        system, inner = self.system, self.system.services[1:]
        self.onset = 1_750_000_000 + rng.randrange(10**7)
        self.alerted = self.onset + rng.choice((rng.randint(90, 300), rng.randint(300, 930)))
        self.start, self.now = self.onset - REFERENCE, self.alerted + STEP
        self.vendor, self.consumer = rng.choice(_VENDORS), system.spare.pop()
        self.cache = rng.choice(("cache", "redis", "sessions", "memcached"))
        self.queue = rng.choice(("events", "jobs", "kafka", "rabbitmq"))
        self.database = next(iter(system.stores))
        system.edges += [(rng.choice(inner), n) for n in (self.vendor, self.cache, self.queue)]
        self.kinds = dict.fromkeys((*system.stores, self.cache), "datastore")
        self.kinds |= {self.vendor: "external", self.queue: "queue"}
        self.measured = [*system.services, self.consumer]
        """The services that have metrics, spans and logs."""
        self.effects: defaultdict[str, list[Effect]] = defaultdict(list)
        self.changes: list[dict[str, Any]] = []
        self._versions = {name: versions(rng) for name in self.measured}
        self._releases = {n: [SimulatedRelease(0, v[0])] for n, v in self._versions.items()}
        self._nouns = {name: rng.choice(_NOUNS) for name in (*self.measured, *self.kinds)}
        self._voices = {name: LogVoice(rng, self._nouns[name]) for name in self.measured}
        self._work = {name: rng.uniform(0.003, 0.03) for name in self._nouns} | {self.vendor: 0.12}
        self._chance = {edge: rng.choice((1, 1, 0.8, 0.6)) for edge in system.edges}
        self._blames = {name: rng.choice(("upstream", "upstream", "vague")) for name in self._nouns}
        self._chatty = {name for name in self.measured if rng.random() < 0.5}
        suffix = rng.choice(("", "", ".prod", ".prod.svc.cluster.local"))
        self.hosts = {name: (name + suffix, 8080) for name in self._nouns}
        self.hosts |= {name: (name + suffix, 5432) for name in system.stores}
        self.hosts[self.cache] = (self.cache + suffix, 6379)
        self.hosts[self.vendor] = (f"{rng.choice(('api', 'eu.api'))}.{self.vendor}.example", 443)
        self._ids, self._trace, self._sampled = count(1), 0, False
        self._spans: list[tuple[Any, ...]] = []
        self._lines: list[tuple[Any, ...]] = []
        self._served: defaultdict[tuple[str, int], list[tuple[float, bool]]] = defaultdict(list)
        self._backlog: list[float] = []

    def deploy(self, name: str, at: float, share: float = 1, back: bool = False) -> None:
        """Release a service's next version to a share of its requests, or go back to its first."""
        releases = self._releases[name]
        version, previous = self._versions[name][0 if back else len(releases)], releases[-1].version
        releases.append(SimulatedRelease(at, version, share))
        self.changes.append(
            {"kind": "deploy", "service": name, "version": version, "previous": previous, "at": at}
        )
        for n in range(4):
            self._log(name, f"starting#{n}", "info", at + 2 * n)
        if not back and self.rng.random() < 0.6:  # A harmless release can log new things too.
            self._repeat(name, "novel", self.rng.choice(("info", "warning")), 8, at + 10)

    def run(self) -> None:
        rng = self.rng
        for name in self.measured:
            self._repeat(name, "tick", "info", 30, self.start)
            for n in range(rng.choice((0, 1, 1, 2))):
                level, gap = rng.choice(("warning", "error")), rng.choice((6, 30, 120))
                self._repeat(name, f"noise#{n}", level, gap, self.start)
        sampling = rng.choice((0.15, 0.3))
        for at in self._arrivals(self.start, rng.uniform(0.7, 1.2)):
            self._trace, self._sampled = self._trace + 1, rng.random() < sampling
            self._serve(self.system.services[0], at, None)

    def spans(self, bare: bool) -> dict[str, Sequence[Any]]:
        return _columns(_SPAN if bare else _SPAN + _SPAN_EXTRAS, self._spans)

    def logs(self, bare: bool) -> dict[str, Sequence[Any]]:
        """Return the lines. Bare ones are as a container's output, with stack traces in pieces."""
        rows = sorted((row for row in self._lines if row[1] < self.now), key=lambda row: row[:2])
        if bare:
            return _columns(_LOG, [(*r[:2], part) for r in rows for part in r[2].split("\n")])
        return _columns(_LOG + _LOG_EXTRAS, rows)

    def series(self) -> dict[str, Mapping[str, object]]:
        steps = range((self.now - self.start) // STEP)
        times, rng = [self.start + (n + 1) * STEP for n in steps], self.rng
        backlog = [sum(at < time for at in self._backlog) for time in times]
        metrics: dict[str, dict[str, Sequence[float | None]]] = {self.queue: {"backlog": backlog}}
        for name in self.measured:
            served = [sorted(self._served[name, n]) for n in steps]
            rates, memory = [len(one) / STEP for one in served], rng.uniform(90, 400)
            usual = sum(rates[:10]) / 10
            metrics[name] = {
                "requests": rates,
                "error_rate": [sum(bad for _, bad in s) / len(s) if s else None for s in served],
                "latency_p50": [s[len(s) // 2][0] if s else None for s in served],
                "latency_p90": [s[len(s) * 9 // 10][0] if s else None for s in served],
                "cpu": [min(1, rng.uniform(0.06, 0.08) + 0.12 * rate / usual) for rate in rates],
                "cpu_limit": [1] * len(steps),
                "memory": [memory * rng.uniform(0.98, 1.02) for _ in steps],
            }
        return {
            name: {key: {"t": times, "v": [x and round(x, 5) for x in v]} for key, v in own.items()}
            for name, own in metrics.items()
        }

    def _serve(self, name: str, at: float, parent: int | None) -> tuple[float, Effect | None]:
        """Handle one request. Return when it ended, and the effect that failed it, if any did."""
        rng, span, (version, effect) = self.rng, next(self._ids), self._state(name, at)
        if effect.unreached:
            return at + 0.002, effect
        work = self._work[name] * rng.lognormvariate(0, 0.35) * (0.2 if effect.quits else 1)
        now = at + work + effect.waits * rng.uniform(0.9, 1.1)
        failure = effect if effect.fails else None
        if effect.says:
            self._log(name, effect.says, "error", now, span)
        elif name in self.measured and rng.random() < 0.002:
            failure = _WELL
            self._log(name, "vague", "error", now, span)
        for callee in () if failure or effect.quits else self.system.callees(name):
            if not failure and rng.random() < self._chance[name, callee]:
                now, failure = self._depend(name, callee, now, span, version, effect)
        if name in self.measured:
            if not (failure or effect.quits):
                self._log(name, "done", "info", now, span)
            if not failure and name in self._chatty:
                self._log(name, "served", "info", now, span)
            self._served[name, int(at - self.start) // STEP].append((now - at, bool(failure)))
            kind = "consumer" if name == self.consumer else "server"
            verb = "process " if name == self.consumer else "GET /"
            row = (span, parent, name, verb + self._nouns[name], at, now + 0.0002)
            self._span(*row, kind, bool(failure), None, version)
        return now + 0.0002, failure

    def _depend(
        self, name: str, callee: str, now: float, parent: int, version: str, effect: Effect
    ) -> tuple[float, Effect | None]:
        """Make a request's calls to one dependency, and log the failure if they end in one."""
        changed, failure = callee == effect.calls[0], None
        for _ in range(effect.calls[1] if changed else 1):
            span, began = next(self._ids), now
            if callee == self.queue:
                now += 0.002
                self._consume(now + self.rng.uniform(0.05, 1.5), span)
            else:
                now, failure = self._serve(callee, now + 0.0005 + effect.lag, span)
                now += 0.0005 + self._state(callee, began)[1].lag * self.rng.uniform(0.9, 1.1)
            if changed and effect.impatient:
                now, failure = began + self._work[callee] / 2, Effect(0, heard="vague")
                self._log(name, "retry", "warning", now, parent, callee)
            kind = self.kinds.get(callee, "service")
            operation = {"datastore": "query", "queue": "publish"}.get(kind, "HTTP GET")
            role, peer = "producer" if kind == "queue" else "client", self.hosts[callee][0]
            self._span(
                span, parent, name, operation, began, now, role, bool(failure), peer, version
            )
        if not failure:
            return now, None
        self._log(name, failure.heard or self._blames[name], "error", now, parent, callee)
        return now, _WELL

    def _consume(self, at: float, parent: int) -> None:
        if self._serve(self.consumer, at, parent)[1] not in (None, _WELL):
            self._backlog.append(at)

    def _state(self, name: str, at: float) -> tuple[str, Effect]:
        """Return the release that takes a request, and how it behaves."""
        live = [one for one in self._releases.get(name, ()) if one.at <= at]
        newest = not live or self.rng.random() < live[-1].share
        version = live[-1 if newest else -2].version if live else ""
        for effect in self.effects[name]:
            applies = effect.start <= at < effect.end and (newest or not effect.canary)
            if applies and self.rng.random() < effect.share:
                return version, effect
        return version, _WELL

    def _span(self, span: int, parent: int | None, name: str, operation: str, *rest: Any) -> None:
        start, end, *extras = rest
        if self._sampled and name in self.measured:
            timed = (round(start, 6), round(end - start, 6))
            self._spans.append((self._trace, span, parent, name, operation, *timed, *extras))

    def _log(
        self, name: str, kind: str, level: str, at: float, span: int | None = None, about: str = ""
    ) -> None:
        if name in self.measured:
            text = self._voices[name].line(kind, level, at, *self.hosts.get(about, ("", 0)))
            self._lines.append((name, round(at, 3), text, level, span and self._trace, span))

    def _repeat(self, name: str, kind: str, level: str, gap: float, start: float) -> None:
        for at in self._arrivals(start, gap):
            self._log(name, kind, level, at)

    def _arrivals(self, at: float, gap: float) -> Iterator[float]:
        while (at := at + self.rng.expovariate(1 / gap)) < self.now:
            yield at


def _columns(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> dict[str, Sequence[Any]]:
    return dict(zip(names, zip(*rows, strict=True), strict=False))
