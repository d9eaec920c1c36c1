"""Gathering what is known about an incident into a case for the ranker."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import takewhile

from bot.incidents.changes import with_catalogue_target
from bot.incidents.checks import observations_for
from bot.tenant import Tenant
from graph.queries import changes
from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Case
from graph.records.incidents import IncidentState
from graph.records.signals import Alert, Change
from integrations.cases import where_alerts_are
from integrations.telemetry.interface import SEEN_IN_METRICS, Readings, Telemetry, gather
from integrations.telemetry.neighbourhood import neighbourhood
from playbooks.checks import Checker

CHANGES_BEFORE = timedelta(hours=6)
SERIES_BEFORE = timedelta(hours=1)
BLAMEABLE_BEFORE = SERIES_BEFORE + timedelta(hours=12)
"""As far back as the history goes, since a leak begins at its release."""
SAME_RELEASE = timedelta(minutes=30)
"""A report and a rollout of the same version are one event, if they are this close."""
SAME_MOMENT = timedelta(minutes=5)
"""So are two that spell the version differently, or do not give it, if they are this close."""
LONGEST_SERIES = timedelta(hours=6)
CLOCK_JITTER = timedelta(seconds=5)
ECHO_BEFORE = timedelta(minutes=10)
"""Allows for a sender whose clock is behind."""
BARE_ECHO = timedelta(minutes=1)
"""A report with no version is taken for an echo only this close to a fix of its own kind."""
ECHO_AFTER = timedelta(minutes=15)
METRICS_TIMEOUT = timedelta(seconds=10)
_COMMIT = re.compile(r"(?=\d*[a-f])[0-9a-f]{7,}")


async def read_telemetry(
    tenant: Tenant, telemetry: Sequence[Telemetry], state: IncidentState
) -> Readings:
    """Read an incident's neighbourhood, and store the deploys that only the metrics tell of."""
    now = tenant.clock()
    began = max(min([now, *(a.started_at for a in state.alerts)]), now - LONGEST_SERIES)
    stored = await recent_changes(tenant, began, now + timedelta(minutes=1))
    timeout = tenant.settings.telemetry.patience
    readings = await read_around(
        tenant, telemetry, state.services, state.alerts, stored, began, now, timeout
    )
    known = {change.id for change in stored}
    for change in with_rollouts(stored, readings.changes) if readings.changes else ():
        if change.id not in known and change.at >= began - BLAMEABLE_BEFORE:
            await changes.record(tenant.store, change)
    return readings


async def read_around(
    tenant: Tenant,
    telemetry: Sequence[Telemetry],
    services: Collection[str],
    alerts: Sequence[Alert],
    stored: Sequence[Change],
    began: datetime,
    now: datetime,
    timeout: timedelta,
) -> Readings:
    """Read all there is on the services near those that alerted."""
    catalogue = await tenant.catalogue()
    changed = [name for change in reversed(stored) for name in _landed_on(change, catalogue)]
    near = await asyncio.to_thread(neighbourhood, catalogue, services, changed)
    start = began - SERIES_BEFORE
    return await gather(telemetry, near, start, now, timeout, alerts=alerts, deep=True)


async def case_for(
    tenant: Tenant, checker: Checker, state: IncidentState, readings: Readings
) -> Case:
    """Build the ranker's case from an incident's alerts, changes, checks and readings."""
    now, catalogue = tenant.clock(), await tenant.catalogue()
    starts = [alert.started_at for alert in state.alerts] or [state.incident.opened_at]
    stored = await recent_changes(tenant, min(starts), max(now, *starts) + timedelta(minutes=1))
    stored = where_alerts_are(stored, state.alerts)
    harmless = {proposal.reverts for proposal in state.proposals_in("not_recovered")}
    case = Case(
        catalogue=catalogue,
        alerts=state.alerts,
        now=now,
        changes=candidate_changes(with_rollouts(stored, readings.changes), min(starts), harmless),
        ruled_out=frozenset(state.incident.ruled_out),
        limits=tenant.settings.health,
        observations=await observations_for(tenant, checker, state),
        hints=state.incident.hints,
    )
    return with_readings(case, readings)


def with_readings(case: Case, readings: Readings) -> Case:
    return replace(
        case,
        series=readings.series,
        history=readings.history,
        seasons=readings.seasons,
        nodes=readings.nodes,
        named=readings.named,
    )


async def recent_changes(tenant: Tenant, began: datetime, now: datetime) -> list[Change]:
    watched = await tenant.watched_places()
    recent, _ = watched.sift(await changes.between(tenant.store, began - BLAMEABLE_BEFORE, now))
    return [with_catalogue_target(change, watched.catalogue) for change in recent]


def with_rollouts(stored: Sequence[Change], seen: Sequence[Change]) -> list[Change]:
    """Add the rollouts that metrics show to the stored changes, each event once. Oldest first."""
    kept = [change for change in stored if change.source == SEEN_IN_METRICS]
    reported = [change for change in stored if change.source != SEEN_IN_METRICS]
    # The time of a first sight moves with the step. What was stored keeps its id and its time.
    again = _pairs(seen, kept)
    rollouts = kept + [change for change in seen if change.id not in again]
    told = _pairs(rollouts, reported)
    refined = {
        report.id: report.model_copy(
            update={
                # A pipeline reports when it has finished, which can be after the harm began.
                "at": min(report.at, rollout.at),
                "before": report.before or (rollout.before if report.kind == "deploy" else None),
            }
        )
        for rollout in rollouts
        if (report := told.get(rollout.id)) and not report.proposal
    }
    merged = [refined.get(change.id, change) for change in reported]
    merged += [change for change in rollouts if change.id not in told]
    return sorted(merged, key=lambda change: (change.at, change.id))


