"""What each of the shop's services does with a request, and the customers who send them."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import aiohttp
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from demo.shop.deployments import (
    MIB,
    WORKERS_PER_REPLICA,
    Crowd,
    Deployment,
    FeatureFlag,
    Pool,
    Turns,
)

QUEUE = "orders"
PRICES = "catalog"
CONSUMERS = ("notify", "accounting")
SLOW_MODEL_FLAG = "fraud_model_v2"
SCORING = "fraud-check"
VENDOR = "api.creditbureau.example"
VISITS_PER_SECOND = 20
CHARGING = ("frontend", "checkout", "payment", "fraud-check")
"""Each takes an order's total from the next. The last gives the amount cleared for charging."""

# Each caller waits longer than the one below it, so a fault is reported from where it is met.
_TIMEOUTS = {
    "frontend": 3.0,
    "checkout": 2.0,
    "catalog": 1.5,
    "payment": 1.2,
    "inventory": 1.0,
    "orders": 1.0,
    "fraud-check": 0.6,
}
_TOTAL = r"/total/{quantity:\d{1,4}}/{cents:\d{1,9}}"
_POLL_SECONDS = 0.5
_BACKLOG = 1000
_LEAKED_PER_REQUEST = MIB * 2 // 3
_PAGE_SECONDS = 0.04
_SEARCH_SECONDS = 0.1
_FIRST_SEARCH = 10**10
"""Visits from this number on search the catalog."""
_CATCH_UP_SECONDS = 0.1
_QUERY_SECONDS = 0.005
_STALL_SECONDS = 0.05
_OVERHEAD_SECONDS = 0.002
"""The most that a service is charged for one request, beyond its work and its calls."""
_TOOK = "X-Seconds"
_WRONG_PRICE = b"0.00"


