"""The task that sends each period's digest once."""

from datetime import datetime
from itertools import takewhile

from bot.cards.wire import to_text
from bot.context import Bot
from bot.digest.gathering import card_for, gather
from graph.queries import digest as queries
from graph.records.catalogue import spelling
from graph.records.people import Team
from graph.records.work import Message

LANE = "digest"


async def send_digest(bot: Bot, _: str = "") -> datetime | None:
    """Due times that were missed become one digest, up to the last of them."""
    settings, now = bot.settings.digest, bot.clock()
    if not settings.enabled or not bot.chats:
        return None
    start = await queries.sent_until(bot.store, now)
    if end := max(takewhile(lambda due: due <= now, settings.times_after(start)), default=None):
        await queries.send(bot.store, start, end, await _messages(bot, start, end))
    return next(settings.times_after(now))


async def _messages(bot: Bot, start: datetime, end: datetime) -> list[Message]:
    teams = await _teams(bot)
    digests = await gather(bot, start, end, [None, *(team.name for team in teams)])
    messages = []
    for team, digest in zip([None, *teams], digests, strict=True):
        card = to_text(await card_for(bot, digest))
        for platform in bot.chats:
            channel = team.channel_on(platform) if team else bot.settings.digest.channel
            if bot.settings.shadow:
                channel = None
            if channel or not team:
                messages.append(
                    Message(
                        key=f"digest:{end.isoformat()}:{platform}:{digest.team or ''}",
                        platform=platform,
                        lane=LANE,
                        to="channel" if channel else "main",
                        address=channel or "",
                        card=card,
                    )
                )
    return messages


async def _teams(bot: Bot) -> list[Team]:
    wanted, teams = bot.settings.digest.teams, (await bot.catalogue()).teams
    return [
        team
        for name, team in sorted(teams.items())
        if wanted == "all" or spelling(name) in map(spelling, wanted)
    ]
