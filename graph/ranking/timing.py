"""When the fault began, and which changes came close enough before it to blame."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from graph.ranking.readings import SICK, Reading
from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Case
from graph.records.signals import Change

BLAME = 0.2
"""The weight from which a change may be blamed."""
RECENT = 3600.0
"""Seconds before the onset within which a change is worth a mention."""

# A merge may not be running anywhere yet, and restarts and scaling are often effects.
_KINDS = {"flag": 1.0, "deploy": 1.0, "config": 0.95, "scale": 0.6, "merge": 0.4, "restart": 0.3}


@dataclass(frozen=True)
class Onset:
    at: float
    step: float | None = None
    """The sampling step, if metrics showed the start. None if it is only the first alert's time."""

    def weigh(self, change: Change) -> float:
        """From 0 to 1: how well the change's kind and time fit this onset."""
        gap = self.at - change.at.timestamp()
        if self.step is None:
            # The alert came an unknown few minutes after the fault.
            half, slack = 600.0, 30.0
        else:
            # Each normal sample since the change speaks for it, so fine steps clear it sooner.
            half, slack = min(max(20 * self.step, 45.0), 300.0), min(max(2 * self.step, 3.0), 90.0)
            gap -= min(max(gap, 0.0), self.step)
        if gap < 0:
            # A change is often reported as it finishes. Much later, it is somebody's remedy.
            return _KINDS[change.kind] / (1 + (gap / slack) ** 4)
        return _KINDS[change.kind] / (1 + (gap / half) ** 2)


def find_onset(readings: Iterable[Reading], alerted: float) -> Onset:
    """When the clearest symptoms began. Weak ones have little say: noise starts at any time."""
    starts = sorted(
        (sign.shift.since, sign.strength**4, sign.shift.step)
        for reading in readings
        for sign in reading.signs.values()
        if sign.strength >= SICK and sign.shift.seen_start
    )
    remaining = sum(weight for _, weight, _ in starts) / 3
    for since, weight, step in starts:
        remaining -= weight
        if remaining <= 0:
            return Onset(min(since, alerted), step if since <= alerted + 2 * step else None)
    return Onset(alerted)


def touched(change: Change, catalogue: Catalogue) -> tuple[str, ...]:
    """The services that a change landed on. A flag may have none that are known."""
    if change.target.kind == "service":
        return (change.target.name,)
    flag = catalogue.flags.get(change.target.name)
    return flag.affects if flag else ()


def recent_changes(case: Case, onset: Onset, alerted: float) -> list[Change]:
    """Nearest the onset first, without what was done about the alerts."""
    since = datetime.fromtimestamp(max(onset.at - RECENT, 0), UTC)
    recent = [c for c in case.changes if c.at >= since and c.proposal is None]
    undoable = {(c.kind, c.target, c.before) for c in recent if c.at.timestamp() <= alerted}

    def remedy(change: Change) -> bool:
        undoes = change.after is not None and (change.kind, change.target, change.after) in undoable
        return change.at.timestamp() > alerted and (undoes or change.kind in ("restart", "scale"))

    recent = [change for change in recent if not remedy(change)]
    return sorted(recent, key=lambda change: (abs(change.at.timestamp() - onset.at), change.id))


def by_service(changes: Iterable[Change], catalogue: Catalogue) -> dict[str, list[Change]]:
    found = defaultdict(list)
    for change in changes:
        for name in touched(change, catalogue):
            found[name].append(change)
    return dict(found)
