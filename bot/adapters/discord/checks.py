"""What `doctor` asks of Discord, over a connection of its own that answers no events."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import discord

from bot.adapters.discord.adapter import Gateway
from bot.adapters.discord.api import (
    BAD_TOKEN,
    GRANT_INTENT,
    PERMISSIONS,
    DiscordApi,
    is_bad_token,
    permission_names,
)
from bot.adapters.discord.chat import DiscordChat
from bot.adapters.discord.transport import configure_http
from bot.chat.interactions import UNHEARD
from bot.chat.platform import ChatDown, ChatRefused
from bot.settings import Settings

_CONNECT_SECONDS = 20


class DiscordChecks:
    """Each check returns what it found, or raises ChatRefused or ChatDown with what to do."""

    def __init__(self, api: DiscordApi, settings: Settings) -> None:
        self._api = api
        self.chat = DiscordChat(api, settings.command, settings.discord.channel, 1, lambda: False)

    async def token(self) -> str:
        try:
            return f"The token works, in the server {self._api.home.name}."
        except ChatDown as down:  # The bot waits for a server, but only a person can give it one.
            raise ChatRefused(str(down)) from None

    async def permissions(self) -> str:
        self._api.required_role()
        held = self._api.home.me.guild_permissions
        if missing := [name for name in PERMISSIONS if not getattr(held, name)]:
            raise ChatRefused(f"Grant the bot's Discord role {permission_names(missing)}.")
        return f"The bot's role has all {len(PERMISSIONS)} permissions."

    async def messages(self) -> str:
        if not self._api.client.intents.message_content:
            raise ChatRefused(f"Discord withholds messages' words, {UNHEARD}. {GRANT_INTENT}")
        return "The bot may read what is said in incident channels."

    async def channel(self, name: str) -> None:
        """Check the bot's permissions in a channel, which can take away what the role has."""
        home = self._api.home
        if not (channel := home.get_channel(int(await self.chat.find_channel(name)))):
            raise ChatRefused(f"The Discord channel {name} has just been deleted.")
        held = channel.permissions_for(home.me)
        needs = [need for need in PERMISSIONS if need != "manage_channels"]
        if missing := [need for need in needs if not getattr(held, need)]:
            missing = missing if held.view_channel else ["view_channel"]
            raise ChatRefused(
                f"Grant the bot's Discord role {permission_names(missing)} in #{channel.name}."
            )


@asynccontextmanager
async def discord_checks(
    token: str, settings: Settings, gateway: Gateway = discord.Client.start
) -> AsyncIterator[DiscordChecks]:
    """Connect for the checks. Raises ChatRefused for a wrong token, and ChatDown."""
    discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
    api = DiscordApi(settings.discord.guild, settings.discord.role)
    async with AsyncExitStack() as stack:
        try:
            api.current = await stack.enter_async_context(_connected(token, gateway, content=True))
        except discord.PrivilegedIntentsRequired:
            api.current = await stack.enter_async_context(_connected(token, gateway, content=False))
        yield DiscordChecks(api, settings)


@asynccontextmanager
async def _connected(
    token: str, gateway: Gateway, *, content: bool
) -> AsyncIterator[discord.Client]:
    client = discord.Client(
        intents=discord.Intents(guilds=True, message_content=content),
        allowed_mentions=discord.AllowedMentions.none(),
    )
    configure_http(client.http)
    connection = asyncio.ensure_future(gateway(client, token))
    try:
        await _until_ready(client, connection)
        yield client
    finally:
        connection.cancel()
        await asyncio.gather(connection, return_exceptions=True)
        with suppress(TimeoutError):
            await asyncio.wait_for(client.close(), 2)


async def _until_ready(client: discord.Client, connection: asyncio.Future[None]) -> None:
    for _ in range(_CONNECT_SECONDS * 20):
        if client.is_ready():
            return
        if (await asyncio.wait([connection], timeout=0.05))[0]:
            error = connection.exception()
            if isinstance(error, discord.PrivilegedIntentsRequired):
                raise error
            if is_bad_token(error):
                raise ChatRefused(BAD_TOKEN)
            # Only the kind: the text of an HTTP error can hold the request's headers.
            raise ChatDown(f"Discord did not answer ({type(error).__name__})")
    raise ChatDown(f"Discord did not answer within {_CONNECT_SECONDS} s")
