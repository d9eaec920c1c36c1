from datetime import UTC, date, datetime

import pytest

from bot.history.talk import is_small_talk, topic_of, without_blame
from bot.history.todos import take_deadline, todos_in
from graph.records.catalogue import Catalogue
from graph.records.people import Person
from graph.records.remarks import Remark

WEDNESDAY = date(2026, 12, 30)
PEOPLE = Catalogue(people={"two": Person(id="two", name="Risk Two")})


@pytest.mark.parametrize(
    ("words", "due"),
    [
        ("by Friday", "2027-01-01"),
        ("by wed", "2026-12-30"),
        ("by next Friday", "2027-01-08"),
        ("by EOD tomorrow", "2026-12-31"),
        ("tomorrow", "2026-12-31"),
        ("next week", "2027-01-08"),
        ("by the end of the month", "2026-12-31"),
        ("(due 15 Jan)", "2027-01-15"),
        ("by Friday, January 15th", "2027-01-15"),
        ("before 2027-03-01", "2027-03-01"),
        ("due in 2 weeks", "2027-01-13"),
        ("by 3 days", None),
        ("by 20%", None),
        ("by month", None),
        ("by 3/4", None),
        ("by Friday's numbers", None),
    ],
)
def test_a_deadline_is_taken_only_when_it_is_one(words, due):
    text = f"raise it {words}"
    expected = (date.fromisoformat(due), "raise it") if due else (None, text)
    assert take_deadline(text, WEDNESDAY) == expected


@pytest.mark.parametrize(
    ("text", "todos"),
    [
        ("TODO: @Risk Two add an alert by Friday", [("add an alert", "two", 1)]),
        ("todo add an alert @Risk Two by Friday.", [("add an alert", "two", 1)]),
        ("*TODO:* add an alert by Friday (@Risk Two)", [("add an alert", "two", 1)]),
        ("TODO(two): add an alert", [("add an alert", "two", None)]),
        ("TODO for @Risk Two: add an alert", [("add an alert", "two", None)]),
        ("It is back. TODO I'll write it up", [("write it up", "one", None)]),
        ("we should fix that TODO add an alert", [("add an alert", None, None)]),
        ("Action item: go over it with @Risk Two", [("go over it with @Risk Two", None, None)]),
        ("TODO:\n- a\n- b by Friday\nbye", [("a", None, None), ("b", None, 1)]),
        ("Action items:\n1. a\n2. b", [("a", None, None), ("b", None, None)]),
        ("TODOs:\n• a", [("a", None, None)]),
        ("TODO pay by 2027-02-30", [("pay by 2027-02-30", None, None)]),
        ("any TODOs? there is a lot to do", []),
        ("that is a TODO in the code", []),
        ("```\nx = 1  # TODO: remove\n```", []),
        ("TODO", []),
    ],
)
def test_a_todo_gets_the_owner_and_date_that_were_said(text, todos):
    said = {"at": datetime.now(UTC), "author": "One", "person": "one", "mentions": ["two"]}
    remark = Remark(id="r", incident="INC-1", channel="c", text=text, **said)
    found = todos_in(remark, PEOPLE, WEDNESDAY)
    assert [(one.text, one.owner, one.due and one.due.day) for one in found] == todos


@pytest.mark.parametrize(
    ("text", "topic"),
    [
        ("I restarted payment", "tried"),
        ("ok, rolled payment back to v1", "tried"),
        ("Looks bad. We've just scaled it to 6", "tried"),
        ("that didn't help", "tried"),
        ("should we try rolling back?", None),
        ("don't restart it by hand", None),
        ("the pod restarted twice", None),
        ("about 300 orders are stuck", "impact"),
        ("are customers affected?", None),
        ("turns out the certificate expired", "cause"),
    ],
)
def test_only_a_report_has_a_topic(text, topic):
    assert topic_of(text) == topic


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("@Risk Two pushed a bad config at 10", "[a colleague] pushed a bad config at 10"),
        ("it was Risk Two's deploy", "it was [a colleague]'s deploy"),
        ("@Risk Two deployed the fix", "@Risk Two deployed the fix"),
        ("Argo deployed v2", "Argo deployed v2"),
        ("this is your fault", None),
    ],
)
def test_a_quote_blames_nobody(text, kept):
    assert without_blame(text, ["Risk Two"]) == kept


def test_small_talk_holds_no_fact():
    assert all(map(is_small_talk, ["thanks all!", ":eyes: +1", "👍", ""]))
    assert not any(map(is_small_talk, ["no errors here", "14", "数据库满了"]))
