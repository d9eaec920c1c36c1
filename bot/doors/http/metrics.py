"""The bot's own Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, generate_latest

from bot.context import Bot
from graph.queries import tasks
from graph.store.errors import StoreDown


class Metrics:
    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.received = Counter(
            "firstcause_received",
            "Alerts and changes received",
            ["kind", "fate"],
            registry=registry,
        )
        self._up = Gauge("firstcause_up", "The store, and each chat", ["part"], registry=registry)
        self._leading = Gauge("firstcause_leading", "This replica leads", registry=registry)
        self._counts = Gauge(
            "firstcause_backlog", "What the graph holds that awaits work", ["of"], registry=registry
        )

    async def page(self) -> bytes:
        bot = self._bot
        for part, state in (await bot.readiness()).items():
            self._up.labels(part).set(state != "down")
        self._leading.set(bot.leading.is_set())
        try:
            backlog = await tasks.backlog(bot.store, bot.clock())
        except StoreDown:
            backlog = {}
        self._counts.clear()
        for name, number in backlog.items():
            self._counts.labels(name).set(number)
        return generate_latest(self._registry)
