"""Which of the services that several sources declare are one and the same."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from graph.records.catalogue import normalise_name
from graph.records.facts import FETCHED_PREFIX, OBSERVING_SOURCES, Source
from graph.records.services import Service
from graph.text import format_list


@dataclass(frozen=True, slots=True)
class SourceClaim[T]:
    value: T
    source: Source
    rank: int
    """The lowest wins."""


def best[T](claims: Sequence[SourceClaim[T]]) -> list[SourceClaim[T]]:
    rank = min(claim.rank for claim in claims)
    return [claim for claim in claims if claim.rank == rank]


class Namespaces:
    """Keeps names bare, unless two namespaces hold the same one: then it is `namespace/name`.

    Backstage's namespaces are not the cluster's, so the two never collide with each other.
    """

    def __init__(self, claims: Sequence[SourceClaim[Service]], warnings: list[str]) -> None:
        self._holding: defaultdict[tuple[bool, str], set[str]] = defaultdict(set)
        self._aliased: set[tuple[bool, str]] = set()
        for claim in claims:
            if claim.value.namespace:
                if claim.source.kind == "kubernetes":
                    self._aliased |= {_scope(claim.source, alias) for alias in claim.value.aliases}
                self._holding[_scope(claim.source, claim.value.name)].add(claim.value.namespace)
        self.claims: list[SourceClaim[Service]] = []
        for claim in claims:
            service = claim.value
            holding = self._holding.get(_scope(claim.source, service.name), ())
            if service.namespace:
                self.claims.append(_qualified(claim, collides=len(holding) > 1))
            elif len(holding) < 2 or claim.source.kind not in OBSERVING_SOURCES:
                self.claims.append(claim)
            else:
                warnings.append(
                    f"{claim.source.places[0]}: does not say which namespace's {service.name} "
                    "it saw, so its calls are left out"
                )

    def elsewhere(self, name: str, source: Source) -> str | None:
        """Return the bare name for an unknown `namespace/name`, unless a namespace holds it."""
        _, slash, bare = name.partition("/")
        qualifies = source.kind.removeprefix(FETCHED_PREFIX) in ("kubernetes", "backstage")
        held = any(_scope(source, bare) in names for names in (self._holding, self._aliased))
        return bare if slash and qualifies and not held else None


def _scope(source: Source, name: str) -> tuple[bool, str]:
    return source.kind.endswith("backstage"), normalise_name(name)


def _qualified(claim: SourceClaim[Service], *, collides: bool) -> SourceClaim[Service]:
    service = claim.value
    full = f"{service.namespace}/{service.name}"
    name, other = (full, service.name) if collides else (service.name, full)
    named = service.model_copy(update={"name": name, "aliases": (*service.aliases, other)})
    return SourceClaim(named, claim.source, claim.rank)


class Identities:
    """Joins services that share a spelling, or where one's alias is the other's name.

    Claims come best first, so the best source's name for a service is the one kept.
    """

    def __init__(self, claims: Sequence[SourceClaim[Service]], warnings: list[str]) -> None:
        self._parent: dict[str, str] = {}
        self._sources: defaultdict[str, set[tuple[int, str]]] = defaultdict(set)
        aliases: defaultdict[str, list[SourceClaim[str]]] = defaultdict(list)
        for claim in claims:
            key = normalise_name(claim.value.name)
            self._parent[key] = key
            self._sources[key].add((claim.rank, claim.source.id))
            for alias in claim.value.aliases:
                aliases[normalise_name(alias)].append(SourceClaim(key, claim.source, claim.rank))
        for alias, holders in aliases.items():
            if alias in self._parent and len(roots := self._roots(holders)) == 1:
                self._join(roots[0], self._root(alias), holders[0].rank)

        names: dict[str, str] = {}
        self.groups: defaultdict[str, list[SourceClaim[Service]]] = defaultdict(list)
        for claim in claims:
            name = names.setdefault(self._root(normalise_name(claim.value.name)), claim.value.name)
            self.groups[name].append(claim)
        self._names = {key: names[self._root(key)] for key in self._parent}
        self._shared: dict[str, set[str]] = {}
        for alias, holders in aliases.items():
            meant = [names[root] for root in self._roots(holders)]
            if alias in self._parent:
                if others := sorted(set(meant) - {self._names[alias]}):
                    warnings.append(
                        f"{alias} is a service of its own, "
                        f"so it is no alias of {format_list(others)}"
                    )
            elif len(meant) == 1:
                self._names[alias] = meant[0]
            else:
                self._shared[alias] = set(meant)
                # That `api` alone is neither `shop/api` nor `blog/api` is nothing to mend.
                if any(normalise_name(name.partition("/")[2]) != alias for name in meant):
                    warnings.append(
                        f"{alias} is an alias of {format_list(sorted(meant))}, so it names none"
                    )

    def named(self, name: str) -> str | None:
        return self._names.get(normalise_name(name))

    def is_shared(self, name: str) -> bool:
        return normalise_name(name) in self._shared

    def aliases(self, name: str) -> tuple[str, ...]:
        """Return every other name that leads to this service alone."""
        written = {n for c in self.groups[name] for n in (c.value.name, *c.value.aliases)}
        return tuple(sorted(other for other in written - {name} if self.named(other) == name))

    def _roots(self, holders: Sequence[SourceClaim[str]]) -> list[str]:
        return list(dict.fromkeys(self._root(claim.value) for claim in best(holders)))

    def _root(self, key: str) -> str:
        while self._parent[key] != key:
            self._parent[key] = self._parent[self._parent[key]]
            key = self._parent[key]
        return key

    def _join(self, one: str, other: str, rank: int) -> None:
        # A source that declares both knows them to be two. Only a better one may overrule it.
        both = self._sources[one] & self._sources[other]
        if one != other and all(its_rank > rank for its_rank, _ in both):
            small, large = sorted((one, other), key=lambda key: len(self._sources[key]))
            self._parent[small] = large
            self._sources[large] |= self._sources.pop(small)
