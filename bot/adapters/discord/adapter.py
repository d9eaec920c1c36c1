"""The connection to Discord, and the routing of each of its events to a tenant."""

import asyncio
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import discord
import structlog

from bot.adapters.discord.api import BAD_TOKEN, GRANT_INTENT, DiscordApi, is_bad_token
from bot.adapters.discord.chat import DiscordChat
from bot.adapters.discord.listeners import (
    DiscordListeners,
    answer_interaction,
    send_direct_message,
    unchecked,
)
from bot.adapters.discord.markup import CardButton, read_submission
from bot.adapters.discord.slash import declaration, hint_rewriter
from bot.adapters.discord.transport import configure_http
from bot.cards.card import say
from bot.chat.interactions import QUESTION_MEMORY, UNHEARD
from bot.chat.platform import ChatDown, ChatRefused
from bot.chat.requests import CommandReply, Commands, drain_events
from bot.chat.shared_apps import SharedConnection, split_tag
from graph.text import redact

log = structlog.get_logger()

_NOT_SERVED = "I only work for members of the servers that I am set up for."
_SEVERAL = "We share several servers, so I cannot tell which you mean. Ask me in that server."


type Gateway = Callable[[discord.Client, str], Awaitable[None]]
"""Logs a client in with a token, and feeds it events until the connection is lost for good."""

_LONGEST_PAUSE = 30
_STEADY_SECONDS = 60


class DiscordAdapter:
    """Connects one tenant to Discord.

    `pace` scales the pauses between calls and between tries; 0 is for tests. A tenant whose
    `guild` is on the allow-list is given `shared`, the same for all of one bot.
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
        shared: SharedConnection[DiscordListeners] | None = None,
    ) -> None:
        self._token = token
        self._command = command.removeprefix("/")
        self._pace = pace
        self._gateway = gateway or discord.Client.start
        self._api = DiscordApi(guild, role, listed=shared is not None)
        self._shared = shared or SharedConnection()
        self._shared.expect_adapter()
        self._declared: discord.Client | None = None
        self.chat = DiscordChat(
            self._api, self._command, main_channel, pace, lambda: self.connected
        )

    @property
    def connected(self) -> bool:
        client = self._api.current
        return isinstance(client, EventRouter) and client is self._declared and client.up

    async def run(self, commands: Commands) -> None:
        """Serve Discord until cancelled, connecting again whenever that is needed."""
        own = DiscordListeners(self._api, commands)
        self._api.reword = hint_rewriter(self._command, commands.usages)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._keep_declared(own.guilds_changed, commands))
                await self._shared.serve(own, self._keep_up)
        finally:
            await self.chat.close()

    async def _keep_up(self, tenants: Sequence[DiscordListeners]) -> None:
        pause = 1.0
        while True:
            began = time.monotonic()
            try:
                try:
                    await self._listen(tenants, content=True)
                except discord.PrivilegedIntentsRequired:
                    log.warning(f"Discord withholds messages' words, {UNHEARD}", fix=GRANT_INTENT)
                    await self._listen(tenants, content=False)
                log.info("The connection to Discord ended; connecting again")
            except Exception as error:
                if is_bad_token(error):
                    log.error("Discord will not let the bot connect", fix=BAD_TOKEN)
                else:
                    # Only the kind: the text of an HTTP error can hold the request's headers.
                    log.warning("Discord is unreachable; trying again", error=type(error).__name__)
            if time.monotonic() - began > _STEADY_SECONDS:
                pause = 1
            await asyncio.sleep(max(pause * self._pace, 0.05))
            pause = min(pause * 2, _LONGEST_PAUSE)

    async def _listen(self, tenants: Sequence[DiscordListeners], *, content: bool) -> None:
        # A client that has closed cannot be used again.
        client = EventRouter(tenants, content=content)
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

    async def _keep_declared(self, guilds_changed: asyncio.Event, commands: Commands) -> None:
        """Declare the slash command in the tenant's server, where it shows at once."""
        declared: Any = [declaration(self._command, commands.usages)]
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
                    await client.http.bulk_upsert_guild_commands(application, home.id, declared)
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


