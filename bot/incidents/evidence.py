"""Gathering what is known about an incident into a case for the ranker."""

from collections.abc import Sequence
from datetime import timedelta

from bot.context import Bot
from bot.sources.intake import placed
from graph.queries import changes
from graph.records.diagnosis import Case
from graph.records.incidents import Dossier
from graph.records.signals import Change
from integrations.telemetry.gathering import Readings, gather

CHANGES_BEFORE = timedelta(hours=6)
SERIES_BEFORE = timedelta(minutes=45)
LONGEST_SERIES = timedelta(hours=6)
ECHO_BEFORE = timedelta(seconds=5)
"""Allows for the other system's clock."""
ECHO_AFTER = timedelta(minutes=15)
PATIENCE = timedelta(seconds=10)


async def measure(bot: Bot, dossier: Dossier) -> Readings:
    now, services = bot.clock(), (await bot.catalogue()).services
    began = min([now, *(alert.started_at for alert in dossier.alerts)])
    start = max(began, now - LONGEST_SERIES) - SERIES_BEFORE
    return await gather(bot.telemetry, list(services.values()), start, now, PATIENCE)


async def case_for(bot: Bot, dossier: Dossier, readings: Readings) -> Case:
    now, catalogue = bot.clock(), await bot.catalogue()
    starts = [alert.started_at for alert in dossier.alerts] or [dossier.incident.opened_at]
    recent = await changes.between(
        bot.store, min(starts) - CHANGES_BEFORE, max(now, *starts) + timedelta(minutes=1)
    )
    return Case(
        catalogue=catalogue,
        alerts=dossier.alerts,
        now=now,
        changes=blameable([placed(change, catalogue) for change in recent], dossier),
        series=readings.series,
        ruled_out=frozenset(dossier.incident.ruled_out),
        limits=bot.settings.health,
    )


def blameable(recent: Sequence[Change], dossier: Dossier) -> list[Change]:
    """Leave out the bot's own fixes, their echoes, and changes that were undone."""
    own = [change for change in recent if change.proposal]
    began = min((alert.started_at for alert in dossier.alerts), default=dossier.incident.opened_at)
    harmless = {proposal.reverts for proposal in dossier.proposals_in("not_recovered")}

    def undone_beforehand(change: Change, fix: Change) -> bool:
        undoes = (fix.kind, fix.before) == (change.kind, change.after)
        return undoes and change.at <= fix.at < began

    return [
        change
        for change in recent
        if not change.proposal and change.id not in harmless
        if not any(
            _echoes(change, fix) or undone_beforehand(change, fix)
            for fix in own
            if fix.target == change.target
        )
    ]


def _echoes(change: Change, fix: Change) -> bool:
    if not fix.at - ECHO_BEFORE <= change.at <= fix.at + ECHO_AFTER:
        return False
    if change.after is None:
        return change.kind == fix.kind or (change.kind, fix.kind) == ("deploy", "restart")
    return change.after == fix.after
