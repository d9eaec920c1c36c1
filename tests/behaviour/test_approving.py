"""One pass through each flow. The rules themselves are tested in tests/playbooks."""

from demo.discord.stage import DiscordStage
from demo.slack.stage import SlackStage


async def test_only_the_person_holding_the_shift_approves(world, stage, say, heard):
    await world.open(stage)
    await world.flag_incident()

    assert "Team risk owns the first suspect, fraud-check" in heard("team-risk")
    assert "turn fraud_model_v2 off" in heard("@risk-1")
    assert "Risk One" in (await stage.click("payments-1", world.card(), "Approve")).text
    assert "Waiting for you in INC-1" in (await say("risk-1", "whoami")).text

    await say("risk-1", f"oncall handover {stage.at('risk-3')} 2 hours")
    assert "Only @Risk Three" in world.card().text and "for 2 h" in heard("@risk-3")
    assert "members_may_take" in (await say("risk-2", "take")).text

    assert "Only Platform One" in (await say("risk-3", "freeze")).text
    await say("platform-1", "freeze 1h the sale is on")
    assert "frozen" in (await stage.click("risk-3", world.card(), "Approve")).text
    await say("platform-1", "unfreeze")
    assert world.shop.executions == []

    await stage.click("risk-3", world.card(), "Approve")
    await world.settle()
    assert [action.verb for action in world.shop.executions] == ["set-flag"]
    assert "approved by Risk Three" in world.card().text


async def test_an_expired_fix_is_offered_afresh_and_a_rejected_one_is_not(world, stage, say):
    await world.open(stage)
    await world.flag_incident()
    stale = await say("risk-1", "status")

    await world.advance(hours=1)
    late = await stage.click("risk-1", stale, "Approve")
    assert "expired" in late.text
    await stage.click("risk-1", late, "Propose it again")
    await world.settle()

    form = await stage.click("risk-1", world.card(), "Reject")
    await stage.submit("risk-1", form, {"reason": "the old model is gone"})
    await say("risk-1", "recheck")
    assert "the old model is gone" in world.card().text
    assert "Proposed: turn fraud_model_v2 off" not in world.card().text

    await say("risk-3", "fix restart payment")
    assert "Proposed by Risk Three: restart payment" in world.card().text
    assert world.shop.executions == []


async def test_a_click_on_either_platform_updates_both(world, heard):
    slack, discord = SlackStage(), DiscordStage()
    await world.open(slack, discord)
    await world.flag_incident()

    await slack.command("risk-2", "ack")
    await discord.click("risk-1", world.card(stage=discord), "Approve")
    await world.settle()

    for stage in (slack, discord):
        card = world.card(stage=stage)
        assert "approved by Risk One" in card.text and "Approve" not in card.buttons
        assert "Risk Two is on it" in heard(card, stage)
    assert len(world.shop.executions) == 1

    await world.clear()
    await slack.click("risk-1", world.card(stage=slack), "Resolve")
    await world.settle()
    assert "Resolved by Risk One" in world.card(stage=discord).text
