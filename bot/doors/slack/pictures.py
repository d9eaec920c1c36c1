"""Sending a card with its pictures where that works, and without them where it does not."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from bot.cards.card import Card, Picture
from bot.cards.chat import ChatDown, ChatRefused
from bot.commands.sharing import stamped
from bot.doors.slack.api import Api, Refusal
from bot.doors.slack.blocks import Json, message

log = structlog.get_logger()

_REMEMBERED = 500
_UPLOAD_SECONDS = 8


class Pictures:
    def __init__(self, api: Api, pace: float) -> None:
        self._api = api
        self._pace = pace
        self._files: dict[str, str] = {}
        self._uploading = asyncio.Lock()

    async def deliver[T](self, card: Card, send: Callable[[Json], Awaitable[T]]) -> T:
        """Render the card and `send` it, again with less if Slack refuses a picture."""
        card = stamped(card, self._api.workspace)
        pictures = [block for block in card.blocks if isinstance(block, Picture)]
        fresh = any(picture.key not in self._files for picture in pictures)
        files = {p.key: file for p in pictures if (file := await self._upload(p))}
        if files:
            # Slack takes a moment before a new upload can be shown.
            for pause in (0, 1, 2) if fresh else (0,):
                await asyncio.sleep(pause * self._pace)
                try:
                    return await send(message(card, files))
                except Refusal as refusal:
                    if "invalid_blocks" not in refusal.code:
                        raise
            log.warning("Slack would not show a picture, so the card goes without it")
        return await send(message(card, {}))

    async def _upload(self, picture: Picture) -> str | None:
        if picture.key in self._files:
            return self._files[picture.key]
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS), self._uploading:
                if picture.key not in self._files:
                    self._files[picture.key] = await self._store(picture.png)
        except (ChatDown, ChatRefused, TimeoutError) as error:
            log.warning("A picture was not uploaded to Slack", reason=str(error) or "too slow")
            return None
        if len(self._files) > _REMEMBERED:
            del self._files[next(iter(self._files))]
        return self._files[picture.key]

    async def _store(self, png: bytes) -> str:
        slot = await self._api.call(
            "files.getUploadURLExternal", filename="evidence.png", length=len(png)
        )
        await self._api.send(slot["upload_url"], png)
        await self._api.call("files.completeUploadExternal", files=[{"id": slot["file_id"]}])
        return str(slot["file_id"])
