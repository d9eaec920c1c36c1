"""Keeping a connection to Discord up, with the slash command declared in the bot's server."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import discord
import structlog

from bot.cards.chat import ChatDown, ChatRefused
from bot.commands.conversation import Desk
from bot.doors.discord.api import BAD_TOKEN, Api
from bot.doors.discord.chat import DiscordChat
from bot.doors.discord.listeners import Listeners
from bot.doors.discord.slash import declaration

log = structlog.get_logger()

type Gateway = Callable[[discord.Client, str], Awaitable[None]]
"""Logs a client in with a token, and feeds it events until the connection is lost for good."""

_LONGEST_PAUSE = 30
_STEADY_SECONDS = 60


class DiscordDoor:
    """`pace` scales the pauses between calls and between tries; 0 is for tests."""

    def __init__(
        self,
        *,
        token: str,
        guild: str | None,
        command: str,
        main_channel: str,
        role: str | None = None,
        pace: float = 1.0,
        gateway: Gateway = discord.Client.start,
    ) -> None:
        self._token = token
        self._command = command.removeprefix("/")
        self._pace = pace
        self._gateway = gateway
        self._api = Api(guild, role)
        self._serving: Listeners | None = None
        self.chat = DiscordChat(
            self._api, self._command, main_channel, pace, lambda: self.connected
        )

    @property
    def connected(self) -> bool:
        return self._serving is not None and self._serving.up

    async def run(self, desk: Desk) -> None:
        """Serve Discord until cancelled, connecting again whenever that is needed."""
        pause = 1.0
        while True:
            began = time.monotonic()
            try:
                await self._listen(desk)
                log.info("The connection to Discord ended; connecting again")
            except Exception as error:
                if isinstance(error, discord.LoginFailure) or getattr(error, "code", 0) == 4004:
                    log.error("Discord will not let the bot connect", fix=BAD_TOKEN)
                else:
                    # Only the kind: the text of an HTTP error can hold the request's headers.
                    log.warning("Discord is unreachable; trying again", error=type(error).__name__)
            if time.monotonic() - began > _STEADY_SECONDS:
                pause = 1
            await asyncio.sleep(max(pause * self._pace, 0.05))
            pause = min(pause * 2, _LONGEST_PAUSE)

    async def _listen(self, desk: Desk) -> None:
        # A client that has closed cannot be used again.
        client = self._api.current = Listeners(self._api, desk)
        declaring = asyncio.create_task(self._keep_declared(client, desk))
        try:
            await self._gateway(client, self._token)
        finally:
            declaring.cancel()
            self._serving = None
            try:
                await asyncio.gather(declaring, client.finish(), return_exceptions=True)
            finally:
                self._api.current = None
                with suppress(TimeoutError):
                    await asyncio.wait_for(client.close(), 2)

    async def _keep_declared(self, client: Listeners, desk: Desk) -> None:
        """A command declared in one server is there at once, and in no other."""
        commands: Any = [declaration(self._command, desk.usages)]
        await client.guilds_changed.wait()
        while True:
            client.guilds_changed.clear()
            retry = None
            try:
                home = self._api.home
                async with self._api.calling():
                    application = client.application_id or 0
                    await client.http.bulk_upsert_guild_commands(application, home.id, commands)
                self._serving = client
                log.info("Connected to Discord", server=home.name)
                try:
                    self._api.required_role()
                except ChatRefused as error:  # Cards must still go out.
                    log.error("Nobody can use the bot on Discord", fix=str(error))
            except (ChatDown, ChatRefused) as error:
                self._serving, retry = None, max(_LONGEST_PAUSE * self._pace, 0.05)
                log.error("The bot cannot set up its Discord command", fix=str(error))
            with suppress(TimeoutError):
                await asyncio.wait_for(client.guilds_changed.wait(), retry)
