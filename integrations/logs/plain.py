"""The time, level and trace of a log line that is plain text."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from graph.records.time import parse_instant
from integrations.logs.interface import LogLine

_LEVELS = {
    name: level
    for level, names in {
        "debug": "trace trce debug dbug dbg verbose silly finest finer fine",
        "info": "info information inf notice success",
        "warning": "warn warning wrn",
        "error": "err error fail severe crit critical fatal ftl panic dpanic alert emerg emergency",
    }.items()
    for name in names.split()
}
# In a line of prose, only these words are a level.
_NAMES = (
    "trace|debug|info|information|notice|warn|warning|err|error|severe|crit|critical|fatal|panic"
)
_LEVEL = re.compile(
    rf"\b({_NAMES.upper()}|DBG|INF|WRN|FTL)\b|(?i:(?:^|\[|level=\"?)({_NAMES}|emerg)\b)"
    r"|^(trce|dbug|fail): "
)
_KLOG = re.compile(r"([IWEF])(\d\d)(\d\d) (\d\d:\d\d:\d\d\.\d+) +\d+ (?=\S+\] )")
_KLOG_LEVELS = {"I": "info", "W": "warning", "E": "error", "F": "error"}
_TRACE = re.compile(r"(?i)trace[_.-]?id\W{1,3}([0-9a-f]{32}|[0-9a-f]{16})\b")
_SPAN = re.compile(r"(?i)span[_.-]?id\W{1,3}([0-9a-f]{16})\b")
# As Spring Boot writes them.
_TRACE_AND_SPAN = re.compile(r"[\[,]([0-9a-f]{32}|[0-9a-f]{16})[,-]([0-9a-f]{16})[\],]")
# CST and IST are left out: each is the name of several zones.
_OFFSETS = {
    -10: "HST", -9: "AKST", -8: "PST AKDT", -7: "MST PDT", -6: "MDT", -5: "EST CDT", -4: "EDT",
    -3: "BRT", 0: "UTC GMT WET", 1: "WEST BST CET WAT", 2: "CEST EET SAST", 3: "EEST EAT MSK IDT",
    5: "PKT", 7: "WIB", 8: "HKT SGT AWST", 9: "JST KST", 9.5: "ACST", 10: "AEST", 10.5: "ACDT",
    11: "AEDT", 12: "NZST", 13: "NZDT",
}  # fmt: skip
_ZONES = {name: hours for hours, names in _OFFSETS.items() for name in names.split()}
_ISO = re.compile(
    r"\[?(\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?)"
    # PostgreSQL writes whole hours where a zone has no abbreviation.
    r"(Z| ?[+-]\d\d:?\d\d|[+-]\d\d\b| [+-]\d\d(?= \[|:))?"
    rf"(?: ({'|'.join(_ZONES)})\b)?\]?"
)
_ACCESS = re.compile(r"\[(\d\d/\w{3}/\d{4}:\d\d:\d\d:\d\d [+-]\d{4})\]")
# As Redis and Tomcat write it.
_SPELT = re.compile(r"\b(\d\d)[ -]([A-Z][a-z]{2})[ -](\d{4} \d\d:\d\d:\d\d)(?:\.\d+)?")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def read_plain(text: str, zone: tzinfo, near: datetime | None = None) -> LogLine:
    """Read a line of text. `near` gives the year to a time that has none."""
    text = unicodedata.normalize("NFC", _COLOUR.sub("", text)).replace("\xa0", " ")
    if klog := _KLOG.match(text):
        return LogLine(text[klog.end() :], _klog_time(klog, zone, near), _KLOG_LEVELS[klog[1]])
    at = None
    if stamp := _ISO.search(text, 0, 120):
        at = _iso_time(stamp, zone)
    elif stamp := _ACCESS.search(text, 0, 200):
        with suppress(ValueError):
            at = datetime.strptime(stamp[1], "%d/%b/%Y:%H:%M:%S %z").astimezone(UTC)
    elif stamp := _SPELT.search(text, 0, 60):
        with suppress(ValueError, OverflowError):
            at = (
                datetime.strptime(" ".join(stamp.groups()), "%d %b %Y %H:%M:%S")
                .replace(tzinfo=zone)
                .astimezone(UTC)
            )
    if at and stamp and stamp.start() == 0:
        text = text[stamp.end() :].strip()
    level = _LEVEL.search(text, 0, 120)
    return LogLine(text, at, level and level_named("".join(level.groups(""))), *_ids(text))


def level_named(name: str) -> str | None:
    """Return the level that a library means by a name, such as `WARN`, `Fatal` or `ERROR+4`."""
    return _LEVELS.get(_COLOUR.sub("", name).lower().strip().rstrip("+-0123456789"))


def time_in(value: object, zone: tzinfo = UTC) -> datetime | None:
    """Read a field's time: ISO 8601, or Unix time in seconds, or in any thousandth of them."""
    if isinstance(value, str):
        if stamp := _ISO.fullmatch(value):
            return _iso_time(stamp, zone)
        value = int(value) if value.isdecimal() and len(value) < 20 else value
    if isinstance(value, int | float):
        if value < 1e8:  # A duration, or a time that was not set.
            return None
        while 1e11 < value < 1e20:
            value /= 1000
    try:
        return parse_instant(value)
    except ValueError:
        return None


def id_in(value: object) -> str | None:
    """Read a trace's or a span's id. Zeros mean that there is none."""
    found = str(value or "").rpartition("/")[2].lower().removeprefix("0x")
    return found if found.strip("0") and found.isalnum() and len(found) <= 40 else None


def _ids(text: str) -> tuple[str | None, str | None]:
    if trace := _TRACE.search(text, 0, 1000):
        span = _SPAN.search(text, 0, 1000)
        return id_in(trace[1]), id_in(span and span[1])
    both = _TRACE_AND_SPAN.search(text, 0, 200)
    return (id_in(both[1]), id_in(both[2])) if both else (None, None)


def _klog_time(klog: re.Match[str], zone: tzinfo, near: datetime | None) -> datetime | None:
    if not near:
        return None
    years = range(near.year - 1, near.year + 2)
    times = (time_in(f"{year}-{klog[2]}-{klog[3]} {klog[4]}", zone) for year in years)
    return min(filter(None, times), key=lambda at: abs(at - near), default=None)


def _iso_time(stamp: re.Match[str], zone: tzinfo) -> datetime | None:
    if stamp[3]:
        zone = timezone(timedelta(hours=_ZONES[stamp[3]]))
    try:
        at = datetime.fromisoformat(stamp[1].replace("/", "-") + (stamp[2] or "").strip())
        return at.replace(tzinfo=at.tzinfo or zone).astimezone(UTC)
    except (ValueError, OverflowError):
        return None
