import asyncio

import pytest

from bot.app.server import in_background
from bot.cards.card import say
from bot.chat.requests import CommandReply
from bot.commands.router import CommandRouter
from bot.settings import Settings
from demo.discord.stage import DiscordStage


class RecordingDesk:
    usages = CommandRouter.usages

    def __init__(self):
        self.calls = []
        self.reply = CommandReply(say("Done."))
        self.catch_up = None
        self.delay = 0

    async def command(self, request, text):
        return await self._answer("command", request, text)

    async def press(self, request, action, value, answers=None):
        return await self._answer("press", request, action, value, answers)

    async def mention(self, request, text):
        self.calls.append(("mention", request, text))

    async def joined(self, request, *, bot=False):
        self.calls.append(("joined", request))
        return self.catch_up

    async def listens(self, platform, place, message):
        return False

    async def unsaid(self, platform, message):
        pass

    async def deleted(self, platform, message):
        self.calls.append(("deleted", platform, message))

    async def suggest(self, argument, typed):
        return [f"{argument}={typed}", "x" * 101]

    async def _answer(self, *call):
        self.calls.append(call)
        if self.delay:
            await asyncio.sleep(self.delay)
        return self.reply


@pytest.fixture
def desk():
    return RecordingDesk()


@pytest.fixture
async def stage():
    async with DiscordStage() as stage:
        for name in ("ana", "ben"):
            await stage.add_person(name, name.title(), "")
        yield stage


@pytest.fixture
async def chat(stage, desk):
    door = stage.adapter(Settings())
    running = asyncio.create_task(door.run(desk))
    await stage.ready()
    yield door.chat
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)


@pytest.fixture
def serving(stage, desk):
    return lambda **settings: in_background(stage.adapter(Settings(**settings)).run(desk))
