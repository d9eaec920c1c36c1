"""A simcord world that outlives the bots that connect to it."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from typing import Self

import discord
import simcord


class Simulation:
    """simcord always needs a client, so an idle one stands in while no bot is connected.

    It waits only for tasks that its events started, so the bot's worker and servers can idle.
    """

    def __init__(self) -> None:
        self.env = simcord.Env(_idle(), settle_timeout=15)
        self.turn = asyncio.Lock()
        """simcord does one thing at a time."""
        self._swaps: asyncio.Queue[tuple[discord.Client, asyncio.Event]] = asyncio.Queue()
        self._started = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._keeper = asyncio.create_task(self._keep())
        await self._until(self._started)
        return self

    async def __aexit__(self, *error: object) -> None:
        self._keeper.cancel()
        with suppress(asyncio.CancelledError):
            await self._keeper

    async def gateway(self, client: discord.Client, token: str) -> None:
        """In place of `Client.start`."""
        try:
            await self._swap(client)
            await asyncio.Event().wait()
        finally:
            if not self._keeper.done():
                await self._swap(_idle())

    async def _swap(self, client: discord.Client) -> None:
        done = asyncio.Event()
        self._swaps.put_nowait((client, done))
        await self._until(done)

    async def _until(self, event: asyncio.Event) -> None:
        waiting = asyncio.create_task(event.wait())
        try:
            await asyncio.wait([waiting, self._keeper], return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiting.cancel()
        if self._keeper.done():
            self._keeper.result()

    async def _keep(self) -> None:
        """simcord must start, change clients and stop in one task."""
        await self.env.start()
        try:
            # Its clock begins on a fixed day, and the bot looks for its posts by their time.
            await self.env.advance_time(
                max((datetime.now(UTC) - self.env.now()).total_seconds(), 0)
            )
            self._started.set()
            while True:
                client, done = await self._swaps.get()
                async with self.turn:
                    await self.env.restart_bot(client)
                done.set()
        finally:
            await self.env.shutdown()


def _idle() -> discord.Client:
    discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
    return discord.Client(intents=discord.Intents(guilds=True))
