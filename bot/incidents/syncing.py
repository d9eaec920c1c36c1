"""Bringing one platform up to date: the card as it should be now, then the waiting messages."""

from dataclasses import replace
from datetime import datetime, timedelta

import structlog

from bot.cards.card import Bold, section
from bot.cards.chat import Chat, ChatDown, ChatRefused, MessageGone, Place
from bot.cards.incident import Scene, incident_card
from bot.cards.phrases import heading, whereabouts
from bot.cards.wire import from_text, to_text
from bot.context import Bot
from bot.incidents.drawing import drawn, want_picture
from bot.incidents.rooms import announce, fall_back, gather_people, make_do, settle_in, unposted
from graph.queries import authority, incidents
from graph.queries import chat as queries
from graph.records.base import digest
from graph.records.incidents import Dossier
from graph.records.work import Message, Room

RETRY = timedelta(seconds=3)
RETRY_REFUSED = timedelta(seconds=30)

log = structlog.get_logger()


async def scene_of(bot: Bot, dossier: Dossier) -> Scene:
    freeze = await authority.freeze(bot.store) if dossier.proposals_in("proposed") else None
    catalogue, settings = await bot.catalogue(), bot.settings
    return Scene(dossier, catalogue, bot.clock(), freeze, settings.shadow, settings.public_url)


async def sync(bot: Bot, chat: Chat, lane: str) -> datetime | None:
    """However many changes came meanwhile, the card is edited once. Returns when to retry."""
    dossier = await incidents.dossier(bot.store, lane)
    room = (await queries.rooms(bot.store, lane)).get(chat.platform)
    room = room or Room(incident=lane, platform=chat.platform)
    again = None
    try:
        if dossier and _worth_showing(dossier, room):
            try:
                scene = await scene_of(bot, dossier)
                if survivor := dossier.incident.merged_into:
                    there = (await queries.rooms(bot.store, survivor)).get(chat.platform)
                    scene = replace(scene, continues=whereabouts(there))
                # One kind of call can fail or be limited alone. The card and the pages go on.
                try:
                    room = await settle_in(bot, chat, dossier, room)
                except ChatDown as down:
                    room, again = await make_do(bot, chat, room, down), _retry(bot, chat, down)
                room = await _show_card(bot, chat, scene, room)
                try:
                    room = await gather_people(bot, chat, scene, room)
                except ChatDown as down:
                    again = _retry(bot, chat, down)
                try:
                    room = await announce(bot, chat, dossier, room)
                except ChatDown as down:
                    again = _retry(bot, chat, down)
                await want_picture(bot, scene)
            except ChatRefused as refusal:
                # Even the main channel refuses. Direct messages can still reach people.
                log.error("the card cannot be shown", incident=lane, reason=str(refusal))
                again = bot.clock() + RETRY_REFUSED
        for message in await queries.outbox(bot.store, chat.platform, lane):
            if message.to != "thread" or room.message or not dossier or not dossier.is_open:
                await _send(bot, chat, message, dossier, room)
    except ChatDown as down:
        return _retry(bot, chat, down)
    return again


def _retry(bot: Bot, chat: Chat, down: ChatDown) -> datetime:
    log.warning("chat is delayed", platform=chat.platform, reason=str(down))
    return bot.clock() + (timedelta(seconds=down.retry_after) if down.retry_after else RETRY)


def _worth_showing(dossier: Dossier, room: Room) -> bool:
    """The first card waits for the first ranking. One merged before it was seen is never shown."""
    if room.message or room.tried_at:
        return True
    return dossier.investigation is not None and dossier.incident.status != "merged"


async def _show_card(bot: Bot, chat: Chat, scene: Scene, room: Room) -> Room:
    for _ in range(2):
        try:
            return await _put(bot, chat, scene, room)
        except MessageGone:
            room = await queries.update_room(bot.store, room, unposted(room))
        except ChatRefused as refusal:
            if not room.dedicated:
                raise
            if not scene.dossier.is_open:  # People archive a channel when it is over.
                return room
            room = await fall_back(bot, chat, room, refusal)
    return await _put(bot, chat, scene, room)


async def _put(bot: Bot, chat: Chat, scene: Scene, room: Room) -> Room:
    card = incident_card(scene, drawn(bot, scene) if room.message else None, room.notice)
    shown, place = digest(to_text(card)), Place(str(room.channel))
    if not room.message:
        tried_at = room.tried_at
        if not tried_at:
            room = await queries.update_room(bot.store, room, {"tried_at": bot.clock()})
        message = await chat.post(place, card, f"{room.incident}:card:{room.posts}", tried_at)
        # What an earlier try posted may be out of date, so that one is edited as well.
        values = {"message": message, "shown": None if tried_at else shown}
        room = await queries.update_room(bot.store, room, values)
    if room.shown != shown:
        await chat.edit(place, str(room.message), card)
        room = await queries.update_room(bot.store, room, {"shown": shown})
    return room


async def _send(
    bot: Bot, chat: Chat, message: Message, dossier: Dossier | None, room: Room
) -> None:
    card = from_text(message.card)
    if dossier and message.to not in ("thread", "reply"):
        context = section((Bold(heading(dossier)), *whereabouts(room)))
        card = replace(card, blocks=(context, *card.blocks))
    try:
        if place := await _place(chat, message, room):
            await queries.mark_tried(bot.store, message, bot.clock())
            await chat.post(place, card, message.key, message.tried_at)
    except ChatRefused as refusal:
        log.warning("a message was refused", to=message.to, reason=str(refusal))
        in_use = message.to == "thread" and dossier is not None and dossier.is_open
        if in_use:  # The next edit shows whether the card, too, has lost its place.
            await queries.update_room(bot.store, room, {"shown": None})
        # An answer may have been asked for in private, so it never ends up in the main channel.
        private = message.to == "direct" and message.asker
        if in_use or (message.to in ("channel", "direct", "reply") and not private):
            await queries.queue(bot.store, [_redirected(message, refusal)])
    await queries.mark_sent(bot.store, message)


async def _place(chat: Chat, message: Message, room: Room) -> Place | None:
    match message.to:
        case "thread":
            return Place(room.channel, room.message) if room.channel and room.message else None
        case "main":
            return Place(await chat.find_channel(chat.main_channel))
        case "channel":
            return Place(await chat.find_channel(message.address))
        case "direct":
            return Place(await chat.direct_channel(message.address))
        case "reply":
            return Place(message.address, message.thread)


def _redirected(message: Message, refusal: ChatRefused) -> Message:
    """The same words, with what to grant, for whoever asked or else in the main channel."""
    places = {
        "channel": message.address,
        "thread": "the card's thread",
        "reply": "another channel",
    }
    meant = places.get(message.to, "a direct message")
    note = section(f"This was meant for {meant}. {refusal}", small=True)
    card = from_text(message.card)
    card = replace(card, blocks=(*card.blocks, note))
    to = "direct" if message.to == "reply" and message.asker else "main"
    moved = {"key": f"{message.key}:{to}", "to": to, "address": message.asker or "", "thread": None}
    return message.model_copy(update={**moved, "card": to_text(card), "tried_at": None})
