"""Costly values that were worked out from the graph, kept until what they came from changes."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

_KEPT = 64


class Latest:
    def __init__(self) -> None:
        self._held: dict[str, tuple[object, asyncio.Task[Any]]] = {}

    async def of[T](
        self, key: str, version: object, make: Callable[[], Coroutine[Any, Any, T]]
    ) -> T:
        """Callers that ask for one version at the same time share one making."""
        known, making = self._held.pop(key, (None, None))
        if not making or known != version or _failed(making):
            making = asyncio.create_task(make())
            making.add_done_callback(_failed)  # Or its error is logged if every caller has left.
        self._held[key] = version, making
        if len(self._held) > _KEPT:
            del self._held[next(iter(self._held))]
        value: T = await asyncio.shield(making)
        return value


def _failed(task: asyncio.Task[Any]) -> bool:
    return task.done() and (task.cancelled() or task.exception() is not None)
