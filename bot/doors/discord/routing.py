"""The discord.py client, and which tenant each of its events is for."""

import asyncio
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import discord
import structlog

from bot.cards.card import say
from bot.cards.chat import ChatDown, ChatRefused
from bot.commands.conversation import Reply
from bot.commands.finishing import finish
from bot.commands.sharing import unstamped
from bot.doors.discord.api import Api
from bot.doors.discord.forms import submitted
from bot.doors.discord.layout import CardButton
from bot.doors.discord.listeners import Listeners, unchecked
from bot.doors.discord.replies import answer, write
from graph.records.text import redact

log = structlog.get_logger()

_NOT_SERVED = "I only work for members of the servers that I am set up for."
_SEVERAL = "We share several servers, so I cannot tell which you mean. Ask me in that server."


class Router(discord.Client):
    """One connection. It asks for no privileged intent."""

    def __init__(self, tenants: Sequence[Listeners]) -> None:
        discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
        super().__init__(
            intents=discord.Intents(guilds=True, guild_messages=True, dm_messages=True),
            allowed_mentions=discord.AllowedMentions.none(),
            max_messages=None,
            max_ratelimit_timeout=30,
        )
        self.add_dynamic_items(CardButton)
        self.up = False
        self._tenants = tenants
        self._nobody = Api(None)  # For refusals, which must name no tenant.
        self._in_hand: set[asyncio.Task[Any]] = set()

    async def finish(self) -> None:
        await finish(self._in_hand)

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
        with self._holding():
            match interaction.type:
                case discord.InteractionType.application_command:
                    if tenant := await self._admit(interaction):
                        await tenant.on_command(interaction, data)
                case discord.InteractionType.modal_submit:
                    await self.on_press(interaction, *submitted(data))
                case discord.InteractionType.autocomplete if tenant := self._serving(guild):
                    await tenant.on_typing(interaction, data)

    async def on_press(
        self,
        interaction: discord.Interaction,
        action: str,
        value: str,
        answers: dict[str, str] | None = None,
    ) -> None:
        with self._holding():
            if tenant := await self._admit(interaction, unstamped(value)[0]):
                await tenant.on_press(interaction, action, value, answers)

    async def on_message(self, message: discord.Message) -> None:
        # Two bots that answered each other would never stop.
        if message.author.bot or message.is_system():
            return
        with self._holding():
            if tenant := self._serving(message.guild.id if message.guild else None):
                await tenant.on_message(message)
            elif not message.guild:
                await self._on_direct_message(message)

    async def on_raw_message_delete(self, event: discord.RawMessageDeleteEvent) -> None:
        await self._deleted(event.guild_id, {event.message_id})

    async def on_raw_bulk_message_delete(self, event: discord.RawBulkMessageDeleteEvent) -> None:
        await self._deleted(event.guild_id, event.message_ids)

    async def _deleted(self, guild: int | None, messages: set[int]) -> None:
        if tenant := self._serving(guild):
            with self._holding():
                await tenant.on_deletion(messages)

    def _serving(self, guild: int | str | None) -> Listeners | None:
        """A lone door that is on no allow-list takes everything, and tells outsiders apart."""
        return next((t for t in self._tenants if t.api.listed in ("", str(guild))), None)

    async def _admit(self, interaction: discord.Interaction, stamp: str = "") -> Listeners | None:
        """In a direct message there is no server, but a button names the one that it came from."""

        async def refusal() -> Reply:
            return Reply(say(_NOT_SERVED))

        if not (tenant := self._serving(interaction.guild_id or stamp)):
            await answer(self._nobody, interaction, refusal())
        return tenant

    async def _on_direct_message(self, message: discord.Message) -> None:
        """It goes to the sender's tenant, if they have exactly one. A guess could cross over."""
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
        await write(self._nobody, message.author, card)

    @contextmanager
    def _holding(self) -> Iterator[None]:
        tasks = set(filter(None, [asyncio.current_task()]))
        self._in_hand |= tasks
        try:
            yield
        finally:
            self._in_hand -= tasks
