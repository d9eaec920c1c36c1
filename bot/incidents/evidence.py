"""Gathering what is known about an incident into a case for the ranker."""

import re
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from functools import partial
from itertools import takewhile

from bot.context import Bot
from bot.incidents.checking import observations_for
from bot.sources.intake import placed
from graph.queries import changes
from graph.records.diagnosis import Case
from graph.records.incidents import Dossier, Investigation
from graph.records.signals import Change
from graph.records.text import hide, secrets_in
from integrations.logs.novelty import Novelty, find_new
from integrations.telemetry.gathering import Readings, gather

CHANGES_BEFORE = timedelta(hours=6)
SERIES_BEFORE = timedelta(minutes=45)
LONGEST_SERIES = timedelta(hours=6)
CLOCK_JITTER = timedelta(seconds=5)
ECHO_BEFORE = timedelta(minutes=10)
"""Allows for a sender whose clock is behind."""
BARE_ECHO = timedelta(minutes=1)
"""A report with no version is taken for an echo only this close to a fix of its own kind."""
ECHO_AFTER = timedelta(minutes=15)
PATIENCE = timedelta(seconds=10)
LOG_PATIENCE = timedelta(seconds=5)
LOGGED_SUSPECTS = 3
_COMMIT = re.compile(r"(?=\d*[a-f])[0-9a-f]{7,}")


async def measure(bot: Bot, dossier: Dossier) -> Readings:
    now, services = bot.clock(), (await bot.catalogue()).services
    began = min([now, *(alert.started_at for alert in dossier.alerts)])
    start = max(began, now - LONGEST_SERIES) - SERIES_BEFORE
    patience = bot.settings.telemetry.patience
    return await gather(bot.telemetry, list(services.values()), start, now, patience)


async def case_for(bot: Bot, dossier: Dossier, readings: Readings) -> Case:
    now, catalogue = bot.clock(), await bot.catalogue()
    starts = [alert.started_at for alert in dossier.alerts] or [dossier.incident.opened_at]
    recent = await recent_changes(bot, min(starts), max(now, *starts) + timedelta(minutes=1))
    harmless = {proposal.reverts for proposal in dossier.proposals_in("not_recovered")}
    return Case(
        catalogue=catalogue,
        alerts=dossier.alerts,
        now=now,
        changes=blameable(recent, min(starts), harmless),
        series=readings.series,
        ruled_out=frozenset(dossier.incident.ruled_out),
        limits=bot.settings.health,
        observations=await observations_for(bot, dossier),
    )


async def recent_changes(bot: Bot, began: datetime, now: datetime) -> list[Change]:
    catalogue = await bot.catalogue()
    recent = await changes.between(bot.store, began - CHANGES_BEFORE, now)
    return [placed(change, catalogue) for change in recent]


async def new_logs(bot: Bot, investigation: Investigation) -> Novelty:
    services, diagnosis = (await bot.catalogue()).services, investigation.diagnosis
    suspects = [s.service for s in diagnosis.suspects[:LOGGED_SUSPECTS] if s.service in services]
    return await find_new(
        bot.logs,
        [services[name] for name in suspects],
        diagnosis.onset,
        # Without metrics the onset is only the first alert's time, and alerts come late.
        timedelta(minutes=1 if investigation.measured_at else 3),
        LOG_PATIENCE,
        partial(hide, secrets=secrets_in(bot.environ)),
    )


def blameable(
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
    """The reports that other systems sent of the bot's own fix, stamped by their own clocks."""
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
    """Versions are the same however they are spelt: `shop/p:v1`, `p:v1@sha256:…`, `v1` and `1`."""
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
