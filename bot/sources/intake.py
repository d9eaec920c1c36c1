"""Taking in webhooks. When these return, what was sent is durable."""

import asyncio
from collections.abc import Sequence

from bot.context import Bot
from graph.queries import alerts, changes
from graph.records.base import Record
from graph.records.catalogue import Catalogue, spelling
from graph.records.signals import Change
from integrations.alerts.senders import read_alerts
from integrations.changes.senders import read_changes
from integrations.webhooks import Delivery


class Receipt(Record):
    accepted: int
    set_aside: int = 0
    """Heartbeats, tests, and whatever names another environment."""
    warnings: tuple[str, ...] = ()


async def take_alerts(bot: Bot, delivery: Delivery) -> Receipt:
    """Raises BadInput or StoreDown."""
    found = await asyncio.to_thread(read_alerts, delivery)
    ours = [a for a in found if not a.inert and not bot.settings.is_elsewhere(a.environment)]
    await alerts.accept(bot.store, ours, delivery.received_at)
    return Receipt(accepted=len(ours), set_aside=len(found) - len(ours))


async def take_changes(bot: Bot, delivery: Delivery) -> Receipt:
    """Raises BadInput or StoreDown."""
    found = await asyncio.to_thread(read_changes, delivery)
    return await record_changes(
        bot, found, undated=[c for c in found if c.at == delivery.received_at]
    )


async def record_changes(
    bot: Bot, found: Sequence[Change], undated: Sequence[Change] = ()
) -> Receipt:
    """`undated` are those whose sender gave no time. A repeat of one must not move it later."""
    catalogue = await bot.catalogue()
    ours = [change for change in found if not bot.settings.is_elsewhere(change.environment)]
    warnings = []
    for sent in ours:
        change = placed(sent, catalogue)
        if change.target.name not in (
            catalogue.flags if change.kind == "flag" else catalogue.services
        ):
            warnings.append(f"{change.target} is not in the graph, so no path leads to this change")
        if sent in undated and change.after and await _repeats_the_last(bot, change):
            continue
        await changes.record(bot.store, change, catalogue.person_named(change.author or ""))
    return Receipt(accepted=len(ours), set_aside=len(found) - len(ours), warnings=tuple(warnings))


def placed(change: Change, catalogue: Catalogue) -> Change:
    """The change, with its target under the name that the catalogue uses."""
    name = change.target.name
    if change.target.kind == "service":
        name = catalogue.service_named(name) or name
    elif name not in catalogue.flags:
        alike = [flag for flag in catalogue.flags if spelling(flag) == spelling(name)]
        name = alike[0] if len(alike) == 1 else name
    if name == change.target.name:
        return change
    return change.model_copy(update={"target": change.target.model_copy(update={"name": name})})


async def _repeats_the_last(bot: Bot, change: Change) -> bool:
    return any(
        (last.kind, last.before, last.after) == (change.kind, change.before, change.after)
        for last in await changes.latest_on(bot.store, change.target, most=1)
    )