class Failed(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


@dataclass
class Visit:
    """One customer's request at one service, and the time that it has cost there.

    The services share a process with each other and with the bot. Each is charged for its own work
    and its calls, and not for the process's delays, so a busy machine does not look like a fault.
    """

    number: int
    seconds: float = 0.0

    @property
    def searching(self) -> bool:
        return self.number >= _FIRST_SEARCH

    @property
    def buying(self) -> bool:
        """Return whether this is one of the three usual customers in five who buy."""
        return not self.searching and self.number % 5 in (0, 2, 3)

    @property
    def returning(self) -> bool:
        """Return whether this is the one customer in four whom a cache spares most faults."""
        return self.number % 4 == 0

    async def spend(self, seconds: float) -> None:
        self.seconds += seconds
        await asyncio.sleep(seconds)

    async def take_turn(self, turns: Turns, seconds: float, servers: int) -> None:
        """Queue for a server and use it. Raises Failed after too long a wait."""
        wait = turns.book(seconds, servers)
        if wait is None:
            await self.spend(turns.longest_wait)
            raise Failed(503)
        await self.spend(wait + seconds)


class Services:
    """Handles each service's requests, and sends the customers."""

    def __init__(
        self,
        deployments: Mapping[str, Deployment],
        flags: Mapping[str, FeatureFlag],
        pools: Mapping[str, Pool],
        session: aiohttp.ClientSession,
        log: Callable[[str, str], None],
    ) -> None:
        self._deployments = deployments
        self._flags = flags
        self._pools = pools
        self._session = session
        self._log = log
        self._renderers = Turns(longest_wait=0.5)
        self._queues = {name: asyncio.Queue[int](_BACKLOG) for name in CONSUMERS}
        self._work: Mapping[str, Callable[[Visit], Awaitable[bytes | None]]] = {
            "frontend": self._frontend,
            "checkout": self._checkout,
            "catalog": self._catalog,
            "payment": self._payment,
            "fraud-check": self._fraud_check,
            "inventory": self._inventory,
            "orders": self._publish,
            "notify": self._process_order,
            "accounting": self._process_order,
        }

    def app(self, name: str) -> web.Application:
        async def metrics(_: web.Request) -> web.Response:
            page = self._deployments[name].meter.page()
            return web.Response(body=page, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

        async def serve(request: web.Request) -> web.Response:
            visit = Visit(int(request.match_info["visit"]))
            status, body = await self._handle(name, visit)
            return web.Response(status=status, body=body, headers={_TOOK: str(visit.seconds)})

        app = web.Application()
        app.router.add_get("/metrics", metrics)
        if name not in CONSUMERS:
            app.router.add_post(r"/visits/{visit:\d{1,12}}", serve)
        if name in CHARGING:
            app.router.add_get(_TOTAL, partial(self._total, name))
        if name == QUEUE:
            app.router.add_post(f"/next/{{consumer:{'|'.join(CONSUMERS)}}}", self._next_order)
        return app

    async def send_customers(self) -> None:
        """Send the usual customers, however slow the shop is, so no fault reads as a lull."""
        await self._send(itertools.count(), lambda: VISITS_PER_SECOND)

    async def send_crowd(self, crowd: Crowd) -> None:
        await self._send(itertools.count(_FIRST_SEARCH), lambda: crowd.per_second)

    async def consume(self, name: str) -> None:
        while True:
            poll = Visit(0)
            try:
                order = await self._post(QUEUE, f"/next/{name}", _POLL_SECONDS + 1, poll)
            except Failed as failure:
                self._deployments[name].meter.record(failure.status, poll.seconds)
                await asyncio.sleep(0.1)
                continue
            if order:
                await self._handle(name, Visit(int(order)))

    async def _send(self, numbers: Iterator[int], per_second: Callable[[], int]) -> None:
        """Send customers by the clock, so that a busy machine does not thin them."""
        loop = asyncio.get_running_loop()
        async with asyncio.TaskGroup() as visits:
            due = loop.time()
            while True:
                if rate := per_second():
                    visits.create_task(self._customer(Visit(next(numbers))))
                due = max(due, loop.time() - _CATCH_UP_SECONDS) + 1 / (rate or VISITS_PER_SECOND)
                await asyncio.sleep(due - loop.time())

    async def _customer(self, visit: Visit) -> None:
        with suppress(Failed):
            if await self._call("frontend", visit) == _WRONG_PRICE:
                self._deployments["frontend"].meter.complain()

    async def _handle(self, name: str, visit: Visit) -> tuple[int, bytes | None]:
        deployment = self._deployments[name]
        began, body = time.monotonic(), None
        deployment.busy += 1
        try:
            if deployment.busy > deployment.replicas * WORKERS_PER_REPLICA:
                raise Failed(503)
            if deployment.version in deployment.broken and not visit.returning:
                raise Failed(500)
            await visit.spend(deployment.heap.pause_seconds)
            if deployment.version in deployment.leaking and not visit.returning:
                deployment.heap.keep(_LEAKED_PER_REQUEST)
            body = await self._work[name](visit)
            status = 200
        except MemoryError:
            status = 500
        except Failed as failure:
            status = failure.status
        finally:
            deployment.busy -= 1
        visit.seconds = min(time.monotonic() - began, visit.seconds + _OVERHEAD_SECONDS)
        deployment.meter.record(status, visit.seconds)
        return status, body

    async def _call(self, name: str, visit: Visit) -> bytes:
        return await self._post(name, f"/visits/{visit.number}", _TIMEOUTS[name], visit)

    async def _post(self, name: str, path: str, timeout: float, visit: Visit) -> bytes:
        """Call a service, which times out by the time that it was charged."""
        try:
            async with self._session.post(self._deployments[name].url + path) as response:
                body = await response.read()
        except (aiohttp.ClientError, TimeoutError):
            raise Failed(502) from None
        took = float(response.headers.get(_TOOK, 0))
        visit.seconds += min(took, timeout)
        if took > timeout:
            raise Failed(504)
        if not response.ok:
            raise Failed(502)
        return body

    async def _total(self, name: str, request: web.Request) -> web.Response:
        """Answer with what so many items at one price would be charged. It changes nothing."""
        cents = int(request.match_info["quantity"]) * int(request.match_info["cents"])
        for callee in CHARGING[CHARGING.index(name) + 1 :][:1]:
            async with self._session.get(self._deployments[callee].url + request.path) as answer:
                cents = round((await answer.json())["total"] * 100)
        if self._deployments[name].miscounts:
            cents -= cents % 100
        return web.json_response({"total": cents / 100})

    async def _frontend(self, visit: Visit) -> bytes:
        return await self._call("checkout" if visit.buying else "catalog", visit)

    async def _checkout(self, visit: Visit) -> None:
        for name in ("inventory", "payment", "orders"):
            await self._call(name, visit)

    async def _catalog(self, visit: Visit) -> bytes:
        if not visit.searching:
            await self._call("inventory", visit)
        seconds = _SEARCH_SECONDS if visit.searching else _PAGE_SECONDS
        await visit.take_turn(self._renderers, seconds, self._deployments[PRICES].replicas)
        return _WRONG_PRICE if self._deployments[PRICES].corrupt else b"9.99"

    async def _payment(self, visit: Visit) -> None:
        await self._call("fraud-check", visit)

    async def _fraud_check(self, visit: Visit) -> None:
        slow = self._flags[SLOW_MODEL_FLAG].on and not visit.returning
        await visit.spend(0.75 if slow else 0.015)
        if self._deployments[SCORING].vendor_down and not visit.returning:
            call = f"POST https://{VENDOR}/v2/scores"
            self._log(SCORING, f"ERROR order {visit.number}: {call}: 503 Service Unavailable")
            raise Failed(500)

    async def _inventory(self, visit: Visit) -> None:
        pool = self._pools["inventory"]
        await visit.take_turn(pool.turns, _QUERY_SECONDS, pool.SIZE - pool.leaked)

    async def _publish(self, visit: Visit) -> None:
        if any(queue.full() for queue in self._queues.values()):
            raise Failed(503)
        for queue in self._queues.values():
            queue.put_nowait(visit.number)

    async def _next_order(self, request: web.Request) -> web.Response:
        if self._deployments[QUEUE].stalled:
            # The queue measures only what is published, so it goes on looking well.
            await asyncio.sleep(_STALL_SECONDS)
            return web.Response(status=503, headers={_TOOK: str(_STALL_SECONDS)})
        try:
            async with asyncio.timeout(_POLL_SECONDS):
                order = await self._queues[request.match_info["consumer"]].get()
        except TimeoutError:
            return web.Response(status=204)
        return web.Response(text=str(order))

    async def _process_order(self, visit: Visit) -> None:
        await visit.spend(0.005)
