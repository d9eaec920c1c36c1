"""Sends one message from the outbox, and readdresses it if the platform refuses it."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta

import structlog

from bot.cards.card import Bold, section
from bot.cards.phrases import channel_phrase
from bot.cards.wire import from_text, to_text
from bot.chat.platform import Chat, ChatDown, ChatLocation, ChatRefused
from bot.tenant import Tenant
from bot.views.phrases import heading
from graph.queries import chat as queries
from graph.records.incidents import IncidentState
from graph.records.work import CardPlacement, FilledSlot, Message

RETRY = timedelta(seconds=3)

log = structlog.get_logger()


async def send(
    tenant: Tenant,
    chat: Chat,
    message: Message,
    state: IncidentState | None,
    placement: CardPlacement,
) -> None:
    """Send a message, and leave it in the outbox. Raises ChatDown.

    A page that goes out before its incident has a card is given the link to it afterwards.
    """
    if message.slot and (filled := await queries.filled_slot(tenant.store, message)):
        await _refill(chat, filled, message)
        return
    card = from_text(message.card)
    if state and (message.edits or message.to not in ("thread", "reply")):
        context = section((Bold(heading(state)), *channel_phrase(placement)))
        card = replace(card, blocks=(context, *card.blocks))
    try:
        if not (place := await _place(chat, message, placement)):
            return
        if message.edits:
            await chat.edit(place, message.edits, card)
            return
        await queries.mark_tried(tenant.store, message, tenant.clock())
        posted = await chat.post(place, card, message.key, message.tried_at)
        if message.slot:
            filled = FilledSlot(
                slot=message.slot, channel=place.channel, thread=place.thread, message=posted
            )
            await queries.fill_slot(tenant.store, message.lane, filled)
        if message.incident and not placement.channel:
            link = {"key": f"{message.key}:link", "to": "reply", "address": place.channel}
            await queries.queue(tenant.store, [_copy(message, {**link, "edits": posted})])
    except ChatRefused as refusal:
        log.warning("a message was refused", to=message.to, reason=str(refusal))
        in_use = message.to == "thread" and state is not None and state.is_open
        if in_use:  # The next edit shows whether the card, too, has lost its place.
            await queries.update_placement(tenant.store, placement, {"shown": None})
        # An answer may have been asked for in private, so it never ends up in the main channel.
        dropped = message.edits or (message.to == "direct" and message.asker)
        if in_use or (message.to in ("channel", "direct", "reply") and not dropped):
            await queries.queue(tenant.store, [redirected(message, refusal)])


async def placement_of(tenant: Tenant, chat: Chat, incident: str) -> CardPlacement:
    """Return where the incident's card is on this platform, which may be nowhere yet."""
    stored = (await queries.placements(tenant.store, incident)).get(chat.platform)
    return stored or CardPlacement(incident=incident, platform=chat.platform)


def retry_time(tenant: Tenant, chat: Chat, down: ChatDown) -> datetime:
    log.warning("chat is delayed", platform=chat.platform, reason=str(down))
    return tenant.clock() + (timedelta(seconds=down.retry_after) if down.retry_after else RETRY)


def redirected(message: Message, refusal: ChatRefused) -> Message:
    """Readdress a refused message, with what to grant, to its asker or the main channel."""
    places = {"channel": message.address, "thread": "the card's thread", "reply": "another channel"}
    meant = places.get(message.to, "a direct message")
    note = section(f"This was meant for {meant}. {refusal}", small=True)
    card = from_text(message.public_card or message.card)
    card = replace(card, blocks=(*card.blocks, note))
    to = "direct" if message.to == "reply" and message.asker else "main"
    moved = {"key": f"{message.key}:{to}", "to": to, "address": message.asker or "", "thread": None}
    return _copy(message, {**moved, "card": to_text(card), "public_card": None})


async def _refill(chat: Chat, filled: FilledSlot, message: Message) -> None:
    """Edit the message in a slot. It may have been readdressed when it was first sent."""
    elsewhere = message.public_card if filled.channel != message.address else None
    card = from_text(elsewhere or message.card)
    try:
        await chat.edit(ChatLocation(filled.channel, filled.thread), filled.message, card)
    except ChatRefused as refusal:
        log.warning("an edit was refused", slot=filled.slot, reason=str(refusal))


def _copy(message: Message, values: Mapping[str, object]) -> Message:
    """Make an untried message from another. A page's goes in the lane of its incident."""
    lane = message.incident or message.lane
    return message.model_copy(update={"lane": lane, "incident": None, "tried_at": None, **values})


async def _place(chat: Chat, message: Message, placement: CardPlacement) -> ChatLocation | None:
    match message.to:
        case "thread":
            channel, card = placement.channel, placement.message
            return ChatLocation(channel, card) if channel and card else None
        case "main":
            return ChatLocation(await chat.find_channel(chat.main_channel))
        case "channel":
            return ChatLocation(await chat.find_channel(message.address))
        case "direct":
            return ChatLocation(await chat.direct_channel(message.address))
        case "reply":
            return ChatLocation(message.address, message.thread)
