"""The shop's platform: which release each service runs, and how each flag is set."""

import asyncio
import itertools
import uuid
from dataclasses import dataclass, field

from demo.shop.meter import Meter
from graph.records.actions import TargetState

WORKERS_PER_REPLICA = 32


def _identity() -> str:
    return uuid.uuid4().hex


@dataclass
class Deployment:
    name: str
    meter: Meter
    url: str = ""
    replicas: int = 2
    busy: int = 0
    history: list[str] = field(default_factory=lambda: ["v1.1.0", "v1.2.0"])
    """Every rollout, oldest first."""
    broken: set[str] = field(default_factory=set)
    miscounting: set[str] = field(default_factory=set)
    """Releases that drop the cents from amounts, with no error and no delay."""
    rolled_back: list[str] = field(default_factory=list)
    stalled: bool = False
    """A queue that takes messages and hands none out."""
    corrupt: bool = False
    """It answers promptly, and wrongly. No playbook mends that."""
    identity: str = field(default_factory=_identity)
    revision: int = 1
    _patches: "itertools.count[int]" = field(default_factory=lambda: itertools.count(1))

    @property
    def version(self) -> str:
        return self.history[-1]

    @property
    def miscounts(self) -> bool:
        return self.version in self.miscounting

    def state(self) -> TargetState:
        earlier = dict.fromkeys(v for v in reversed(self.history) if v != self.version)
        return TargetState(
            identity=self.identity,
            revision=str(self.revision),
            value=self.version,
            choices=tuple(earlier),
            rolled_back=tuple(self.rolled_back),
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
        self.meter.restart()

    def scale(self, replicas: int) -> None:
        self.revision += 1
        self.replicas = replicas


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


class Pool:
    """Database connections. The limit is the database's, so more replicas do not raise it."""

    SIZE = 8
    WAIT_SECONDS = 0.4

    def __init__(self) -> None:
        self._free = asyncio.Semaphore(self.SIZE)
        self._leaked = 0

    async def query(self, seconds: float) -> None:
        """Raises TimeoutError if no connection comes free in time."""
        async with asyncio.timeout(self.WAIT_SECONDS):
            await self._free.acquire()
        try:
            await asyncio.sleep(seconds)
        finally:
            self._free.release()

    async def leak(self) -> None:
        """Take every connection, and give none back."""
        while self._leaked < self.SIZE:
            await self._free.acquire()
            self._leaked += 1

    def reconnect(self) -> None:
        for _ in range(self._leaked):
            self._free.release()
        self._leaked = 0
