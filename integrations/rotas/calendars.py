"""iCalendar: from bytes to the shifts in any stretch of time. Everything raises BadInput."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any

import icalendar
import recurring_ical_events

from graph.records.base import BadInput, digest
from graph.records.people import TimeSpan
from graph.text import redact, shorten
from integrations.parsing import decode
from integrations.rotas.duties import Assignee, Attendee, Duty
from integrations.rotas.zones import labelled_zone, standard_zone

_TIMES = ("DTSTART", "DTEND", "RDATE", "EXDATE", "RECURRENCE-ID")
_BUSY_STATUS = "X-MICROSOFT-CDO-BUSYSTATUS"
_KEPT = {
    "VCALENDAR": {"X-WR-TIMEZONE", "PRODID", "METHOD"},
    "VEVENT": {*_TIMES, "DURATION", "RRULE", "UID", "SEQUENCE", "STATUS"}
    | {"SUMMARY", "ATTENDEE", "ORGANIZER", "PRIORITY", _BUSY_STATUS},
    "VTIMEZONE": {"TZID"},
    **{
        part: {"DTSTART", "RRULE", "RDATE", "TZOFFSETFROM", "TZOFFSETTO"}
        for part in ("STANDARD", "DAYLIGHT")
    },
}
_PROPERTY = re.compile(r"([A-Za-z0-9-]+)([:;].*)")
_CONTROL = re.compile(r"\x1b\[[0-9;]*m|[\x01-\x08\x0b-\x1f\x7f]")
"""The parser drops a line that holds one."""
_ZONE = re.compile(r"(?s)BEGIN:VTIMEZONE\n.*?END:VTIMEZONE\n")
_ZONE_USED = re.compile(rf'(?im)^((?:{"|".join(_TIMES)})[^:\n]*?;TZID=)("[^"\n]*"|[^;\n]*(?=[;:]))')
_LAYER = re.compile(r"(?i)\s*\[L(\d{1,3})\]")
_OVERRIDE = re.compile(r"(?i)\W*(?:on[ -]?call\W+)?override\b|.*[(\[]override[)\]]\s*$")
_OVERRIDE_LAYER = 1000
_MARGIN = timedelta(days=2)
"""All-day and floating events are found by their local time, which may be a day from UTC."""


def essentials(data: bytes, where: str) -> str:
    """Keep only the lines that say who and when: descriptions hold meeting links and passcodes."""
    if b"\0" not in data:  # A line may be folded in the middle of a character.
        data = re.sub(rb"\r?\n[ \t]", b"", data)
    text = _CONTROL.sub("", re.sub(r"\n[ \t]", "", decode(data, where)))
    text = text.replace("\xa0", " ").strip()
    if not text[:15].upper().startswith("BEGIN:VCALENDAR"):
        what = "a web page, perhaps for signing in" if text.startswith("<") else "not a calendar"
        raise BadInput(f"{where}: {what if text else 'empty'}; expected iCalendar (.ics)")
    lines: list[str] = []
    inside: list[str] = []
    for found in filter(None, map(_PROPERTY.fullmatch, map(str.strip, text.split("\n")))):
        name, rest = found[1].upper(), found[2]
        if name not in ("BEGIN", "END"):
            if inside and name in _KEPT.get(inside[-1], ()):
                lines.append(name + _tidied(name, rest))
            elif inside[-1:] == ["VEVENT"] and (name, rest) == ("LOCATION", ":overrides"):
                lines.append(name + rest)
            continue
        part = rest[1:].strip().upper()
        if name == "BEGIN":
            inside.append(part)
        elif not inside or inside.pop() != part:
            raise BadInput(f"{where}: END:{shorten(part, 20)} does not match the BEGIN before it")
        if part in _KEPT and part != "VCALENDAR":
            lines.append(f"{name}:{part}")
    if inside:
        raise BadInput(f"{where}: cut short, before END:{shorten(inside[-1], 20)}; export it again")
    return "\n".join(["BEGIN:VCALENDAR", *lines, "END:VCALENDAR\n"])


def _tidied(name: str, rest: str) -> str:
    """Remove the spaces that an editor may leave where a date or a rule was folded."""
    if name not in (*_TIMES, "RRULE"):
        return rest
    parameters, colon, value = rest.rpartition(":")
    return parameters + colon + "".join(value.split()).upper()


class Calendar:
    def __init__(self, text: str, where: str, timezone: str | None = None) -> None:
        """Parse the `text` from `essentials`. `timezone` is for events that name none."""
        self._where = where
        text, used = _with_own_zones(text, where)
        stated = re.search(r"(?m)^X-WR-TIMEZONE[^:\n]*:(.*)", text)
        named = stated[1].replace("\\", "") if stated else ""
        home = timezone or standard_zone(named) or labelled_zone(named)
        self._from_grafana = bool(re.search(r"(?im)^PRODID.*grafana", text))
        if re.search(r"(?im)^METHOD:CANCEL$", text):
            raise BadInput(f"{where}: a notice of cancellation, not a rota; export the calendar")
        text = re.sub(r"(?m)^(?:X-WR-TIMEZONE|PRODID|METHOD).*\n", "", text)
        try:
            self._calendar: Any = icalendar.Calendar.from_ical(text)
            local = used - {"UTC", "Etc/UTC", "Etc/GMT"}
            zone = home or (local.pop() if len(local) == 1 else "UTC")
            self._zone: tzinfo = icalendar.timezone.tzp.timezone(zone) or UTC
        except Exception as error:  # The parser raises many kinds.
            raise self._fault(error) from None
        if home:
            self._calendar["X-WR-TIMEZONE"] = home
        self._events = self._calendar.walk("VEVENT")
        for event in self._events:
            if why := self._wrong_with(event):
                raise BadInput(f"{where}: the event {quoted(str(event.get('SUMMARY', '')))} {why}")
        _part_namesakes(self._events)

    @property
    def everyone(self) -> list[Assignee]:
        """List whom the events name, at whatever time."""
        return list(dict.fromkeys(_who(event) for event in self._events if _stands(event)))

    def between(self, start: datetime, end: datetime) -> list[Duty]:
        try:
            query = recurring_ical_events.of(self._calendar)
            events = filter(_stands, query.between(start - _MARGIN, end + _MARGIN))
            spans = [(e, self._instant(e.start), self._instant(e.end)) for e in events]
        except Exception as error:  # So does the expansion of a rule.
            raise self._fault(error) from None
        return [
            Duty(who=_who(event), span=TimeSpan(start=first, end=last), layer=self._layer(event))
            for event, first, last in spans
            if first < last and first < end and start < last
        ]

    def _layer(self, event: Any) -> int:
        """Rank an event as Grafana OnCall does: overrides, `[L2]`, `[L1]`, then the rest."""
        summary = str(event.get("SUMMARY", ""))
        # For Outlook, a priority of 1 is only an important meeting.
        marked = event.get("PRIORITY") == 1 or event.get("LOCATION") == "overrides"
        if (marked and self._from_grafana) or _OVERRIDE.match(summary[:500]):
            return _OVERRIDE_LAYER
        return int(found[1]) if (found := _LAYER.match(summary)) else 0

    def _instant(self, at: date) -> datetime:
        moment = at if isinstance(at, datetime) else datetime.combine(at, time())
        return moment.replace(tzinfo=moment.tzinfo or self._zone).astimezone(UTC)

    def _wrong_with(self, event: Any) -> str | None:
        if broken := [name for name, _ in event.errors if name != "PRIORITY"]:
            return f"has a {broken[0] or 'line'} that cannot be read"
        if "DTSTART" not in event:
            return "has no DTSTART"
        for rule in _each(event, "RRULE"):
            if not rule.get("FREQ") or any(int(n) < 1 for n in rule.get("INTERVAL", ())):
                return "has an RRULE that cannot be read"
            if rule["FREQ"][0] in ("SECONDLY", "MINUTELY"):
                return "repeats more often than hourly, which no shift does"
        try:
            first, last = (event.get(name, event["DTSTART"]).dt for name in ("DTSTART", "DTEND"))
            return "ends before it starts" if self._instant(last) < self._instant(first) else None
        except (AttributeError, TypeError, ValueError, OverflowError):
            return "needs one DTSTART and at most one DTEND, each a date or a time"

    def _fault(self, error: Exception) -> BadInput:
        return BadInput(f"{self._where}: not valid iCalendar: {shorten(redact(str(error)), 150)}")


def quoted(text: str) -> str:
    return f'"{shorten(redact(" ".join(text.split())), 80)}"'


def _with_own_zones(text: str, where: str) -> tuple[str, set[str]]:
    """Rename each zone to a standard name, or to one that only this definition has.

    The parser keeps zones by name for the whole process, and Outlook calls every zone that it
    cannot name "Customized Time Zone". It also reads an unknown zone as no zone, without a word.
    """
    names: dict[str, str] = {}
    blocks = []
    for block in _ZONE.findall(text):
        if found := re.search(r"(?m)^TZID[^:\n]*:(.*)", block):
            name = found[1].replace("\\", "").strip('" ')
            names[name] = standard_zone(name) or f"own-{digest(block)}"
            if names[name].startswith("own-"):
                blocks.append(block.replace(found[0], f"TZID:{names[name]}"))

    def renamed(found: re.Match[str]) -> str:
        name = found[2].replace("\\", "").strip('" ')
        if not (zone := names.get(name) or standard_zone(name) or labelled_zone(name)):
            raise BadInput(
                f"{where}: the time zone {quoted(name)} is unknown, and no VTIMEZONE defines it"
            )
        names[name] = zone
        return found[1] + zone

    head, _, rest = _ZONE_USED.sub(renamed, _ZONE.sub("", text)).partition("\n")
    return f"{head}\n{''.join(blocks)}{rest}", set(names.values())


def _part_namesakes(events: Sequence[Any]) -> None:
    """Give each part of a split shift its own UID, or only one of them would be read.

    A later edit of one event is told from another part by its SEQUENCE.
    """
    by_uid = defaultdict(list)
    for event in events:
        by_uid[str(event.get("UID", ""))].append(event)
    for uid, same in by_uid.items():
        repeats = any(key in one for one in same for key in ("RRULE", "RDATE", "RECURRENCE-ID"))
        if not repeats and len({str(one.get("SEQUENCE", 0)) for one in same}) == 1:
            for event in same if uid and len(same) > 1 else ():
                event["UID"] = f"{uid} {event['DTSTART'].dt}"


def _each(event: Any, name: str) -> list[Any]:
    found = event.get(name, [])
    return found if isinstance(found, list) else [found]


def _stands(event: Any) -> bool:
    return str(event.get("STATUS", "")).upper() != "CANCELLED"


def _who(event: Any) -> Assignee:
    tentative = str(event.get("STATUS", "")).upper() == "TENTATIVE"
    return Assignee(
        summary=str(event.get("SUMMARY", "")),
        attendees=tuple(_attendees(event)),
        showing="TENTATIVE" if tentative else str(event.get(_BUSY_STATUS, "")).strip().upper(),
    )


def _attendees(event: Any) -> Iterator[Attendee]:
    def email(address: object) -> str:
        return re.sub(r"(?i)^mailto:", "", str(address).strip()).casefold()

    for one in _each(event, "ATTENDEE"):
        traits = {str(one.params.get(key, "")).upper() for key in ("PARTSTAT", "ROLE", "CUTYPE")}
        absent = bool(traits & {"DECLINED", "DELEGATED", "TENTATIVE"})
        if absent or not traits & {"NON-PARTICIPANT", "OPT-PARTICIPANT", "ROOM", "RESOURCE"}:
            yield Attendee(
                email=email(one.params.get("EMAIL", one)),
                name=str(one.params.get("CN", "")),
                organiser=email(one) == email(event.get("ORGANIZER", "")),
                absent=absent,
            )
