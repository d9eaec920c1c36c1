from dataclasses import replace
from datetime import timedelta

from demo.slack.stage import SlackStage


async def test_invitations_follow_shifts_and_handovers_within_one_minute(world, team):
    await world.open(SlackStage())
    now = minute = world.clock().replace(second=0, microsecond=0)
    fixes = replace(world.bot.fixes, clock=lambda: now)

    async def invitees():
        return await fixes.invitees(["fraud-check", "unknown"], "INC-1")

    await team.edit("teams", "risk", oncall=["risk-2"])
    assert await invitees() == ["risk-2"]
    await world.chat.command("risk-2", f"oncall handover {world.chat.at('risk-3')} 2m")
    assert await invitees() == ["risk-3"]
    now = minute + timedelta(minutes=10)
    assert await invitees() == ["risk-2"]

    start = (now + timedelta(seconds=30, hours=-1)).strftime("%Y-%m-%d %H:%M:%S")
    turns = {"people": ["risk-1", "risk-2"], "start": start, "every": "1h", "timezone": "UTC"}
    await team.edit("teams", "risk", oncall=[{"rotation": turns}])
    assert await invitees() == ["risk-1"]
    now += timedelta(seconds=31)
    assert await invitees() == ["risk-2"]
