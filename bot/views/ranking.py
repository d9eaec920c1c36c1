"""One ranking with its evidence. Scores are left out: they would be read as probabilities."""

from datetime import datetime

from bot.views.map import ChangeView
from graph.records.base import Record
from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Cleared, Suspect
from graph.records.incidents import Investigation
from graph.records.signals import Series

MOST_SUSPECTS = 5


class RankedSuspect(Record):
    service: str
    team: str | None
    strength: str
    headline: str
    path: tuple[str, ...]
    evidence: tuple[str, ...]
    against: tuple[str, ...]
    changes: tuple[ChangeView, ...]
    metric: str | None
    series: Series | None


class Ranking(Record):
    began_at: datetime
    """When the suspects took this order."""
    at: datetime
    """When its evidence was last read."""
    verdict: str
    onset: datetime
    suspects: tuple[RankedSuspect, ...]
    cleared: tuple[Cleared, ...]
    off_path: tuple[ChangeView, ...]
    unconnected: tuple[str, ...]
    health: dict[str, str]
    next_checks: tuple[str, ...]
    gaps: tuple[str, ...]


def ranking_view(began_at: datetime, found: Investigation, catalogue: Catalogue) -> Ranking:
    def suspect(one: Suspect) -> RankedSuspect:
        fresh = [reason for reason in one.reasons if reason.text not in one.headline]
        logs = map(str, found.logs_of(one.service))
        return RankedSuspect(
            service=one.service,
            team=catalogue.team_of(one.service),
            strength=one.strength,
            headline=one.headline,
            path=one.path,
            evidence=(*(reason.text for reason in fresh if reason.supports), *logs),
            against=tuple(reason.text for reason in fresh if not reason.supports),
            changes=tuple(ChangeView.of(change, catalogue) for change in one.changes[:3]),
            metric=one.metric,
            series=one.series,
        )

    diagnosis = found.diagnosis
    return Ranking(
        began_at=began_at,
        at=found.at,
        verdict=diagnosis.verdict,
        onset=diagnosis.onset,
        suspects=tuple(map(suspect, diagnosis.suspects[:MOST_SUSPECTS])),
        cleared=diagnosis.cleared,
        off_path=tuple(ChangeView.of(change, catalogue) for change in diagnosis.off_path[:10]),
        unconnected=diagnosis.unconnected,
        health=dict(diagnosis.health),
        next_checks=diagnosis.next_checks,
        gaps=(*found.gaps, *found.log_gaps),
    )
