"""An unreliable receiver for the HTTP executor. It has no idempotency that could hide a repeat."""

import asyncio
import random

from aiohttp import web

FAILING = 0.15


class Receiver:
    def __init__(self, chance: random.Random, allowed: set[str]) -> None:
        """`allowed` is kept up by the drill: the services whose owner has clicked Approve."""
        self.asked: list[str] = []
        """The service of each request to apply, whatever became of it."""
        self.unallowed: list[str] = []
        self.failures = 0
        self._chance, self._allowed = chance, allowed
        self._landed: dict[str, str] = {}
        app = web.Application()
        app.router.add_post("/", self._answer)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2)

    async def __aenter__(self) -> str:
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}/"

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    def changed(self, service: str) -> bool:
        return service in self._landed

    async def _answer(self, request: web.Request) -> web.Response:
        try:
            asked = await request.json()
        except ConnectionResetError:  # Its sender was killed in the middle of it.
            return web.Response(status=400)
        service, applying = asked["target"]["name"], asked["operation"] == "apply"
        fails = self._chance.random() < (FAILING if applying else FAILING / 5)
        self.failures += fails
        if applying:
            self.asked.append(service)
            self.unallowed += [] if service in self._allowed else [service]
            # Slow enough for kills to find calls under way. Half of the failures still land.
            await asyncio.sleep(self._chance.uniform(0, 1.5))
            if not fails or self._chance.random() < 0.5:
                self._landed[service] = asked["key"]
        if fails:
            return web.Response(status=502)
        version = "v1" if self.changed(service) else "v2"
        state = {"identity": service, "revision": version, "value": version, "choices": ["v1"]}
        applied = self._landed.get(service, "") == asked.get("key")
        return web.json_response(state | {"message": "v2 to v1", "applied": applied})
