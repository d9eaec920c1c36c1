"""The shop's running services: their releases, flags, resources and meters."""

import itertools
import math
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from graph.records.actions import TargetState

HTTP_HISTOGRAM = "http_server_request_duration_seconds"
CONSUMER_HISTOGRAM = "messaging_process_duration_seconds"
COMPLAINTS_COUNTER = "customer_complaints_total"
ERROR_LIMIT = 0.05
SLOW_SECONDS = 0.25
WINDOW_SECONDS = 1.0
REPLICAS = 2
WORKERS_PER_REPLICA = 32
MIB = 2**20
_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.15, SLOW_SECONDS, 0.5, 0.75, 1, 2.5, 5)


@dataclass(frozen=True)
class Vitals:
    """The work that a service finished in the last `WINDOW_SECONDS`."""

    requests: int
    errors: int
    slow: int
    p90: float
    complaints: int = 0

    @property
    def error_rate(self) -> float:
        return self.errors / self.requests if self.requests else 0.0

    @property
    def healthy(self) -> bool:
        within_limits = self.error_rate <= ERROR_LIMIT and self.p90 <= SLOW_SECONDS
        return self.requests > 0 and within_limits and not self.complaints


class Meter:
    """Records a service's metrics, under OpenTelemetry's names."""

    def __init__(self, *, consumer: bool) -> None:
        self._consumer = consumer
        self._recent: deque[tuple[float, float, bool]] = deque(maxlen=200)
        self._complained: deque[float] = deque(maxlen=200)
        self._gauges = CollectorRegistry()
        self.restart()

    def watch(self, name: str, read: Callable[[], float]) -> None:
        """Add a gauge that is read at each scrape."""
        Gauge(name, "Read at each scrape.", registry=self._gauges).set_function(read)

    def restart(self) -> None:
        """Count from zero, as a new process does."""
        self._registry = CollectorRegistry()
        started = Gauge("process_start_time_seconds", "Start time.", registry=self._registry)
        started.set_to_current_time()
        self._complaints = Counter(COMPLAINTS_COUNTER, "Complaints.", registry=self._registry)
        self._histogram = Histogram(
            CONSUMER_HISTOGRAM if self._consumer else HTTP_HISTOGRAM,
            "Time taken by each request or message.",
            ["error_type"] if self._consumer else ["error_type", "http_response_status_code"],
            buckets=_BUCKETS,
            registry=self._registry,
        )

    def record(self, status: int, seconds: float) -> None:
        failed = status >= 500
        error = str(status) if failed else ""
        self._histogram.labels(*([error] if self._consumer else [error, status])).observe(seconds)
        self._recent.append((time.monotonic(), seconds, failed))

    def complain(self) -> None:
        self._complaints.inc()
        self._complained.append(time.monotonic())

    def page(self) -> bytes:
        return generate_latest(self._registry) + generate_latest(self._gauges)

    def vitals(self) -> Vitals:
        since = time.monotonic() - WINDOW_SECONDS
        recent = sorted((seconds, failed) for at, seconds, failed in self._recent if at >= since)
        return Vitals(
            requests=len(recent),
            errors=sum(failed for _, failed in recent),
            slow=sum(seconds > SLOW_SECONDS for seconds, _ in recent),
            p90=recent[math.ceil(0.9 * len(recent)) - 1][0] if recent else 0.0,
            complaints=sum(at >= since for at in self._complained),
        )


class Heap:
    """The memory that one service holds. The shop is one process, so each counts its own."""

    AT_START = 2 * MIB
    LIMIT = 64 * MIB
    PAUSES_FROM = 0.7
    LONGEST_PAUSE_SECONDS = 0.8

    def __init__(self) -> None:
        self.restart()

    @property
    def used(self) -> int:
        return sum(map(len, self._held))

    def restart(self) -> None:
        self._held: list[bytes] = []
        self.keep(self.AT_START)

    def keep(self, size: int) -> None:
        """Hold `size` more bytes until a restart. Raises MemoryError at the limit."""
        if self.used + size > self.LIMIT:
            raise MemoryError
        self._held.append(b"\x01" * size)  # Zeros would never become resident.

    @property
    def pause_seconds(self) -> float:
        """Return the garbage collector's pause, which is longer the less room is left."""
        pressure = (self.used / self.LIMIT - self.PAUSES_FROM) / (1 - self.PAUSES_FROM)
        return max(pressure, 0) * self.LONGEST_PAUSE_SECONDS


