"""The names that calendars give to time zones."""

import re
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from icalendar.timezone.windows_to_olson import WINDOWS_TO_OLSON

_WINDOWS = {name.casefold(): zone for name, zone in WINDOWS_TO_OLSON.items()}
_LABEL = re.compile(r"(?i)\(?(?:GMT|UTC)\s*(?:([+−-])(\d\d?)(?:[:.]?(\d\d))?)?\)?\s*(.*)")
_OTHER_PLACES = {
    "coordinated universal time": "UTC",
    "brasilia": "America/Sao_Paulo",
    "indiana": "America/Indiana/Indianapolis",
    "west central africa": "Africa/Lagos",
    "sri jayawardenepura": "Asia/Colombo",
    "beijing": "Asia/Shanghai",
    "new delhi": "Asia/Kolkata",
}
"""Those in Outlook's labels that neither the IANA's nor the CLDR's table has."""


def standard_zone(name: str) -> str | None:
    """Find a zone by its usual name, its Windows name, or a name behind a vendor's prefix."""
    name = name.strip().removeprefix("tzone://Microsoft/")
    parts = name.split("/")
    tails = ["/".join(parts[n:]) for n in range(1, len(parts))] if name.startswith("/") else []
    for candidate in (_WINDOWS.get(name.casefold(), name), *tails):
        try:
            return ZoneInfo(candidate).key
        except (KeyError, ValueError, OSError):
            continue
    return None


def labelled_zone(label: str) -> str | None:
    """Find a zone by Outlook's label for it, such as "(GMT+01:00) Amsterdam, Berlin".

    It is that of the first place whose winter time has the offset. An offset alone has no summer.
    """
    if not (found := _LABEL.fullmatch(label.strip())):
        return None
    sign = 1 if found[1] in (None, "+") else -1
    hours, minutes, places = int(found[2] or 0), int(found[3] or 0), found[4].casefold()
    if not places:
        return None if minutes else standard_zone(f"Etc/GMT{-sign * hours:+}")
    for place in map(str.strip, re.split(r"[,:;/()]", places)):
        windows = _WINDOWS.get(f"{place.removesuffix(' time')} standard time")
        for zone in filter(None, (_OTHER_PLACES.get(place), windows, *_cities().get(place, ()))):
            if sign * timedelta(hours=hours, minutes=minutes) in _winter_offsets(zone):
                return zone
    return None


@cache
def _cities() -> dict[str, list[str]]:
    cities: dict[str, list[str]] = {}
    for zone in sorted(zone for zone in available_timezones() if "/" in zone):
        cities.setdefault(zone.rpartition("/")[2].replace("_", " ").casefold(), []).append(zone)
    return cities


def _winter_offsets(zone: str) -> set[timedelta]:
    """Return a zone's offsets over the years, since an old label outlives a change of law."""
    return {
        min(
            datetime(year, month, 1, tzinfo=ZoneInfo(zone)).utcoffset() or timedelta()
            for month in (1, 7)
        )
        for year in (2010, 2015, 2020, 2025)
    }