def candidate_changes(
    recent: Sequence[Change], began: datetime, harmless: Collection[str | None] = ()
) -> list[Change]:
    """Leave out the bot's own fixes, their echoes, and changes that were undone. Oldest first."""
    blameless = set(harmless)
    for fix in (change for change in recent if change.proposal):
        others = [change for change in recent if change.target == fix.target and change is not fix]
        blameless.update(echo.id for echo in _echoes(fix, others))
        blameless.update(
            change.id
            for change in others
            if change.kind == fix.kind and change.at <= fix.at < began
            if _same(fix.kind, change.after, fix.before)
        )
    return [change for change in recent if not change.proposal and change.id not in blameless]


def _echoes(fix: Change, others: Sequence[Change]) -> list[Change]:
    """Return other systems' reports of the bot's own fix, stamped by their own clocks."""
    # Senders report a restart as a rollout of the version that was already running.
    in_place = fix.kind not in ("deploy", "flag", "scale") and fix.after == fix.before
    near = [
        change
        for change in others
        if fix.at - ECHO_BEFORE <= change.at <= fix.at + ECHO_AFTER
        if change.kind == fix.kind
        or (in_place and change.kind == "deploy")
        # Kubernetes reports a return to earlier settings as a config change.
        or (fix.kind == "deploy" and change.kind == "config" and change.after == fix.after)
    ]
    earlier = [change for change in reversed(near) if change.at < fix.at - CLOCK_JITTER]
    later = [change for change in near if change.at >= fix.at - CLOCK_JITTER]

    def tells_it(change: Change) -> bool:
        if change.after is None:
            return change.kind == fix.kind and abs(change.at - fix.at) <= BARE_ECHO
        moved = change.before and not _same(change.kind, change.before, change.after)
        return _same(change.kind, change.after, fix.after) and not (in_place and moved)

    def tells_it_all(change: Change) -> bool:
        return tells_it(change) and _same(change.kind, change.before, fix.before)

    def is_early_echo(change: Change) -> bool:
        # The fix found its target at another value, so the last word before it cannot be this one.
        # That does not hold for a restart: the last deploy of the running version may be the cause.
        if in_place or change.after is None:
            return (change.kind == "restart" and tells_it(change)) or tells_it_all(change)
        return tells_it(change) and (change.before is None or tells_it_all(change))

    # What the fix undid may be stamped just after it. Past any other change, the same value is new.
    later = [change for change in later if tells_it(change) or change.at > fix.at + CLOCK_JITTER]
    found = [*takewhile(is_early_echo, earlier), *takewhile(tells_it, later)]
    return found or [change for change in (*earlier, *later) if tells_it_all(change)][:1]


def _same(kind: str, one: str | None, other: str | None) -> bool:
    """Return whether two values are the same.

    A version has many spellings: `shop/p:v1`, `p:v1@sha256:…`, `v1` and `1`.
    """
    if one is None or other is None or kind in ("flag", "scale"):
        return one is not None and one == other
    short, long = sorted((_tag(one), _tag(other)), key=len)
    return short == long or bool(_COMMIT.fullmatch(short) and long.startswith(short))


def _tag(version: str) -> str:
    image, _, digest = version.strip().casefold().partition("@")
    name, colon, tag = image.rpartition("/")[2].rpartition(":")
    # Flux writes `main@sha1:…`, and an image may have a digest and no tag.
    tag = tag if (name and colon) or not digest else digest.rpartition(":")[2]
    return re.sub(r"^v(?=\d)", "", tag)


def _pairs(rollouts: Sequence[Change], reports: Sequence[Change]) -> dict[str, Change]:
    """Return, by each rollout's id, the report of the same event. None is used twice."""
    on = defaultdict(list)
    for report in reports if rollouts else ():
        on[report.target].append(report)
    candidates = [
        (
            not _same("deploy", _release(rollout.after), _release(report.after)),
            abs(rollout.at - report.at),
            rollout.id,
            report,
        )
        for rollout in rollouts
        for report in on[rollout.target]
        if _tells_of(report, rollout)
    ]
    found: dict[str, Change] = {}
    for *_, rollout_id, report in sorted(candidates, key=lambda candidate: candidate[:3]):
        if rollout_id not in found and report not in found.values():
            found[rollout_id] = report
    return found


def _tells_of(report: Change, rollout: Change) -> bool:
    apart = abs(report.at - rollout.at)
    before, after = _release(rollout.before), _release(rollout.after)
    moved = bool(before and after and before != after)
    if report.kind == "deploy" and _same("deploy", _release(report.after), after):
        return apart <= (SAME_RELEASE if moved or not before else SAME_MOMENT)
    # What came before the bot's fix is more likely the fault than the echo.
    if apart > SAME_MOMENT or (report.proposal and rollout.at < report.at - BARE_ECHO):
        return False
    if report.kind != "deploy":
        return report.kind in ("restart", "config") and not moved
    follows = _same("deploy", report.after, before) or _same("deploy", report.before, after)
    # These two spell versions as the cluster does, so another spelling is another version.
    exact = report.proposal or report.source == SEEN_IN_METRICS
    return not follows and not (exact and after and report.after)


def _release(version: str | None) -> str | None:
    """Drop what tells apart two revisions of the same image."""
    return version and re.sub(r"\+[0-9a-f]{6}$", "", version)


def _landed_on(change: Change, catalogue: Catalogue) -> Sequence[str]:
    if change.target.kind == "service":
        return [change.target.name]
    flag = catalogue.flags.get(change.target.name)
    return flag.affects if flag else []
