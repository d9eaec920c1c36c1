"""Who may call, and how much they may send."""

import hmac
from collections.abc import Awaitable, Callable
from ipaddress import ip_address

from fastapi import HTTPException, Request

from bot.settings import Settings

LARGEST_BODY = 10 * 1024 * 1024


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def require_token(settings: Settings) -> Callable[[Request], Awaitable[None]]:
    token = settings.api_token.get_secret_value().strip().encode() if settings.api_token else None

    async def check(request: Request) -> None:
        if token is None:
            # Any web page can make a browser on this machine call a loopback port.
            origin = request.headers.get("origin")
            foreign = origin is not None and origin.partition("://")[2] != request.url.netloc
            if foreign or not is_loopback(request.url.hostname or ""):
                raise HTTPException(
                    403,
                    "Without FIRSTCAUSE_API_TOKEN, only local callers using localhost are served.",
                )
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), token):
            raise HTTPException(
                401,
                "Send FIRSTCAUSE_API_TOKEN as 'Authorization: Bearer TOKEN'.",
                {"WWW-Authenticate": "Bearer"},
            )

    return check


async def read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > LARGEST_BODY:
            raise HTTPException(413, "The body is over 10 MB. Send fewer alerts at a time.")
    return bytes(body)
