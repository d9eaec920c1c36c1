import random
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import pytest

from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Case
from graph.records.services import Dependency, Flag, Service, Target
from graph.records.signals import Alert, Change, Series

FAULT = 1_800_000_000
SHOP = """frontend>checkout frontend>catalog checkout>payment checkout>inventory checkout>orders
catalog>inventory payment>fraud-check notify>orders accounting>orders"""


def at(seconds):
    return datetime.fromtimestamp(FAULT + seconds, UTC)


@dataclass
class System:
    """A made-up system. Times are seconds after the fault. `a>b?` is an optional dependency."""

    edges: str = SHOP
    flags: dict = field(default_factory=dict)
    alerts: list = field(default_factory=list)
    changes: list = field(default_factory=list)
    series: dict = field(default_factory=dict)
    now: float = 0

    def __post_init__(self):
        self.links = [
            Dependency(caller=caller, callee=callee.rstrip("?"), optional=callee.endswith("?"))
            for caller, callee in (edge.split(">") for edge in self.edges.split())
        ]
        self.names = sorted({name for link in self.links for name in (link.caller, link.callee)})

    def alert(self, *services, after=60, **fields):
        for service in services:
            key = f"alert-{len(self.alerts)}"
            self.alerts.append(
                Alert(
                    id=key, fingerprint=key, source="test", name="Bad", started_at=at(after)
                ).model_copy(update={"service": service, **fields})
            )
        self.now = max(self.now, after)
        return self

    def change(self, kind, name, after, to="v2", **fields):
        target = Target(kind="flag" if kind == "flag" else "service", name=name)
        key = f"change-{len(self.changes)}"
        self.changes.append(
            Change(id=key, kind=kind, target=target, at=at(after), after=to, **fields)
        )
        return self

    def measure(self, sick=None, *, step=15, before=60, until=120, without=(), noise=0.1, seed=1):
        """`sick` gives each service's metrics from the fault on. The rest stay normal."""
        jitter = random.Random(seed)
        times = [(i + 0.5) * step for i in range(-before, int(until / step))]
        normal = {"requests": 20, "error_rate": 0, "latency": 0.015, "cpu": 0.1}
        for name in sorted({*self.names, *(sick or {})} - set(without)):
            faulty = normal | (sick or {}).get(name, {})
            self.series[name] = {
                metric: Series(
                    t=[FAULT + t for t in times],
                    v=[
                        None if value is None else value * jitter.lognormvariate(0, noise)
                        for value in (faulty[metric] if t > 0 else usual for t in times)
                    ],
                )
                for metric, usual in normal.items()
            }
        self.now = max(self.now, until)
        return self

    def case(self, **fields):
        catalogue = Catalogue(
            services={name: Service(name=name) for name in self.names},
            dependencies=self.links,
            flags={name: Flag(name=name, affects=to) for name, to in self.flags.items()},
        )
        case = Case(catalogue, self.alerts, at(self.now), self.changes, self.series)
        return replace(case, **fields)


@pytest.fixture(scope="session")
def system():
    return System