class EventRouter(discord.Client):
    """One connection, which hands each event to its tenant. `content` is a privileged intent."""

    def __init__(self, tenants: Sequence[DiscordListeners], *, content: bool = False) -> None:
        discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
        super().__init__(
            intents=discord.Intents(
                guilds=True, guild_messages=True, dm_messages=True, message_content=content
            ),
            allowed_mentions=discord.AllowedMentions.none(),
            max_messages=None,
        )
        configure_http(self.http)
        self.add_dynamic_items(CardButton)
        self.up = False
        self._tenants = tenants
        self._nobody = DiscordApi(None)  # For refusals, which must name no tenant.
        self._handling: set[asyncio.Task[Any]] = set()

    async def finish(self) -> None:
        await drain_events(self._handling)

    async def on_ready(self) -> None:
        self.up = True
        for tenant in self._tenants:
            tenant.guilds_changed.set()

    async def on_resumed(self) -> None:
        self.up = True

    async def on_disconnect(self) -> None:
        self.up = False

    async def on_guild_join(self, guild: discord.Guild) -> None:
        if tenant := self._serving(guild.id):
            tenant.guilds_changed.set()

    on_guild_remove = on_guild_available = on_guild_join

    async def on_error(self, event: str, /, *args: Any, **kwargs: Any) -> None:
        # As text, since a log's own rendering of a traceback may show variables, tokens among them.
        log.error("A Discord event could not be handled", trace=redact(traceback.format_exc()))

    async def on_interaction(self, interaction: discord.Interaction) -> None:
        data, guild = dict(interaction.data or {}), interaction.guild_id
        with self._tracked():
            match interaction.type:
                case discord.InteractionType.application_command:
                    if tenant := await self._admit(interaction):
                        await tenant.on_command(interaction, data)
                case discord.InteractionType.modal_submit:
                    await self.on_press(interaction, *read_submission(data))
                case discord.InteractionType.autocomplete if tenant := self._serving(guild):
                    await tenant.on_typing(interaction, data)

    async def on_press(
        self,
        interaction: discord.Interaction,
        action: str,
        value: str,
        answers: dict[str, str] | None = None,
    ) -> None:
        with self._tracked():
            if tenant := await self._admit(interaction, split_tag(value)[0]):
                await tenant.on_press(interaction, action, value, answers)

    async def on_message(self, message: discord.Message) -> None:
        # Two bots that answered each other would never stop.
        if message.author.bot or message.is_system():
            return
        with self._tracked():
            if tenant := self._serving(message.guild.id if message.guild else None):
                await tenant.on_message(message)
            elif not message.guild:
                await self._on_direct_message(message)

    async def on_raw_message_edit(self, event: discord.RawMessageUpdateEvent) -> None:
        # Discord does not say what the words were, and also reports a pin or a preview this way.
        message = event.message
        if message.guild and not message.author.bot and (tenant := self._serving(message.guild.id)):
            with self._tracked():
                await tenant.overhear(message, edited=True)
        recent = discord.utils.utcnow() - message.created_at < QUESTION_MEMORY
        # A reply to a card also counts among `mentions`, and was just dealt with.
        asked = not message.guild or (self.user and self.user.id in message.raw_mentions)
        if message.edited_at and recent and asked:
            await self.on_message(message)

    async def on_raw_message_delete(self, event: discord.RawMessageDeleteEvent) -> None:
        await self._deleted(event.guild_id, {event.message_id})

    async def on_raw_bulk_message_delete(self, event: discord.RawBulkMessageDeleteEvent) -> None:
        await self._deleted(event.guild_id, event.message_ids)

    async def _deleted(self, guild: int | None, messages: set[int]) -> None:
        if tenant := self._serving(guild):
            with self._tracked():
                await tenant.on_deletion(messages)

    def _serving(self, guild: int | str | None) -> DiscordListeners | None:
        """Find a server's tenant. A lone one on no allow-list takes all, and spots outsiders."""
        return next((t for t in self._tenants if t.api.listed in ("", str(guild))), None)

    async def _admit(
        self, interaction: discord.Interaction, tag: str = ""
    ) -> DiscordListeners | None:
        """Find an interaction's tenant, or refuse it. In a direct message, `tag` names it."""

        async def refusal() -> CommandReply:
            return CommandReply(say(_NOT_SERVED))

        if not (tenant := self._serving(interaction.guild_id or tag)):
            await answer_interaction(self._nobody, interaction, refusal())
        return tenant

    async def _on_direct_message(self, message: discord.Message) -> None:
        """Pass a message to its sender's tenant, if they have just one. A guess could leak."""
        joined = [tenant for tenant in self._tenants if self.get_guild(int(tenant.api.listed))]
        try:
            theirs = [t for t in joined if not (await t.actor(message.author, None)).outsider]
        except (ChatDown, ChatRefused) as error:
            card = unchecked(error).card
        else:
            if len(theirs) == 1:
                await theirs[0].on_message(message)
                return
            card = say(_SEVERAL if theirs else _NOT_SERVED)
        await send_direct_message(self._nobody, message.author, card)

    @contextmanager
    def _tracked(self) -> Iterator[None]:
        tasks = set(filter(None, [asyncio.current_task()]))
        self._handling |= tasks
        try:
            yield
        finally:
            self._handling -= tasks
