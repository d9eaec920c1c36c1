import asyncio
import contextlib

import pytest

from bot.adapters.slack.adapter import SlackAdapter
from bot.cards.card import say
from bot.chat.requests import CommandReply
from demo.slack.server import SlackStandIn


class RecordingDesk:
    """Keeps what the door hands over, as (kind, request, ...), and gives one reply to it all."""

    usages = ()

    def __init__(self):
        self.heard = []
        self.reply = CommandReply(say("done"))
        self.free = asyncio.Event()
        self.free.set()

    async def _hear(self, *what):
        self.heard.append(what)
        await self.free.wait()
        return self.reply

    async def command(self, request, text):
        return await self._hear("command", request, text)

    async def press(self, request, action, value, answers=None):
        return await self._hear("press", request, action, value, answers)

    async def mention(self, request, text):
        await self._hear("mention", request, text)

    async def joined(self, request, *, bot=False):
        return await self._hear("joined", request, bot)

    async def listens(self, platform, place, message):
        return False

    async def unsaid(self, platform, message):
        pass

    async def deleted(self, platform, message):
        await self._hear("deleted", platform, message)


@pytest.fixture
async def slack():
    async with SlackStandIn() as slack:
        yield slack


@pytest.fixture
def desk():
    return RecordingDesk()


@pytest.fixture
def ana(slack):
    return slack.add_user("U01ANA", "Ana", "ana@example.com")


@pytest.fixture
def make_door(slack):
    def make(**changes):
        settings = {name: getattr(slack, name) for name in ("bot_token", "app_token", "api_url")}
        settings |= {"command": "incident", "main_channel": "incidents", "pace": 0}
        return SlackAdapter(**settings | changes)

    return make


@pytest.fixture
def running(make_door, desk):
    @contextlib.asynccontextmanager
    async def run(**changes):
        door = make_door(**changes)
        task = asyncio.create_task(door.run(desk))
        try:
            yield door
        finally:
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task

    return run


@pytest.fixture
async def door(slack, running):
    async with running() as door:
        await slack.wait_for(lambda: door.chat.connected)
        yield door
