"""What a person is told before approving a fix, and what is kept of their word afterwards."""

import sys

import pytest

from demo.slack.stage import SlackStage
from graph.queries import memory


async def worked(world):
    await world.settle()
    found = await memory.by_text(world.store, "frontend", 5)
    remembered = [fix.summary for kept in found for fix in kept.worked]
    linked = await world.store.read("MATCH (:Incident)-[:RESOLVED_BY]->(p) RETURN p.summary")
    assert [summary for [summary] in linked] == remembered
    return remembered


async def test_requested_fixes_are_named_warned_of_and_claim_no_dry_run(world, say):
    nothing = [sys.executable, "-IS", "-c", "print(1)"]
    route = {"type": "command", "state": nothing, "commands": {"restart": nothing}}
    executors = {"shop": {"services": ["none"]}, "own": route}
    await world.open(SlackStage(), actions={"executors": executors})

    def make_a_queue(catalogue):
        next(s for s in catalogue["services"] if s["name"] == "notify")["kind"] = "queue"

    await world.reimport(make_a_queue)
    await world.fire("frontend")
    await say("fix restart notify")
    text = world.card().text
    assert "notify is a queue: restarting it can lose data." in text
    assert "not tried out first" in text and "Dry run passed" not in text

    await say("fix restart payment")
    assert world.card().text.count("can lose data") == 1
    assert {"Approve: restart notify", "Reject: restart payment"} <= set(world.card().buttons)
    assert "Approve" not in world.card().buttons


async def test_free_text_confirms_no_service_by_its_first_word(world, say):
    async def cause():
        incident = (await world.state()).incident
        return incident.cause, incident.cause_note

    await world.open(SlackStage())
    await world.fire("frontend")
    words = "notify was fine, the real problem was the mail provider"
    asked = await world.chat.command("risk-1", f"resolve {words}", "incidents")
    assert await cause() == (None, words)

    await world.chat.click("risk-1", asked, "The cause was notify")
    assert await cause() == ("notify", words)
    await say("cause INC-1 the mail provider")
    assert await cause() == (None, "the mail provider")
    await say("cause INC-1 payment: a bad retry loop")
    assert await cause() == ("payment", "a bad retry loop")


async def test_only_a_fix_for_the_confirmed_cause_worked_and_a_person_can_correct_it(
    world, say, fixed
):
    flag = "turn fraud_model_v2 off"
    await world.open(SlackStage())
    await fixed()
    asked = await world.chat.command("risk-1", "resolve INC-1 catalog", "incidents")
    assert "Which fix cured it?" in asked.text
    assert await worked(world) == []
    assert "The fix that worked" not in await say("postmortem INC-1")

    await world.chat.click("risk-1", asked, flag)
    assert await worked(world) == [flag]
    await say("cause INC-1 notify")
    assert await worked(world) == []
    await say("cause INC-1 fraud-check")
    assert await worked(world) == [flag]

    form = await world.chat.command("risk-1", "cause INC-1", "incidents")
    await world.chat.submit("risk-1", form, {"suspect": "fraud-check", "fix": "None"})
    assert await worked(world) == []


@pytest.mark.parametrize(("mechanism", "kept"), [("bad_change", []), ("contention", ["restart"])])
async def test_a_restart_of_the_cause_worked_only_if_it_treats_the_fault(
    world, say, mechanism, kept
):
    await world.open(SlackStage())
    await world.fire("frontend", "payment")
    await say("fix restart payment")
    await world.store.write(
        """MATCH (p:Proposal) SET p.state = 'recovered', p.mechanism = $mechanism,
           p.applied_at = $now, p.ended_at = $now""",
        mechanism=mechanism,
        now=world.clock(),
    )
    await say("resolve INC-1 payment")
    assert [summary.split()[0] for summary in await worked(world)] == kept
