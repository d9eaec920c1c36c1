"""Who wrote or is mentioned in a Slack message. Never used for a click, which must be fresh."""

import re
import time
from contextlib import suppress

from bot.adapters.slack.api import SlackApi
from bot.adapters.slack.chat import actor_from_user
from bot.adapters.slack.markup import BlockKitJson
from bot.chat.platform import ChatDown, ChatRefused
from bot.chat.rate_limits import giving_way
from graph.records.people import Actor

_KEPT_SECONDS = 60
_MOST_KEPT = 2000
_MOST_NAMED = 5


class Profiles:
    """Keeps each answer for a minute, so that talk cannot use up the calls that clicks need."""

    def __init__(self, api: SlackApi, team: str) -> None:
        self._api = api
        self._team = team
        self._kept: dict[str, tuple[float, BlockKitJson]] = {}

    async def actor(self, account: str, team: str | None) -> Actor:
        """Identify an author. One whom Slack cannot tell of counts as a guest."""
        unknown = {"id": account, "team_id": team or self._team, "is_restricted": True}
        return actor_from_user(await self._user(account) or unknown, self._team, team)

    async def names_in(self, text: str) -> dict[str, str]:
        """Return the names of the first accounts that a text mentions."""
        accounts = list(dict.fromkeys(re.findall(r"<@(\w+)>", text)))[:_MOST_NAMED]
        users = [await self._user(account) for account in accounts]
        return {user["id"]: actor_from_user(user, self._team).name for user in users if user}

    async def _user(self, account: str) -> BlockKitJson | None:
        if (kept := self._kept.get(account)) and time.monotonic() - kept[0] < _KEPT_SECONDS:
            return kept[1]
        with suppress(ChatDown, ChatRefused), giving_way():
            user: BlockKitJson = (await self._api.call("users.info", user=account))["user"]
            if len(self._kept) >= _MOST_KEPT:
                self._kept.clear()
            self._kept[account] = (time.monotonic(), user)
            return user
        return None
