"""Each kind of Discord event as one call to the command router, and its private reply."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import discord
import structlog
from discord import app_commands

from bot.adapters.discord.api import DiscordApi, DiscordRefusal
from bot.adapters.discord.markup import MessageLayout, lay_out, modal, plain_text
from bot.adapters.discord.slash import command_text, focused_option, subcommand_help
from bot.cards.card import Card, say, section
from bot.cards.limits import width
from bot.chat.interactions import STILL_WORKING_CARD, question_id
from bot.chat.platform import ChatDown, ChatLocation, ChatRefused
from bot.chat.requests import ChatMessage, CommandReply, CommandRequest, Commands
from bot.chat.shared_apps import press_at, tag_value
from bot.commands.call import CommandError
from graph.records.people import Actor
from graph.text import clean

log = structlog.get_logger()

QUICK_SECONDS = 1.5
"""Half of Discord's time. The rest is for the way here and back."""


_UNCHECKED = (
    "I could not check with Discord who you are, so I did nothing. "
    "Please try again; if it goes on, my log says why."
)
_MOST_REMEMBERED = 10_000


async def answer_interaction(
    api: DiscordApi,
    interaction: discord.Interaction,
    work: Coroutine[Any, Any, CommandReply | None],
) -> None:
    """Run the work whatever becomes of the interaction, and reply. Only quick work opens a form."""
    task = asyncio.create_task(work)
    try:
        await asyncio.wait([task], timeout=QUICK_SECONDS)
        if not task.done():
            async with api.calling():
                if interaction.type is discord.InteractionType.application_command:
                    await interaction.response.defer(ephemeral=True, thinking=True)
                else:
                    await _show(interaction, lay_out(STILL_WORKING_CARD))
        await _respond(api, interaction, await task)
    except (ChatDown, ChatRefused) as error:
        log.warning("A private reply did not reach Discord", reason=str(error))
        if reply := await task:
            await send_direct_message(api, interaction.user, reply.card)
    finally:
        task.cancel()


async def send_direct_message(
    api: DiscordApi, person: discord.User | discord.Member, card: Card
) -> None:
    """Send a card by direct message, and log it if they take none."""
    layout = lay_out(api.shown(card, direct=True), pictures=False)
    try:
        async with api.calling():
            await person.send(view=layout.view, allowed_mentions=layout.mentions)
    except (ChatDown, ChatRefused) as error:
        log.warning("A direct message did not reach Discord", user=person.id, reason=str(error))


