"""Freezes that the settings schedule: between two dates, or every week."""

import re
from datetime import UTC, datetime, timedelta
from typing import Self
from zoneinfo import ZoneInfo

from pydantic import ConfigDict, Field, model_validator

from graph.records.base import Record
from graph.records.proposals import Freeze
from graph.records.time import WEEKDAYS
from playbooks.definitions import Words

_WEEKLY = re.compile(r"([a-z]{3,9})(?:\s+([01]?\d|2[0-3]):([0-5]\d))?")
_DAY, _WEEK = timedelta(days=1), timedelta(weeks=1)


class ScheduledFreeze(Record):
    """Each end is a date or a weekday, with a time or without. Without, the whole day counts."""

    model_config = ConfigDict(validate_by_name=True)

    start: str = Field(alias="from")
    until: str
    timezone: str
    reason: str = ""
    exempt: Words = Field(default=(), alias="except")

    @model_validator(mode="after")
    def _is_a_window(self) -> Self:
        try:
            zone = ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise ValueError("timezone: use a name like Europe/Lisbon or UTC") from None
        start, end = _moment(self.start, zone), _moment(self.until, zone, ending=True)
        if type(start) is not type(end):
            raise ValueError("`from` and `until` must both be dates, or both be weekdays")
        backwards = isinstance(start, datetime) and isinstance(end, datetime) and end < start
        if start == end or backwards:
            raise ValueError("`until` must come after `from`")
        return self

    def at(self, now: datetime) -> Freeze | None:
        """The freeze, if it is in force."""
        zone = ZoneInfo(self.timezone)
        start, end = _moment(self.start, zone), _moment(self.until, zone, ending=True)
        windows = []
        if isinstance(start, datetime) and isinstance(end, datetime):
            windows = [(start, end)]
        elif isinstance(start, timedelta) and isinstance(end, timedelta):
            # Sums within one zone follow its wall clock, so 16:00 stays 16:00 in summer.
            today = now.astimezone(zone).replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
            monday, length = today - today.weekday() * _DAY, (end - start) % _WEEK or _WEEK
            windows = [(week + start, week + start + length) for week in (monday - _WEEK, monday)]
        for begins, ends in windows:
            if begins.astimezone(UTC) <= now < ends.astimezone(UTC):
                reason = f"{self.reason} (until {ends:%a %d %b %H:%M %Z})".strip()
                return Freeze(by="The schedule", reason=reason, until=ends, exempt=self.exempt)
        return None


def _moment(text: str, zone: ZoneInfo, *, ending: bool = False) -> datetime | timedelta:
    """An instant, or the time since Monday began."""
    whole_day = _DAY if ending and ":" not in text else timedelta(0)
    if weekly := _WEEKLY.fullmatch(text.strip().lower()):
        for number, day in enumerate(WEEKDAYS):
            if day.startswith(weekly[1]):
                hours, minutes = int(weekly[2] or 0), int(weekly[3] or 0)
                return timedelta(days=number, hours=hours, minutes=minutes) + whole_day
    try:
        at = datetime.fromisoformat(text.strip()) + whole_day
        at = at.astimezone(zone) if at.tzinfo else at.replace(tzinfo=zone)
        at.astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text[:40]!r}: write it like 2026-12-24, 2026-12-24 18:00, sat or fri 16:00"
        ) from None
    return at
