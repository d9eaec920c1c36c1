from datetime import UTC, datetime, timedelta

import pytest

from graph.records.people import Account, Actor, Ownership, Shift, Team
from graph.records.proposals import AuthorityFacts, Freeze, Handover, Rota
from graph.records.services import Target
from playbooks.approval import Authority, is_frozen, may_be_taken

NOW = datetime(2026, 3, 2, 3, tzinfo=UTC)
LATER = NOW + timedelta(hours=1)
FLAG = Target(kind="flag", name="model")
EVERYONE = ["risk-1", "risk-2", "risk-3", "platform-1", "platform-2", "stranger"]


def account(person, id=None, source="catalogue", platform="slack"):
    return Account(platform=platform, id=id or f"U-{person}", person=person, source=source)


def shift(person, level=1, source="catalogue", **when):
    return Shift(person=person, team=person.split("-")[0], level=level, source=source, **when)


def rota(name, shifts=None, accounts=None, covers=(), **team):
    members = tuple(f"{name}-{n}" for n in (1, 2, 3))
    return Rota(
        team=Team(name=name, members=members, **team),
        shifts=[shift(members[0]), shift(members[1], 2)] if shifts is None else shifts,
        accounts=accounts or [account(person) for person in members],
        covers=covers,
    )


def authority(owners=(("risk", "catalogue"),), trusted=("catalogue",), **risk):
    standing = AuthorityFacts(
        epoch=1,
        owners=[Ownership(team=team, target=FLAG, source=source) for team, source in owners],
        rota=rota("risk", escalates_to="platform", **risk),
        escalation=rota("platform"),
    )
    return Authority(standing, FLAG, "INC-1", NOW, frozenset(trusted), frozenset({"slack"}))


def accepted(found, minutes=0, **actor):
    """Whose click counts."""
    return [
        person
        for person in EVERYONE
        if found.path_for(
            Actor(**{"platform": "slack", "id": f"U-{person}", **actor}), timedelta(minutes=minutes)
        )
    ]


def handover(giver, person, until=LATER):
    return Handover(kind="handover", team="risk", giver=giver, person=person, until=until)


@pytest.mark.parametrize(
    "actor", [{"guest": True}, {"outsider": True}, {"bot": True}, {"platform": "discord"}]
)
def test_the_on_call_persons_id_is_not_enough(actor):
    assert accepted(authority()) == ["risk-1"]
    assert accepted(authority(), 60, **actor) == []


@pytest.mark.parametrize(
    ("owners", "why"),
    [
        ((), "has no owner"),
        ((("risk", "catalogue"), ("payments", "catalogue")), "both claim"),
        ((("risk", "codeowners"),), "trusted_sources"),
    ],
)
def test_without_one_trusted_owner_nobody_decides_or_takes(owners, why):
    found = authority(owners, members_may_take=True)

    assert why in found.ownerless
    assert accepted(found, 60) == []
    assert not may_be_taken(found, timedelta(hours=1))


def test_the_settings_can_trust_another_source():
    found = authority((("risk", "codeowners"),), trusted=("catalogue", "codeowners"))
    assert accepted(found) == ["risk-1"]


@pytest.mark.parametrize(
    "flaw",
    [
        {"accounts": [account("risk-1"), account("risk-3", "U-risk-1"), account("risk-2")]},
        {"accounts": [account("risk-1", source="compose"), account("risk-2")]},
        {"accounts": [account("risk-1", platform="github"), account("risk-2")]},
        {"shifts": [shift("risk-1", source="compose"), shift("risk-2", 2)]},
        {"shifts": [shift("risk-1", end=NOW), shift("risk-2", 2)]},
        {"shifts": [shift("risk-1", start=LATER), shift("risk-2", 2)]},
    ],
    ids=["ambiguous", "untrusted account", "unreachable", "untrusted shift", "ended", "not begun"],
)
def test_a_level_with_nobody_who_counts_is_passed_over_at_once(flaw):
    assert accepted(authority(**flaw)) == ["risk-2"]


def test_each_level_joins_after_five_minutes_and_escalation_only_if_allowed():
    assert accepted(authority(), 4.99) == ["risk-1"]
    assert accepted(authority(), 5) == accepted(authority(), 600) == ["risk-1", "risk-2"]
    allowing = authority(escalation_may_approve=True)
    assert accepted(allowing, 9.99) == ["risk-1", "risk-2"]
    assert accepted(allowing, 600) == ["risk-1", "risk-2", "platform-1"]


@pytest.mark.parametrize(
    ("covers", "decider"),
    [
        ([handover("risk-1", "risk-3")], "risk-3"),
        ([handover("risk-1", "risk-3"), handover("risk-3", "risk-2")], "risk-3"),
        ([handover("risk-1", "risk-3", until=NOW)], "risk-1"),
        ([handover("risk-1", "platform-1")], "risk-1"),
        ([handover("risk-3", "risk-2")], "risk-1"),
    ],
    ids=["handed", "handed on", "expired", "not a member", "giver off duty"],
)
def test_a_handover_lends_one_shift_to_one_member(covers, decider):
    assert accepted(authority(covers=covers)) == [decider]


@pytest.mark.parametrize(
    ("change", "allowed", "counts"),
    [
        ({}, True, True),
        ({}, False, False),
        ({"incident": "INC-2"}, True, False),
        ({"until": NOW}, True, False),
        ({"person": "platform-2"}, True, False),
    ],
)
def test_a_take_is_for_one_member_one_incident_and_a_time(change, allowed, counts):
    cover = {"kind": "take", "team": "risk", "person": "risk-3", "incident": "INC-1"}
    found = authority(
        covers=[Handover(**cover | {"until": LATER} | change)], members_may_take=allowed
    )
    assert accepted(found) == ["risk-1", "risk-3"][: 1 + counts]


@pytest.mark.parametrize(
    ("risk", "minutes", "may"),
    [
        ({"shifts": []}, 0, True),
        ({"shifts": [], "members_may_take": False}, 60, False),
        ({"shifts": [], "unread_levels": (1,)}, 60, False),
        ({"shifts": [shift("risk-2", 2)], "unread_levels": (1,)}, 60, False),
        ({"shifts": [shift("risk-1", source="compose")]}, 0, False),
        ({}, 9.99, False),
        ({}, 10, True),
    ],
)
def test_a_shift_is_taken_only_when_known_empty_or_unanswered(risk, minutes, may):
    found = authority(**{"members_may_take": True, **risk})
    assert may_be_taken(found, timedelta(minutes=minutes)) is may


def test_a_freeze_spares_named_playbooks_and_runs_out():
    freeze = Freeze(by="platform-1", until=LATER, exempt=("rollback",))
    assert is_frozen(freeze, {"restart"}, NOW)
    assert not is_frozen(freeze, {"rollback"}, NOW)
    assert not is_frozen(freeze, {"restart"}, LATER)
