"""Each kind of Discord event, turned into one call to a tenant's desk."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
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
from bot.commands.sharing import press_at
from bot.doors.discord.api import Api
from bot.doors.discord.markup import typed, width
from bot.doors.discord.replies import QUICK_SECONDS, answer, write
from bot.doors.discord.slash import being_typed, directions, spoken
from graph.records.people import Actor
from graph.records.text import clean

log = structlog.get_logger()

_UNCHECKED = (
    "I could not check with Discord who you are, so I did nothing. "
    "Please try again; if it goes on, my log says why."
)
_MOST_REMEMBERED = 10_000


class Listeners:
    """One tenant's part of the bot: its server and its desk."""

    def __init__(self, api: Api, desk: Desk) -> None:
        self.api = api
        self.guilds_changed = asyncio.Event()
        self._desk = desk
        self._seen: set[str] = set()

    async def on_command(self, interaction: discord.Interaction, data: Mapping[str, Any]) -> None:
        await self._serve(interaction, partial(self._command, data, interaction.guild))

    async def on_press(
        self,
        interaction: discord.Interaction,
        action: str,
        value: str,
        answers: Mapping[str, str] | None,
    ) -> None:
        async def press(request: Request) -> Reply | None:
            home = str(self.api.home.id)
            return await press_at(home, self._desk, request, action, value, answers)

        await self._serve(interaction, press)

    async def on_typing(self, interaction: discord.Interaction, data: Mapping[str, Any]) -> None:
        found: list[str] = []
        with suppress(ChatDown, ChatRefused):
            with suppress(TimeoutError):
                async with asyncio.timeout(QUICK_SECONDS):
                    if not (await self.actor(interaction.user, interaction.guild)).outsider:
                        found += await self._desk.suggest(*being_typed(data, self._desk.usages))
            # One that was cut would name something else.
            fitting = [name for name in found if 0 < width(name) <= 100][:25]
            async with self.api.calling():
                await interaction.response.autocomplete(
                    [app_commands.Choice(name=name, value=name) for name in fitting]
                )

    async def on_message(self, message: discord.Message) -> None:
        # A reply to a card also counts among `mentions`, but is meant for the people there.
        asked = not message.guild or re.search(rf"<@!?{self._me}>", message.content)
        try:
            actor = await self.actor(message.author, message.guild)
        except (ChatDown, ChatRefused) as error:
            if asked:
                await write(self.api, message.author, unchecked(error).card)
            return
        place = _place(message.channel)
        if asked:
            text = typed(message.content, self._me, message.guild)
            await self._desk.mention(Request(str(message.id), actor, place), text)
        else:
            await self._catch_up(message.author, actor, place)

    async def on_deletion(self, messages: set[int]) -> None:
        for message in messages:
            await self._desk.deleted("discord", str(message))

    async def _command(
        self, data: Mapping[str, Any], guild: discord.Guild | None, request: Request
    ) -> Reply | None:
        try:
            text = typed(spoken(data, self._desk.usages), self._me, guild)
        except Problem as problem:
            return Reply(say(str(problem)))
        reply = await self._desk.command(request, text)
        if text == "help" and not request.actor.outsider:
            return _noting(reply, directions(data["name"], self._desk.usages))
        return reply

    async def _serve(
        self, interaction: discord.Interaction, handle: Callable[[Request], Awaitable[Reply | None]]
    ) -> None:
        async def work() -> Reply | None:
            try:
                actor = await self.actor(interaction.user, interaction.guild)
            except (ChatDown, ChatRefused) as error:
                return unchecked(error)
            place = _place(interaction.channel or discord.Object(interaction.channel_id or 0))
            reply = await handle(Request(str(interaction.id), actor, place))
            if actor.outsider and (role := self.api.required_role()):
                return _noting(reply, f"On Discord, that takes the role {role.name}.")
            return reply

        await answer(self.api, interaction, work())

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
            await write(self.api, person, reply.card)

    async def actor(
        self, user: discord.User | discord.Member, guild: discord.Guild | None
    ) -> Actor:
        """From the event, or fetched anew: someone who left a moment ago must not decide."""
        home = self.api.home
        member = user if guild == home and isinstance(user, discord.Member) else None
        if not member and guild in (None, home):
            async with self.api.calling():
                with suppress(discord.NotFound):
                    member = await home.fetch_member(user.id)
        role = self.api.required_role()
        return Actor(
            platform="discord",
            id=str(user.id),
            name=clean((member or user).display_name),
            workspace=str(guild.id) if guild else str(home.id) if member else "",
            outsider=member is None or (role is not None and role not in member.roles),
            guest=bool(member and (member.pending or member.flags.guest or member.is_timed_out())),
            bot=user.bot,
        )

    @property
    def _me(self) -> int:
        client = self.api.current
        return client.user.id if client and client.user else 0


def _place(channel: discord.abc.Snowflake) -> Place:
    if isinstance(channel, discord.Thread):
        return Place(str(channel.parent_id), str(channel.id))
    return Place(str(channel.id))


def _noting(reply: Reply | None, note: str) -> Reply | None:
    if not reply:
        return None
    return replace(reply, card=replace(reply.card, blocks=(*reply.card.blocks, section(note))))


def unchecked(error: Exception) -> Reply:
    log.warning("Discord would not say who someone is", reason=str(error))
    return Reply(say(_UNCHECKED))
