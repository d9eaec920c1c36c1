from datetime import UTC, datetime

import pytest

from graph.records.people import Person
from integrations.rotas.calendars import Calendar, essentials
from integrations.rotas.duties import Directory
from tests.rota_servers import calendar, shift

PEOPLE = Directory(
    [
        Person(id="one", name="Ann One", email="one@example.com"),
        Person(id="two", name="Two, Bo", email="two@example.com"),
        Person(id="bo", name="Zoë"),
        Person(id="neil", name="O'Neil"),
        Person(id="billie", name="Billie Holiday"),
        Person(id="sam-1", name="Sam"),
        Person(id="sam-2", name="Sam"),
        Person(id="mueller", name="Ann Müller"),
        Person(id="dyke", name="Cy van Dyke"),
        Person(id="kim-1", name="Kim Li"),
        Person(id="kim-2", name="Li, Kim"),
        Person(id="both", name="Billie Neil"),
    ]
)
BUSY = "X-MICROSOFT-CDO-BUSYSTATUS"
ONE, TWO = "mailto:One@Example.com", "mailto:two@example.com"


def found(summary, more=""):
    at = datetime(2026, 1, 5, tzinfo=UTC)
    text = essentials(calendar(shift(summary, at, at, more)).encode(), "rota.ics")
    [who] = Calendar(text, "rota.ics").everyone
    return PEOPLE.find(who, "risk")


@pytest.mark.parametrize(
    ("summary", "more", "people", "unclear"),
    [
        ("One@Example.com", "", "one", ""),
        ("@one @two", "", "one two", ""),
        ("ANN  ONE", "", "one", ""),
        ("Zoe\u0308", "", "bo", ""),
        ("On\xa0Call – O’Neil", "", "neil", ""),
        ("\x1b[31mone\x1b[0m", "", "one", ""),
        ("Two\\, Bo", "", "two", ""),
        ("Rufbereitschaft: Müller\\, Ann", "", "mueller", ""),
        ("On call: van Dyke\\,Cy / Müller\\, Ann", "", "dyke mueller", ""),
        ("On call: Bo Two", "", "two", ""),
        ("Shift", 'ATTENDEE;CN="Müller, Ann":mailto:am@example.com', "mueller", ""),
        ("On call: Li\\, Kim", "", "", "could be kim-1 or kim-2"),
        ("On call: Neil\\, Billie", "", "", "could be billie or both or neil"),
        ("On call: Müller\\, Bo", "", "", "is not understood"),
        ("Ann One (Risk_schedule)", "", "one", ""),
        ("Ann One (risk-oncall)", "", "one", ""),
        ("Ann One (Gym_schedule)", "", "", '"gym" is not understood'),
        ("On Call - Ann One - Payments", "", "one", ""),
        ("[L1] risk on-call one and two", "", "one two", ""),
        ("Week 3 with @one.", "", "one", ""),
        ("Ann One (covering for @two)", "", "one", ""),
        ("one for two", "", "one", ""),
        ("@one @ghost", "", "one", "@ghost is not among"),
        ("Bo Other", "", "", "nobody known"),
        ("two at large", "", "", "nobody known"),
        ("On call: Sam", "", "", "could be sam-1 or sam-2"),
        ("two", f"ATTENDEE:{ONE}", "one", ""),
        ("Shift", "ATTENDEE;CN=Ann One:mailto:ann@home.example", "", "is not the email"),
        ("Shift", "ATTENDEE;CN=Zoë:mailto:zoe@home.example", "bo", ""),
        ("On call: Ann One", "ATTENDEE;CN=Ann One:mailto:a@b.example", "", "is not the email"),
        ("On Call - Ann One - Ledger", "ATTENDEE:a@b.example", "", "a@b.example is not among"),
        ("Ann One <a@b.example>", "", "", "a@b.example is not among"),
        ("On call: Ann One", "ATTENDEE:mailto:team@example.com", "one", ""),
        ("On call: Ann One", f"ATTENDEE;PARTSTAT=DECLINED:{ONE}", "", "one has not accepted"),
        ("Shift", f"ORGANIZER:{TWO}\nATTENDEE:{TWO}\nATTENDEE;PARTSTAT=DECLINED:{ONE}", "", "nob"),
        ("Errands", f"ORGANIZER:{TWO}\nATTENDEE:{TWO}", "", "nobody known"),
        ("On call: Ann One (shadow: Zoë)", "", "one", ""),
        ("On call (shadow: @two)", f"ATTENDEE:{ONE}\nATTENDEE:{TWO}", "one", ""),
        ("Override: Ann One\\, was: Zoë", "", "one", ""),
        ("Ann One covering for Zoë (sick)", "", "one", ""),
        ("Ann One for Zoë and two", "", "one", ""),
        ("On call for risk: Ann One (week 3)", "", "one", ""),
        ("Out of hours: Ann One", "", "one", ""),
        ("On call: Billie Holiday", "", "billie", ""),
        ("On call: Ann One", f"{BUSY}:FREE\nTRANSP:TRANSPARENT", "one", ""),
        ("Ann One - jet skiing", "", "", '"jet" is not understood'),
        ("Atšaukta: On call - Ann One", "", "", "is not understood"),
        ("Shift", f"ORGANIZER:{TWO}\nATTENDEE:{TWO}\nATTENDEE:{ONE}", "one", ""),
        ("Shift", f"ORGANIZER:{TWO}\nATTENDEE:{TWO}", "two", ""),
        ("Shift", f"ATTENDEE;PARTSTAT=DECLINED:{TWO}\nATTENDEE:{ONE}", "one", ""),
        ("Sprint planning", f"ATTENDEE:{ONE}", "", '"sprint" is not understood'),
        ("Ann One - Elternzeit", f"ATTENDEE:{ONE}", "", '"elternzeit" is not understood'),
        ("Ledger_schedule", f"ATTENDEE:{ONE}", "one", ""),
        ("Shift", "ATTENDEE:mailto:new@example.com", "", "new@example.com is not among"),
    ],
)
def test_a_shift_finds_its_people_or_says_why_not(summary, more, people, unclear):
    match = found(summary, more)
    assert sorted(match.people) == people.split()
    assert unclear in " ".join(match.unclear)
    assert bool(match.unclear) == bool(unclear)


