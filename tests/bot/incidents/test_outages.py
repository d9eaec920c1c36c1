"""Which alerts get an incident of their own, and which are collected."""

from datetime import timedelta

import pytest

from bot.incidents.grouping import MOST_MINOR
from demo.slack.stage import SlackStage
from graph.queries import incidents
from graph.records.signals import tally
from tests.bot.incidents.test_pager import with_keys
from tests.bot.incidents.test_senders import pagerduty
from tests.rota_servers import rota_server
from tests.world import alert

UNITS = [f"unit-{n}" for n in range(80)]
VICTIMS = ("frontend", "checkout", "payment", "fraud-check")


async def opened(world):
    return (await incidents.load_states(world.store, ["open"]))[::-1]


@pytest.fixture
async def fleet(world):
    await world.open()
    await world.reimport(lambda file: file["services"].extend({"name": name} for name in UNITS))


async def test_unconnected_warnings_become_one_incident_behind_a_critical_alert(world, fleet):
    sent = [alert(name, at=world.clock(), severity="warning") for name in UNITS[:70]]
    await world.post("/hooks/alerts", {"alerts": [*sent, alert("payment", at=world.clock())]})
    await world.fire(*UNITS[70:], severity="warning")

    critical, *few, storm = await opened(world)
    assert critical.services == ["payment"]
    assert [tally(one.alerts) for one in few] == [1] * MOST_MINOR
    assert storm.incident.title == f"Storm of warnings on {80 - MOST_MINOR} services"

    await world.fire(storm.services[0], name="Down")
    assert [one.name for one in (await opened(world))[-1].alerts] == ["Down"]

    await world.advance(minutes=11)
    await world.fire("notify", severity="warning")
    assert (await opened(world))[-1].services == ["notify"]


async def test_a_warning_that_turns_critical_leaves_the_storm(world, fleet):
    await world.fire(*UNITS[:6], severity="warning")
    await world.post("/hooks/alerts", {"name": "Slow", "service": "payment"})
    assert "payment" in (await opened(world))[-1].services

    await world.post("/hooks/alerts", {"name": "Slow", "service": "payment", "severity": "P1"})
    *_, storm, own = await opened(world)
    assert storm.incident.storm and "payment" not in storm.services
    assert (own.services, own.incident.severity) == (["payment"], 2)


@pytest.mark.parametrize("minutes", [3, 31])
async def test_an_outage_after_a_recovery_is_a_new_incident(world, fixed, minutes):
    await world.open()
    await fixed()
    await world.advance(minutes=minutes)
    await world.fire("frontend", "catalog")

    assert (await world.state("INC-2")).services == ["catalog", "frontend"]
    assert not (await world.state()).firing


async def test_a_firing_after_a_person_resolves_pages_again(world, say):
    await world.open(SlackStage())
    await world.flag_incident()
    await world.clear()
    await say("resolve INC-1")
    await world.fire(*VICTIMS)

    assert not (await world.state()).is_open
    assert "Approve" in world.card("INC-2").buttons
    assert any(p.channel == "@risk-1" and "INC-2" in p.text for p in world.chat.posts())


async def test_the_bots_own_page_never_comes_back_as_an_alert(world):
    async with rota_server() as server:
        await with_keys(world, server)
        await world.flag_incident()
        [page] = server.events
        for title, accepted in ((page["payload"]["summary"], 0), ("INC-7: disk full", 1)):
            receipt = await world.post("/hooks/alerts", pagerduty(title, world.clock().isoformat()))
            assert receipt.json()["accepted"] == accepted


async def test_last_weeks_firing_sent_together_with_todays_is_another_outage(world):
    await world.open()
    sent = [alert("payment", at=world.clock() - timedelta(days=days)) for days in (7, 0)]
    await world.post("/hooks/alerts", {"alerts": sent})
    states = await incidents.load_states(world.store, ["open", "resolved"])
    assert [len(state.alerts) for state in states] == [1, 1]


async def test_each_environment_has_its_own_storm(world, fleet):
    for first in (0, 20):
        sent = [
            alert(name, at=world.clock(), severity="warning", env=("prod-eu", "prod-us")[n % 2])
            for n, name in enumerate(UNITS[first : first + 10])
        ]
        await world.post("/hooks/alerts", {"alerts": sent})
    storms = [state for state in await opened(world) if state.incident.storm]
    held = sorted(sorted({one.environment for one in state.alerts}) for state in storms)
    assert held == [["prod-eu"], ["prod-us"]]
