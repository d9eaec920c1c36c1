"""An incident's impact on users, counted from request series where its traffic comes in."""

import math
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import groupby, pairwise, takewhile
from statistics import median

from bot.tenant import Tenant
from graph.queries import incidents, postmortems
from graph.ranking.wording import amount
from graph.records.catalogue import Catalogue
from graph.records.impact import Impact, ServiceImpact, TrafficLog, TrafficSlice
from graph.records.incidents import IncidentState
from graph.records.signals import Metrics
from graph.records.time import format_duration
from graph.text import count, format_list
from integrations.telemetry.interface import Telemetry, gather

BASELINE = timedelta(minutes=30)
EARLIEST = timedelta(hours=6)
"""How long before an incident opened its harm may have begun."""
AFTER_ALERTS = timedelta(minutes=5)
FIRST_READ = timedelta(seconds=30)
SLOWEST_READ = timedelta(minutes=5)
READ_FOR = timedelta(days=2)
LONGEST_LULL = 60
"""Seconds without raised errors that still belong to the same stretch of harm."""
MOST_SERVICES = 20
MOST_SLICES = 600


async def measure_impact(
    tenant: Tenant, telemetry: Sequence[Telemetry], state: IncidentState
) -> Impact:
    """Return the impact up to now. Where a source is down, what was read earlier still counts."""
    log = await _read_traffic(tenant, telemetry, state)
    return impact_from(log, state, await tenant.catalogue(), tenant.clock())


async def stored_impact(tenant: Tenant, state: IncidentState) -> Impact:
    """Return the impact from what has been read so far, and ask no source."""
    log = await postmortems.traffic(tenant.store, state.id)
    return impact_from(log, state, await tenant.catalogue(), tenant.clock())


async def keep_traffic(
    tenant: Tenant, telemetry: Sequence[Telemetry], incident: str
) -> datetime | None:
    """Store an open incident's traffic so far, and return when to do so again."""
    state, now = await incidents.load_state(tenant.store, incident), tenant.clock()
    if not state or not state.is_open or now - state.incident.opened_at > READ_FOR:
        return None
    opened = state.incident.opened_at
    last = (await postmortems.traffic(tenant.store, incident)).read_at or opened
    if now < (due := last + min(max((last - opened) / 2, FIRST_READ), SLOWEST_READ)):
        return due
    log = await _read_traffic(tenant, telemetry, state)
    measurable, over = log.slices or log.gaps, _window(state, now)[1] < now
    return now + FIRST_READ if measurable and not over else None


def impact_from(
    log: TrafficLog, state: IncidentState, catalogue: Catalogue, now: datetime
) -> Impact:
    start, end = (at.timestamp() for at in _window(state, now))
    facing, others = _candidates(state, catalogue)
    found = {
        name: one
        for name in (*facing, *others)
        if (one := service_impact(name, log.slices.get(name, ()), start, end))
    }
    measured = [name for name in facing if name in found]
    pool = measured or _outermost(found, catalogue)
    harmed = [name for name in pool if found[name].harmed]
    edges = _outermost(harmed or pool, catalogue)
    return Impact(
        edges=tuple(sorted((found[name] for name in edges), key=lambda one: -one.failed)),
        behind=tuple(found[name] for name in harmed if name not in edges),
        user_facing=bool(measured),
        unmeasured=tuple(name for name in facing if name not in found),
        gaps=log.gaps,
    )


