"""From one incident to the next one's card."""

from datetime import timedelta

import pytest

from demo.slack.stage import SlackStage
from graph.queries import investigations, memory
from tests.bot.cards.faults import NODE, incident_state


@pytest.fixture
def again(world):
    """A later incident. Returns its card's text."""

    async def again(*services, incident="INC-2", flipped=False, **details):
        await world.advance(hours=7)
        if flipped:
            await world.post(
                "/hooks/changes",
                {
                    "kind": "flag",
                    "flag": "fraud_model_v2",
                    "to": "on",
                    "at": world.clock().isoformat(),
                },
            )
        await world.fire(*services or ("frontend", "checkout", "payment", "fraud-check"), **details)
        return world.card(incident).text

    return again


async def deploy(world, service, version):
    body = {"kind": "deploy", "service": service, "version": version}
    await world.post("/hooks/changes", body | {"at": world.clock().isoformat()})


async def test_the_next_card_cites_the_cause_the_fix_and_the_lesson(world, say, fixed, again):
    await world.open(SlackStage())
    await fixed()
    await say("resolve INC-1 fraud-check")
    await say("lesson INC-1 Load-test models first")
    card = await again(flipped=True)
    assert "same cause as INC-1, fixed then by turning fraud_model_v2 off" in card
    assert "lesson: Load-test models first" in card
    assert "stale" not in card

    await say("reopen INC-1")
    assert await memory.by_text(world.store, "fraud", 5) == []


async def test_another_version_is_stale_and_a_failed_fix_is_a_warning(world, say, fixed, again):
    await world.open(SlackStage())
    await deploy(world, "fraud-check", "v1")
    await fixed("not_recovered")
    await say("resolve INC-1 fraud-check")
    await world.advance(minutes=1)
    await deploy(world, "fraud-check", "v2")
    card = await again(flipped=True)
    assert "same cause as INC-1 (stale: fraud-check ran v1 then, and v2 now)" in card
    assert "warning: turning fraud_model_v2 off did not help in INC-1" in card


async def test_another_symptom_is_a_hypothesis_and_an_unrun_fix_is_none(world, say, fixed, again):
    await world.open(SlackStage())
    await fixed("proposed")
    await say("resolve INC-1 fraud-check")
    card = await again(name="HighLatency", flipped=True)
    why = (await world.chat.command("risk-1", "why INC-2")).text
    assert "only a hypothesis: fraud-check also caused INC-1, with another symptom" in why
    assert "fixed then" not in card + why


async def test_a_fault_with_no_change_is_not_the_one_that_a_change_caused(world, say, fixed, again):
    await world.open(SlackStage())
    await fixed()
    await say("resolve INC-1 fraud-check")
    card = await again()
    why = (await world.chat.command("risk-1", "why INC-2")).text
    assert "only a hypothesis: fraud-check also caused INC-1, but that " in why
    assert "same cause" not in card + why


async def test_a_fix_that_is_judged_after_the_resolution_is_remembered(world, say, fixed, again):
    await world.open(SlackStage())
    await fixed("applied")
    await say("resolve INC-1 fraud-check")
    assert [m.worked for m in await memory.by_text(world.store, "fraud", 5)] == [()]
    await world.store.write("MATCH (p:Proposal) SET p.state = 'recovered'")
    assert "fixed then by turning fraud_model_v2 off" in await again()


async def test_a_guess_that_nobody_confirmed_is_not_remembered(world, say, fixed, again):
    await world.open(SlackStage())
    await fixed()
    await say("resolve INC-1")
    assert "INC-1" not in await again()


async def test_memory_breaks_a_tie_and_yields_to_evidence(world, say, again):
    def twins(catalogue):
        catalogue["services"] += [
            {"name": "gate", "depends_on": ["left", "right"]},
            *({"name": name} for name in ("left", "right")),
        ]

    await world.open(SlackStage())
    await world.reimport(twins)
    await world.fire("gate", "left", "right", at=world.clock())
    assert (await world.state()).suspects[0].service == "left"
    await world.clear()
    await say("resolve INC-1 right")
    await again("gate", "left", "right", at=world.clock() + timedelta(hours=7))
    assert (await world.state("INC-2")).suspects[0].service == "right"
    await world.clear()
    await say("resolve INC-2 right")

    await world.advance(hours=7)
    await deploy(world, "left", "v9")
    await world.fire("gate", "left", "right", at=world.clock())
    assert (await world.state("INC-3")).suspects[0].service == "left"


async def test_a_suspected_node_can_be_confirmed_as_the_cause(world, say):
    await world.open(SlackStage())
    await world.fire("payment")
    await investigations.save_investigation(
        world.store, "INC-1", incident_state(NODE).investigation, []
    )
    await say("resolve INC-1 worker-3: its disk filled")
    [kept] = await memory.by_cause(world.store, "worker-3", [], 5)
    assert (kept.cause.mechanism, kept.note) == ("node", "its disk filled")
