"""Rotas that live outside the catalogue file, and what their last reading is still worth."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from graph.records.base import Record
from graph.records.people import Shift, Team
from graph.records.time import Instant


class Span(Record):
    start: Instant | None = None
    end: Instant | None = None
    step: int = 0
    """How many levels below its rota's first it lies. Only a PagerDuty policy has several."""

    def covers(self, at: datetime) -> bool:
        return (self.start or at) <= at and (self.end is None or at < self.end)


class Reading(Record):
    """How one rota last fared. Its shifts are `ON_CALL_FOR` edges that carry its key."""

    key: str
    team: str
    tried_at: Instant
    read_at: Instant | None = None
    good_until: Instant | None = None
    """When its shifts stop counting, unless it is read again."""
    window: Span = Span()
    """The time that its shifts account for."""
    depth: int = 1
    strangers: tuple[Span, ...] = ()
    """Shifts that found nobody. Someone is on call then, so the level is not empty."""
    warnings: tuple[str, ...] = ()
    error: str | None = None
    """Why the last try failed, if it did."""
    mark: str = ""
    """A digest of all that it says about who is on call."""

    def counts(self, at: datetime, now: datetime) -> bool:
        return self.good_until is not None and now < self.good_until and self.window.covers(at)


class Wake(Record):
    """The PagerDuty event for one team in one incident."""

    key: str
    incident: str
    team: str
    variable: str
    """Holds the routing key."""
    sent: bool = False
    """Until this is set, PagerDuty may or may not have it."""
    error: str | None = None


def staffed(
    team: Team,
    shifts: Sequence[Shift],
    readings: Iterable[Reading],
    now: datetime | None = None,
    at: datetime | None = None,
) -> tuple[Team, list[Shift]]:
    """The team with its unread levels, and the shifts that count, with their final levels.

    Stored shifts are numbered by their entry in `oncall`, and a policy of several levels pushes
    the later entries down. With no `now`, each rota is judged as of its last try.
    """
    if not team.rotas:
        return team, [shift for shift in shifts if not shift.rota]
    held = {reading.key: reading for reading in readings}
    unread = set(team.unread_levels)

    def level(entry: int) -> int:
        above = (held.get(link.key) for link in team.rotas if link.level < entry)
        return entry + sum(reading.depth - 1 for reading in above if reading)

    kept = [s.model_copy(update={"level": level(s.level)}) for s in shifts if not s.rota]
    for link in team.rotas:
        first, reading = level(link.level), held.get(link.key)
        judged = now or (reading.tried_at if reading else None)
        if not reading or not judged or not reading.counts(at or judged, judged):
            unread.update(range(first, first + (reading.depth if reading else 1)))
            continue
        unread.update(first + one.step for one in reading.strangers if one.covers(at or judged))
        stale = reading.read_at if reading.error else None
        kept += [
            shift.model_copy(update={"level": shift.level - link.level + first, "as_of": stale})
            for shift in shifts
            if shift.rota == link.key
        ]
    return team.model_copy(update={"unread_levels": tuple(sorted(unread))}), kept


def all_staffed(
    teams: Iterable[Team], shifts: Iterable[Shift], readings: Sequence[Reading]
) -> tuple[dict[str, Team], list[Shift]]:
    own: dict[str, list[Shift]] = {}
    for shift in shifts:
        own.setdefault(shift.team, []).append(shift)
    found = [staffed(team, own.get(team.name, ()), readings) for team in teams]
    return {team.name: team for team, _ in found}, [shift for _, kept in found for shift in kept]
