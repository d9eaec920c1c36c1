"""Intake of changes, from webhooks, pollers and the command line."""

import asyncio
from collections.abc import Sequence

from bot.incidents.intake import Receipt
from bot.tenant import Tenant
from graph.queries import changes
from graph.records.catalogue import Catalogue
from graph.records.places import is_production, is_rehearsal, lives_elsewhere, place_of
from graph.records.signals import Change
from graph.records.stamps import believed
from integrations.changes.registry import read_changes
from integrations.webhooks import Delivery

_FORGES = ("github", "gitlab")


async def receive_changes(tenant: Tenant, delivery: Delivery) -> Receipt:
    """Read a webhook's changes and store them. Raises BadInput or StoreDown."""
    found = await asyncio.to_thread(read_changes, delivery)
    return await record_changes(
        tenant,
        found,
        undated=[c for c in found if c.at == delivery.received_at or c.source == "flux"],
    )


async def record_changes(
    tenant: Tenant, found: Sequence[Change], undated: Sequence[Change] = ()
) -> Receipt:
    """Store the changes of the watched places, under the catalogue's names.

    Those in `undated` have no time that a repeat would keep, so a repeat of one is dropped.
    """
    watched = await tenant.watched_places()
    catalogue = watched.catalogue
    ours, set_aside = watched.sift(map(_with_namespace, found))
    warnings = list(set_aside)
    repeatable = {change.id for change in undated}
    for sent in ours:
        at, note = believed(sent.at, tenant.clock())
        change = with_catalogue_target(sent, catalogue).model_copy(update={"at": at})
        warnings += [f"the change to {change.target} was {note}"] if note else []
        if change.target.name not in (
            catalogue.flags if change.target.kind == "flag" else catalogue.services
        ):
            warnings.append(f"{change.target} is not in the graph, so no path leads to this change")
        if change.failed and (source := await _watcher_of(tenant, change)):
            warnings.append(f"it failed, so the source {source} will say whether it went live")
            continue
        if sent.id in repeatable and change.after and await _repeats_the_last(tenant, change):
            continue
        await changes.record(tenant.store, change, catalogue.person_named(change.author or ""))
    return Receipt(accepted=len(ours), set_aside=len(found) - len(ours), warnings=tuple(warnings))


def with_catalogue_target(change: Change, catalogue: Catalogue) -> Change:
    """Return the change, with its target under the name that the catalogue uses."""
    name = change.target.name
    if change.target.kind == "service":
        name = _service_of(change, catalogue)
    else:
        name = catalogue.flag_named(name) or name
    if name == change.target.name:
        return change
    return change.model_copy(update={"target": change.target.model_copy(update={"name": name})})


def _service_of(change: Change, catalogue: Catalogue) -> str:
    """Return the service that a change names. A namesake's change keeps its namespace."""
    name, namespace = change.target.name, change.namespace
    if change.source in _FORGES or not namespace:
        # A repository, `acme/payment`, is the service of that alias, or else of its own name.
        owner, _, short = name.rpartition("/")
        by_repository = change.source in _FORGES or (
            change.source == "webhook" and not is_rehearsal(owner)
        )
        found = catalogue.service_named(name) or (by_repository and catalogue.service_named(short))
        return found or _in_production(short if by_repository else name, change, catalogue) or name
    for candidate in filter(None, (name, change.applied_by)):
        if found := catalogue.service_named(candidate, namespace):
            elsewhere = lives_elsewhere(found, namespace, catalogue) and "/" not in candidate
            return f"{namespace}/{candidate}" if elsewhere else found
    return _in_production(name, change, catalogue) or name


def _in_production(name: str, change: Change, catalogue: Catalogue) -> str | None:
    """Return the one real service of a name that staging has too, for a change in production."""
    if not is_production(change.namespace or change.environment or ""):
        return None
    real = [
        service.name
        for service in catalogue.services.values()
        if service.name == f"{service.namespace}/{name}"
        if not is_rehearsal(service.namespace or "")
        if not lives_elsewhere(service.name, change.namespace, catalogue)
    ]
    return real[0] if len(real) == 1 else None


def _with_namespace(change: Change) -> Change:
    """Read the namespace from a script's `staging/payment`. A forge's prefix is an owner."""
    prefix = change.target.name.rpartition("/")[0]
    said = change.source == "webhook" and change.target.kind == "service" and is_rehearsal(prefix)
    if change.namespace or not said:
        return change
    target = change.target.model_copy(update={"name": change.target.name.rpartition("/")[2]})
    return change.model_copy(update={"namespace": prefix, "target": target})


async def _watcher_of(tenant: Tenant, change: Change) -> str | None:
    """Name a source that reads this target's rollouts from its cluster, and has told of one."""
    watchers = {name for name, one in tenant.settings.sources.items() if one.type == "rollouts"}
    earlier = await changes.latest_on(tenant.store, change.target) if watchers else []
    here = (one.source for one in earlier if place_of(one).may_affect(place_of(change)))
    return next((source for source in here if source in watchers), None)


async def _repeats_the_last(tenant: Tenant, change: Change) -> bool:
    """Tell whether the sender's last word on this target and place said the same."""
    earlier = await changes.latest_on(tenant.store, change.target)
    if change.source == "flux":  # A merge or a restart since then makes its revision no newer.
        earlier = [one for one in earlier if one.source == "flux" and one.kind == change.kind]
    return any(
        (last.kind, last.before, last.after) == (change.kind, change.before, change.after)
        and (change.source != "flux" or last.summary in ("", change.summary))
        for last in [one for one in earlier if place_of(one).may_affect(place_of(change))][-1:]
    )
