"""Getting a reply to the one person who asked, within Discord's three seconds."""

import asyncio
from collections.abc import Coroutine
from dataclasses import replace
from typing import Any

import discord
import structlog

from bot.cards.card import Card
from bot.cards.chat import ChatDown, ChatRefused
from bot.commands.conversation import Reply
from bot.commands.sharing import stamp
from bot.doors.discord.api import Api, Refusal
from bot.doors.discord.forms import modal
from bot.doors.discord.layout import Layout, lay_out

log = structlog.get_logger()

QUICK_SECONDS = 1.5
"""Half of Discord's time. The rest is for the way here and back."""


async def answer(
    api: Api, interaction: discord.Interaction, work: Coroutine[Any, Any, Reply | None]
) -> None:
    """The work goes on whatever becomes of the interaction. Only a quick one can open a form."""
    task = asyncio.create_task(work)
    try:
        await asyncio.wait([task], timeout=QUICK_SECONDS)
        if not task.done():
            async with api.calling():
                await interaction.response.defer(ephemeral=True, thinking=True)
        await _respond(api, interaction, await task)
    except (ChatDown, ChatRefused) as error:
        log.warning("A private reply did not reach Discord", reason=str(error))
        if reply := await task:
            await write(api, interaction.user, reply.card)
    finally:
        task.cancel()


async def write(api: Api, person: discord.User | discord.Member, card: Card) -> None:
    """By direct message, if they take those."""
    layout = lay_out(api.shown(card, direct=True), pictures=False)
    try:
        async with api.calling():
            await person.send(view=layout.view, allowed_mentions=layout.mentions)
    except (ChatDown, ChatRefused) as error:
        log.warning("A direct message did not reach Discord", user=person.id, reason=str(error))


async def _respond(api: Api, interaction: discord.Interaction, reply: Reply | None) -> None:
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
            form = replace(reply.form, value=stamp(reply.form.value, api.listed))
            async with api.calling():
                await response.send_modal(modal(form))
            return
        except Refusal as refusal:
            log.warning("A Discord form did not open", reason=str(refusal))
    async with api.calling():
        await _show(interaction, lay_out(api.shown(reply.card)))


async def _show(interaction: discord.Interaction, layout: Layout) -> None:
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
