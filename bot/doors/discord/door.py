"""Keeping a connection to Discord up, with the slash command declared in the bot's server."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import discord
import structlog

from bot.cards.chat import ChatDown, ChatRefused
from bot.commands.conversation import Desk
from bot.commands.sharing import SharedConnection
from bot.doors.discord.api import BAD_TOKEN, Api
from bot.doors.discord.chat import DiscordChat
from bot.doors.discord.listeners import Listeners
from bot.doors.discord.routing import Router
from bot.doors.discord.slash import declaration, rewording

log = structlog.get_logger()

type Gateway = Callable[[discord.Client, str], Awaitable[None]]
"""Logs a client in with a token, and feeds it events until the connection is lost for good."""

_LONGEST_PAUSE = 30
_STEADY_SECONDS = 60


class DiscordDoor:
    """`pace` scales the pauses between calls and between tries; 0 is for tests.

    A tenant whose `guild` is on the allow-list is given `shared`, the same for all of one bot.
    """

    def __init__(
        self,
        *,
        token: str,
        guild: str | None,
        command: str,
        main_channel: str,
        role: str | None = None,
        pace: float = 1.0,
        gateway: Gateway | None = None,
        shared: SharedConnection[Listeners] | None = None,
    ) -> None:
        self._token = token
        self._command = command.removeprefix("/")
        self._pace = pace
        self._gateway = gateway or discord.Client.start
        self._api = Api(guild, role, listed=shared is not None)
        self._shared = shared or SharedConnection()
        self._shared.add_door()
        self._declared: discord.Client | None = None
        self.chat = DiscordChat(
            self._api, self._command, main_channel, pace, lambda: self.connected
        )

    @property
    def connected(self) -> bool:
        client = self._api.current
        return isinstance(client, Router) and client is self._declared and client.up

    async def run(self, desk: Desk) -> None:
        """Serve Discord until cancelled, connecting again whenever that is needed."""
        own = Listeners(self._api, desk)
        self._api.reword = rewording(self._command, desk.usages)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_declared(own.guilds_changed, desk))
            await self._shared.serve(own, self._keep_up)

    async def _keep_up(self, tenants: Sequence[Listeners]) -> None:
        pause = 1.0
        while True:
            began = time.monotonic()
            try:
                await self._listen(tenants)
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

    async def _listen(self, tenants: Sequence[Listeners]) -> None:
        # A client that has closed cannot be used again.
        client = Router(tenants)
        for tenant in tenants:
            tenant.api.current = client
        try:
            await self._gateway(client, self._token)
        finally:
            client.up = False
            try:
                await client.finish()
            finally:
                for tenant in tenants:
                    tenant.api.current = None
                with suppress(TimeoutError):
                    await asyncio.wait_for(client.close(), 2)

    async def _keep_declared(self, guilds_changed: asyncio.Event, desk: Desk) -> None:
        """A command declared in one server is there at once, and in no other."""
        commands: Any = [declaration(self._command, desk.usages)]
        retry = None
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(guilds_changed.wait(), retry)
            guilds_changed.clear()
            retry = None
            if not (client := self._api.current) or not client.is_ready():
                continue  # The next connection says when it is ready.
            try:
                home = self._api.home
                async with self._api.calling():
                    application = client.application_id or 0
                    await client.http.bulk_upsert_guild_commands(application, home.id, commands)
                self._declared = client
                log.info("Connected to Discord", server=home.name)
                try:
                    self._api.required_role()
                except ChatRefused as error:  # Cards must still go out.
                    log.error("Nobody can use the bot on Discord", fix=str(error))
            except Exception as error:  # A client that closes under a call can raise anything.
                self._declared, retry = None, max(_LONGEST_PAUSE * self._pace, 0.05)
                told = isinstance(error, ChatDown | ChatRefused)
                fix = str(error) if told else type(error).__name__
                log.error("The bot cannot set up its Discord command", fix=fix)