class Turns:
    """Queues work for servers that each do one thing at a time.

    Turns are booked by the clock, so a busy machine does not lower the shop's capacity.
    """

    def __init__(self, longest_wait: float) -> None:
        self.longest_wait = longest_wait
        self._free_at = defaultdict[int, float](float)

    @property
    def busy(self) -> int:
        return sum(at > time.monotonic() for at in self._free_at.values())

    def book(self, seconds: float, servers: int) -> float | None:
        """Book the server that is free soonest, and return the wait, or None if it is too long."""
        if not servers:
            return None
        now = time.monotonic()
        server = min(range(servers), key=self._free_at.__getitem__)
        wait = max(self._free_at[server] - now, 0)
        if wait > self.longest_wait:
            return None
        self._free_at[server] = now + wait + seconds
        return wait


class Pool:
    """Database connections. The limit is the database's, so more replicas do not raise it."""

    SIZE = 8

    def __init__(self) -> None:
        self.turns = Turns(longest_wait=0.4)
        self.leaked = 0

    @property
    def in_use(self) -> int:
        return min(self.leaked + self.turns.busy, self.SIZE)


def _identity() -> str:
    return uuid.uuid4().hex


@dataclass
class Deployment:
    name: str
    meter: Meter
    url: str = ""
    replicas: int = REPLICAS
    heap: Heap = field(default_factory=Heap)
    busy: int = 0
    history: list[str] = field(default_factory=lambda: ["v1.1.0", "v1.2.0"])
    """Every rollout, oldest first."""
    broken: set[str] = field(default_factory=set)
    miscounting: set[str] = field(default_factory=set)
    """Releases that drop the cents from amounts, with no error and no delay."""
    leaking: set[str] = field(default_factory=set)
    """Releases that keep some memory from every request."""
    rolled_back: list[str] = field(default_factory=list)
    stalled: bool = False
    """A queue that takes messages and hands none out."""
    corrupt: bool = False
    """It answers promptly, and wrongly. No playbook mends that."""
    vendor_down: bool = False
    """Its vendor answers 503. Nothing measures the vendor, so only its log says so."""
    identity: str = field(default_factory=_identity)
    revision: int = 1
    _patches: "itertools.count[int]" = field(default_factory=lambda: itertools.count(1))

    def __post_init__(self) -> None:
        self.meter.watch("container_memory_working_set_bytes", lambda: self.heap.used)
        self.meter.watch("container_spec_memory_limit_bytes", lambda: self.heap.LIMIT)

    @property
    def version(self) -> str:
        return self.history[-1]

    @property
    def miscounts(self) -> bool:
        return self.version in self.miscounting

    @property
    def faulty(self) -> set[str]:
        return self.broken | self.miscounting | self.leaking

    def state(self) -> TargetState:
        earlier = dict.fromkeys(v for v in reversed(self.history) if v != self.version)
        return TargetState(
            identity=self.identity,
            revision=str(self.revision),
            value=self.version,
            choices=tuple(earlier),
            rolled_back=tuple(self.rolled_back),
            replicas=self.replicas,
        )

    def release(self, *, broken: bool) -> None:
        self.history.append(f"v1.2.{next(self._patches)}")
        if broken:
            self.broken.add(self.version)
        self.restart()

    def roll_back(self, version: str) -> None:
        self.rolled_back.append(self.version)
        self.history.append(version)
        self.restart()

    def restart(self) -> None:
        self.revision += 1
        self.heap.restart()
        self.meter.restart()

    def scale(self, replicas: int) -> None:
        self.revision += 1
        self.replicas = replicas


@dataclass
class Crowd:
    """Customers who come on top of the usual ones, and only search."""

    per_second: int = 0


@dataclass
class FeatureFlag:
    on: bool = False
    identity: str = field(default_factory=_identity)
    revision: int = 1

    @property
    def value(self) -> str:
        return "on" if self.on else "off"

    def state(self) -> TargetState:
        return TargetState(
            identity=self.identity,
            revision=str(self.revision),
            value=self.value,
            choices=("off", "on"),
        )

    def set(self, *, on: bool) -> None:
        self.revision += 1
        self.on = on
