from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graph.records.people import RotationTurn, Shift
from graph.records.services import Dependency
from graph.records.time import parse_duration, parse_instant
from graph.records.topology import Topology
from graph.text import hide, one_line, redact


@pytest.mark.parametrize(
    "text",
    [
        "postgres://app:hunter22@db/shop",
        "Host=db;Password=hunter22;Database=shop",
        '{"api_key": "hunter22"}',
        "Authorization: Bearer hunter22hunter22",
        "https://example.com/?token=hunter22&page=2",
        "password: hunter22",
        "xoxb-hunter22-1234",
        "SECRET_KEY=hunter22 DB_PASS=hunter22 passphrase=hunter22 AccountKey=hunter22==;",
        '{"secret_key": "hunter22"}',
        r'body="{\"password\":\"hunter22\"}"',
        r'{"password": "a\"hunter22"}',
        '{"password"=>"hunter22"}',
        "password=b'hunter22'",
        "Cookie: theme=dark; sid=hunter22",
        "{'Set-Cookie': 'sid=hunter22; Path=/'}",
        "GET /cart;jsessionid=hunter22",
        "Authorization: Token hunter22hunter22",
        "map[Accept:[*/*] X-Api-Key:[hunter22]]",
        "dial app:hunter22@tcp(db:3306)/shop",
        "GET /o?X-Amz-Signature=hunter22&key=hunter22",
        "<Password>hunter22</Password>",
        "Command 'migrate --password hunter22' failed",
        "sk_test_hunter22hunter22 whsec_hunter22hunter22",
    ],
)
def test_secrets_are_redacted_and_stay_so(text):
    assert "hunter22" not in redact(text)
    assert redact(redact(text)) == redact(text)


@pytest.mark.parametrize(
    "text",
    [
        *("invalid token: expired", "http://db:5432/a@b", "5xx > 2%", "bad cookie: too large"),
        *("cache miss key=cart-7", "bypass=true", "--password is required", "pass=2"),
    ],
)
def test_ordinary_words_are_not_redacted(text):
    assert redact(text) == text


@pytest.mark.parametrize("value", ["2026-01-05T10:00:00+01:00", "2026-01-05 09:00", 1767603600])
def test_instants_are_utc(value):
    assert parse_instant(value) == datetime(2026, 1, 5, 9, tzinfo=UTC)


@pytest.mark.parametrize("value", ["soon", True, float("nan"), 10**20, None])
def test_what_is_no_time_is_refused(value):
    with pytest.raises(ValueError, match="not a time"):
        parse_instant(value)
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(value)


def test_a_rotation_keeps_its_local_time_over_a_clock_change():
    turn = RotationTurn(
        index=0, of=2, seconds=timedelta(weeks=1).total_seconds(), timezone="Europe/Lisbon"
    )
    shift = Shift(person="one", team="risk", start="2026-03-23T09:00Z", turn=turn)
    assert shift.covers(parse_instant("2026-03-30T07:59Z"))
    assert not shift.covers(parse_instant("2026-03-30T08:00Z"))
    assert shift.covers(parse_instant("2026-04-06T08:00Z"))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("abcdefg"), st.sampled_from("abcdefg"))))
def test_reach_in_one_pass_agrees_with_a_walk_from_each(pairs):
    topology = Topology("abcdefg", [Dependency(caller=a, callee=b) for a, b in pairs])
    masks = topology.reached_by("abc")
    for bit, name in enumerate("abc"):
        assert {s for s, mask in masks.items() if mask >> bit & 1} == set(topology.below(name))


def test_a_secret_that_holds_another_is_hidden_whole():
    assert hide("got abc-hunter22-xyz", ["hunter22", "", "abc-hunter22-xyz"]) == "got [redacted]"


def test_no_half_of_a_secret_is_left_where_a_line_is_cut():
    assert "hun" not in one_line("said" + " " * 4990 + "hunter22hunter22", 80, ["hunter22hunter22"])
