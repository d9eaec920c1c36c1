"""Where the graph's facts come from, and who is on call."""

from datetime import datetime

from bot.context import Bot
from bot.tools.ownership import get_owner
from bot.views.paging import Page, page_of
from graph.records.base import Record


class SourceView(Record):
    name: str
    kind: str
    read_at: datetime | None
    refreshed: bool
    """It is in the settings. If not, it was imported by hand and only grows older."""
    error: str | None = None
    warnings: tuple[str, ...] = ()


class Duty(Record):
    team: str
    on_call: tuple[str, ...]
    escalates_to: str | None
    unread_levels: tuple[int, ...]
    """Levels whose rota could not be read. They are not known to be empty."""


async def sources(bot: Bot) -> list[SourceView]:
    """Failing ones first."""
    catalogue = await bot.catalogue()
    fed = {
        name: SourceView(name=name, kind=entry.type, read_at=None, refreshed=True)
        for name, entry in bot.settings.sources.items()
    }
    for feed in catalogue.feeds:
        fed[feed.name] = SourceView(
            name=feed.name,
            kind=feed.type,
            read_at=feed.good_at,
            refreshed=True,
            error=feed.error,
            warnings=feed.warnings[:5],
        )
    by_hand = [
        SourceView(name=one.places[0], kind=one.kind, read_at=one.seen_at, refreshed=False)
        for one in catalogue.sources
        if one.feed not in fed and one.places != ("directory",)
    ]
    return sorted([*fed.values(), *by_hand], key=lambda one: (not one.error, one.name))


async def duties(bot: Bot, limit: int, offset: int) -> Page[Duty]:
    teams = page_of(sorted((await bot.catalogue()).teams), limit, offset)
    found = []
    for team in teams.items:
        owner = await get_owner(bot, team=team)
        found.append(
            Duty(
                team=team,
                on_call=tuple(map(str, owner.on_call)),
                escalates_to=owner.escalates_to,
                unread_levels=owner.unread_levels,
            )
        )
    return Page(total=teams.total, items=tuple(found))
