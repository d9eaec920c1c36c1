"""Who may call which route, and how much they may send."""

import asyncio
import hmac
import re
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from ipaddress import ip_address
from typing import Literal

from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse
from starlette.routing import compile_path
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bot.settings import Settings
from bot.tools.registry import TOOLS
from graph.records.time import Clock
from integrations.webhooks import SCHEMES, Delivery, Hook, verify

type Right = Literal["send", "read", "everything"]

LARGEST_BODY = 10 * 1024 * 1024
DRAIN_SECONDS = 10
SESSION_COOKIE = "firstcause_session"
SESSION_LIFETIME = timedelta(days=30)

HOOKS: Mapping[str, Hook] = {"/hooks/alerts": "alerts", "/hooks/changes": "changes"}
ROUTES: Mapping[str, Right | None] = {
    "GET /": None,
    "GET /console/{name:path}": None,
    "GET /healthz": None,
    "GET /readyz": None,
    "GET /openapi.json": None,
    **{f"POST {path}": "send" for path in HOOKS},
    "GET /metrics": "read",
    "GET /api/incidents": "read",
    "GET /api/incidents/{incident}": "read",
    "GET /api/incidents/{incident}/story": "read",
    "GET /api/session": "read",
    "POST /api/session": "read",
    "DELETE /api/session": None,
    "GET /api/memory": "read",
    "GET /api/map": "read",
    "GET /api/services": "read",
    "GET /api/teams": "read",
    "GET /api/digest": "read",
    "GET /api/sources": "read",
    "GET /api/on-call": "read",
    "GET /api/gaps": "read",
    "GET /api/tools": "read",
    "GET /api/tools/{name}": "read",
    **{f"POST /api/tools/{tool.name}": "everything" for tool in TOOLS.values() if tool.writes},
    "POST /api/tools/{name}": "read",
    **{f"{method} /mcp": "read" for method in ("GET", "POST", "DELETE")},
}
"""The right that each route needs. The first match counts, and any other needs `everything`."""
_PATTERNS = [(compile_path(f"/{route}")[0], right) for route, right in ROUTES.items()]
_ALL: frozenset[Right] = frozenset(("send", "read", "everything"))
_VARIABLES: Mapping[Right, str] = {
    "send": "FIRSTCAUSE_WEBHOOKS__TOKEN or FIRSTCAUSE_API_TOKEN",
    "read": "FIRSTCAUSE_READ_TOKEN or FIRSTCAUSE_API_TOKEN",
    "everything": "FIRSTCAUSE_API_TOKEN",
}


class AccessGuard:
    """Stands before all of a tenant's routes, and refuses callers that lack a route's right."""

    def __init__(self, app: ASGIApp, settings: Settings, clock: Clock) -> None:
        self._app, self._settings, self._clock = app, settings, clock

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        try:
            receive = await self._admit(Request(scope, receive))
        except HTTPException as error:
            refusal = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            return await refusal(scope, receive, send)
        return await self._app(scope, receive, send)

    async def _admit(self, request: Request) -> Receive:
        """Return where the route reads the body from. Raises HTTPException."""
        path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
        path = path.removesuffix("/") or "/"
        needed, held = right_for(request.method, path), rights_of(self._settings, request)
        if needed == "send" and self._is_only_signed(request):
            return await self._verified(request, HOOKS[path])
        viewing = needed == "read" and request.method == "GET" and path.startswith("/api/")
        if viewing and has_session(self._settings, request, self._clock()):
            return request.receive
        if needed and needed not in held:
            raise _refusal(self._settings, needed, held)
        return request.receive

    async def _verified(self, request: Request, hook: Hook) -> Receive:
        body, secrets = await read_body(request), self._settings.webhooks.secrets
        delivery = Delivery(body, dict(request.headers), self._clock())
        if not await asyncio.to_thread(verify, delivery, hook, secrets):
            raise HTTPException(401, "The signature does not match this sender's secret.")
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await request.receive()

        return replay

    def _is_only_signed(self, request: Request) -> bool:
        senders = self._settings.webhooks.secrets
        signed = any(SCHEMES[sender].header in request.headers for sender in senders)
        return signed and "send" not in _token_rights(self._settings, request)


def right_for(method: str, path: str) -> Right | None:
    route = f"/{'GET' if method == 'HEAD' else method} {path}"
    return next((right for pattern, right in _PATTERNS if pattern.fullmatch(route)), "everything")