class DiscordListeners:
    """One tenant's part of the bot: its server and its commands."""

    def __init__(self, api: DiscordApi, commands: Commands) -> None:
        self.api = api
        self.guilds_changed = asyncio.Event()
        self._commands = commands
        self._seen: set[str] = set()
        self._in_order = asyncio.Lock()
        """Keeps an edit or a deletion behind its message."""

    async def on_command(self, interaction: discord.Interaction, data: Mapping[str, Any]) -> None:
        await self._serve(interaction, partial(self._command, data, interaction.guild))

    async def on_press(
        self,
        interaction: discord.Interaction,
        action: str,
        value: str,
        answers: Mapping[str, str] | None,
    ) -> None:
        async def press(request: CommandRequest) -> CommandReply | None:
            home = str(self.api.home.id)
            return await press_at(home, self._commands, request, action, value, answers)

        await self._serve(interaction, press)

    async def on_typing(self, interaction: discord.Interaction, data: Mapping[str, Any]) -> None:
        found: list[str] = []
        with suppress(ChatDown, ChatRefused):
            with suppress(TimeoutError):
                async with asyncio.timeout(QUICK_SECONDS):
                    if not (await self.actor(interaction.user, interaction.guild)).outsider:
                        found += await self._commands.suggest(
                            *focused_option(data, self._commands.usages)
                        )
            # One that was cut would name something else.
            fitting = [name for name in found if 0 < width(name) <= 100][:25]
            async with self.api.calling():
                await interaction.response.autocomplete(
                    [app_commands.Choice(name=name, value=name) for name in fitting]
                )

    async def on_message(self, message: discord.Message) -> None:
        if not (asked := self._is_for_bot(message)):
            await self.overhear(message)
        try:
            actor = await self.actor(message.author, message.guild)
        except (ChatDown, ChatRefused) as error:
            if asked:
                await send_direct_message(self.api, message.author, unchecked(error).card)
            return
        place = _place(message.channel)
        if asked:
            text = plain_text(message.content, self._me, message.guild)
            request = CommandRequest(
                question_id(str(message.id), text), actor, place, _names(message)
            )
            await self._commands.mention(request, text)
        else:
            await self._catch_up(message.author, actor, place)

    async def overhear(self, message: discord.Message, *, edited: bool = False) -> None:
        """Pass on what a person wrote for other people, if an incident is listening there.

        Without the Message Content intent, a message has no words.
        """
        channel, guild, key = message.channel, message.guild, _message_id(message.id)
        if not guild or (isinstance(channel, discord.Thread) and channel.is_private()):
            return
        text = "" if self._is_for_bot(message) else plain_text(message.content, self._me, guild)
        place, reply = _place(channel), None
        async with self._in_order:
            if (text or edited) and await self._commands.listens("discord", place, key):
                parent = guild.get_channel(int(place.channel))
                public = parent and parent.permissions_for(guild.default_role).view_channel
                said = ChatMessage(key, text, message.jump_url, not public, edited)
                request = CommandRequest(key, await self._author(message), place, _names(message))
                reply = await self._commands.said(request, said)
        if reply:
            await send_direct_message(self.api, message.author, reply.card)

    async def _author(self, message: discord.Message) -> Actor:
        """Identify an author. One whom Discord cannot tell of counts as an outsider."""
        try:
            return await self.actor(message.author, message.guild)
        except (ChatDown, ChatRefused):
            return Actor(platform="discord", id=str(message.author.id), outsider=True)

    def _is_for_bot(self, message: discord.Message) -> bool:
        # A reply to a card also counts among `mentions`, but is meant for the people there.
        return not message.guild or self._me in message.raw_mentions

    async def on_deletion(self, messages: set[int]) -> None:
        for message in messages:
            async with self._in_order:
                await self._commands.unsaid("discord", _message_id(message))
            await self._commands.deleted("discord", str(message))

    async def _command(
        self, data: Mapping[str, Any], guild: discord.Guild | None, request: CommandRequest
    ) -> CommandReply | None:
        try:
            text = plain_text(command_text(data, self._commands.usages), self._me, guild)
        except CommandError as problem:
            return CommandReply(say(str(problem)))
        users = data.get("resolved", {}).get("users", {})
        names = {id: clean(u.get("global_name") or u["username"]) for id, u in users.items()}
        reply = await self._commands.command(replace(request, names=names), text)
        if text == "help" and not request.actor.outsider:
            return _with_note(reply, subcommand_help(data["name"], self._commands.usages))
        return reply

    async def _serve(
        self,
        interaction: discord.Interaction,
        handle: Callable[[CommandRequest], Awaitable[CommandReply | None]],
    ) -> None:
        async def work() -> CommandReply | None:
            try:
                actor = await self.actor(interaction.user, interaction.guild)
            except (ChatDown, ChatRefused) as error:
                return unchecked(error)
            place = _place(interaction.channel or discord.Object(interaction.channel_id or 0))
            reply = await handle(CommandRequest(str(interaction.id), actor, place))
            if actor.outsider and (role := self.api.required_role()):
                return _with_note(reply, f"On Discord, that takes the role {role.name}.")
            return reply

        await answer_interaction(self.api, interaction, work())

    async def _catch_up(
        self, person: discord.User | discord.Member, actor: Actor, place: ChatLocation
    ) -> None:
        """Treat someone's first message in a channel as joining it, which Discord lacks."""
        arrival = f"joined:{place.channel}:{place.thread}:{actor.id}"
        if actor.outsider or arrival in self._seen:
            return
        if len(self._seen) >= _MOST_REMEMBERED:  # The router remembers too.
            self._seen.clear()
        self._seen.add(arrival)
        if reply := await self._commands.joined(CommandRequest(arrival, actor, place)):
            await send_direct_message(self.api, person, reply.card)

    async def actor(
        self, user: discord.User | discord.Member, guild: discord.Guild | None
    ) -> Actor:
        """Identify a user, never from a cache: one who left a moment ago must not decide."""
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


def unchecked(error: Exception) -> CommandReply:
    log.warning("Discord would not say who someone is", reason=str(error))
    return CommandReply(say(_UNCHECKED))


async def _respond(
    api: DiscordApi, interaction: discord.Interaction, reply: CommandReply | None
) -> None:
    response, kind = interaction.response, interaction.type
    if reply is None:
        async with api.calling():
            if response.is_done():
                await interaction.delete_original_response()
            elif kind is not discord.InteractionType.application_command:
                await response.defer()
        return
    if reply.form and not response.is_done() and kind is not discord.InteractionType.modal_submit:
        try:
            form = replace(reply.form, value=tag_value(reply.form.value, api.listed))
            async with api.calling():
                await response.send_modal(modal(form))
            return
        except DiscordRefusal as refusal:
            log.warning("A Discord form did not open", reason=str(refusal))
    async with api.calling():
        await _show(interaction, lay_out(api.shown(reply.card)))


async def _show(interaction: discord.Interaction, layout: MessageLayout) -> None:
    if not interaction.response.is_done() and not layout.pictures:
        await interaction.response.send_message(
            view=layout.view, allowed_mentions=layout.mentions, ephemeral=True
        )
        return
    if not interaction.response.is_done():  # An upload could outlast the three seconds.
        await interaction.response.defer(ephemeral=True, thinking=True)
    await interaction.edit_original_response(
        view=layout.view, attachments=layout.files(), allowed_mentions=layout.mentions
    )


def _message_id(message: int) -> str:
    return f"discord:{message}"


def _names(message: discord.Message) -> dict[str, str]:
    return {str(user.id): clean(user.display_name) for user in message.mentions}


def _place(channel: discord.abc.Snowflake) -> ChatLocation:
    if isinstance(channel, discord.Thread):
        return ChatLocation(str(channel.parent_id), str(channel.id))
    return ChatLocation(str(channel.id))


def _with_note(reply: CommandReply | None, note: str) -> CommandReply | None:
    if not reply:
        return None
    return replace(reply, card=replace(reply.card, blocks=(*reply.card.blocks, section(note))))
