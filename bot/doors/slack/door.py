"""Keeping a Socket Mode connection up, and handing what arrives on it to Bolt."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import structlog
from slack_bolt.request.async_request import AsyncBoltRequest
from slack_sdk.socket_mode.aiohttp import SocketModeClient

from bot.cards.chat import ChatDown, ChatRefused
from bot.commands.conversation import Desk
from bot.commands.finishing import finish
from bot.commands.sharing import SharedConnection
from bot.doors.slack.api import Api, WrongWorkspace
from bot.doors.slack.blocks import Json
from bot.doors.slack.chat import SlackChat
from bot.doors.slack.installations import Installation, addressee
from bot.doors.slack.listeners import report
from bot.doors.slack.pictures import Pictures
from bot.doors.slack.replies import Replies

log = structlog.get_logger()

_LONGEST_PAUSE = 30
_STEADY_SECONDS = 10


class SlackDoor:
    """`pace` scales the pauses between calls and between tries; 0 is for tests.

    The doors of one app are given the same `shared`, and each its `workspace`.
    """

    def __init__(
        self,
        *,
        bot_token: str,
        app_token: str,
        api_url: str | None,
        command: str,
        main_channel: str,
        pace: float = 1.0,
        workspace: str = "",
        shared: SharedConnection[Installation] | None = None,
    ) -> None:
        self._api = Api(bot_token, app_token, api_url, pace, workspace)
        pictures = Pictures(self._api, pace)
        self._replies = Replies(self._api, pictures)
        self._command = command.removeprefix("/")
        self._pace = pace
        self._shared = shared or SharedConnection()
        self._shared.add_door()
        self._installation: Installation | None = None
        self.chat = SlackChat(self._api, pictures, main_channel, lambda: self.connected)

    @property
    def connected(self) -> bool:
        return self._installation is not None and self._installation.connected

    async def run(self, desk: Desk) -> None:
        """Serve Slack until cancelled, connecting again whenever that is needed."""
        own = self._installation = Installation(self._api, self._replies, desk, self._command)
        async with asyncio.TaskGroup() as tasks:
            # Apart from the socket, so that one tenant's bad token keeps no other out.
            tasks.create_task(_keep_trying(own.identify, self._pace, self._api.workspace))
            await self._shared.serve(own, lambda present: _Line(present).keep_up(self._pace))


async def _keep_trying(attempt: Callable[[], Awaitable[None]], pace: float, whose: str) -> None:
    pause, told = 0.0, log.bind(workspace=whose) if whose else log
    while True:
        began, asked = time.monotonic(), 0.0
        try:
            await attempt()
            told.info("The connection to Slack ended; connecting again")
            if time.monotonic() - began > _STEADY_SECONDS:
                pause = 0
        except (ChatRefused, WrongWorkspace) as error:
            told.error("Slack will not let the bot connect", fix=str(error))
        except ChatDown as error:
            asked = error.retry_after or 0
            told.warning("Slack is unreachable; trying again", reason=str(error))
        except Exception as error:
            # Only the kind: the text of an HTTP error can hold the request's headers.
            told.error("The connection to Slack failed", error=type(error).__name__)
        await asyncio.sleep(max(max(pause, asked) * pace, 0.05))
        pause = min(pause * 2 or 1, _LONGEST_PAUSE)


class _Line:
    """One socket after another, for all the installations of an app."""

    def __init__(self, installations: Sequence[Installation]) -> None:
        self._installations = installations
        self._handling: set[asyncio.Task[None]] = set()
        self._unlisted: set[str | None] = set()

    async def keep_up(self, pace: float) -> None:
        # An open socket takes events, so it waits until some can be answered.
        waits = [asyncio.create_task(one.identified.wait()) for one in self._installations]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            await _keep_trying(partial(self._listen, self._installations[0].api), pace, "")
        finally:
            for wait in waits:
                wait.cancel()
            await self._finish()

    async def _listen(self, api: Api) -> None:
        url = (await api.call("apps.connections.open"))["url"]
        socket = _Socket(api, url, self._start)
        for installation in self._installations:
            installation.socket_up = lambda: socket.up
        try:
            async with asyncio.timeout(10):
                await socket.connect()  # type: ignore[no-untyped-call]
            teams = [one.me.team for one in self._installations if one.me]
            log.info("Connected to Slack", workspace=", ".join(teams))
            await socket.until_down()
        except TimeoutError:
            raise ChatDown("its WebSocket did not open; check the firewall or proxy") from None
        finally:
            await socket.shut()

    def _start(self, payload: Json) -> None:
        task = asyncio.create_task(self._dispatch(payload))
        self._handling.add(task)
        task.add_done_callback(self._handling.discard)

    async def _dispatch(self, payload: Json) -> None:
        try:
            request = AsyncBoltRequest(mode="socket_mode", body=payload)
            if installation := addressee(request, self._installations):
                await installation.dispatch(request)
            elif (team := request.context.team_id) not in self._unlisted:
                self._unlisted.add(team)
                log.warning("Slack events that are for no tenant are ignored", workspace=team)
        except Exception as error:
            await report(error)

    async def _finish(self) -> None:
        await finish(self._handling)


class _Socket(SocketModeClient):
    """One connection. The SDK's own reconnection can retry a spent address for ever."""

    def __init__(self, api: Api, url: str, on_payload: Callable[[Json], None]) -> None:
        super().__init__(api.app_token, logger=api.client.logger, web_client=api.client)
        self.wss_uri, self.proxy = url, api.client.proxy
        self._on_payload = on_payload
        self._greeted = False
        self._ended = asyncio.Event()

    @property
    def up(self) -> bool:
        session = self.current_session
        return bool(self._greeted and session and not session.closed and not self._ended.is_set())

    async def run_message_listeners(self, message: Json, raw_message: str) -> None:
        if message.get("type") == "hello":
            self._greeted = True
        elif message.get("type") == "disconnect":
            self._ended.set()
        elif "envelope_id" in message:
            # Bolt would acknowledge only what a listener matches, and only after its middleware.
            self._on_payload(message.get("payload", {}))
            with contextlib.suppress(ConnectionError):
                await self.send_socket_mode_response({"envelope_id": message["envelope_id"]})

    async def connect_to_new_endpoint(self, force: bool = False) -> None:
        self._ended.set()

    async def until_down(self) -> None:
        # The SDK notices a connection that was cut only at its next ping.
        while not self._ended.is_set() and await self.is_connected():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._ended.wait(), 0.25)

    async def shut(self) -> None:
        self._ended.set()
        tasks = [self.message_processor, self.message_receiver, self.current_session_monitor]
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.close(), 2)  # type: ignore[no-untyped-call]
        finally:
            self.closed = True
            for task in filter(None, tasks):
                task.cancel()
            await self.aiohttp_client_session.close()
            await asyncio.gather(*filter(None, tasks), return_exceptions=True)
