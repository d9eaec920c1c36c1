"""Faults that run against the graph's arrows: a caller that floods or stops, a stalled consumer."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from graph.ranking import weights as w
from graph.ranking.anomalies import Anomaly
from graph.ranking.findings import REQUESTS, Finding, Findings, Onset, first_start, symptoms_of
from graph.ranking.measurements import Measurements
from graph.ranking.samples import Spell
from graph.ranking.timing import closeness
from graph.ranking.wording import movement


class Fall(NamedTuple):
    spell: Spell
    normal: float
    level: float


class Sender(NamedTuple):
    """A caller whose own traffic did not move, and the dependency through which it sends."""

    name: str
    through: str


def detect(seen: Measurements, found: Findings) -> Iterator[Finding]:
    for name in sorted({*found, *seen.alerting}):
        yield from _floods(seen, found, name)
        yield from _consumers(seen, found, name)
    for name in sorted(seen.changes.keys() & found.keys()):
        yield from _needless_calls(seen, found, name)
    suspects = set(seen.alerting)
    # A release of an alerting service, or just below it, may have stopped its calls onward.
    for name in {*seen.alerting, *(c for a in seen.alerting for c in _callees(seen, a))}:
        suspects.update(_callees(seen, name) if name in seen.changes else ())
    for name in sorted(suspects):
        yield from _drops(seen, found, name)


def surge(seen: Measurements, name: str) -> Anomaly | None:
    """Return a service's requests, if they are well above what is usual at this hour."""
    requests = seen.anomalies.get(name, {}).get("requests")
    return requests if requests and requests.excess and requests.normal else None


def fall(seen: Measurements, name: str, metric: str = "requests") -> Fall | None:
    """Return how a series fell, if it is well below what is usual at this hour."""
    samples = seen.ever(name, metric)
    before = samples.v[samples.t < seen.alerted] if samples else ()
    if not samples or len(before) < w.FEWEST_STEPS:
        return None
    normal = float(np.quantile(before, 0.7))
    spell = samples.spell(samples.v < w.FALL_STARTS * normal, seen.alerted)
    if not spell or not spell.seen_start:
        return None
    level = float(np.quantile(samples.between(spell.start), 0.4))
    # A rollout may dent the traffic for a while, but does not end it.
    ended = spell.samples >= w.FEWEST_STEPS and not samples.between(spell.start).any()
    if not spell.lasting and not ended:
        return None
    usual = min([normal, *seen.usual(name, metric, spell.start)])
    # A rare event's rate falls to nothing by chance.
    expected = normal * (spell.end - spell.start) if metric == "requests" else np.inf
    return (
        Fall(spell, normal, level) if level <= w.FALLEN * usual and expected >= w.MISSED else None
    )


def senders(
    seen: Measurements, name: str, passes_on: Callable[[str], bool]
) -> tuple[list[Sender], list[str]]:
    """Follow a change in traffic up through the callers that only pass it on.

    Returns the callers where it ends, and those at the edge of the system that it enters through.
    """
    found: list[Sender] = []
    entrances: list[str] = []
    queue, visited = deque([name]), {name}
    while queue:
        callee = queue.popleft()
        callers = [c for c in _callers(seen, callee) if _link(seen, c, callee) != "consumes"]
        callers += [q for q in _callees(seen, callee) if _link(seen, callee, q) == "consumes"]
        onward = [caller for caller in callers if passes_on(caller)]
        queue.extend(caller for caller in onward if caller not in visited)
        visited.update(onward)
        if not callers:
            entrances.append(callee)
        elif not onward:
            found += [Sender(caller, callee) for caller in callers]
    return found, entrances


def surge_senders(seen: Measurements, name: str) -> tuple[list[Sender], list[str]]:
    """Follow a surge up to where it starts, as `senders` does."""
    return senders(seen, name, lambda caller: surge(seen, caller) is not None)


def _floods(seen: Measurements, found: Findings, name: str) -> Iterator[Finding]:
    requests = surge(seen, name)
    trouble = symptoms_of(found, name, "cpu_saturation", *REQUESTS)
    if not requests or not requests.seen_start or not trouble:
        return
    since, hurt = Onset(requests.since, requests.step), first_start(trouble)
    # Callers retry into a service that fails, so the surge must come first and strain it.
    strained = symptoms_of(found, name, "cpu_saturation", "latency")
    if not strained or (hurt and since.at > hurt.at + requests.step) or _changed(seen, name, since):
        return
    callers, _ = surge_senders(seen, name)
    moved = movement("requests", requests.normal, requests.level or 0.0)
    for sender in callers:
        if _changed(seen, sender.name, since):
            yield Finding(
                subject=sender.name,
                kind="flood",
                strength=w.SATURATED,
                text=f"floods {name} with calls ({moved})",
                scope="own",
                since=since,
                refs=(sender.through,),
                mechanism="overload",
                disabling=True,
                burdens=(name,),
            )


def _needless_calls(seen: Measurements, found: Findings, name: str) -> Iterator[Finding]:
    """Find a changed caller that suffers as it multiplies its calls to a dependency that copes."""
    hurt = first_start(symptoms_of(found, name, *REQUESTS))
    if not hurt or surge(seen, name) or not _changed(seen, name, hurt):
        return
    for callee in _callees(seen, name):
        requests = surge(seen, callee)
        if not requests or symptoms_of(found, callee, *REQUESTS):
            continue
        level, normal = requests.level or 0.0, requests.normal or 0.0
        if level >= w.FLOOD * normal and abs(requests.since - hurt.at) <= 2 * requests.step:
            text = f"floods {callee} with calls ({movement('requests', normal, level)})"
            yield Finding(name, "flood", w.CLEAR, text, "own", hurt, mechanism="overload")


