"""The discord.py client: each kind of Discord event, turned into one call to the desk."""

import asyncio
import re
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import discord
import structlog
from discord import app_commands

from bot.cards.card import say, section
from bot.cards.chat import ChatDown, ChatRefused, Place
from bot.commands.call import Problem
from bot.commands.conversation import Desk, Reply, Request
from bot.doors.discord.api import Api
from bot.doors.discord.forms import submitted
from bot.doors.discord.layout import CardButton
from bot.doors.discord.markup import typed, width
from bot.doors.discord.replies import QUICK_SECONDS, answer, write
from bot.doors.discord.slash import being_typed, directions, spoken
from graph.records.people import Actor
from graph.records.text import clean, redact

log = structlog.get_logger()

_UNCHECKED = (
    "I could not check with Discord who you are, so I did nothing. "
    "Please try again; if it goes on, my log says why."
)
_MOST_REMEMBERED = 10_000
_FINISHING_SECONDS = 2


class Listeners(discord.Client):
    """One connection. It asks for no privileged intent."""

    def __init__(self, api: Api, desk: Desk) -> None:
        discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
        super().__init__(
            intents=discord.Intents(guilds=True, guild_messages=True, dm_messages=True),
            allowed_mentions=discord.AllowedMentions.none(),
            max_messages=None,
            max_ratelimit_timeout=30,
        )
        self.add_dynamic_items(CardButton)
        self.up = False
        self.guilds_changed = asyncio.Event()
        self._api = api
        self._desk = desk
        self._seen: set[str] = set()
        self._in_hand: set[asyncio.Task[Any]] = set()

    async def finish(self) -> None:
        """Discord will not send an event again, so those in hand get a moment."""
        try:
            if self._in_hand:
                await asyncio.wait(self._in_hand, timeout=_FINISHING_SECONDS)
        finally:
            for task in self._in_hand:
                task.cancel()
            await asyncio.gather(*self._in_hand, return_exceptions=True)

    async def on_ready(self) -> None:
        self.up = True
        self.guilds_changed.set()

    async def on_resumed(self) -> None:
        self.up = True

    async def on_disconnect(self) -> None:
        self.up = False

    async def on_guild_join(self, _: discord.Guild) -> None:
        self.guilds_changed.set()

    on_guild_remove = on_guild_available = on_guild_join

    async def on_error(self, event: str, /, *args: Any, **kwargs: Any) -> None:
        # As text, since a log's own rendering of a traceback may show variables, tokens among them.
        log.error("A Discord event could not be handled", trace=redact(traceback.format_exc()))

    async def on_interaction(self, interaction: discord.Interaction) -> None:
        data, desk = dict(interaction.data or {}), self._desk
        match interaction.type:
            case discord.InteractionType.application_command:
                await self._serve(interaction, partial(self._command, data, interaction.guild))
            case discord.InteractionType.modal_submit:
                await self._serve(
                    interaction, lambda request: desk.press(request, *submitted(data))
                )
            case discord.InteractionType.autocomplete:
                await self._complete(interaction, *being_typed(data, desk.usages))

    async def on_press(self, interaction: discord.Interaction, action: str, value: str) -> None:
        await self._serve(interaction, lambda request: self._desk.press(request, action, value))

    async def on_message(self, message: discord.Message) -> None:
        # Two bots that answered each other would never stop.
        if message.author.bot or message.is_system() or not self.user:
            return
        # A reply to a card also counts among `mentions`, but is meant for the people there.
        asked = not message.guild or re.search(rf"<@!?{self.user.id}>", message.content)
        with self._holding():
            try:
                actor = await self._actor(message.author, message.guild)
            except (ChatDown, ChatRefused) as error:
                if asked:
                    await write(self._api, message.author, _unchecked(error).card)
                return
            place = _place(message.channel)
            if asked:
                text = self._typed(message.content, message.guild)
                await self._desk.mention(Request(str(message.id), actor, place), text)
            else:
                await self._catch_up(message.author, actor, place)

    async def on_raw_message_delete(self, event: discord.RawMessageDeleteEvent) -> None:
        await self._deleted({event.message_id})

    async def on_raw_bulk_message_delete(self, event: discord.RawBulkMessageDeleteEvent) -> None:
        await self._deleted(event.message_ids)

    async def _command(
        self, data: Mapping[str, Any], guild: discord.Guild | None, request: Request
    ) -> Reply | None:
        try:
            text = self._typed(spoken(data, self._desk.usages), guild)
        except Problem as problem:
            return Reply(say(str(problem)))
        reply = await self._desk.command(request, text)
        if text == "help" and not request.actor.outsider:
            return _noting(reply, directions(data["name"], self._desk.usages))
        return reply

    async def _deleted(self, messages: set[int]) -> None:
        with self._holding():
            for message in messages:
                await self._desk.deleted("discord", str(message))

    async def _serve(
        self, interaction: discord.Interaction, handle: Callable[[Request], Awaitable[Reply | None]]
    ) -> None:
        async def work() -> Reply | None:
            try:
                actor = await self._actor(interaction.user, interaction.guild)
            except (ChatDown, ChatRefused) as error:
                return _unchecked(error)
            place = _place(interaction.channel or discord.Object(interaction.channel_id or 0))
            reply = await handle(Request(str(interaction.id), actor, place))
            if actor.outsider and (role := self._api.required_role()):
                return _noting(reply, f"On Discord, that takes the role {role.name}.")
            return reply

        with self._holding():
            await answer(self._api, interaction, work())

    async def _complete(self, interaction: discord.Interaction, argument: str, text: str) -> None:
        found: list[str] = []
        with self._holding(), suppress(ChatDown, ChatRefused):
            with suppress(TimeoutError):
                async with asyncio.timeout(QUICK_SECONDS):
                    if not (await self._actor(interaction.user, interaction.guild)).outsider:
                        found += await self._desk.suggest(argument, text)
            # One that was cut would name something else.
            fitting = [name for name in found if 0 < width(name) <= 100][:25]
            async with self._api.calling():
                await interaction.response.autocomplete(
                    [app_commands.Choice(name=name, value=name) for name in fitting]
                )

    async def _catch_up(
        self, person: discord.User | discord.Member, actor: Actor, place: Place
    ) -> None:
        """Nobody joins a Discord channel, so someone's first message in one stands for that."""
        arrival = f"joined:{place.channel}:{place.thread}:{actor.id}"
        if actor.outsider or arrival in self._seen:
            return
        if len(self._seen) >= _MOST_REMEMBERED:  # The desk remembers too; this only spares it.
            self._seen.clear()
        self._seen.add(arrival)
        if reply := await self._desk.joined(Request(arrival, actor, place)):
            await write(self._api, person, reply.card)

    async def _actor(
        self, user: discord.User | discord.Member, guild: discord.Guild | None
    ) -> Actor:
        """From the event, or fetched anew: someone who left a moment ago must not decide."""
        home = self._api.home
        member = user if guild == home and isinstance(user, discord.Member) else None
        if not member and guild in (None, home):
            async with self._api.calling():
                with suppress(discord.NotFound):
                    member = await home.fetch_member(user.id)
        role = self._api.required_role()
        return Actor(
            platform="discord",
            id=str(user.id),
            name=clean((member or user).display_name),
            workspace=str(guild.id) if guild else str(home.id) if member else "",
            outsider=member is None or (role is not None and role not in member.roles),
            guest=bool(member and (member.pending or member.flags.guest or member.is_timed_out())),
            bot=user.bot,
        )

    def _typed(self, text: str, guild: discord.Guild | None) -> str:
        return typed(text, self.user.id if self.user else 0, guild)

    @contextmanager
    def _holding(self) -> Iterator[None]:
        tasks = set(filter(None, [asyncio.current_task()]))
        self._in_hand |= tasks
        try:
            yield
        finally:
            self._in_hand -= tasks


def _place(channel: discord.abc.Snowflake) -> Place:
    if isinstance(channel, discord.Thread):
        return Place(str(channel.parent_id), str(channel.id))
    return Place(str(channel.id))


def _noting(reply: Reply | None, note: str) -> Reply | None:
    if not reply:
        return None
    return replace(reply, card=replace(reply.card, blocks=(*reply.card.blocks, section(note))))


def _unchecked(error: Exception) -> Reply:
    log.warning("Discord would not say who someone is", reason=str(error))
    return Reply(say(_UNCHECKED))
