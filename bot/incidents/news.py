"""Turning events into messages for each platform, and waking each platform's sync."""

from collections.abc import Iterator
from datetime import datetime

from bot.cards.card import Card, say
from bot.cards.phrases import mentions
from bot.cards.wire import to_text
from bot.context import Bot
from bot.incidents.repeats import REPEATED_KINDS, repeats
from bot.incidents.waking import wake_tasks
from graph.queries import chat, incidents
from graph.queries.followups import GENERAL
from graph.records.catalogue import Catalogue
from graph.records.incidents import Event
from graph.records.work import Message


async def show(bot: Bot, lane: str) -> datetime | None:
    """Each platform has its own task from here on, so an outage of one never holds up another."""
    events = await chat.unsent_events(bot.store, lane)
    catalogue = await bot.catalogue() if events else Catalogue()
    needless: set[str] = set()
    if any(event.kind in REPEATED_KINDS for event in events) and (
        dossier := await incidents.dossier(bot.store, lane)
    ):
        needless = repeats(dossier, await incidents.timeline(bot.store, lane))
    messages = [
        message
        for event in events
        if event.id not in needless
        for platform in bot.chats
        for message in _messages(event, lane, platform, catalogue, bot.settings.shadow)
    ]
    wake = [chat.sync(platform, lane) for platform in bot.chats]
    wake += await wake_tasks(bot, lane)
    if events or wake:
        await chat.queue(bot.store, messages, events=events, tasks=wake)
    return None


def _messages(
    event: Event, lane: str, platform: str, catalogue: Catalogue, shadow: bool
) -> Iterator[Message]:
    def message(to: str, card: Card, address: str = "") -> Message:
        key = f"{event.id}:{platform}:{to}:{address}"
        fields = {"key": key, "platform": platform, "lane": lane, "to": to, "address": address}
        return Message.model_validate({**fields, "card": to_text(card)})

    text = say(event.text)
    if event.in_thread and lane != GENERAL:
        called = () if shadow else mentions(event.mention, catalogue, last=", ")
        yield message("thread", say(*called, ": " if called else "", event.text))
    if event.in_main:
        yield message("main", text)
    if shadow:
        return
    for person in event.direct:
        if account := catalogue.accounts_of(person).get(platform):
            yield message("direct", text, account)
    for team in filter(None, map(catalogue.teams.get, event.teams)):
        if channel := team.channel_on(platform):
            yield message("channel", text, channel)
