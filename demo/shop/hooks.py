"""The shop's outgoing webhooks."""

import asyncio
from collections.abc import Mapping

import aiohttp
import structlog

log = structlog.get_logger()

_RETRY_SECONDS = 0.25


class Hooks:
    """Delivers in order, and tries again until the receiver answers."""

    def __init__(self, url: str | None, token: str | None) -> None:
        self.url = url
        self.token = token
        self._waiting = asyncio.Queue[tuple[str, Mapping[str, object]]]()

    def send(self, path: str, body: Mapping[str, object]) -> None:
        if self.url:
            self._waiting.put_nowait((path, body))

    async def delivered(self) -> None:
        await self._waiting.join()

    async def deliver(self, session: aiohttp.ClientSession) -> None:
        while True:
            path, body = await self._waiting.get()
            while True:
                if await self._settled(session, path, body):
                    break
                await asyncio.sleep(_RETRY_SECONDS)
            self._waiting.task_done()

    async def _settled(
        self, session: aiohttp.ClientSession, path: str, body: Mapping[str, object]
    ) -> bool:
        if not self.url:
            return True
        url = self.url.rstrip("/") + path
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        try:
            async with asyncio.timeout(5), session.post(url, json=body, headers=headers) as reply:
                if 400 <= reply.status < 500:
                    log.warning("the shop's webhook was refused", path=path, status=reply.status)
                return reply.status < 500
        except (aiohttp.ClientError, TimeoutError):
            return False
