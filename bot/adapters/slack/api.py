"""Calls to Slack's Web API: paced, sent once, and failing as ChatDown or ChatRefused."""

import json
import logging
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from bot.adapters.slack.markup import BlockKitJson
from bot.chat.platform import ChatDown, ChatRefused, MessageGone
from bot.chat.rate_limits import Rate, RateLimiter

_TIMEOUT = 10
# A burst and a minute of calls together stay within Slack's tiers of 20, 50 and 100 a minute.
_TIER_2, _TIER_3, _TIER_4 = Rate(6, 4.5), Rate(6, 1.4), Rate(55, 1.4)
_POSTS, _POSTS_IN_CHANNEL = Rate(30, 0.25), Rate(5, 1.1)
_RATES = {
    "chat.postEphemeral": _TIER_4,
    "conversations.create": _TIER_2,
    "conversations.list": _TIER_2,
    "conversations.setTopic": _TIER_2,
    "users.info": _TIER_4,
    "views.open": _TIER_4,
}
_TRANSIENT_ERRORS = {
    "external_channel_migrating",
    "fatal_error",
    "internal_error",
    "org_login_required",
    "request_timeout",
    "service_unavailable",
    "team_added_to_org",
    "update_failed",
}
_ARCHIVED = ("is_archived", "is_inactive")
_LASTING = {*_ARCHIVED, "channel_not_found", "invalid_blocks", "missing_scope", "not_in_channel"}
_GONE = {"message_not_found", "cant_update_message", "edit_window_closed", "thread_not_found"}
_BAD_TOKEN = {
    "account_inactive",
    "invalid_auth",
    "not_allowed_token_type",
    "not_authed",
    "token_expired",
    "token_revoked",
}
_BOT_TOKEN = "Set SLACK_BOT_TOKEN to the Bot User OAuth Token, from OAuth & Permissions."
_APP_TOKEN = (
    "Set SLACK_APP_TOKEN to an app-level token with the connections:write scope, "
    "from Basic Information, and turn Socket Mode on."
)
_INVITE = "Type /invite @Firstcause there."


class SlackRefusal(ChatRefused):
    """Slack said no, with this error code."""

    def __init__(self, code: str, advice: str) -> None:
        super().__init__(advice)
        self.code = code

    @property
    def lasting(self) -> bool:
        """Whether it is known that the same call would be refused again."""
        return self.code in _LASTING | _BAD_TOKEN or self.code.startswith("restricted_action")


class WrongWorkspace(ChatDown):
    """The token is another workspace's. It is no refusal, so messages wait for the right one."""


@dataclass(frozen=True)
class BotIdentity:
    """Who the bot is, and the workspace that it is installed in."""

    team: str
    user: str
    bot: str
    url: str = ""
    """The workspace's address."""


