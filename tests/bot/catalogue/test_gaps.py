from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest

from bot.app.bootstrap import open_bot
from bot.catalogue.gaps import find_gaps
from bot.catalogue.imports import replace_sources
from bot.settings import Settings
from demo.slack.stage import SlackStage
from graph.records.facts import Facts, Source
from graph.records.people import Account, Ownership, Person, RotationTurn, Shift, Team
from graph.records.services import Service, Target

NOW = datetime(2026, 3, 2, 9, tzinfo=UTC)


def day(number):
    return NOW + timedelta(days=number)


def owns(team, service):
    return Ownership(team=team, target=Target(kind="service", name=service))


@pytest.fixture
def gaps(data_folder):
    async def gaps(*shifts, services=(), others=(), unread=()):
        facts = Facts(
            source=Source(kind="catalogue", places=("catalogue.yaml",)),
            services=(Service(name="fraud"), *services),
            people=(Person(id="ann"), Person(id="bob")),
            accounts=(
                Account(platform="slack", id="U1", person="ann"),
                Account(platform="discord", id="2", person="bob"),
            ),
            teams=(Team(name="risk", unread_levels=unread), Team(name="owns-nothing")),
            owners=(owns("risk", "fraud"),),
            shifts=tuple(Shift(**{"team": "risk", "person": "ann", **shift}) for shift in shifts),
        )
        settings = Settings(data=data_folder, tenant=uuid4().hex)
        async with open_bot(settings, {"SLACK_BOT_TOKEN": "x"}, clock=lambda: NOW) as bot:
            await replace_sources(bot.store, [facts, *others], NOW)
            return [gap.text for gap in await find_gaps(bot, bot.fixes.platforms)]

    return gaps


async def test_a_hole_is_a_time_that_no_level_covers(gaps):
    around = ({"end": day(2)}, {"start": day(2) + timedelta(minutes=20)})
    assert await gaps(*around) == [
        "Team risk has nobody on call from Wed 4 Mar 09:00 UTC for 20 min"
    ]
    assert await gaps({"end": day(2)}, {"start": day(3), "end": day(5)}) == [
        "Team risk has nobody on call from Wed 4 Mar 09:00 UTC for 24 h"
        " and from Sat 7 Mar 09:00 UTC onwards"
    ]
    assert await gaps(*around, {"level": 2}) == []
    assert await gaps({"end": day(2)}, {"start": day(2), "end": day(20)}) == []
    assert await gaps({"end": day(-1)}) == ["Team risk has nobody on call in the next 14 days"]
    assert await gaps(unread=(1,)) == ["Team risk's rota could not be read at level 1"]


async def test_whoever_comes_on_call_needs_an_account_where_the_bot_is(gaps):
    turns = [
        {"person": person, "start": day(-1), "turn": RotationTurn(index=n, of=2, seconds=7 * 86400)}
        for n, person in enumerate(("ann", "bob"))
    ]
    assert await gaps(*turns) == ["On call for team risk with no Slack account: bob"]


async def test_missing_and_untrusted_owners_are_named(gaps):
    services = (Service(name="cart"), Service(name="ads"), Service(name="bank", kind="external"))
    codeowners = Facts(
        source=Source(kind="codeowners", places=("CODEOWNERS",)), owners=(owns("risk", "cart"),)
    )
    assert await gaps({}, services=services, others=[codeowners]) == [
        "No owner: ads",
        "Team risk cannot approve fixes for what only codeowners says it owns: cart",
    ]


async def test_an_alert_that_matches_no_service_is_a_gap_until_an_alias_closes_it(world):
    await world.open(SlackStage())
    await world.fire("scorer", name="SlowScoring")
    assert [
        g.names for g in await find_gaps(world.bot, world.bot.fixes.platforms) if g.kind == "alerts"
    ] == [("SlowScoring",)]
    await world.reimport(lambda catalogue: catalogue["services"][0].update(aliases=["scorer"]))
    assert [
        gap for gap in await find_gaps(world.bot, world.bot.fixes.platforms) if gap.kind == "alerts"
    ] == []
