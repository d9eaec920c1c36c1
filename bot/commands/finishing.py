"""What a chat door does with the events that it has in hand when it closes."""

import asyncio
from collections.abc import Collection
from typing import Any

_SECONDS = 2


async def finish(in_hand: Collection[asyncio.Task[Any]]) -> None:
    """No platform sends an event again once it is taken, so these get a moment."""
    try:
        if in_hand:
            await asyncio.wait(in_hand, timeout=_SECONDS)
    finally:
        for task in in_hand:
            task.cancel()
        await asyncio.gather(*in_hand, return_exceptions=True)