class SlackApi:
    def __init__(
        self, bot_token: str, app_token: str, url: str | None, pace: float, workspace: str = ""
    ) -> None:
        self.workspace = workspace
        """The one that the allow-list names, if it does."""
        self.app_token = app_token.strip()
        self._bot_token = bot_token.strip()
        self._pacer = RateLimiter(pace)
        self._identity: BotIdentity | None = None
        self.channel_names: dict[str, str] = {}
        """By id, as far as they are known, so that advice can name a channel."""
        self.client = AsyncWebClient(
            base_url=url or AsyncWebClient.BASE_URL,
            timeout=_TIMEOUT,
            # The SDK would send a call again after a dropped connection, doubling a post.
            retry_handlers=[],
            # Its log holds whole payloads and the socket's secret address.
            logger=logging.Logger("slack", logging.CRITICAL),
        )
        if urlsplit(self.client.base_url).hostname in ("127.0.0.1", "localhost", "::1"):
            self.client.proxy = None

    async def call(self, method: str, **arguments: Any) -> BlockKitJson:
        """Call a method, leaving out arguments that are None.

        Raises ChatDown, MessageGone or SlackRefusal.
        """
        if self.workspace and method not in ("auth.test", "apps.connections.open"):
            await self.identity()  # Nothing is sent with another workspace's token.
        key = method
        if method == "chat.postMessage":
            key = f"{method} in {arguments['channel']}"
            await self._pacer.turn(key, _POSTS_IN_CHANNEL)
            await self._pacer.turn(method, _POSTS)
        else:
            await self._pacer.turn(key, _RATES.get(method, _TIER_3))
        token = self.app_token if method == "apps.connections.open" else self._bot_token
        if not (token.isascii() and token.isprintable()):
            raise self._refusal(method, {"error": "invalid_auth"}, arguments)
        # Every method takes a form; only some take JSON.
        form = {
            name: value if isinstance(value, str) else json.dumps(value)
            for name, value in arguments.items()
            if value is not None
        }
        headers = {"Authorization": f"Bearer {token}"}
        try:
            response = await self.client.api_call(method, data=form, headers=headers)
        except SlackApiError as error:
            raise self._failure(method, key, error.response, arguments) from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise ChatDown(f"Slack did not answer {method} ({type(error).__name__})") from None
        if not isinstance(response.data, dict):
            raise ChatDown(f"The answer to {method} was not Slack's")
        return response.data

    async def pages(
        self, method: str, field: str, **arguments: Any
    ) -> AsyncIterator[list[BlockKitJson]]:
        cursor = None
        while True:
            page = await self.call(method, cursor=cursor, **arguments)
            yield page[field]
            if not (cursor := page.get("response_metadata", {}).get("next_cursor")):
                return

    async def send(self, url: str, body: bytes | BlockKitJson, seconds: float = _TIMEOUT) -> None:
        """Post to an address that Slack gave out for one reply or one upload."""
        data = aiohttp.JsonPayload(body) if isinstance(body, dict) else body
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(seconds)) as session,
                session.post(url, data=data, proxy=self.client.proxy) as response,
            ):
                status, code = response.status, (await response.text(errors="replace"))[:80]
        except (aiohttp.ClientError, OSError) as error:
            raise ChatDown(f"Slack did not answer ({type(error).__name__})") from None
        if status != 200:
            raise SlackRefusal(code, f"Slack refused a reply or an upload with HTTP {status}.")

    async def identity(self) -> BotIdentity:
        if self._identity is None:
            found = await self.call("auth.test")
            if "bot_id" not in found:
                raise SlackRefusal(
                    "not_allowed_token_type", f"That is a person's token. {_BOT_TOKEN}"
                )
            if self.workspace not in ("", found["team_id"]):
                raise WrongWorkspace(
                    f"The tenant's SLACK_BOT_TOKEN is for the workspace {found['team_id']}, "
                    f"but the allow-list names {self.workspace}. Correct one of them."
                )
            self._identity = BotIdentity(
                found["team_id"], found["user_id"], found["bot_id"], found.get("url", "")
            )
        return self._identity

    def _failure(
        self, method: str, key: str, response: object, arguments: BlockKitJson
    ) -> Exception:
        if not isinstance(response, AsyncSlackResponse):
            return ChatDown(f"The answer to {method} was not Slack's")
        body = response.data if isinstance(response.data, dict) else {}
        code = body.get("error")
        after = str(response.headers.get("Retry-After", ""))
        seconds = float(after) if after.isdecimal() else None
        if response.status_code == 429 or code in ("ratelimited", "rate_limited"):
            self._pacer.hold(key, seconds or 30)
            return ChatDown(f"Slack asks for a pause in {method}", seconds or 30)
        if response.status_code >= 500 or not code or code in _TRANSIENT_ERRORS:
            return ChatDown(f"Slack failed at {method} ({code or response.status_code})", seconds)
        if code in _GONE:
            return MessageGone(f"The message is gone, or can no longer be changed ({code}).")
        return self._refusal(method, body, arguments)

    def _refusal(self, method: str, body: BlockKitJson, arguments: BlockKitJson) -> SlackRefusal:
        code, channel = body["error"], arguments.get("channel", "")
        where = f"#{self.channel_names[channel]}" if channel in self.channel_names else channel
        if method == "apps.connections.open":
            advice = f"Slack refused the app token ({code}). {_APP_TOKEN}"
        elif code in _BAD_TOKEN:
            advice = f"Slack refused the bot token ({code}). {_BOT_TOKEN}"
        elif code == "missing_scope":
            advice = (
                f"The Slack app lacks the {body.get('needed', 'needed')} scope, for {method}. "
                "Add it under OAuth & Permissions, then reinstall the app."
            )
        elif code.startswith("restricted_action") and method == "conversations.create":
            advice = (
                "This workspace does not let the bot create channels. An owner can allow members "
                "to create public channels, in the workspace's permissions."
            )
        elif code.startswith("restricted_action"):
            advice = (
                f"Slack's settings forbid {method} in {where} ({code}). "
                "An admin can allow Firstcause in the channel's permissions."
            )
        elif code in _ARCHIVED:
            advice = f"The channel {where} is archived. Unarchive it in its settings."
        elif code in ("not_in_channel", "method_not_supported_for_channel_type"):
            advice = f"The bot is not in {where}. {_INVITE}"
        elif code == "channel_not_found":
            advice = f"The channel {where} is gone, or is private. If private: {_INVITE}"
        else:
            advice = f"Slack refused {method}: {code}."
        return SlackRefusal(code, advice)
