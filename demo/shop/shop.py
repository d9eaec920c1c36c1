"""The running shop: nine services on loopback ports, their customers, and their monitor."""

import asyncio
import secrets
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Self

import aiohttp
from aiohttp import web

from demo.shop.catalogue import PEOPLE, StaffMember, catalogue_text
from demo.shop.hooks import Hooks
from demo.shop.monitor import Monitor
from demo.shop.operations import Control, Operations
from demo.shop.services import CONSUMERS, SCORING, Services
from graph.records.actions import Action
from graph.records.time import Clock, system_clock

_TIMEOUT_SECONDS = 15


class Shop:
    """Runs the shop. `async with` returns once every service is serving customers."""

    people: Sequence[StaffMember] = PEOPLE

    def __init__(
        self,
        *,
        hooks_url: str | None = None,
        hooks_token: str | None = None,
        monitor: bool = True,
        customers: bool = True,
        log_folder: Path | None = None,
        clock: Clock = system_clock,
    ) -> None:
        self.secret = secrets.token_hex(32)
        self.control_url = ""
        self._customers, self._log_folder, self._clock = customers, log_folder, clock
        self._hooks = Hooks(hooks_url, hooks_token)
        self.operations = Operations(self._hooks, clock)
        self.monitor = Monitor(self.operations.deployments, self._hooks, clock, enabled=monitor)
        self._control = Control(self.operations, self.secret, clock)
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        try:
            await self._open()
        except BaseException:
            await self._stack.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    @property
    def hooks_url(self) -> str | None:
        """Where changes and alerts are reported. It can be set at any time."""
        return self._hooks.url

    @hooks_url.setter
    def hooks_url(self, url: str | None) -> None:
        self._hooks.url = url

    @property
    def urls(self) -> Mapping[str, str]:
        return {name: deployment.url for name, deployment in self.operations.deployments.items()}

    @property
    def executions(self) -> Sequence[Action]:
        """The fixes really applied since the last `reset`, oldest first."""
        return list(self._control.executions)

    def write_catalogue(self, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / "catalogue.yaml"
        path.write_text(catalogue_text(self.urls), encoding="utf-8")
        return path

    def healthy(self) -> bool:
        """Return whether, in the last second, every service did work quickly and well."""
        return all(d.meter.vitals().healthy for d in self.operations.deployments.values())

    def totals_are_right(self) -> bool:
        """Return whether every service adds up correctly, which no metric shows."""
        return not any(d.miscounts for d in self.operations.deployments.values())

    async def reported(self, within: float) -> None:
        """Wait until every webhook so far is delivered, or for `within` seconds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(within):
                await self._hooks.delivered()

    async def reset(self) -> None:
        """Undo every fault, and wait until the shop is healthy and its alerts are resolved."""
        self.operations.undo_faults()
        self._control.executions.clear()
        await self._settle()
        await self.reported(within=2)

    async def _open(self) -> None:
        connector = aiohttp.TCPConnector(limit=0)
        session = await self._stack.enter_async_context(aiohttp.ClientSession(connector=connector))
        operations = self.operations
        services = Services(
            operations.deployments, operations.flags, operations.pools, session, self._log
        )
        for name, deployment in operations.deployments.items():
            deployment.url = await self._serve(services.app(name))
        self._log(SCORING, "INFO ready to score orders")
        self.control_url = await self._serve(self._control.app()) + "/"
        self._run(self._hooks.deliver(session))
        self._run(self.monitor.watch())
        for name in CONSUMERS:
            self._run(services.consume(name))
        if self._customers:
            self._run(services.send_customers())
            self._run(services.send_crowd(operations.crowd))
            await self._settle()

    def _log(self, service: str, text: str) -> None:
        if self._log_folder:
            self._log_folder.mkdir(parents=True, exist_ok=True)
            with (self._log_folder / f"{service}.log").open("a", encoding="utf-8") as log:
                log.write(f"{self._clock().isoformat(timespec='milliseconds')} {text}\n")

    async def _serve(self, app: web.Application) -> str:
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{runner.addresses[0][1]}"

    def _run(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)

        async def stop() -> None:
            task.cancel()
            await asyncio.wait([task])
            if not task.cancelled():
                task.result()

        self._stack.push_async_callback(stop)

    async def _settle(self) -> None:
        for _ in range(_TIMEOUT_SECONDS * 20):
            if self.healthy() and self.monitor.quiet:
                return
            await asyncio.sleep(0.05)
        raise TimeoutError(
            f"the shop was not healthy within {_TIMEOUT_SECONDS} s: is the machine overloaded?"
        )
