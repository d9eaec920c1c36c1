"""Telling an outside monitor that the bot is well, so that its silence is noticed."""

import asyncio
from collections.abc import Awaitable, Callable

import httpx
import structlog

EVERY_SECONDS = 60
UNTIL_READY_SECONDS = 2

log = structlog.get_logger()


async def keep_beating(
    http: httpx.AsyncClient, url: str, ready: Callable[[], Awaitable[bool]]
) -> None:
    """Runs until cancelled. The address is a secret, so it is never logged."""
    while True:
        if not await ready():
            await asyncio.sleep(UNTIL_READY_SECONDS)
            continue
        try:
            (await http.get(url, timeout=10)).raise_for_status()
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            log.warning("the heartbeat was not delivered", reason=type(error).__name__)
        await asyncio.sleep(EVERY_SECONDS)