def service_impact(
    service: str, slices: Sequence[TrafficSlice], start: float, end: float
) -> ServiceImpact | None:
    """Count one service's harm between two Unix times. None if nothing then was measured."""
    before = [one for one in slices if one.end <= start]
    during = [one for one in slices if one.end > start and one.end - one.seconds < end]
    if not during:
        return None
    calm = _calm(before)
    served = sum(one.requests for one in calm)
    usual = sum(one.failed for one in calm) / served if served else 0

    def is_raised(one: TrafficSlice) -> bool:
        expected = usual * one.requests
        noise = max(3 * math.sqrt(expected), expected / 2, one.requests / 1000)
        return one.failed - expected > noise

    unmeasured = end - start - sum(one.seconds for one in during)
    # An alert waits before it fires, so the harm is followed back to where it began.
    during[:0] = [*takewhile(lambda one: is_raised(one) or one.down, reversed(before))][::-1]
    raised = [number for number, one in enumerate(during) if is_raised(one)]
    bad = [during[number] for number in raised[:1]]
    for a, b in pairwise(raised):
        lull = during[b].end - during[b].seconds - during[a].end
        bad += during[a + 1 if lull <= LONGEST_LULL else b : b + 1]
    rate = served / sum(one.seconds for one in calm) if served else 0
    quiet = sum(
        one.seconds
        for one in during
        if not one.down and rate * one.seconds >= 20 and one.requests < rate * one.seconds / 4
    )
    return ServiceImpact(
        service=service,
        failed=max(sum(one.failed - usual * one.requests for one in bad), 0),
        requests=sum(one.requests for one in bad),
        seconds=sum(one.seconds for one in bad),
        first=datetime.fromtimestamp(bad[0].end - bad[0].seconds, UTC) if bad else None,
        last=datetime.fromtimestamp(bad[-1].end, UTC) if bad else None,
        usual_share=usual if served else None,
        ongoing=is_raised(during[-1]),
        down_seconds=sum(one.down for one in during),
        quiet_seconds=quiet if quiet >= 2 * LONGEST_LULL else 0,
        unmeasured_seconds=unmeasured if unmeasured > max(2 * during[-1].seconds, 30) else 0,
        latency=_slowdown(calm, during),
    )


def impact_headline(impact: Impact) -> str | None:
    """Say in a sentence how many requests failed, or return None if none were seen to."""
    if not (failing := [edge for edge in impact.edges if edge.failed]):
        return None
    failed, requests = sum(e.failed for e in failing), sum(e.requests for e in failing)
    lasted = _span(max(edge.seconds for edge in failing))
    partly = impact.unmeasured or any(e.unmeasured_seconds or e.down_seconds for e in failing)
    return (
        f"{'At least' if partly else 'About'} {_requests(failed)} failed at "
        f"{format_list([edge.service for edge in failing])}: {_share(failed / requests)} of "
        f"the {_rounded(requests):,} received in {format_duration(lasted)}."
    )


def impact_lines(impact: Impact) -> list[str]:
    """Word an impact in whole sentences. The first one can stand alone."""
    if not impact.edges:
        missing = format_list(impact.unmeasured) or "the affected services"
        why = impact.gaps[0] if impact.gaps else f"there are no request series for {missing}"
        return [f"Failed requests were not measured: {why.rstrip('.')}."]
    names = format_list([edge.service for edge in impact.edges])
    down = [
        f"{edge.service} did not answer for {format_duration(_span(edge.down_seconds))}, and the "
        "requests that it missed were not measured."
        for edge in impact.edges
        if edge.down_seconds
    ]
    partly = " while it was measured" * any(edge.unmeasured_seconds for edge in impact.edges)
    headline = impact_headline(impact)
    lines = [*filter(None, [headline]), *down]
    lines = lines or [f"No more requests failed than usual at {names}{partly}."]
    for edge in impact.edges:
        lines += _details(edge, several=len(impact.edges) > 1)
    lines += [
        f"About {_requests(one.failed)} failed at {one.service}. They are not added, since they "
        "may be the same ones."
        for one in impact.behind
        if one.failed
    ]
    if impact.unmeasured:
        lines.append(f"Not measured, though facing users: {format_list(impact.unmeasured)}.")
    elif not impact.user_facing:
        lines.append(
            "No service on the path is marked as facing users, so users may have seen less."
        )
    return lines