@pytest.mark.parametrize(
    ("summary", "more"),
    [
        *((f"{word}: On call - NAME", "") for word in ("Canceled", "Declined", "Abgesagt")),
        *((f"{word}: NAME", "") for word in ("Annulé ", "已取消", "OOO", "Shadow", "Sick leave")),
        *((f"NAME - {word}", "") for word in ("PTO", "Out of office", "Urlaub", "not on call")),
        *((f"On Call - NAME - {word}", "") for word in ("Primary Shadow", "cancelled", "sick")),
        *((f"NAME {sign}", "") for sign in ("🏝️", "✈️", "❌")),
        *((f"{words} NAME", "") for words in ("1:1", "On-call handover")),
        ("NAME (vacation)", ""),
        ("NAME (Vacation_schedule)", ""),
        ("On Call - NAME - Risk_shadow", ""),
        ("NAME on holiday", ""),
        ("NAME replaced by Zoë", ""),
        ("NAME for Zoë (cancelled)", ""),
        ("Atšaukta: On call - NAME", f"{BUSY}:FREE"),
        ("NAME", f"{BUSY}:OOF"),
        ("NAME", f"{BUSY}:TENTATIVE"),
        ("NAME", "STATUS:TENTATIVE"),
    ],
)
def test_an_event_that_is_no_shift_gives_nobody_authority_however_it_names_them(summary, more):
    written = (("Ann One", ""), ("One\\, Ann", ""), ("@one", ""))
    for name, guest in (*written, ("Ann One", f"\nATTENDEE:{ONE}")):
        match = found(summary.replace("NAME", name), more + guest)
        assert not match.people and (match.ignored or match.unclear)
