"""Tying the checks to the graph, running them, and deciding when an observation can be reused."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import PurePath

from graph.queries import checks as queries
from graph.records.base import digest
from graph.records.catalogue import Catalogue
from graph.records.checks import Binding, Observation
from graph.records.documents import Document
from graph.records.services import Target
from graph.records.time import Clock
from graph.store.connection import Store
from playbooks.checks.definitions import Check
from playbooks.checks.probes import Prober

AT_ONCE = 8
TRY_AGAIN = timedelta(seconds=30)
"""How soon a check that could not run is tried again."""


@dataclass(frozen=True)
class Checker:
    checks: Mapping[str, Check]
    prober: Prober
    store: Store
    tenant: str
    clock: Clock
    catalogue: Callable[[], Awaitable[Catalogue]]
    _room: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(AT_ONCE))

    async def on(self, services: Collection[str]) -> list[str]:
        """The names of the checks on these services, in the services' order."""
        catalogue = await self.catalogue()
        order = {service: place for place, service in enumerate(services)}
        places = {
            name: order[service]
            for name, check in self.checks.items()
            if (service := catalogue.service_named(check.service) or "") in order
        }
        return sorted(places, key=places.__getitem__)

    async def bind(self, names: Collection[str]) -> list[Binding]:
        """Leaves out a check that is no longer listed, or whose service is not in the graph."""
        catalogue = await self.catalogue()
        services = {
            name: service
            for name in names
            if name in self.checks
            if (service := catalogue.service_named(self.checks[name].service))
        }
        if not services:
            return []
        rests_on = {service: _rests_on(service, catalogue) for service in set(services.values())}
        released = await queries.released(self.store, set().union(*rests_on.values()))
        bindings = []
        for name, service in services.items():
            check = self.checks[name]
            document = requirement_of(check, catalogue)
            own = released.get(Target(kind="service", name=service))
            fingerprint = digest(
                self.tenant,
                service,
                name,
                check.model_dump(mode="json"),
                document and (document.id, document.version),
                sorted((str(t), released[t].changes) for t in rests_on[service] if t in released),
            )
            bindings.append(
                Binding(
                    check=name,
                    service=service,
                    document=document.id if document else None,
                    version=own.version if own else None,
                    fingerprint=fingerprint,
                )
            )
        return bindings

    async def observe(
        self, names: Collection[str], *, reuse_since: datetime | None = None
    ) -> list[Observation]:
        """Without `reuse_since`, every one is run. The caller stores them."""
        bindings = await self.bind(names)
        known = await queries.latest(self.store, names) if reuse_since and bindings else {}

        async def one(binding: Binding) -> Observation:
            last = known.get(binding.check)
            if last and reuse_since and last.at >= reuse_since and self._holds(last, binding):
                return last
            return await self._run(binding)

        return list(await asyncio.gather(*map(one, bindings)))

    async def as_of_now(self, observations: Sequence[Observation]) -> list[Observation]:
        """With those marked stale that are so by now, and without those of unlisted checks."""
        now = {b.check: b.fingerprint for b in await self.bind([o.check for o in observations])}
        return [
            one.model_copy(update={"stale": one.fingerprint != now[one.check]})
            for one in observations
            if one.check in now
        ]

    def _holds(self, last: Observation, binding: Binding) -> bool:
        alive = last.expires_at is not None and self.clock() < last.expires_at
        return alive and not last.stale and last.fingerprint == binding.fingerprint

    async def _run(self, binding: Binding) -> Observation:
        check = self.checks[binding.check]
        async with self._room:
            outcome, observed = await self.prober.probe(check, self.clock())
        document, now = requirement_of(check, await self.catalogue()), self.clock()
        lifetime = min(check.lifetime, TRY_AGAIN) if outcome == "not_run" else check.lifetime
        return Observation(
            **binding.model_dump(exclude={"document"}),
            outcome=outcome,
            at=now,
            expires_at=now + lifetime,
            expected=self.prober.shown(check, check.probe.expected),
            observed=observed,
            requirement=document.title if document else f"{check.requirement} (not imported)",
            requirement_url=document.url if document else None,
        )


def requirement_of(check: Check, catalogue: Catalogue) -> Document | None:
    """The one document with that title, or whose path ends so. Never a guess."""
    title, parts = check.requirement.casefold(), PurePath(check.requirement).parts

    def is_named(document: Document) -> bool:
        path = PurePath(document.place)
        ends = (path.parts[-len(parts) :], path.with_suffix("").parts[-len(parts) :])
        return document.title.casefold() == title or parts in ends

    found = [document for document in catalogue.documents.values() if is_named(document)]
    found = [document for document in found if document.kind == "requirement"] or found
    return found[0] if len(found) == 1 else None


def _rests_on(service: str, catalogue: Catalogue) -> set[Target]:
    """A service's answer can change with anything that it depends on, or a flag on one of those."""
    below = catalogue.topology.below(service)
    flags = [
        flag.name
        for flag in catalogue.flags.values()
        if not flag.affects or any(name in below for name in flag.affects)
    ]
    return {Target(kind="service", name=name) for name in below} | {
        Target(kind="flag", name=name) for name in flags
    }
