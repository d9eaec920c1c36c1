"""A running bot, with the real store, the demo's shop and chat stand-ins, and a clock to move."""

import asyncio
from contextlib import AsyncExitStack
from datetime import timedelta
from uuid import uuid4

import httpx
import yaml

from bot.app.server import run_app
from bot.catalogue.imports import import_paths
from bot.settings import Settings
from demo.company import demo_settings, staff
from demo.shop.shop import Shop
from demo.stage import card_of
from graph.queries import incidents, tasks
from graph.records.time import system_clock


class Clock:
    """Runs like a real one, and can also jump."""

    def __init__(self):
        self.ahead = timedelta(0)

    def __call__(self):
        return system_clock() + self.ahead


def alert(service, name="HighErrorRate", *, at, status="firing", severity="critical", **labels):
    labels = {"alertname": name, "severity": severity, **labels}
    if service:
        labels["service"] = service
    return {
        "status": status,
        "labels": labels,
        "annotations": {"summary": "errors at 48%"},
        "startsAt": at.isoformat(),
    }


def overlaid(under, over):
    return under | {
        key: overlaid(under[key], value)
        if isinstance(value, dict) and isinstance(under.get(key), dict)
        else value
        for key, value in over.items()
    }


class World:
    """Every test has its own graph. The shop's monitor is off, so tests send the alerts."""

    def __init__(self, folder, data):
        self.folder, self.data = folder, data
        self.clock = Clock()
        self.tenant = uuid4().hex
        self.stages = []
        self.environ = {}
        self._stack, self._app = AsyncExitStack(), AsyncExitStack()
        self._sent = {}

    async def open(self, *stages, measured=False, busy=False, **settings):
        """Without `measured` the bot does not scrape the shop, which is idle unless `busy`."""
        self.stages = [await self._stack.enter_async_context(stage) for stage in stages]
        shop = Shop(monitor=False, customers=measured or busy, clock=self.clock)
        self.shop = await self._stack.enter_async_context(shop)
        self.http = await self._stack.enter_async_context(httpx.AsyncClient(timeout=20))
        self.catalogue_file = await staff(self.shop, self.stages, self.folder)
        if not measured:
            text = self.catalogue_file.read_text()
            for url in self.shop.urls.values():
                text = text.replace(f"{url}/metrics", "null")
            self.catalogue_file.write_text(text)
        await self.start(**settings)
        await self.reimport()
        return self

    async def start(self, **overrides):
        base = demo_settings(self.shop, self.folder).model_dump(exclude_unset=True)
        base |= {"data": self.data, "tenant": self.tenant}
        base["incidents"]["pictures"] = False
        self.settings = Settings.model_validate(overlaid(base, overrides))
        adapters = [stage.adapter(self.settings) for stage in self.stages]
        environ = {"SHOP_SECRET": self.shop.secret, **self.environ}
        app = run_app(self.settings, environ, adapters, self.clock)
        self.app = await self._app.enter_async_context(app)
        self.bot, self.store = self.app.bot, self.app.bot.store
        self.shop.hooks_url = self.app.url
        await asyncio.wait_for(self.bot.leading.wait(), 20)
        for stage in self.stages:
            await stage.ready()

    async def stop(self):
        await self._app.aclose()

    async def restart(self, **overrides):
        await self.stop()
        await self.start(**overrides)

    async def close(self):
        await self.stop()
        await self._stack.aclose()

    @property
    def chat(self):
        return self.stages[0]

    async def reimport(self, edit=None):
        """`edit` changes the parsed catalogue file in place."""
        if edit:
            catalogue = yaml.safe_load(self.catalogue_file.read_text())
            edit(catalogue)
            self.catalogue_file.write_text(yaml.safe_dump(catalogue))
        await import_paths(self.store, [self.catalogue_file], self.clock())
        await self.settle()

    async def settle(self, timeout=20):
        """Wait until no task is due or running. Fails if one has failed."""
        async with asyncio.timeout(timeout):
            while pending := await self.store.read(
                "MATCH (t:Task) WHERE t.lease > 0 OR t.due <= $now RETURN t.lease", now=self.clock()
            ):
                if not all(lease for [lease] in pending):
                    self.store.on_write()  # Or the worker would see the clock's jump only later.
                await asyncio.sleep(0.025)
        assert await tasks.failing(self.store) == {}

    async def advance(self, **span):
        self.clock.ahead += timedelta(**span)
        await self.settle()

    async def post(self, path, body):
        response = await self.http.post(self.app.url + path, json=body)
        assert response.is_success, response.text
        await self.settle()
        return response

    async def fire(self, *services, **details):
        alerts = [alert(service, **{"at": self.clock(), **details}) for service in services]
        self._sent |= {(a["labels"].get("service"), a["labels"]["alertname"]): a for a in alerts}
        await self.post("/hooks/alerts", {"version": "4", "alerts": alerts})

    async def clear(self, *services):
        """Resolve what was fired on these services, or on all."""
        sent = [a for (service, _), a in self._sent.items() if not services or service in services]
        body = {"version": "4", "alerts": [{**a, "status": "resolved"} for a in sent]}
        await self.post("/hooks/alerts", body)

    async def flag_incident(self):
        """The flag goes on and its victims alert. Returns the proposal to turn it off."""
        self.shop.operations.set_flag("fraud_model_v2", on=True)
        await self.shop.reported(within=5)
        await self.fire("frontend", "checkout", "payment", "fraud-check")
        # Where the shop is measured, no fix is offered before its metrics show the fault.
        async with asyncio.timeout(20):
            while not (waiting := (await self.state()).proposals_in("proposed")):
                await asyncio.sleep(0.1)
                await self.settle()
        [proposal] = waiting
        return proposal

    async def state(self, incident="INC-1"):
        return await incidents.load_state(self.store, incident)

    async def events(self, kind=None, incident="INC-1"):
        return [e for e in await incidents.timeline(self.store, incident) if kind in (None, e.kind)]

    def card(self, incident="INC-1", stage=None):
        return card_of(stage or self.chat, incident)
