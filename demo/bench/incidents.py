"""A made-up company's incidents, as its monitoring would report them.

Each comes from a fault that the bot never sees: a service and a way of breaking. It spreads up the
call graph, alerts fire on some of its victims, and the real ranker names suspects, some wrong.
Faults under the same callers read alike, and so do those that break one service in different ways.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from bot.incidents.titles import title_for
from graph.ranking.ranker import rank
from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Case
from graph.records.incidents import Dossier, Incident, Investigation
from graph.records.services import Dependency, Flag, Service, Target
from graph.records.signals import Alert, Change, Metrics, Series

_DOMAINS = "payment order cart search catalog account shipping billing review media"
_LAYERS = (("web",), ("api",), ("core", "worker"), ("db", "cache"))
_NORMAL = {"requests": 50.0, "error_rate": 0.002, "latency": 0.05, "cpu": 0.3, "memory": 300.0}
_ALERTS = {
    "error_rate": (("HighErrorRate", "errors at {n}%"), ("Http5xx", "{n}% of requests fail")),
    "latency": (("HighLatency", "latency at {n}00 ms"), ("SlowRequests", "p99 is {n}00 ms")),
    "cpu": (("CpuThrottled", "throttled {n}% of the time"),),
    "memory": (("MemoryHigh", "memory grew by {n}%"),),
}
_VAGUE = ("", "", "fixed by the owning team", "see the thread", "errors and latency for customers")


@dataclass(frozen=True)
class _Way:
    name: str
    change: str | None
    metrics: tuple[str, ...]
    """What always goes wrong, and then what sometimes does."""
    notes: tuple[str, ...]


_WAYS = (
    _Way("release", "deploy", ("error_rate", "latency"), ("bad release", "a deploy broke it")),
    _Way("slow query", "deploy", ("latency", "cpu"), ("missing index", "the release was slow")),
    _Way("flag", "flag", ("latency", "error_rate"), ("the new path was slow", "flag went on")),
    _Way("config", "config", ("error_rate", "latency"), ("wrong endpoint", "a typo in config")),
    _Way("pool", None, ("latency", "error_rate"), ("pool exhausted", "out of connections")),
    _Way("leak", None, ("memory", "latency"), ("memory leak", "the heap filled up")),
    _Way("load", None, ("cpu", "latency"), ("too few replicas", "a batch job took the cores")),
    _Way("expiry", None, ("error_rate", "latency"), ("expired certificate", "old credentials")),
)


@dataclass(frozen=True)
class Episode:
    dossier: Dossier
    """Resolved, with the true cause confirmed."""
    fault: tuple[str, str]
    versions: dict[str, str]


def episodes(count: int, seed: int) -> Iterator[Episode]:
    """Oldest first. A few faults come back often, and most seldom."""
    dice = random.Random(seed)
    catalogue = _company(dice)
    faults = [(service, way) for service in catalogue.services for way in _WAYS]
    dice.shuffle(faults)
    weights = [1 / (place + 20) for place in range(len(faults))]
    measured = {name for name in catalogue.services if dice.random() < 0.7}
    versions: dict[str, str] = {}
    for number, (service, way) in enumerate(dice.choices(faults, weights, k=count), 1):
        began = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=9 * number)
        sick = _spread(catalogue, service, way, dice)
        alerts = _alerts(sick, service, began, dice)
        changes = list(_changes(catalogue, service, way, began, f"v{number}", dice))
        versions |= {c.target.name: c.after for c in changes if c.kind == "deploy" and c.after}
        near = {*sick, *(d.callee for d in catalogue.dependencies if d.caller in sick)}
        series = {n: _series(sick.get(n, []), began, dice) for n in sorted(near & measured)}
        now = began + timedelta(minutes=3)
        diagnosis = rank(Case(catalogue, alerts, now, changes, series))
        incident = Incident(
            id=f"INC-{number}",
            number=number,
            title=title_for(alerts, catalogue),
            status="resolved",
            severity=2,
            opened_at=now,
            resolved_at=now + timedelta(hours=1),
            cause=service,
            cause_note=dice.choice(way.notes if dice.random() < 0.6 else _VAGUE) or None,
        )
        ranking = Investigation(id=incident.id, at=now, diagnosis=diagnosis)
        dossier = Dossier(incident=incident, alerts=tuple(alerts), investigation=ranking)
        yield Episode(dossier, (service, way.name), dict(versions))


def _company(dice: random.Random) -> Catalogue:
    domains = _DOMAINS.split()
    links = set()
    for domain in domains:
        for upper, lower in pairwise(_LAYERS):
            for role in upper:
                links |= {(f"{domain}-{role}", f"{domain}-{below}") for below in lower}
                links.add((f"{domain}-{role}", f"{dice.choice(domains)}-{dice.choice(lower)}"))
    names = sorted({name for link in links for name in link})
    return Catalogue(
        services={name: Service(name=name, user_facing=name.endswith("web")) for name in names},
        dependencies=[Dependency(caller=caller, callee=callee) for caller, callee in sorted(links)],
        flags={f"next-{name}": Flag(name=f"next-{name}", affects=(name,)) for name in names},
    )


def _spread(
    catalogue: Catalogue, service: str, way: _Way, dice: random.Random
) -> dict[str, list[str]]:
    """What goes wrong on each service. A caller of a slow one is slow, or else times out."""
    sick = {service: list(way.metrics[: 1 + (dice.random() < 0.4)])}
    waiting = [service]
    while waiting:
        callee = waiting.pop()
        for link in catalogue.dependencies:
            if link.callee == callee and link.caller not in sick and dice.random() < 0.75:
                fails = "error_rate" in sick[callee] or dice.random() < 0.35
                sick[link.caller] = ["error_rate" if fails else "latency"]
                waiting.append(link.caller)
    return sick


def _alerts(
    sick: dict[str, list[str]], cause: str, began: datetime, dice: random.Random
) -> list[Alert]:
    signs = [(service, metric) for service, metrics in sick.items() for metric in metrics]
    firing = [sign for sign in signs if dice.random() < (0.6 if sign[0] == cause else 0.7)]
    found = []
    for service, metric in firing or [dice.choice(signs)]:
        name, summary = dice.choice(_ALERTS[metric])
        found.append(
            Alert(
                id=f"{service}:{name}",
                fingerprint=f"{service}:{name}",
                source="bench",
                name=name,
                severity="critical",
                started_at=began + timedelta(seconds=dice.uniform(30, 150)),
                summary=summary.format(n=dice.randint(11, 60)),
                service=service,
            )
        )
    return sorted(found, key=lambda alert: alert.started_at)


def _changes(
    catalogue: Catalogue, cause: str, way: _Way, began: datetime, to: str, dice: random.Random
) -> Iterator[Change]:
    """Two harmless deploys, and the change that did it, unless nobody reported that."""
    made = [("deploy", name, 1800) for name in dice.sample(sorted(catalogue.services), 2)]
    made += [(way.change, cause, 120)] if way.change and dice.random() < 0.85 else []
    for number, (kind, name, within) in enumerate(made):
        flag = Target(kind="flag", name=f"next-{name}") if kind == "flag" else None
        yield Change.model_validate(
            {
                "id": f"{to}-{number}",
                "kind": kind,
                "target": flag or Target(kind="service", name=name),
                "at": began - timedelta(seconds=dice.uniform(5, within)),
                "after": {"deploy": to, "flag": "on"}.get(kind),
            }
        )


def _series(wrong: list[str], began: datetime, dice: random.Random) -> Metrics:
    offsets = range(-600, 181, 30)
    times = tuple(began.timestamp() + offset for offset in offsets)
    worse = {"error_rate": 100, "latency": 20, "cpu": 6, "memory": 4}
    found = {}
    for metric, normal in _NORMAL.items():
        factor = worse[metric] * dice.uniform(0.5, 1.5) if metric in wrong else 1
        values = [normal * dice.gauss(1, 0.05) * (factor if at > 0 else 1) for at in offsets]
        found[metric] = Series(t=times, v=tuple(values))
    return found
