"""Where sampled requests lose their time, and where they begin to fail."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graph.ranking import weights as w
from graph.ranking.findings import Finding, Findings, symptoms_of
from graph.ranking.measurements import Measurements
from graph.ranking.proportions import calm_level
from graph.ranking.samples import Array
from graph.ranking.sightings import Sighting, sighting, sighting_by_operation
from graph.ranking.visits import Visits, grouped
from graph.ranking.wording import amount

_CALLERS_OWN = ("credentials", "contention", "routing")


class _Timings(NamedTuple):
    """Columns by span: a time, what is usual for its like, and whether it is far longer."""

    seconds: Array
    usual: Array
    slow: Array


def detect(seen: Measurements, found: Findings) -> Iterator[Finding]:
    if visits := seen.visits:
        yield from _network(seen, visits)
        yield from _own_time(seen, visits)
        yield from _failures(seen, visits)
        yield from _peers(seen, visits, found)


def _timed(
    seen: Measurements, visits: Visits, rows: Array, keys: Array, seconds: Array
) -> _Timings:
    usual, limit = np.zeros(len(seconds)), np.full(len(seconds), np.inf)
    for _, alike in grouped(keys, rows):
        before = int(np.searchsorted(visits.start[alike], seen.alerted))
        if before >= w.FEWEST_USUAL:
            high = calm_level(seconds[alike], before, w.USUAL_TIME)
            usual[alike] = calm_level(seconds[alike], before, 0.5)
            limit[alike] = max(w.SLOW_CALL * high, high + w.SLOWER_BY)
    return _Timings(seconds, usual, seconds > limit)


def _weighed(visits: Visits, found: Sighting, timings: _Timings) -> tuple[float, str]:
    """Rate a slowness by its share of the whole request's time, and word it."""
    rows = found.rows
    added = np.bincount(visits.trace[rows], timings.seconds[rows] - timings.usual[rows])
    hit = np.unique(visits.trace[rows])
    share = float(np.median(added[hit] / np.maximum(visits.longest[hit], 1e-9)))
    felt = float(np.median(added[hit])) / w.FELT_DELAY
    usual, now = (amount("latency", float(np.median(part[rows]))) for part in timings[1::-1])
    strength = found.rise.strength(w.TELLING_SLOW) * min(1.0, share / w.TELLING_TIME, felt) ** 0.5
    return strength, f"{usual} → {now}, in {found.rise.share('traces')}"


def _network(seen: Measurements, visits: Visits) -> Iterator[Finding]:
    """Blame time lost between two spans on the service at which the slow links meet."""
    calls, callee = visits.timed_calls, visits.service
    caller = visits.service[visits.parent]
    gaps = visits.duration[visits.parent] - visits.duration
    timings = _timed(seen, visits, calls, visits.link(calls), gaps)
    slow_links = {
        link: rows
        for link, rows in grouped(visits.link(calls), calls)
        if (one := sighting(seen, rows, timings.slow)) and one.rise.surprise > w.BY_LUCK / 2
    }
    while slow_links:
        ends = [end for rows in slow_links.values() for end in (callee[rows[0]], caller[rows[0]])]
        best: tuple[float, int, Sighting] | None = None
        for end in sorted(set(ends)):
            touching = [calls[callee[calls] == end]]
            if ends.count(end) > 1:
                touching.append(calls[(callee[calls] == end) | (caller[calls] == end)])
            for rows in touching:
                if one := sighting(seen, rows, timings.slow):
                    # Among equals, the one at which more of the slow links meet.
                    fit = one.rise.strength(1.0) * ends.count(end) ** 0.5
                    best = max(best or (fit, end, one), (fit, end, one), key=lambda b: b[0])
        if not best:
            return
        _, end, one = best
        strength, moved = _weighed(visits, one, timings)
        text = f"calls lose time on the way to or from it: {moved}"
        yield one.finding(visits.names[end], "network", strength, text, mechanism="network")
        calls = calls[(callee[calls] != end) & (caller[calls] != end)]
        slow_links = {
            link: rows
            for link, rows in slow_links.items()
            if end not in (callee[rows[0]], caller[rows[0]])
        }


