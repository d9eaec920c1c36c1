"""Times as people put them in a question. Days and hours of the day are UTC."""

import re
from datetime import datetime, timedelta

from graph.records.time import WEEKDAYS, parse_instant

_UNITS = {"m": 1 / 60, "h": 1, "d": 24, "w": 168, "mo": 720}
_AMOUNTS = {"a": 1, "an": 1, "one": 1, "two": 2, "couple of": 2, "three": 3, "few": 3, "six": 6}
_LENGTH = (
    rf"(?:(\d{{1,4}}|{'|'.join(_AMOUNTS)}) ?)?"
    r"(months?|min(?:ute)?s?|hours?|hrs?|days?|weeks?|(?<=\d)[mhdw])\b"
)
_DATE = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?(?:Z|[+-]\d\d:\d\d)?)?", re.IGNORECASE
)
_CLOCK = re.compile(r"\bat (\d\d?)(?::(\d\d))? ?([ap])?(?:\.?m\b)?")


def period_in(text: str, now: datetime) -> timedelta | None:
    """How far back a question looks: "in the last 2 hours", "today", "since Monday"."""
    text = text.casefold()
    if found := re.search(rf"\b(?:last|past|this|previous) {_LENGTH}|{_LENGTH} ago", text):
        return _length(found[1] or found[3], found[2] or found[4])
    if re.search(r"\b(?:today|this morning|tonight|overnight|last night)\b", text):
        return timedelta(days=1)
    then = instant_in(re.sub(r"\b(?:since|on) (?=\w+day)(?!yester)", "last ", text), now)
    return now - then.replace(hour=0, minute=0, second=0) if then and then < now else None


def instant_in(text: str, now: datetime) -> datetime | None:
    """The moment that a question is about: "tomorrow at 3 am", "on 2026-03-02", "in 2 days"."""
    lower = text.casefold()
    if found := re.search(rf"\bin {_LENGTH}|\bnext {_LENGTH}", lower):
        return now + _length(found[1] or found[3], found[2] or found[4])
    if found := re.search(rf"{_LENGTH} ago|\blast {_LENGTH}", lower):
        return now - _length(found[1] or found[3], found[2] or found[4])
    day = _day_in(lower, now)
    if date := _DATE.search(text):
        try:
            day = parse_instant(date[0])
        except ValueError:
            return None
    clock = _CLOCK.search(_DATE.sub("", lower))
    if clock and int(clock[1]) < 24 and int(clock[2] or 0) < 60:
        hour = int(clock[1]) % 12 + 12 * (clock[3] == "p") if clock[3] else int(clock[1])
        return (day or now).replace(hour=hour, minute=int(clock[2] or 0), second=0)
    return day


def _day_in(text: str, now: datetime) -> datetime | None:
    if "tomorrow" in text or "yesterday" in text:
        return now + timedelta(days=1 if "tomorrow" in text else -1)
    if "tonight" in text or "last night" in text:
        return now.replace(hour=23, minute=0) - timedelta(days="last night" in text)
    for number, name in enumerate(WEEKDAYS):
        if name in text.replace("weekend", "saturday"):
            ahead = (number - now.weekday()) % 7
            return now + timedelta(days=ahead - 7 * bool(re.search(r"\b(?:last|was)\b", text)))
    return None


def _length(amount: str | None, unit: str) -> timedelta:
    number = int(amount) if amount and amount.isdigit() else _AMOUNTS.get(amount or "a", 1)
    return timedelta(hours=number * _UNITS["mo" if unit.startswith("mo") else unit[0]])
