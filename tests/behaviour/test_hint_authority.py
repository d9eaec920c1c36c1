"""Naming a cause moves the ranking, and gives nobody the right to approve."""

from demo.slack.stage import SlackStage


async def test_a_hint_gives_no_authority_over_another_teams_fix(world, say):
    await world.open(stage := SlackStage())
    await world.flag_incident()
    room = world.card().channel

    await say("payments-1", "hint it is payment", room)
    assert not (await world.state()).proposals_in("proposed")
    await say("payments-1", "hint it is fraud-check", room)
    await say("payments-1", "fix restart fraud-check", room)
    waiting = (await world.state()).proposals_in("proposed")
    assert waiting and {fix.team for fix in waiting} == {"risk"}
    card = world.card()
    for label in (label for label in card.buttons if label.startswith("Approve")):
        assert "Nothing was changed" in (await stage.click("payments-1", card, label)).text
    await world.settle()
    assert not any(fix.decided_by or fix.approvals for fix in (await world.state()).proposals)
