"""What `doctor` asks of Slack. It opens no socket, which would take events from the running bot."""

from collections.abc import Sequence

import aiohttp
from slack_sdk.errors import SlackApiError

from bot.adapters.slack.api import SlackApi, WrongWorkspace
from bot.adapters.slack.chat import SlackChat
from bot.adapters.slack.manifest import MESSAGE_SCOPES, SCOPES
from bot.adapters.slack.pictures import PictureUploader
from bot.chat.interactions import UNHEARD
from bot.chat.platform import ChatDown, ChatRefused
from graph.text import format_list


class SlackChecks:
    """Each check returns what it found, or raises ChatRefused or ChatDown with what to do."""

    def __init__(
        self, bot_token: str, app_token: str, api_url: str | None, channel: str, workspace: str
    ) -> None:
        self._api = SlackApi(bot_token, app_token, api_url, pace=1, workspace=workspace)
        self._authorization = {"Authorization": f"Bearer {bot_token.strip()}"}
        self.chat = SlackChat(self._api, PictureUploader(self._api, 1), channel, lambda: False)

    async def token(self) -> str:
        try:
            return f"The bot token works, in workspace {(await self._api.identity()).team}."
        except WrongWorkspace as wrong:
            raise ChatRefused(str(wrong)) from None

    async def app_token(self) -> str:
        await self._api.call("apps.connections.open")
        return "The app token works."

    async def scopes(self) -> str:
        needed = [scope for scope in SCOPES if scope not in MESSAGE_SCOPES]
        await self._require(needed, "")
        return f"The app has the {len(needed)} scopes that it needs."

    async def messages(self) -> str:
        await self._require(MESSAGE_SCOPES, f", {UNHEARD}")
        return "The app may read what is said in incident channels."

    async def channel(self, name: str) -> None:
        await self.chat.find_channel(name)

    async def _require(self, scopes: Sequence[str], loss: str) -> None:
        """Check the token's scopes, which Slack lists in a header of its answers."""
        try:
            response = await self._api.client.api_call("auth.test", headers=self._authorization)
        except (SlackApiError, aiohttp.ClientError, OSError) as error:
            raise ChatDown(f"Slack did not answer auth.test ({type(error).__name__})") from None
        headers = {name.lower(): value for name, value in response.headers.items()}
        if "x-oauth-scopes" not in headers:
            raise ChatDown("Slack did not say which scopes the bot token has")
        granted = {scope.strip() for scope in headers["x-oauth-scopes"].split(",")}
        if missing := [scope for scope in scopes if scope not in granted]:
            raise ChatRefused(
                f"The Slack app lacks {format_list(missing, len(missing))}{loss}. "
                "Add each under OAuth & Permissions, then reinstall the app."
            )
