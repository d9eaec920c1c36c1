"""Finding people's chat accounts by their email addresses."""

from datetime import datetime, timedelta

import structlog

from bot.cards.chat import Chat, ChatDown, ChatRefused
from bot.context import Bot
from bot.sources.importing import replace_sources
from graph.records.facts import Facts, Source
from graph.records.people import Account

REFRESH = timedelta(hours=6)

log = structlog.get_logger()


async def find_accounts(bot: Bot, _: str = "") -> datetime | None:
    """Look up everyone for whom no source gives an account. Returns when to do so again."""
    return min([await _look_up(bot, chat) for chat in bot.chats.values()], default=None)


async def _look_up(bot: Bot, chat: Chat) -> datetime:
    """If this fails, the last result stays."""
    platform, catalogue = chat.platform, await bot.catalogue()
    here = [account for account in catalogue.accounts if account.platform == platform]
    declared = {account.person for account in here if account.source != platform}
    found = []
    try:
        for person in catalogue.people.values():
            wanted = person.email and person.id not in declared
            if wanted and (account := await chat.account_for(str(person.email))):
                found.append(Account(platform=platform, id=account, person=person.id))
    except (ChatDown, ChatRefused) as error:
        log.warning("accounts could not be found by email", platform=platform, reason=str(error))
        return bot.clock() + timedelta(minutes=1 if isinstance(error, ChatDown) else 30)
    if {(a.id, a.person) for a in found} != {
        (a.id, a.person) for a in here if a.source == platform
    }:
        facts = Facts(source=Source(kind=platform, places=("directory",)), accounts=tuple(found))
        await replace_sources(bot.store, [facts], bot.clock())
    return bot.clock() + REFRESH
