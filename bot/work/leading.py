"""Of several replicas, one at a time holds the chat connections and runs the tasks.

Safety never rests on this: tasks are fenced, events are deduplicated and clicks have one winner
in the store. Two leaders for a moment would only share the work.
"""

import asyncio
import fcntl
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from datetime import timedelta
from uuid import uuid4

import structlog

from graph.queries import leadership
from graph.store.connection import Store
from graph.store.errors import StoreDown

LEASE = timedelta(seconds=6)
ASK_SECONDS = 1.0
BLIND_SECONDS = 60
"""How long a leader that cannot reach an external store stays in chat, to say so there."""

log = structlog.get_logger()


async def lead_when_free(
    store: Store, duties: Callable[[], AbstractAsyncContextManager[None]]
) -> None:
    """Stand by, and carry out `duties` whenever this replica leads. Runs until cancelled."""
    with _enlisted(store) as alone:
        if alone:  # Any lease is then a killed process's, and need not be waited out.
            with suppress(StoreDown):
                await leadership.vacate(store)
        await _take_turns(store, duties)


@contextmanager
def _enlisted(store: Store) -> Iterator[bool]:
    """Whether no other replica is alive. Only an embedded store's folder can tell."""
    if not store.server:
        yield False
        return
    with (store.server.folder / f"serving-{store.name}.lock").open("a") as lock:
        alone = False
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            alone = True
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield alone


async def _take_turns(
    store: Store, duties: Callable[[], AbstractAsyncContextManager[None]]
) -> None:
    replica, last = uuid4().hex, ""
    while True:
        try:
            leads = await leadership.hold(store, replica, LEASE)
            state = "leading" if leads else "standing by: another replica leads"
        except StoreDown as down:
            leads, state = False, f"waiting for the store: {down}"
        if state != last:
            log.info(last := state)
        if not leads:
            await asyncio.sleep(ASK_SECONDS)
            continue
        # It renews until the duties have drained, so that the next leader starts on a clear desk.
        renewing = asyncio.create_task(_renew(store, replica))
        try:
            async with duties():
                await asyncio.shield(renewing)
        finally:
            renewing.cancel()
            await asyncio.wait([renewing])
            with suppress(StoreDown, TimeoutError):  # The lease then runs out by itself.
                await asyncio.wait_for(leadership.resign(store, replica), LEASE.total_seconds())


async def _renew(store: Store, replica: str) -> None:
    """Returns when the lease is lost."""
    loop = asyncio.get_running_loop()
    reached = loop.time()
    while store.server or loop.time() - reached < BLIND_SECONDS:
        await asyncio.sleep(ASK_SECONDS)
        with suppress(StoreDown):
            if not await leadership.hold(store, replica, LEASE):
                return
            reached = loop.time()
