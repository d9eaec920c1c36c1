"""What a request usually does in a service, and requests that now do less, more, or go wrong.

A step is a call, an inner span or a log line. A caught exception or a wrong answer often leaves no
other mark than the steps that no longer follow.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graph.ranking import weights as w
from graph.ranking.findings import Finding, Findings, Onset, first_start, symptoms_of
from graph.ranking.measurements import Measurements
from graph.ranking.proportions import calm_level
from graph.ranking.samples import Array
from graph.ranking.sightings import Sighting, sighting
from graph.ranking.visits import NOBODY, Visits, grouped
from graph.ranking.wording import quoted
from graph.text import format_list


class _Step(NamedTuple):
    words: str
    callee: str | None = None
    troubled: bool = False


class _Operation(NamedTuple):
    """The visits of one operation of one service, and how often each took each step."""

    service: str
    rows: Array
    before: int
    """How many of them came before the alert."""
    steps: list[_Step]
    counts: Array
    usual: Array
    """Which of the steps nearly every visit took."""


def detect(seen: Measurements, found: Findings) -> Iterator[Finding]:
    if not (visits := seen.visits):
        return
    short, troubled = np.zeros(len(visits.start), bool), np.zeros(len(visits.start), bool)
    unanswered = np.bincount(visits.visit[visits.unanswered], minlength=len(visits.start))
    odd: list[tuple[_Operation, Array, _Step | None]] = []
    for operation in _operations(seen, visits):
        yield from _fan_out(seen, found, visits, operation)
        yield from _calls_ended(seen, visits, operation, unanswered[operation.rows])
        for trait, step in _traits(seen, operation):
            marks = np.zeros(len(visits.start), bool)
            marks[operation.rows] = trait
            if (one := sighting(seen, operation.rows, marks)) and one.rise.surprise > w.BY_LUCK / 2:
                (troubled if step else short)[one.rows] = True
                odd.append((operation, trait, step))
    excused = visits.above(short | troubled | visits.failed)
    failed_calls = visits.peer_calls[visits.failed[visits.peer_calls]]
    excused[visits.visit[failed_calls]] = True
    stops: list[Finding] = []
    for operation, trait, step in odd:
        marks = np.zeros(len(visits.start), bool)
        marks[operation.rows] = trait
        marks &= ~excused
        # Calls to what sends no spans, such as a database, always go unanswered.
        cut_off = unanswered > calm_level(unanswered[operation.rows], operation.before, 0.5)
        one = sighting(seen, operation.rows, marks & cut_off)
        if lost := one and _unanswered(operation, one):
            yield lost
        elif one := sighting(seen, operation.rows, marks):
            stops.append(_finding(seen, operation, one, step))
    for stop in _with_wrong_answers(stops):
        below = seen.topology.below(stop.after) if stop.after else ()
        misled = any(one.strength >= w.CLEAR for n in below for one in symptoms_of(found, n))
        yield replace(stop, scope="inheritable") if misled else stop


def _with_wrong_answers(found: list[Finding]) -> Iterator[Finding]:
    """Where several services go wrong after the same dependency's answer, blame that one."""
    askers: dict[str | None, dict[str, Finding]] = {}
    for one in sorted(found, key=lambda one: one.strength):
        if one.strength >= w.FAIR:
            askers.setdefault(one.after, {})[one.subject] = one
    shared = {name: held for name, held in askers.items() if name and len(held) > 1}
    for name, held in shared.items():
        clearest = max(held.values(), key=lambda one: one.strength)
        text = f"its answers look wrong: {format_list(sorted(held), 3)} go no further after them"
        yield replace(
            clearest,
            subject=name,
            kind="failing",
            text=text,
            burdens=(*sorted(held),),
            after=None,
            refs=(),
            mechanism=None,
            releases=(),
        )
    misled = {name for held in shared.values() for name in held}
    yield from (
        replace(one, scope="inheritable") if one.subject in misled else one for one in found
    )


def _last_asked(one: Sighting) -> str | None:
    """Return the dependency that most of these visits called last."""
    visits = one.visits
    calls = visits.calls_from(one.rows)
    last = dict(zip(visits.visit[visits.parent[calls]], visits.service[calls], strict=True))
    counts = np.bincount(np.array(list(last.values()), int), minlength=1)
    return visits.names[counts.argmax()] if counts.max() >= w.FALLEN * len(one.rows) else None


