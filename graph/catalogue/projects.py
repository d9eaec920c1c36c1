"""Keeps apart the services that two projects, charts or OpenTelemetry namespaces name alike."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from pathlib import Path

from graph.records.facts import Facts
from graph.records.services import Service


def qualify_projects(claims: Sequence[Facts]) -> list[Facts]:
    """Rename a service to `project/name` where another project has its own of that name."""
    qualified = list(claims)
    kinds = defaultdict(list)
    for index in sorted(range(len(claims)), key=lambda n: claims[n].source.places):
        if claims[index].origins:
            kinds[claims[index].source.kind].append(index)
    for indexes in kinds.values():
        # Folders that hold one system, as dev/ and prod/ do, all go by the first one's name.
        first = {index: index for index in indexes}
        clashes: defaultdict[int, set[str]] = defaultdict(set)
        for one, other in combinations(indexes, 2):
            if not claims[one].origins.keys().isdisjoint(claims[other].origins):
                if _one_system(claims[one], claims[other]):
                    first[other] = first[one]
                else:
                    own = _own_to_each(claims[one], claims[other])
                    clashes[one] |= own
                    clashes[other] |= own
        labels = _labels({index: claims[index] for index in first.values()})
        for index in indexes:
            names = {name for n in clashes if first[n] == first[index] for name in clashes[n]}
            if names := names & claims[index].origins.keys():
                label = labels[first[index]]
                qualified[index] = _renamed(claims[index], {n: f"{label}/{n}" for n in names})
    return qualified


def qualify_groups(claims: Sequence[Facts]) -> list[Facts]:
    """Keep an OpenTelemetry namespace only where it tells two services of one name apart.

    It is no Kubernetes namespace, so `shop/api` in a trace may well be `prod/api` in the cluster.
    """
    groups, places = defaultdict(set), defaultdict(set)
    for facts in claims:
        for service in (service for service in facts.services if service.namespace):
            if f"{service.namespace}/{service.name}" in facts.grouped:
                groups[service.name].add(service.namespace)
            elif not facts.source.kind.endswith("backstage"):
                places[service.name].add(service.namespace)
    # A workload may say under which namespace and name it reports.
    reported = {alias for facts in claims for one in facts.services for alias in one.aliases}

    def placed(service: Service, grouped: Collection[str]) -> Service:
        full, name = f"{service.namespace}/{service.name}", service.name
        if full not in grouped or service.namespace in places[name]:
            return service
        if full not in reported and len(groups[name]) == 1 and len(places[name]) < 2:
            claimed: dict[str, object] = {"aliases": (full,)}
        else:
            claimed = {"name": full}
        return Service.model_validate(
            service.model_dump(exclude_unset=True, exclude={"namespace"}) | claimed
        )

    return [
        facts.model_copy(
            update={"services": tuple(placed(s, facts.grouped) for s in facts.services)}
        )
        if facts.grouped
        else facts
        for facts in claims
    ]


def _differ(one: str, other: str) -> bool:
    """Compare two images or two folders. An image may well be built from a folder."""
    return bool(one and other) and one != other and one.startswith("/") == other.startswith("/")


def _one_system(one: Facts, other: Facts) -> bool:
    if one.project and one.project == other.project:
        return True
    shared = one.origins.keys() & other.origins.keys()
    return (
        len(shared) == min(len(one.origins), len(other.origins))
        and any(service.kind == "service" for service in one.services if service.name in shared)
        and not any(_differ(one.origins[name], other.origins[name]) for name in shared)
    )


def _own_to_each(one: Facts, other: Facts) -> set[str]:
    """List the shared names, but for a team's own service that both projects run."""
    stores = {s.name for s in (*one.services, *other.services) if s.kind != "service"}
    return {
        name
        for name in one.origins.keys() & other.origins.keys()
        if name in stores
        or _differ(one.origins[name], other.origins[name])
        or not ("/" in one.origins[name] or "/" in other.origins[name])  # A stock image.
    }


def _labels(projects: Mapping[int, Facts]) -> dict[int, str]:
    """Name each project as Compose does, or by more of its path where that is not enough."""
    folders = {index: Path(facts.source.places[0]).parent for index, facts in projects.items()}
    short = {index: facts.project or folders[index].name for index, facts in projects.items()}
    root, taken = os.path.commonpath(list(folders.values())), Counter(short.values())
    return {
        index: name
        if taken[name] == 1
        else "-".join(folders[index].relative_to(root).parts) or name
        for index, name in short.items()
    }


def _renamed(facts: Facts, names: Mapping[str, str]) -> Facts:
    def new(name: str) -> str:
        return names.get(name, name)

    services = (
        s.model_copy(update={"name": new(s.name), "aliases": (*s.aliases, s.name)})
        if s.name in names
        else s
        for s in facts.services
    )
    links = (
        link.model_copy(update={"caller": new(link.caller), "callee": new(link.callee)})
        for link in facts.dependencies
    )
    owners = (
        o.model_copy(update={"target": o.target.model_copy(update={"name": new(o.target.name)})})
        for o in facts.owners
    )
    return facts.model_copy(
        update={"services": tuple(services), "dependencies": tuple(links), "owners": tuple(owners)}
    )