def slices_of(metrics: Metrics) -> list[TrafficSlice]:
    """Turn rates into counts. A sample that cannot tell how many requests failed gives none."""
    if not (base := metrics.get("requests")) or "error_rate" not in metrics or len(base.t) < 2:
        return []
    errors, up, latency = (
        dict(zip(series.t, series.v, strict=False)) if (series := metrics.get(name)) else {}
        for name in ("error_rate", "up", "latency")
    )
    spans = [later - earlier for earlier, later in pairwise(base.t)]
    step, slices = median(spans), []
    for at, span, rate in zip(base.t, [step, *spans], base.v, strict=False):
        # After a hole, a sample speaks only for its own step.
        seconds, share = round(span if span <= 5 * step else step, 3), errors.get(at)
        if not rate and up.get(at) == 0:
            slices.append(TrafficSlice(at, seconds, 0, 0, down=seconds))
        elif rate == 0 or (rate and share is not None):
            served = rate * seconds
            failed = served * min(max(share or 0, 0), 1)
            slices.append(
                TrafficSlice(at, seconds, round(served, 3), round(failed, 3), 0, latency.get(at))
            )
    return [one for one in slices if one.seconds > 0]


def extended(
    kept: Sequence[TrafficSlice], fresh: Sequence[TrafficSlice]
) -> tuple[TrafficSlice, ...]:
    """Add what a read has before and after the kept slices, and coarsen them if they are many."""
    slices = list(fresh)
    if kept:
        first, last = kept[0].end - kept[0].seconds, kept[-1].end
        later = [_after(one, last) for one in fresh if one.end > last + 0.001]
        slices = [*(one for one in fresh if one.end <= first + 0.001), *kept, *later]
    if len(slices) <= MOST_SLICES:
        return tuple(slices)
    width = 2 * (slices[-1].end - slices[0].end) / MOST_SLICES
    return tuple(_summed([*run]) for _, run in groupby(slices, lambda one: one.end // width))


async def _read_traffic(
    tenant: Tenant, telemetry: Sequence[Telemetry], state: IncidentState
) -> TrafficLog:
    now, catalogue = tenant.clock(), await tenant.catalogue()
    log, (start, end) = await postmortems.traffic(tenant.store, state.id), _window(state, now)
    facing, others = _candidates(state, catalogue)
    complete = log.read_at and log.read_at >= end and not log.gaps
    if complete and (not log.slices or log.slices.keys() & {*facing, *others}):
        return log
    services = [catalogue.services[name] for name in (*facing, *others)]
    timeout = tenant.settings.telemetry.patience
    read = await gather(telemetry, services, start - BASELINE, end, timeout, alerts=state.alerts)
    fresh = {name: found for name, one in read.series.items() if (found := slices_of(one))}
    wanted = [name for name in facing if name in fresh] or _outermost(fresh, catalogue)
    slices = {name: extended(log.slices.get(name, ()), fresh[name]) for name in wanted}
    log = TrafficLog(slices={**log.slices, **slices}, read_at=now, gaps=read.gaps)
    await postmortems.save_traffic(tenant.store, state.id, log)
    return log


def _window(state: IncidentState, now: datetime) -> tuple[datetime, datetime]:
    """Return from when to when failures are put down to the incident."""
    opened, end = state.incident.opened_at, state.incident.resolved_at or now
    signs = [opened, *(alert.started_at for alert in state.alerts)]
    signs += [state.investigation.diagnosis.onset] if state.investigation else []
    if not state.firing and (ends := [a.ended_at for a in state.alerts if a.ended_at]):
        end = min(end, max(opened, *ends) + AFTER_ALERTS)
    return max(min(signs), opened - EARLIEST), end


def _candidates(state: IncidentState, catalogue: Catalogue) -> tuple[list[str], list[str]]:
    """Return the services that the incident could reach: those that face users, and the rest."""
    causes = [state.incident.cause] if state.incident.cause else []
    hit = [*state.services, *causes, *(suspect.service for suspect in state.causes)]
    known = [name for name in catalogue.topology.above(*hit) if name in catalogue.services]
    facing = [name for name in known if catalogue.services[name].user_facing]
    return facing[:MOST_SERVICES], [name for name in known if name not in facing][:MOST_SERVICES]


def _outermost(names: Collection[str], catalogue: Catalogue) -> list[str]:
    """Return those that none of the others calls, at any depth. Of a cycle, one is kept."""
    below = {name: catalogue.topology.below(name) for name in names}
    kept: list[str] = []
    for name in sorted(names, key=lambda name: (-len(below[name]), name)):
        if not any(name in below[outer] for outer in kept):
            kept.append(name)
    return kept


def _calm(before: Sequence[TrafficSlice]) -> list[TrafficSlice]:
    """Leave an earlier incident, and this one's first minutes, out of the baseline."""
    shares = sorted(one.failed / one.requests for one in before if one.requests)
    low = shares[len(shares) // 4] if shares else 0
    return [
        one
        for one in before
        if not one.down
        if one.failed <= 1.5 * low * one.requests + max(one.requests / 100, 2)
    ]


def _slowdown(
    calm: Sequence[TrafficSlice], during: Sequence[TrafficSlice]
) -> tuple[float, float] | None:
    earlier = [one.latency for one in calm if one.latency is not None]
    worst = max((one.latency or 0 for one in during), default=0)
    return (usual, worst) if earlier and worst > 3 * (usual := median(earlier)) + 0.1 else None


def _after(one: TrafficSlice, at: float) -> TrafficSlice:
    """Return the part of a slice that lies after a time."""
    if (part := (one.end - at) / one.seconds) > 0.99:
        return one
    seconds, requests, failed, down = (value * part for value in one[1:5])
    return TrafficSlice(one.end, seconds, requests, failed, down, one.latency)


def _summed(run: Sequence[TrafficSlice]) -> TrafficSlice:
    seconds, requests, failed, down = map(sum, zip(*(one[1:5] for one in run), strict=True))
    timed = [one.latency for one in run if one.latency is not None]
    return TrafficSlice(
        run[-1].end, seconds, requests, failed, down, median(timed) if timed else None
    )


def _details(edge: ServiceImpact, *, several: bool) -> Iterator[str]:
    name = edge.service
    if edge.failed and edge.first and edge.last:
        clock = "%H:%M:%S" if edge.first.date() == edge.last.date() else "%Y-%m-%d %H:%M"
        own = f" (about {_requests(edge.failed)})" if several else ""
        until = f"{edge.last:{clock}} UTC" + ", the last sample" * edge.ongoing
        usual = ""
        if edge.usual_share is None:
            usual = " Its usual errors were not measured, so they are included."
        elif edge.usual_share:
            usual = f" Its usual {_share(edge.usual_share)} of errors is not counted."
        yield f"Errors at {name}{own} were raised from {edge.first:{clock}} to {until}.{usual}"
    if edge.latency:
        before, worst = (amount("latency", value, None) for value in edge.latency)
        yield f"Mean latency at {name} rose from {before} to {worst} at its worst."
    if edge.quiet_seconds:
        lasted = format_duration(_span(edge.quiet_seconds))
        yield f"For {lasted}, {name} got under a quarter of its usual traffic."
    if edge.unmeasured_seconds:
        lasted = format_duration(_span(edge.unmeasured_seconds))
        yield f"For {lasted} of the incident, {name} was not measured."


def _rounded(number: float) -> int:
    """Round to three digits, since counts from rates are estimates."""
    return max(round(float(f"{number:.3g}")), 1)


def _requests(number: float) -> str:
    return count(_rounded(number), "request")


def _share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{float(f'{100 * share:.2g}'):g}%"


def _span(seconds: float) -> timedelta:
    return timedelta(seconds=seconds)