def _operations(seen: Measurements, visits: Visits) -> Iterator[_Operation]:
    steps = [_Step(f"calling {name}", name) for name in visits.names]
    steps += [_Step(f"running {quoted(name, w.LONGEST_QUOTE)}") for name in visits.operations]
    inner = visits.visit != np.arange(len(visits.visit))
    inner[np.union1d(visits.parent[visits.calls], visits.peer_calls)] = False
    inner[visits.unanswered] = False
    spans = [visits.parent[visits.calls], visits.peer_calls, np.flatnonzero(inner)]
    codes = [visits.service[visits.calls], visits.peer[visits.peer_calls]]
    codes.append(len(visits.names) + visits.operation[inner])
    logs = seen.case.logs
    if logs.trace and logs.span:
        # A service whose lines were read in samples seems to skip some.
        partly = {name for name, read in logs.read.items() if not _covers(read, visits, name)}
        written_in = visits.rows_of(logs.trace, logs.span)
        for pattern in (one for held in seen.patterns.values() for one in held):
            rows = written_in[pattern.rows]
            sampled = pattern.level == "info" and pattern.service in partly
            if not sampled and len(rows := rows[rows != NOBODY]) >= w.FEWEST_HITS:
                spans.append(rows)
                codes.append(np.full(len(rows), len(steps)))
                words = f"logging “{quoted(pattern.example, w.LONGEST_QUOTE)}”"
                # A release brings new warnings, such as of a deprecation, that harm nobody.
                mild = ("info", "warning") if pattern.service in seen.changes else ("info",)
                steps.append(_Step(words, troubled=pattern.level not in mild))
    taken_in, code = visits.visit[np.concatenate(spans)], np.concatenate(codes)
    key = visits.service * len(visits.operations) + visits.operation
    taken = dict(grouped(key[taken_in], np.arange(len(code))))
    place = np.full(len(key), NOBODY)
    for one, rows in grouped(key[visits.entries], visits.entries):
        before = int(np.searchsorted(visits.start[rows], seen.alerted))
        if one not in taken or before < w.FEWEST_USUAL:
            continue
        place[rows] = np.arange(len(rows))
        mine = taken[one][place[taken_in[taken[one]]] != NOBODY]
        kinds, column, often = np.unique(code[mine], return_inverse=True, return_counts=True)
        # Names that hold an id make a step of their own each time.
        common = np.sort(np.argsort(-often, kind="stable")[: w.MOST_STEPS])
        kept = np.isin(column, common)
        counts = np.zeros((len(rows), len(common)), int)
        np.add.at(counts, (place[taken_in[mine[kept]]], np.searchsorted(common, column[kept])), 1)
        parts = np.array_split(counts[:before] > 0, np.clip(before // w.FEWEST_IN_PART, 1, w.PARTS))
        usual = np.max([part.mean(0) for part in parts[: max(len(parts) // 2, 1)]], 0)
        mine_steps = [steps[kind] for kind in kinds[common].tolist()]
        name = visits.names[visits.service[rows[0]]]
        yield _Operation(name, rows, before, mine_steps, counts, usual >= w.USUAL_STEP)


def _covers(periods: Sequence[tuple[float, float]], visits: Visits, name: str) -> bool:
    if name not in visits.traced:
        return False
    starts = visits.starts_of(name)
    return bool(sum(((starts >= a) & (starts < b)).sum() for a, b in periods) >= len(starts))


def _traits(seen: Measurements, operation: _Operation) -> Iterator[tuple[Array, _Step | None]]:
    """Yield which visits skipped a usual step, and which wrote each troubled line."""
    took = operation.counts > 0
    troubled = np.array([step.troubled for step in operation.steps], bool)
    usual = operation.usual & ~troubled
    # One that does as much in other ways skips nothing, as when a release renames and rewords.
    done = took[:, ~troubled].sum(1)
    before = operation.before
    whole = took[:before, usual].all(1)
    expected = np.median(done[:before][whole]) if whole.any() else 0
    handlers = int(operation.service not in seen.changes)
    yield ~took[:, usual].all(1) & (done < expected + handlers), None
    for column in np.flatnonzero(troubled).tolist():
        yield took[:, column], operation.steps[column]


def _skipped(operation: _Operation, rows: Array) -> list[_Step]:
    """Return the usual steps that most of these visits skipped, calls first."""
    absent = (operation.counts[np.isin(operation.rows, rows)] == 0).mean(0) * operation.usual
    columns = np.flatnonzero(absent >= absent.max() * w.FALL_STARTS)
    return [operation.steps[column] for column in columns.tolist()]


def _finding(
    seen: Measurements, operation: _Operation, one: Sighting, line: _Step | None
) -> Finding:
    name, share = operation.service, one.rise.share("traces")
    strength, own = one.rise.strength(w.TELLING_SLOW), seen.sees_every_call(name)
    if line:
        finding = one.finding(name, "erring", strength, f"is {line.words} in {share}", own=own)
        return replace(finding, after=_last_asked(one))
    skipped = _skipped(operation, one.rows)
    text = f"has stopped {skipped[0].words} in {share}"
    finding = one.finding(name, "skipping", strength, text, own=own)
    callees = {step.callee for step in skipped if step.callee}
    # Those that it no longer calls may be the only ones to notice.
    if not (starved := _starved(seen, name, callees)):
        return replace(finding, after=_last_asked(one))
    return replace(finding, mechanism="traffic_drop", refs=(*sorted(callees),), burdens=starved)


def _unanswered(operation: _Operation, one: Sighting) -> Finding | None:
    """Blame the first usual callee that is missing where a call went out and nobody took it."""
    visits = one.visits
    missing = [step.callee for step in _skipped(operation, one.rows) if step.callee]
    calls = visits.calls_from(operation.rows)
    lost = visits.unanswered[np.isin(visits.visit[visits.unanswered], one.rows)]
    # The client's span has the name that it has when it is answered.
    calls = calls[np.isin(visits.operation[visits.parent[calls]], visits.operation[lost])]
    order = (visits.names[code] for code in visits.service[calls[: w.MOST_STEPS]].tolist())
    if callee := next((name for name in order if name in missing), None):
        text = f"calls from {operation.service} do not reach it, in {one.rise.share('traces')}"
        finding = one.finding(callee, "unanswered", one.rise.strength(w.TELLING_SLOW), text)
        return replace(finding, burdens=(operation.service,))
    return None


def _calls_ended(
    seen: Measurements, visits: Visits, operation: _Operation, unanswered: Array
) -> Iterator[Finding]:
    """Find a call that only some requests made and none makes now, to a service that misses it."""
    name = operation.service
    for step, counts, usual in zip(
        operation.steps, operation.counts.T, operation.usual, strict=True
    ):
        if usual or not step.callee or not (starved := _starved(seen, name, {step.callee})):
            continue
        rows, last = operation.rows, np.flatnonzero(counts)[-1]
        share = (counts[: last + 1] > 0).mean()
        lost = unanswered[last:].mean() > unanswered[: last + 1].mean() + share / w.MUCH_MORE
        if (len(rows) - last) * share >= w.MISSED and not lost and not visits.failed[rows[last]]:
            apart = (visits.start[rows[last]] - visits.start[rows[0]]) / max(last * share, 1)
            yield Finding(
                subject=name,
                kind="traffic_drop",
                strength=w.PLAIN,
                text=f"has stopped calling {step.callee}, as {share:.0%} of its requests did",
                scope="own",
                since=Onset(visits.start[rows[last]], max(w.FINEST_STEP, 2 * apart)),
                refs=(step.callee,),
                mechanism="traffic_drop",
                burdens=starved,
                trace=str(visits.spans.trace[rows[-1]]),
            )


def _starved(seen: Measurements, caller: str, callees: set[str]) -> tuple[str, ...]:
    """Return those that alert and get their work through these callees."""
    below = {name for callee in callees for name in seen.fed_by(callee)}.intersection(seen.alerting)
    return tuple(sorted(below.difference(seen.topology.above(caller)))) if below else ()


def _fan_out(
    seen: Measurements, found: Findings, visits: Visits, operation: _Operation
) -> Iterator[Finding]:
    """Find a caller that makes far more calls for each request, which its callee did not fail."""
    for step, counts in zip(operation.steps, operation.counts.T, strict=True):
        if not step.callee or counts.max() < w.FLOOD:
            continue
        usual = max(calm_level(counts, operation.before, w.USUAL_LINES), 1)
        marks = np.zeros(len(visits.start), bool)
        marks[operation.rows] = counts >= w.FLOOD * usual
        if not (one := sighting(seen, operation.rows, marks)) or _retries(visits, one, step.callee):
            continue
        now = np.median(counts[np.isin(operation.rows, one.rows)])
        text = f"floods {step.callee}: {usual:.0f} → {now:.0f} calls for each request"
        # How many calls a request needs depends on its data, so somebody must feel them.
        ends = (operation.service, step.callee)
        starts = [first_start(shown) for name in ends if (shown := symptoms_of(found, name))]
        felt = any(not since or since.at >= one.rise.start - w.SETTLING for since in starts)
        felt |= any(name in seen.alerting for name in ends)
        felt |= bool(now >= w.PLAIN_FLOOD * usual)
        strength = min(one.rise.strength(w.TELLING_SLOW), 1.0 if felt else w.CHRONIC)
        finding = one.finding(operation.service, "flood", strength, text, mechanism="overload")
        yield replace(finding, burdens=(step.callee,), disabling=True)


def _retries(visits: Visits, one: Sighting, callee: str) -> bool:
    """Tell whether most of the added calls failed at the callee, so that it is what went wrong."""
    code = visits.names.index(callee)
    calls = visits.calls_from(one.rows)
    calls = calls[visits.service[calls] == code]
    unseen = visits.peer_calls[visits.peer[visits.peer_calls] == code]
    rows = np.concatenate([calls, unseen[np.isin(visits.visit[unseen], one.rows)]])
    return bool(visits.failed[rows].mean() >= w.FALLEN)
