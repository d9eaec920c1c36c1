"""A made-up company with a past: incidents, with their alerts, rankings, deploys and memories."""

import random
from datetime import datetime, timedelta
from itertools import batched
from pathlib import Path

from bot.memory.remembering import memory_of
from bot.sources.importing import replace_sources
from demo.bench.estate import alerts_on, estate, failing_chain
from graph.queries import changes, incidents, memory, tasks
from graph.queries.catalogue import CatalogueCache
from graph.ranking.ranker import rank
from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Case
from graph.records.incidents import Event, Investigation
from graph.records.services import Target
from graph.records.signals import Change
from graph.records.time import system_clock
from graph.store.connection import Store, open_store

SERVICES = 200
_SPAN = timedelta(days=80)


async def company_with_a_past(data: Path, past: int) -> Catalogue:
    """Fills an embedded store. The work that would follow each write counts as long done."""
    chance, now = random.Random(past), system_clock()
    async with open_store(data, None, "default") as store:
        await replace_sources(store, [estate(SERVICES)], now)
        catalogue = await CatalogueCache(store)()
        for numbers in batched(range(past), 50):
            for number in numbers:
                at = now - timedelta(days=2) - _SPAN * (1 - number / past)
                await _live_through(store, catalogue, failing_chain(catalogue, chance), number, at)
            await tasks.drop_all(store)
    return catalogue


async def _live_through(
    store: Store, catalogue: Catalogue, chain: list[str], number: int, at: datetime
) -> None:
    cause, ended = chain[-1], at + timedelta(minutes=30)
    target = Target(kind="service", name=cause)
    deploy = Change(id=f"c{number}", kind="deploy", target=target, at=at, after=f"v{number}")
    fired = [a.model_copy(update={"id": f"{a.id}:{number}"}) for a in alerts_on(chain[-4:], at)]
    diagnosis = rank(Case(catalogue, fired, at, [deploy]))
    cleared = [a.model_copy(update={"status": "resolved", "ended_at": ended}) for a in fired]
    await changes.record(store, deploy)
    draft = {"title": f"{chain[-4]}: Slow", "severity": 2, "opened_at": at}
    name = await incidents.create(
        store, draft, cleared, Event(at=at, kind="opened", text="Opened.")
    )
    ranking = Investigation(id=name, at=at, diagnosis=diagnosis)
    await incidents.save_investigation(store, name, ranking, [])
    if dossier := await incidents.dossier(store, name):
        event = Event(at=ended, kind="resolved", text="Resolved.")
        await incidents.close(store, dossier.incident, event, cause=cause, blamed=deploy.id)
        closed = dossier.incident.model_copy(update={"resolved_at": ended, "cause": cause})
        kept = memory_of(dossier.model_copy(update={"incident": closed}), None, {})
        await memory.keep(store, [kept] if kept else [])