def rights_of(settings: Settings, request: Request) -> frozenset[Right]:
    """Return the rights of the caller's token, or else those that no token has been set for."""
    if held := _token_rights(settings, request):
        return held
    if settings.reading_needs_token or not _is_local(request):
        return frozenset()
    return _ALL - {"send"} if settings.webhooks.token else _ALL


def tokens_of(settings: Settings) -> dict[bytes, frozenset[Right]]:
    """Return the tokens that are set, each with its rights."""
    tokens: dict[bytes, frozenset[Right]] = {}
    for secret, rights in (
        (settings.api_token, _ALL),
        (settings.read_token, frozenset[Right](["read"])),
        (settings.webhooks.token, frozenset[Right](["send"])),
    ):
        if secret:
            token = secret.get_secret_value().encode()
            tokens[token] = tokens.get(token, rights) | rights
    return tokens


def new_session(settings: Settings, request: Request, now: datetime) -> str | None:
    """Return a cookie's value that stands for the caller's token, to read the API and no more.

    It does not hold the token, and stops working when that token is changed.
    """
    if "read" not in _token_rights(settings, request):
        return None
    return _session(presented_token(request), int((now + SESSION_LIFETIME).timestamp()))


def has_session(settings: Settings, request: Request, now: datetime) -> bool:
    given = request.cookies.get(SESSION_COOKIE, "")
    dated = re.match(r"[0-9]{1,12}(?=\.)", given)
    if not dated or (until := int(dated[0])) <= now.timestamp():
        return False
    return any(
        hmac.compare_digest(given.encode(), _session(token, until).encode())
        for token, rights in tokens_of(settings).items()
        if "read" in rights
    )


def _session(token: bytes, until: int) -> str:
    return f"{until}.{hmac.digest(token, b'console until %d' % until, 'sha256').hex()}"


def _token_rights(settings: Settings, request: Request) -> frozenset[Right]:
    given = presented_token(request)
    for token, rights in tokens_of(settings).items():
        if hmac.compare_digest(given, token):
            # Basic authentication only sends: a browser would add it to another page's requests.
            return rights if _credentials(request, "bearer") else rights & {"send"}
    return frozenset()


def _is_local(request: Request) -> bool:
    # Any web page can make a browser on this machine call a loopback port.
    origin = request.headers.get("origin")
    foreign = origin is not None and origin.partition("://")[2] != request.url.netloc
    return not foreign and is_loopback(request.url.hostname or "")


def _refusal(settings: Settings, needed: Right, held: frozenset[Right]) -> HTTPException:
    how = f"Send {_VARIABLES[needed]} as 'Authorization: Bearer TOKEN'"
    if settings.reading_needs_token and "read" in held:
        return HTTPException(403, f"This token only reads. {how}.")
    if needed == "send" and tokens_of(settings):
        # SNS sends no password until it is asked.
        challenge = {"WWW-Authenticate": 'Basic realm="firstcause"'}
        return HTTPException(401, f"{how}, or sign the body.", challenge)
    if settings.reading_needs_token or held:
        return HTTPException(401, f"{how}.", {"WWW-Authenticate": "Bearer"})
    return HTTPException(
        403, "Without FIRSTCAUSE_API_TOKEN, only local callers using localhost are served."
    )


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def presented_token(request: Request) -> bytes:
    """Return the bearer token or the password of basic authentication, or else nothing."""
    if basic := _credentials(request, "basic"):
        with suppress(ValueError):
            return b64decode(basic).partition(b":")[2]
    return _credentials(request, "bearer")


def _credentials(request: Request, scheme: str) -> bytes:
    named, _, given = request.headers.get("authorization", "").partition(" ")
    return given.strip().encode() if named.lower() == scheme else b""


async def read_body(request: Request) -> bytes:
    body, chunks = bytearray(), request.stream()
    async for chunk in chunks:
        body += chunk
        if len(body) > LARGEST_BODY:
            # Closing on unread data resets the connection, and the sender never sees the answer.
            with suppress(TimeoutError):
                async with asyncio.timeout(DRAIN_SECONDS):
                    async for _ in chunks:
                        pass
            raise HTTPException(413, "The body is over 10 MB. Send fewer alerts at a time.")
    return bytes(body)
