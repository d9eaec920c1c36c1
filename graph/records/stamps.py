"""The rule for a time that a sender gave an alert or a change, since its clock may be wrong."""

from datetime import datetime, timedelta

from graph.records.time import format_duration

SKEW = timedelta(minutes=1)
"""How far ahead a sound clock may be."""
LATEST_DELIVERY = timedelta(hours=1)
"""Messages overtake one another by less. A larger step back in time is a wrong clock."""
FARTHEST_ZONE = timedelta(hours=14, minutes=30)
_ZONE_STEP = timedelta(minutes=30)
_USUAL_DELAY = timedelta(minutes=5)


def believed(stamp: datetime | None, arrival: datetime) -> tuple[datetime, str | None]:
    """Return the time to go by and, if the sender's cannot be true, the words that say so."""
    if stamp and stamp - arrival > SKEW:
        ahead = format_duration(stamp - arrival)
        return arrival, f"stamped {ahead} ahead by its sender, so timed at its arrival"
    return stamp or arrival, None


def may_be_behind(stamp: datetime, arrival: datetime, *, prompt: bool) -> bool:
    """Tell whether a start hours before its arrival looks like a wrong clock or time zone.

    A `prompt` sender tells of a change at once. Any other may have been silenced meanwhile, so
    only the offset of a time zone casts doubt.
    """
    lag = arrival - stamp + SKEW
    return LATEST_DELIVERY <= lag <= FARTHEST_ZONE and (
        prompt or lag % _ZONE_STEP <= _USUAL_DELAY + SKEW
    )
