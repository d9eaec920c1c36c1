"""The stand-in itself: Slack's Web API and Socket Mode on a loopback port, and its faults."""

import json
import math
import secrets
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

import yaml
from aiohttp import web

from bot.adapters.slack.manifest import manifest
from demo.slack.blocks import SlackJson
from demo.slack.events import Envelope, Events
from demo.slack.member import Member
from demo.slack.methods import MethodRefused, Methods, wire
from demo.slack.workspace import TEAM, SlackCall, SlackChannel, SlackMessage, SlackUser, Workspace

_NESTED = ("blocks", "files", "metadata", "view")
# Slack allows a post a second in a channel, and short bursts whose size it does not publish.
_POSTS_IN_TEN_SECONDS = 15


class SlackStandIn:
    """A workspace with an #incidents channel, and the app installed from its own manifest.

    With `rate_limits`, calls past Slack's limits get 429; `minute` is how many seconds their
    minute lasts. Add routes to `app` before entering.
    """

    def __init__(
        self,
        *,
        command: str = "incident",
        port: int = 0,
        rate_limits: bool = False,
        minute: float = 60,
        team: str = TEAM,
    ) -> None:
        installed = yaml.safe_load(manifest(command))
        self.bot_token = f"xoxb-{secrets.token_hex(12)}"
        self.app_token = f"xapp-{secrets.token_hex(12)}"
        self.rate_limits = rate_limits
        self.workspace = Workspace(team)
        self.workspace.add_channel("incidents")
        self.members: dict[str, Member] = {}
        subscribed = installed["settings"]["event_subscriptions"]["bot_events"]
        self.events = Events(self.workspace, set(subscribed))
        scopes = installed["oauth_config"]["scopes"]["bot"]
        self.methods = Methods(self.workspace, self.events, set(scopes))
        self.app = web.Application(client_max_size=20 * 2**20)
        self.app.router.add_route("*", "/api/{method}", self._on_call)
        self.app.router.add_get("/socket", self._on_socket)
        self.app.router.add_post("/respond/{id}", self._on_response)
        self.app.router.add_post("/upload/{id}", self._on_upload)
        self._runner = web.AppRunner(self.app, access_log=None, shutdown_timeout=0.2)
        self._command, self._port, self._minute = command.removeprefix("/"), port, minute
        self._down = False
        self._errors: dict[str, deque[str]] = defaultdict(deque)
        self._lost: list[str] = []
        self._recent: dict[str, deque[float]] = defaultdict(deque)

    async def __aenter__(self) -> Self:
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port).start()
        self.methods.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.events.close()
        await self._runner.cleanup()

    @property
    def url(self) -> str:
        if not self.methods.url:
            raise RuntimeError("the stand-in has not started: use `async with`")
        return self.methods.url

    @property
    def api_url(self) -> str:
        return f"{self.url}/api/"

    @property
    def connected(self) -> bool:
        return self.events.connected

    # Setting up, and looking.

    def another_workspace(self, team: str) -> "SlackStandIn":
        """Install the app in another workspace, with its own bot token and address."""
        other = SlackStandIn(command=self._command, team=team)
        other.app_token = self.app_token
        other.events.share_sockets(self.events)
        return other

    def add_user(
        self,
        id: str,
        name: str = "",
        email: str | None = None,
        *,
        guest: bool = False,
        bot: bool = False,
        team: str | None = None,
    ) -> Member:
        team = team or self.workspace.team
        user = self.workspace.users[id] = SlackUser(id, name or id, email, team, guest, bot)
        self.members[id] = Member(user, self.events, self._command, self.url)
        self.workspace.changed()
        return self.members[id]

    def add_channel(self, name: str, *, private: bool = False) -> SlackChannel:
        name = name.removeprefix("#")
        return self.workspace.find_channel(name) or self.workspace.add_channel(
            name, private=private
        )

    def channel(self, name_or_id: str) -> SlackChannel:
        return self.workspace.channel(name_or_id)

    def messages(
        self, text: str = "", *, channel: SlackChannel | str | None = None, button: str = ""
    ) -> list[SlackMessage]:
        """Return the lasting messages that show this text and button, oldest first."""
        if isinstance(channel, str) and not (channel := self.workspace.find_channel(channel)):
            return []
        return [
            message
            for message in (channel or self.workspace).messages
            if text in message.text
            and (not button or any(label.startswith(button) for label in message.buttons))
        ]

    def calls(self, method: str | None = None) -> list[SlackCall]:
        return [call for call in self.workspace.calls if method in (None, call.method)]

    async def wait_for[T](self, predicate: Callable[[], T | None], timeout: float = 10) -> T:
        """Return the predicate's first true result. Raises TimeoutError, saying what happened."""
        return await self.workspace.wait_for(predicate, timeout)

    async def wait_for_message(
        self,
        text: str = "",
        *,
        channel: SlackChannel | str | None = None,
        button: str = "",
        timeout: float = 10,
    ) -> SlackMessage:
        """Wait for a match, and return the newest. It changes as it is edited."""
        found = self.wait_for(lambda: self.messages(text, channel=channel, button=button), timeout)
        return (await found)[-1]

    # Faults.

    def delete(self, message: SlackMessage) -> None:
        channel = self.workspace.channels[message.channel]
        event: SlackJson = {"subtype": "message_deleted", "deleted_ts": message.ts}
        if channel.replies(message.ts):
            placeholder = {"subtype": "tombstone", "ts": message.ts, "user": "USLACKBOT"}
            event = {"subtype": "message_changed", "message": placeholder}
        event |= {"type": "message", "previous_message": wire(message)}
        channel.messages.remove(message)
        self.events.happened(channel, event)
        self.workspace.changed()

    def archive(self, channel: SlackChannel | str) -> None:
        self.workspace.channel(channel).archived = True
        self.workspace.changed()

    def revoke(self, scope: str) -> None:
        """Take a scope away, and with a history scope the events that need it."""
        self.methods.scopes.remove(scope)
        if scope.endswith(":history"):
            self.events.subscribed.discard(f"message.{scope.partition(':')[0]}")

    def fail(self, method: str, error: str, times: int = 1) -> None:
        """Answer the next calls of a method with this error, such as `restricted_action`."""
        self._errors[method].extend([error] * times)

    def lose_response(self, method: str = "chat.postMessage") -> None:
        """Let the next call of this method take effect, and then cut its connection."""
        self._lost.append(method)

    @contextmanager
    def outage(self) -> Iterator[None]:
        """Cut the socket, and answer every request with 503."""
        self._down = True
        self.drop_socket()
        try:
            yield
        finally:
            self._down = False

    def drop_socket(self) -> None:
        self.events.cut()

    async def redeliver(self, envelope: Envelope | None = None) -> None:
        """Send an envelope again: by default, the last that a person caused."""
        caused = (e for e in reversed(self.events.envelopes) if _from_a_person(e))
        again = envelope or next(caused)
        acks = again.acks
        await self.events.send(again)
        await self.wait_for(lambda: again.acks > acks, self.events.ack_seconds)

    def advance(self, seconds: float) -> None:
        """Move Slack's clock on, so that triggers and response URLs expire."""
        self.workspace.skipped += seconds

    # The transport.

    async def _on_call(self, request: web.Request) -> web.Response:
        call = SlackCall(request.match_info["method"], {}, self.workspace.now())
        try:
            call.arguments = await _arguments(request)
            token = request.headers.get("Authorization", "").removeprefix("Bearer").strip()
            body = {"ok": True, **self._answer(call, call.arguments.pop("token", token))}
        except MethodRefused as refusal:
            body = refusal.body
        except (KeyError, ValueError, TypeError, AttributeError):
            body = MethodRefused("invalid_arguments").body
        call.error = body.get("error")
        self.workspace.calls.append(call)
        self.workspace.changed()
        if self._down:
            return web.Response(status=503, text="<h1>Unavailable</h1>", content_type="text/html")
        if call.error == "ratelimited":
            after = {"Retry-After": str(body.pop("retry_after", 1))}
            return web.json_response(body, status=429, headers=after)
        if not call.error and call.method in self._lost and request.transport:
            self._lost.remove(call.method)
            request.transport.abort()
        scopes = {"x-oauth-scopes": ",".join(sorted(self.methods.scopes))}
        return web.json_response(body, headers=scopes)

    def _answer(self, call: SlackCall, token: str) -> SlackJson:
        if self._down:
            raise MethodRefused("service_unavailable")
        if call.method not in self.methods.table:
            raise MethodRefused("unknown_method")
        if token not in (self.bot_token, self.app_token):
            raise MethodRefused("invalid_auth" if token else "not_authed")
        if (token == self.app_token) != (call.method == "apps.connections.open"):
            raise MethodRefused("not_allowed_token_type")
        handle, scope, per_minute = self.methods.table[call.method]
        self.methods.need(scope)
        if self._errors[call.method]:
            raise MethodRefused(self._errors[call.method].popleft())
        if self.rate_limits:
            if call.method == "chat.postMessage":
                self._count(call.arguments["channel"], _POSTS_IN_TEN_SECONDS, self._minute / 6)
            self._count(call.method, per_minute, self._minute)
        return handle(call.arguments)

    def _count(self, key: str, most: int, seconds: float) -> None:
        now, recent = self.workspace.now(), self._recent[key]
        while recent and recent[0] <= now - seconds:
            recent.popleft()
        if len(recent) >= most:
            raise MethodRefused("ratelimited", retry_after=math.ceil(recent[0] + seconds - now))
        recent.append(now)

    async def _on_socket(self, request: web.Request) -> web.StreamResponse:
        return web.Response(status=503) if self._down else await self.events.serve(request)

    async def _on_response(self, request: web.Request) -> web.Response:
        if self._down:
            return web.Response(status=503)
        call = SlackCall("response_url", await request.json(), self.workspace.now())
        try:
            self.methods.respond(request.match_info["id"], call.arguments)
        except MethodRefused as refusal:
            call.error = str(refusal)
        self.workspace.calls.append(call)
        self.workspace.changed()
        status = 200 if not call.error else 404 if call.error.endswith("_url") else 400
        return web.Response(status=status, text=call.error or "ok")

    async def _on_upload(self, request: web.Request) -> web.Response:
        if self._down or request.match_info["id"] not in self.methods.uploads:
            return web.Response(status=503 if self._down else 404)
        content = self.methods.uploads[request.match_info["id"]] = await request.read()
        return web.Response(text=f"OK - {len(content)}")


async def _arguments(request: web.Request) -> SlackJson:
    body = await (request.json() if request.content_type == "application/json" else request.post())
    return {
        name: json.loads(value) if name in _NESTED and isinstance(value, str) else value
        for name, value in {**request.query, **body}.items()
    }


def _from_a_person(envelope: Envelope) -> bool:
    return "bot_id" not in envelope.payload.get("event", {})
