"""Generated faults that take spans or logs to solve, or are not the deepest sick service."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Any

from demo.bench.staged.batch import StagedCase
from demo.bench.staged.simulator import Effect, Simulator
from demo.bench.stock.scoring import StagedTruth
from graph.records.diagnosis import Mechanism

_SIGNALS = ("series", "spans", "logs")


@dataclass(frozen=True)
class SimulatedFault:
    story: str
    places: tuple[str, ...]
    mechanisms: tuple[Mechanism, ...]
    fix: tuple[str, str] | None = None
    needs: tuple[str, ...] = ("logs",)
    """The signals without which nobody could solve it."""
    alert: tuple[str, str] = ("", "HighErrorRate")
    """Its service, by default the front end, and its name."""
    cleared: tuple[int, ...] = ()
    """When an earlier alert fired, which has since resolved."""
    unlisted: bool = False
    """The graph lacks the vendor."""


def stage(seed: int) -> Iterator[StagedCase]:
    order = Random(seed).sample(FAULTS, len(FAULTS))
    for number, fault in enumerate(order):
        yield simulate(f"evidence-{seed}-{number:03}", fault)


def simulate(name: str, set_fault: Callable[[Simulator], SimulatedFault]) -> StagedCase:
    s = Simulator(rng := Random(name))
    fault, front, notes = set_fault(s), s.system.services[0], []
    taken = {*fault.places, *(change["service"] for change in s.changes)}
    if (idle := [one for one in s.measured if one not in taken]) and rng.random() < 0.75:
        lead = rng.choice((rng.randint(20, 120), rng.randint(120, 600), -rng.randint(30, 80)))
        s.deploy(bystander := rng.choice(idle), s.onset - lead)
        notes.append(f"harmless deploy of {bystander} at {-lead:+} s")
    s.run()
    signals = {
        "series": s.series(),
        "spans": s.spans(bare := rng.random() < 0.3),
        "logs": s.logs(rng.random() < 0.5),
    }
    spare = [signal for signal in _SIGNALS if signal not in fault.needs]
    for signal in rng.sample(spare, min(len(spare), rng.choice((0, 0, 0, 1, 1, 2)))):
        del signals[signal]
        notes.append(f"no {signal}")
    notes += ["bare spans"] * (bare and "spans" in signals)
    alert = {"service": fault.alert[0] or front, "name": fault.alert[1], "time": s.alerted}
    earlier = {"service": front, "name": "HighErrorRate", "status": "resolved"}
    hidden = s.vendor if fault.unlisted else None
    links = {s.system.callers(s.queue)[0]: "publishes", s.consumer: "consumes"}
    case: dict[str, Any] = {
        "dataset": "evidence",
        "now": s.now,
        "edges": [edge for edge in (*s.system.edges, (s.consumer, s.queue)) if hidden not in edge],
        "links": {caller: {s.queue: {"kind": kind}} for caller, kind in links.items()},
        "kinds": {one: kind for one, kind in s.kinds.items() if one != hidden},
        "alert": alert,
        "alerts": [earlier | {"time": at} for at in fault.cleared],
        "changes": s.changes,
        "series": {},
    }
    truth = StagedTruth(
        id=name,
        service=fault.alert[0] or front,
        at=s.alerted,
        onset=s.onset,
        places=fault.places,
        mechanisms=fault.mechanisms,
        fixes=(fault.fix,) if fault.fix else (),
        story="; ".join((fault.story, *notes, f"the alert is {s.alerted - s.onset} s late")),
    )
    return truth, case | signals


def _strike(s: Simulator, name: str, **how: Any) -> None:
    s.effects[name].append(Effect(s.onset, **how))


def _most(s: Simulator) -> float:
    return s.rng.choice((1, s.rng.uniform(0.35, 0.9)))


def _inner(s: Simulator) -> str:
    return s.rng.choice(s.system.services[1:])


def _link(s: Simulator) -> tuple[str, str]:
    """Pick a call between two services, whose callee has no other caller."""
    inner = [edge for edge in s.system.edges if edge[1] in s.system.services]
    return s.rng.choice([edge for edge in inner if len(s.system.callers(edge[1])) == 1])


def _change(s: Simulator, name: str, kind: str) -> tuple[str, str] | None:
    """Make a `deploy` or `flag` change just before the onset, and return the fix that undoes it."""
    at = s.onset - s.rng.randint(5, 40)
    if kind == "deploy":
        s.deploy(name, at)
        return "rollback", name
    if kind == "flag":
        flag = s.rng.choice(("new_pipeline", "eager_refresh", "batch_v2"))
        turned = {"kind": "flag", "flag": flag, "from": "off", "to": "on"}
        s.changes.append({**turned, "service": name, "at": at})
        return "set-flag", flag
    return None


def _pool(s: Simulator) -> SimulatedFault:
    name = s.system.callers(s.database)[0]
    _strike(s, name, share=s.rng.uniform(0.3, 0.8), waits=3, fails=True, says="pool")
    _strike(s, name, waits=1.2)
    return SimulatedFault("a pool is exhausted", (name,), ("contention",), ("restart", name))


def _connections(s: Simulator) -> SimulatedFault:
    _strike(s, s.database, share=_most(s), fails=True, heard="connections")
    return SimulatedFault("a database is at its connection limit", (s.database,), ("contention",))


def _key(s: Simulator) -> SimulatedFault:
    _strike(s, s.vendor, fails=True, heard="key")
    places = (*s.system.callers(s.vendor), s.vendor)
    return SimulatedFault("our key for a vendor expired", places, ("credentials",))


def _certificate(s: Simulator) -> SimulatedFault:
    _strike(s, name := _inner(s), unreached=True, heard="certificate")
    return SimulatedFault("a service's certificate expired", (name,), ("credentials",))


def _vendor(s: Simulator, deployed: bool = False, unlisted: bool = False) -> SimulatedFault:
    _strike(
        s, s.vendor, share=_most(s), waits=s.rng.choice((0, 2)), fails=True, heard="unavailable"
    )
    if deployed:
        s.deploy(s.system.callers(s.vendor)[0], s.onset - s.rng.randint(45, 240))
    story = "a vendor fails" + " just after its caller's harmless deploy" * deployed
    story += ", and the graph lacks it" * unlisted
    places = (s.vendor, s.hosts[s.vendor][0])
    return SimulatedFault(story, places, ("external",), unlisted=unlisted)


def _disk(s: Simulator) -> SimulatedFault:
    _strike(s, name := _inner(s), share=_most(s), fails=True, says="disk")
    return SimulatedFault("a disk takes no writes", (name,), ("disk_full",))


def _named(s: Simulator) -> SimulatedFault:
    name = s.rng.choice((s.cache, s.database))
    _strike(s, name, unreached=True, heard="refused")
    story = "a datastore with no telemetry refuses connections"
    return SimulatedFault(story, (name,), ("errors", "unavailable", "network"))


def _unmeasured(s: Simulator) -> SimulatedFault:
    leaves = [n for n in s.system.services[1:] if not set(s.system.callees(n)) & {*s.measured}]
    s.measured.remove(name := s.rng.choice(leaves))
    s.effects[name].append(Effect(s.onset, share=_most(s), fails=True, heard="upstream#named"))
    return SimulatedFault("a service with no telemetry fails", (name,), ("errors",))


def _stalled(s: Simulator, change: str = "") -> SimulatedFault:
    _strike(s, s.consumer, unreached=True)
    fix = _change(s, s.consumer, change)
    unchanged: tuple[Mechanism, ...] = ("errors", "slow", "traffic_drop", "unavailable")
    return SimulatedFault(
        "a consumer hangs, and its usual lines stop",
        (s.consumer,),
        ("bad_change", "traffic_drop") if fix else unchanged,
        fix,
        alert=(s.queue, "BacklogGrowing"),
    )


def _flood(s: Simulator, change: str, retries: bool = False) -> SimulatedFault:
    caller, callee = _link(s)
    times = s.rng.randint(4, 5) if retries else s.rng.randint(6, 10)
    _strike(s, caller, share=0.8 if retries else 1, calls=(callee, times), impatient=retries)
    if not retries:
        _strike(s, callee, share=0.06, fails=True, says="busy")
        _strike(s, callee, waits=0.08)
    return SimulatedFault(
        f"after a {change}, a caller {'retries into' if retries else 'floods'} healthy {callee}",
        (caller,),
        ("overload",),
        _change(s, caller, change),
        needs=(s.rng.choice(("series", "spans")),),
        alert=("" if retries else s.rng.choice(("", callee)), "ErrorBudgetBurn"),
    )


def _stopped(s: Simulator, change: str, producer: bool = False) -> SimulatedFault:
    caller, callee = (s.system.callers(s.queue)[0], s.queue) if producer else _link(s)
    _strike(s, caller, calls=(callee, 0))
    return SimulatedFault(
        f"a {'producer' if producer else 'caller'} stops sending to {callee}",
        (caller,),
        ("traffic_drop",),
        _change(s, caller, change),
        needs=(s.rng.choice(("series", "spans")),),
        alert=(s.consumer if producer else callee, "ThroughputLow"),
    )


def _second(s: Simulator, then: Callable[[Simulator], SimulatedFault]) -> SimulatedFault:
    fault, end = then(s), s.onset - s.rng.randint(150, 300)
    start = end - s.rng.randint(200, 360)
    first = s.rng.choice([name for name in s.system.services[1:] if name not in fault.places])
    s.effects[first].append(Effect(start, end, share=0.9, fails=True, says="bug#first"))
    if s.rng.random() < 0.6:
        s.deploy(first, start - 15)
        s.deploy(first, end, back=True)
    story = f"{fault.story}, minutes after a fault in {first} cleared"
    return replace(fault, story=story, cleared=(start + 90,))


def _bad_release(s: Simulator) -> SimulatedFault:
    _strike(s, name := _inner(s), share=_most(s), fails=True, says="bug")
    return SimulatedFault("a release throws", (name,), ("bad_change",), _change(s, name, "deploy"))


def _canaries(s: Simulator, slow: bool = False) -> SimulatedFault:
    bad, *good = s.rng.sample(s.system.services, s.rng.randint(3, 4))
    for name in (bad, *good):
        s.deploy(name, s.onset - s.rng.randint(5, 70), s.rng.choice((0.25, 0.34, 0.5)))
    if slow:
        _strike(s, bad, canary=True, waits=s.rng.uniform(0.3, 1.5))
    else:
        _strike(s, bad, canary=True, share=s.rng.uniform(0.6, 1), fails=True, says="bug")
    return SimulatedFault(
        f"one canary {'is slow' if slow else 'fails'}, beside good ones of {', '.join(good)}",
        (bad,),
        ("bad_change",),
        ("rollback", bad),
        needs=("spans",) if slow else (s.rng.choice(("series", "logs")),),
        alert=("", "HighLatency" if slow else "HighErrorRate"),
    )


def _network(s: Simulator) -> SimulatedFault:
    _strike(s, name := _inner(s), lag=s.rng.uniform(0.1, 0.9))
    story, alert = "the network delays what a service sends", ("", "HighLatency")
    return SimulatedFault(story, (name,), ("network",), needs=("spans",), alert=alert)


def _wrong(s: Simulator, change: str, swallows: bool = False) -> SimulatedFault:
    name = s.rng.choice([one for one in s.system.services[1:] if s.system.callees(one)])
    _strike(s, name, quits=not swallows, says="bug" * swallows, share=_most(s) if swallows else 1)
    fix = _change(s, name, change)
    mechanism: Mechanism = "bad_change" if fix else "errors"
    return SimulatedFault(
        f"a service {'swallows an exception' if swallows else 'returns early'}, unnoticed",
        (name,),
        (mechanism,) if swallows else (mechanism, "traffic_drop"),
        fix,
        needs=("logs",) if swallows else ("logs", "spans"),
        alert=("", "ConversionLow"),
    )


def _nothing(s: Simulator) -> SimulatedFault:
    return SimulatedFault("nothing is wrong", (), (), needs=(s.rng.choice(_SIGNALS),))


FAULTS: tuple[Callable[[Simulator], SimulatedFault], ...] = (
    *(_pool, _key, _certificate, _vendor, _disk, _named, _network, _canaries) * 3,
    *(partial(_vendor, deployed=True), _nothing) * 4,
    *(_connections, _unmeasured, partial(_vendor, unlisted=True)),
    *(_stalled, _stalled, partial(_stalled, change="deploy")),
    *(partial(_canaries, slow=True),) * 2,
    *(partial(_second, then=then) for then in (_pool, _vendor, _disk, _bad_release)),
    *(partial(_flood, change=c, retries=r) for c in ("deploy", "flag") for r in (False, True)),
    *(
        partial(_stopped, change=c, producer=p)
        for c in ("deploy", "flag", "")
        for p in (False, True)
    ),
    *(partial(_wrong, change=c, swallows=w) for c in ("deploy", "") for w in (False, True)),
)