def _own_time(seen: Measurements, visits: Visits) -> Iterator[Finding]:
    entries = visits.entries
    untimed = np.setdiff1d(visits.calls, visits.timed_calls)
    clients = [visits.parent[visits.timed_calls], visits.peer_calls, visits.unanswered]
    waiting = visits.visit[np.concatenate([*clients, visits.parent[untimed]])]
    waited = np.bincount(
        waiting, visits.duration[np.concatenate([*clients, untimed])], len(visits.start)
    )
    keys = visits.service[entries] * len(visits.operations) + visits.operation[entries]
    timings = _timed(seen, visits, entries, keys, np.maximum(visits.duration - waited, 0))
    # Handling a call that failed takes time too, if only to log it.
    timings.slow[waiting[visits.failed[np.concatenate([*clients, untimed])]]] = False
    blind = set(visits.service[visits.parent[untimed]].tolist())
    for service, rows in grouped(visits.service[entries], entries):
        if one := sighting_by_operation(seen, rows, timings.slow):
            name = visits.names[service]
            strength, moved = _weighed(visits, one, timings)
            where = "its own code" + ", or on the way to what it calls" * (service in blind)
            own = seen.sees_every_call(name) and service not in blind
            yield one.finding(
                name, "own_time", strength, f"spends longer in {where}: {moved}", own=own
            )


def _failures(seen: Measurements, visits: Visits) -> Iterator[Finding]:
    """Blame a failure on the deepest visit that has it."""
    if not visits.failed.any():
        return
    failed = visits.failed.copy()
    failed[visits.timed_calls] |= visits.failed[visits.parent[visits.timed_calls]]
    passed_on = visits.above(failed)
    outward = np.union1d(visits.peer_calls, visits.unanswered)
    passed_on[visits.visit[outward[visits.failed[outward]]]] = True
    # A caller that gave up waiting says that the callee was slow, and not that it failed.
    began_here = visits.failed & ~passed_on
    for service, rows in grouped(visits.service[visits.entries], visits.entries):
        if one := sighting_by_operation(seen, rows, began_here):
            name = visits.names[service]
            text = f"fails in {one.rise.share('traces')}, with nothing failing below it"
            strength = one.rise.strength(w.TELLING_FAILURES)
            yield one.finding(name, "failing", strength, text, own=seen.sees_every_call(name))


def _peers(seen: Measurements, visits: Visits, found: Findings) -> Iterator[Finding]:
    """Judge a datastore, queue or vendor, which sends no spans, by the calls to it."""
    calls = visits.peer_calls
    keys = visits.peer[calls] * len(visits.operations) + visits.operation[calls]
    timings = _timed(seen, visits, calls, keys, visits.duration)
    # These callers fail their calls themselves.
    at_fault = [
        code
        for code, name in enumerate(visits.names)
        if any(not one.burdens for one in symptoms_of(found, name, *_CALLERS_OWN))
    ]
    calls = calls[~np.isin(visits.service[calls], at_fault)]
    for peer, rows in grouped(visits.peer[calls], calls):
        name = visits.names[peer]
        if name in visits.traced:
            answered = visits.parent[visits.calls[visits.service[visits.calls] == peer]]
            every = visits.in_order(np.union1d(rows, answered))
            if one := sighting(seen, every, visits.failed & ~visits.answered):
                text = f"calls do not reach it, in {one.rise.share('traces')}"
                yield one.finding(name, "unanswered", one.rise.strength(w.TELLING_FAILURES), text)
            continue
        if one := sighting(seen, rows, visits.failed):
            text = f"calls to it fail in {one.rise.share('traces')}"
            yield one.finding(name, "failing", one.rise.strength(w.TELLING_FAILURES), text)
        if one := sighting(seen, rows, timings.slow):
            strength, moved = _weighed(visits, one, timings)
            yield one.finding(name, "own_time", strength, f"calls to it take longer: {moved}")
