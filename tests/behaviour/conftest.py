"""Each test that takes `stage` runs on Slack and on Discord, through the unchanged doors."""

import pytest

from demo.discord.stage import DiscordStage
from demo.slack.stage import SlackStage


@pytest.fixture(params=[SlackStage, DiscordStage], ids=["slack", "discord"])
def stage(request):
    return request.param()


@pytest.fixture
def say(world):
    """Type a command, and wait for all that follows from it."""

    async def say(person, text, channel="incidents"):
        answer = await world.chat.command(person, text, channel)
        await world.settle()
        return answer

    return say


@pytest.fixture
def heard(world):
    """The texts in a channel or in a card's thread, one to a line."""

    def heard(where, stage=None):
        posts = (stage or world.chat).posts()
        if isinstance(where, str):
            return "\n".join(p.text for p in posts if p.channel == where and not p.thread)
        return "\n".join(p.text for p in posts if p.thread == where.id)

    return heard
