"""Calendars in the shapes that Grafana OnCall, PagerDuty and Outlook give them."""

from datetime import UTC, datetime, timedelta

import pytest

from graph.records.base import BadInput
from graph.records.catalogue import Catalogue
from graph.records.people import Person, RotaLink
from integrations.rotas.calendars import Calendar, essentials
from integrations.rotas.reader import assign
from integrations.rotas.zones import labelled_zone
from tests.rota_servers import calendar

DAY = datetime(2026, 7, 6, tzinfo=UTC)
PEOPLE = Catalogue(people={name: Person(id=name) for name in ("ann", "bo", "cy")})
GRAFANA = "PRODID:-//Grafana Labs//Grafana On-Call//\n"
CUT = [("ann", 0, 8), ("bo", 8, 12), ("ann", 12, 20)]
BOTH = [("ann", 0, 20), ("bo", 8, 12)]


def event(summary, start, end, more="", uid=None):
    times = f"DTSTART:20260706T{start:02}0000Z\nDTEND:20260706T{end:02}0000Z"
    return f"UID:{uid or summary}\nSUMMARY:{summary}\n{times}\n{more}"


def shifts(*events, head=""):
    read = Calendar(essentials(calendar(*events, head=head).encode(), "rota.ics"), "rota.ics")
    link = RotaLink(key="a", level=1, kind="file", place="rota.ics")
    found, *_ = assign("pay", link, read.between(DAY, DAY + timedelta(days=1)), PEOPLE)
    return [(s.person, s.start.hour, s.end.hour) for s in sorted(found, key=lambda s: s.start)]


@pytest.mark.parametrize(
    ("under", "over", "more", "head", "expected"),
    [
        ("[L1] ann", "[L2] bo", "", "", CUT),
        ("ann", "[L1] bo", "", "", CUT),
        ("[L1] ann", "[L1] bo", "", "", BOTH),
        ("[L2] ann", "[L1] bo", "", "", [("ann", 0, 20)]),
        ("[L9] ann", "bo", "PRIORITY:1", GRAFANA, CUT),
        ("[L9] ann", "bo", "LOCATION:overrides", GRAFANA, CUT),
        ("ann", "bo", "PRIORITY:1", "", BOTH),
        ("ann", "Override: bo", "", "", CUT),
        ("ann", "bo (override)", "", "", CUT),
        ("[L1] ann", "[L2] bo", "STATUS:CANCELLED", "", [("ann", 0, 20)]),
        ("[L1] ann", "[L2] bo vacation", "", "", [("ann", 0, 20)]),
        ("[L1] ann", "[L2] stranger", "", "", [CUT[0], CUT[2]]),
    ],
)
def test_a_higher_layer_replaces_a_lower_while_it_lasts(under, over, more, head, expected):
    assert shifts(event(under, 0, 20), event(over, 8, 12, more), head=head) == expected


def test_the_parts_of_a_split_shift_may_share_a_uid():
    parts = (event(f"On Call - {who} - Pay", start, end, uid="Q1") for who, start, end in CUT)
    assert shifts(*parts) == CUT


def test_a_later_edit_still_replaces_its_event():
    edits = event("ann", 0, 8, "SEQUENCE:0", "1"), event("bo", 8, 12, "SEQUENCE:1", "1")
    assert shifts(*edits) == [("bo", 8, 12)]


def test_a_notice_of_cancellation_is_no_rota():
    with pytest.raises(BadInput, match="a notice of cancellation"):
        shifts(event("ann", 0, 8), head="METHOD:CANCEL\n")


@pytest.mark.parametrize(
    "zone",
    [
        '"(GMT+01:00) Amsterdam, Berlin"',
        "(GMT+01:00) Amsterdam, Berlin",
        r"(UTC+01:00) Amsterdam\, Berlin\, Bern\, Rom;VALUE=DATE-TIME",
        "(GMT+01.00) Sarajevo/Warsaw/Zagreb",
    ],
)
def test_outlooks_label_for_a_zone_keeps_summer_time(zone):
    times = f"DTSTART;TZID={zone}:20260706T090000\nDTEND;TZID={zone}:20260706T170000"
    assert shifts(f"UID:1\nSUMMARY:ann\n{times}") == [("ann", 7, 15)]


@pytest.mark.parametrize(
    ("label", "zone"),
    [
        ("(UTC-05:00) Eastern Time (US & Canada)", "America/New_York"),
        ("(GMT-08:00) Pacific Time (US & Canada); Tijuana", "America/Los_Angeles"),
        ("(UTC-07:00) Arizona", "US/Arizona"),
        ("(UTC+00:00) Dublin, Edinburgh, Lisbon, London", "Europe/Dublin"),
        ("(GMT) Greenwich Mean Time : Dublin, Edinburgh", "Europe/Dublin"),
        ("(UTC+05:30) Chennai, Kolkata, Mumbai, New Delhi", "Asia/Kolkata"),
        ("(UTC+10:00) Canberra, Melbourne, Sydney", "Australia/Canberra"),
        ("(UTC-03:00) Brasilia", "America/Sao_Paulo"),
        ("(UTC) Coordinated Universal Time", "UTC"),
        ("GMT+02:00", "Etc/GMT-2"),
        ("(UTC+09:00) Amsterdam", None),
        ("(UTC+01:00) Atlantis", None),
    ],
)
def test_a_label_counts_only_if_its_place_has_its_offset(label, zone):
    assert labelled_zone(label) == zone
