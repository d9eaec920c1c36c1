"""The workspaces that the app is installed in, and which of them an event is for."""

import asyncio
import re
from collections.abc import Callable, Sequence

import structlog
from slack_bolt.async_app import AsyncApp
from slack_bolt.request.async_request import AsyncBoltRequest

from bot.commands.conversation import Desk
from bot.doors.slack.api import Api, Identity
from bot.doors.slack.listeners import Listeners
from bot.doors.slack.replies import Replies

log = structlog.get_logger()

_PATIENCE_SECONDS = 10


class Installation:
    """One tenant's part of the app: its bot token and its desk."""

    def __init__(self, api: Api, replies: Replies, desk: Desk, command: str) -> None:
        self.api = api
        self.me: Identity | None = None
        self.socket_up: Callable[[], bool] = lambda: False
        self.identified = asyncio.Event()
        self._replies = replies
        self._desk = desk
        self._command = command
        self._app: AsyncApp

    @property
    def connected(self) -> bool:
        return self.identified.is_set() and self.socket_up()

    async def identify(self) -> None:
        """Learn whose token it is, then wait to be cancelled. Raises ChatDown or ChatRefused."""
        me = await self.api.identity()
        self._app = Listeners(self.api, self._replies, self._desk, me, self._command).app()
        self.me = me
        self.identified.set()
        await asyncio.Event().wait()

    async def dispatch(self, request: AsyncBoltRequest) -> None:
        try:  # The socket opens as soon as any one workspace is ready.
            await asyncio.wait_for(self.identified.wait(), _PATIENCE_SECONDS)
        except TimeoutError:
            log.error("A Slack event is lost: the bot token fails", workspace=self.api.workspace)
        else:
            await self._app.async_dispatch(request)


def addressee(
    request: AsyncBoltRequest, installations: Sequence[Installation]
) -> Installation | None:
    """None for a workspace that is not listed. A lone door that names none takes everything."""
    if not installations[0].api.workspace:
        return installations[0]
    body = request.body
    event = body.get("event", {})
    if event.get("type") == "app_mention" and body.get("is_ext_shared_channel"):
        # Of the installations that can see a shared channel, Slack names any one.
        mentioned = re.findall(r"<@(\w+)", event.get("text", ""))
        if not any(seen.get("user_id") in mentioned for seen in body.get("authorizations", ())):
            found = [one for one in installations if one.me and one.me.user in mentioned]
            return found[0] if len(found) == 1 else None
    # Bolt gives the installation's workspace, which in a shared channel is not the sender's.
    return next((i for i in installations if i.api.workspace == request.context.team_id), None)