def _drops(seen: Measurements, found: Findings, name: str) -> Iterator[Finding]:
    """Blame a fall in a sound service's requests on the caller where it starts."""
    fell, silent = fall(seen, name), _silence(seen, found, name)
    since = fell.spell.onset if fell else silent and silent.since
    if _is_ailing(found, name) or not since:
        return
    moved = movement("requests", fell.normal, fell.level) if fell else "log has gone quiet"

    def passes_on(caller: str) -> bool:
        unmeasured_queue = seen.kind_of(caller) == "queue" and not seen.ever(caller, "requests")
        return not _is_ailing(found, caller) and bool(
            unmeasured_queue or fall(seen, caller) or _silence(seen, found, caller)
        )

    callers, entrances = senders(seen, name, passes_on)
    troubled = [one for one in callers if _is_ailing(found, one.name)]
    if not fell and (troubled or not all(one.name in seen.patterns for one in callers)):
        return  # It may be silent because it is dead, as its callers would say.
    changed = [one for one in callers if _changed(seen, one.name, since)]
    blamed = troubled or changed or callers
    if name not in seen.alerting:
        # Nobody asked about it, so only a healthy caller's own change makes this worth saying.
        blamed, entrances = [] if troubled else changed, []
    if blamed or entrances:
        yield Finding(
            subject=name,
            kind="starved",
            strength=w.CLEAR,
            text=moved,
            scope="inheritable",
            since=since,
            metric="requests" if fell else None,
        )
    for sender in blamed:
        text = f"has all but stopped calling {sender.through}: {name}'s {moved}"
        yield Finding(
            subject=sender.name,
            kind="traffic_drop",
            strength=w.PLAIN if changed or len(blamed) == 1 else w.FAIR,
            text=text,
            scope="inheritable",
            since=since,
            refs=(sender.through,),
            mechanism=None if troubled else "traffic_drop",
            burdens=(name,),
        )
    for entrance in entrances if not blamed else ():
        text = f"fewer requests come in from outside: {name}'s {moved}"
        yield Finding(
            subject=entrance,
            kind="traffic_drop",
            strength=w.CLEAR,
            text=text,
            scope="inheritable",
            since=since,
            refs=tuple(_callees(seen, entrance)),
            mechanism="traffic_drop",
            metric="requests" if fell else None,
            burdens=() if entrance == name else (name,),
        )


def _silence(seen: Measurements, found: Findings, name: str) -> Finding | None:
    """Return the sign that its usual lines stopped, unless it may be a consumer that hangs."""
    consumes = any(_link(seen, name, callee) == "consumes" for callee in _callees(seen, name))
    silent = found.get(name, {}).get("silent")
    return silent if silent and silent.strength >= w.CHRONIC and not consumes else None


def _is_ailing(found: Findings, name: str) -> bool:
    """Tell whether it has a symptom that less traffic would not account for."""
    return any(one.kind not in ("named", "traffic_drop") for one in symptoms_of(found, name))


def _consumers(seen: Measurements, found: Findings, queue: str) -> Iterator[Finding]:
    """Blame a queue's backlog on its consumers, unless the queue is itself down."""
    if any(one.disabling for one in symptoms_of(found, queue)):
        return
    callers = _callers(seen, queue)
    consumers = [caller for caller in callers if _link(seen, caller, queue) == "consumes"]
    if not consumers and seen.kind_of(queue) == "queue":
        consumers = [caller for caller in callers if _link(seen, caller, queue) != "publishes"]
    signs = symptoms_of(found, queue, "backlog")
    if not signs and queue in seen.alerting and not symptoms_of(found, queue):
        # Lag is often measured at the consumer, and a dead consumer leaves a backlog unmeasured.
        theirs = [one for name in consumers for one in symptoms_of(found, name)]
        signs = [one for one in theirs if one.kind == "backlog"]
        signs = signs or [one for one in theirs if one.disabling and one.scope == "own"]
    if not signs:
        return
    backlog, since = signs[0], signs[0].since
    ailing = [name for name in consumers if symptoms_of(found, name) or name in seen.alerting]
    if len(ailing) == len(consumers) > 1:
        return
    likeliest = (
        ailing
        or [name for name in consumers if fall(seen, name)]
        or [name for name in consumers if since and _changed(seen, name, since)]
        or consumers
    )
    for name in consumers:
        strength = (
            w.CHRONIC if name not in likeliest else w.PLAIN if len(likeliest) == 1 else w.FAIR
        )
        text = f"is not keeping up with {queue}: {backlog.text}"
        yield Finding(
            subject=name,
            kind="stalled",
            strength=strength,
            text=text,
            scope="inheritable",
            since=since,
            burdens=(queue,),
        )


def _changed(seen: Measurements, name: str, since: Onset) -> bool:
    return any(closeness(change, since) >= w.TIGHT for change in seen.changes.get(name, ()))


def _callers(seen: Measurements, name: str) -> list[str]:
    return list(seen.topology.callers.get(name, ()))


def _callees(seen: Measurements, name: str) -> list[str]:
    return list(seen.topology.callees.get(name, ()))


def _link(seen: Measurements, caller: str, callee: str) -> str:
    return seen.topology.links[caller, callee].kind
