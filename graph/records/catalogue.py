"""Everything that the sources agree on, as one immutable snapshot."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from datetime import datetime
from difflib import get_close_matches
from functools import cached_property
from pathlib import PurePath
from typing import Self

from graph.records.documents import Document, DocumentLink
from graph.records.facts import Feed, Source
from graph.records.people import Account, Ownership, Person, Shift, Team
from graph.records.services import Dependency, Flag, Service, Target
from graph.records.topology import Topology

RESPONDER_SOURCE = "responder"
"""The kind of source of a dependency that a responder chose to keep. It is never read again."""


def normalise_name(name: str) -> str:
    """Return the form in which names are compared: `Fraud_Check` is `fraud-check`."""
    return name.strip().casefold().replace("_", "-").replace(" ", "-")


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


@dataclass(frozen=True)
class Catalogue:
    """A snapshot for showing and ranking. It gives no authority: a click traverses the store."""

    services: Mapping[str, Service] = field(default_factory=dict)
    dependencies: Sequence[Dependency] = ()
    flags: Mapping[str, Flag] = field(default_factory=dict)
    people: Mapping[str, Person] = field(default_factory=dict)
    accounts: Sequence[Account] = ()
    teams: Mapping[str, Team] = field(default_factory=dict)
    shifts: Sequence[Shift] = ()
    owners: Sequence[Ownership] = ()
    """A target with two entries is disputed by sources of equal rank."""
    sources: Sequence[Source] = ()
    """Where the topology and the people came from. A document has its own `place`."""
    documents: Mapping[str, Document] = field(default_factory=dict)
    about: Sequence[DocumentLink] = ()
    feeds: Sequence[Feed] = ()
    """How each source in the settings last fared, without its state."""

    def with_rotas(self, teams: Mapping[str, Team], shifts: Sequence[Shift]) -> Self:
        other = copy(self)
        vars(other).pop("_shifts", None)
        vars(other).update(teams=teams, shifts=shifts)
        return other

    def with_feeds(self, feeds: Sequence[Feed]) -> Self:
        """Return a copy with new feeds that keeps its lookup tables, since feeds change often."""
        other = copy(self)
        object.__setattr__(other, "feeds", feeds)
        return other

    def build_indexes(self) -> None:
        """Work out now every lookup table that would otherwise be built at its first use."""
        for name, member in vars(Catalogue).items():
            if isinstance(member, cached_property):
                getattr(self, name)
        self.topology.components  # noqa: B018

    @property
    def imported_at(self) -> datetime | None:
        """When the oldest source was last read, whether or not it had changed."""
        checked = {feed.name: feed.good_at for feed in self.feeds}
        times = (
            checked.get(source.feed or "") or source.seen_at
            for source in self.sources
            if source.places != ("directory",) and source.kind != RESPONDER_SOURCE
        )
        return min(filter(None, times), default=None)

    @cached_property
    def topology(self) -> Topology:
        return Topology(self.services, self.dependencies)

    def service_named(self, name: str, namespace: str | None = None) -> str | None:
        """Return the one service with this name or alias, however spelt. It never guesses."""
        if namespace and (within := self.service_named(f"{namespace}/{name}")):
            return within
        if name in self.services:
            return name
        found = self._spellings.get(normalise_name(name), ())
        return found[0] if len(found) == 1 else None

    def services_like(self, name: str) -> list[str]:
        """Return near matches, to suggest after `service_named` found nothing."""
        wanted = normalise_name(name)[:100]
        near = get_close_matches(wanted, self._spellings, n=3, cutoff=0.7)
        near += [known for known in self._spellings if len(wanted) > 2 and wanted in known][:3]
        return list(dict.fromkeys(s for known in near for s in self._spellings[known]))[:3]

    def flag_named(self, name: str) -> str | None:
        """Return the one flag with this name, however spelt. It never guesses."""
        if name in self.flags:
            return name
        found = [flag for flag in self.flags if normalise_name(flag) == normalise_name(name)]
        return found[0] if len(found) == 1 else None

    def owner(self, target: Target) -> str | None:
        """Return the owning team, unless there is none or it is disputed."""
        teams = self._owners.get((target.kind, target.name), ())
        return teams[0] if len(teams) == 1 else None

    def team_of(self, service: str) -> str | None:
        return self.owner(Target(kind="service", name=service))

    def on_call(self, team: str, at: datetime) -> list[Shift]:
        """Return the team's shifts at an instant, lowest level first."""
        shifts = [shift for shift in self._shifts.get(team, ()) if shift.covers(at)]
        return sorted(shifts, key=lambda shift: (shift.level, shift.person))

    def name_of(self, person: str) -> str:
        return self.people[person].label if person in self.people else person

    def person_named(self, text: str) -> str | None:
        """Return the one person with this id, name, email or account, whatever the case."""
        found = self._people.get(text.strip().removeprefix("@").casefold(), set())
        return text if text in self.people else next(iter(found)) if len(found) == 1 else None

    def accounts_of(self, person: str) -> dict[str, str]:
        """Return a person's id on each platform."""
        return dict(self._accounts.get(person, {}))

    def person_behind(self, platform: str, account: str) -> str | None:
        people = {a.person for a in self.accounts if (a.platform, a.id) == (platform, account)}
        return people.pop() if len(people) == 1 else None

    def documents_about(
        self, service: str, kind: str | None = None, *, mainly: bool = False
    ) -> list[Document]:
        """Return a service's documents, best first. `mainly` omits those more about another."""
        links = [about for about in self._about.get(service, ()) if about.main or not mainly]
        found = [self.documents[about.document] for about in links]
        return [document for document in found if kind in (None, document.kind)]

    def runbook_for(self, alert: str, service: str | None = None) -> Document | None:
        """Return the runbook for an alert: the service's own, or else a general one.

        Many services share an alert's name, so one written for another service is never given.
        """
        found = self._runbooks.get(_letters(alert), ())
        own = self.documents_about(service, "runbook", mainly=True) if service else []
        fitting = [runbook for runbook in own if runbook in found]
        fitting += [runbook for runbook in found if runbook.id not in self._dedicated]
        if not service and len(found) == 1:
            return found[0]
        return fitting[0] if fitting else None

    @cached_property
    def _about(self) -> Mapping[str, Sequence[DocumentLink]]:
        def order(about: DocumentLink) -> tuple[object, ...]:
            document = self.documents[about.document]
            return about.order, document.retired, document.title, document.id

        links = defaultdict(list)
        for about in sorted(self.about, key=order):
            links[about.service].append(about)
        return dict(links)

    @cached_property
    def _dedicated(self) -> set[str]:
        return {about.document for about in self.about if about.by != "mention"}

    @cached_property
    def _runbooks(self) -> Mapping[str, Sequence[Document]]:
        named, listing = defaultdict(list), defaultdict(list)
        for document in self.documents.values():
            if document.kind == "runbook" and not document.retired:
                for name in {_letters(document.title), _letters(PurePath(document.place).stem)}:
                    named[name].append(document)
                for name in set(map(_letters, document.alerts)):
                    if document not in named[name][-1:]:
                        listing[name].append(document)
        return {name: found + listing[name] for name, found in named.items() if name}

    @cached_property
    def _spellings(self) -> Mapping[str, Sequence[str]]:
        names: defaultdict[str, list[str]] = defaultdict(list)
        aliases: defaultdict[str, list[str]] = defaultdict(list)
        for service in self.services.values():
            names[normalise_name(service.name)].append(service.name)
            for alias in {normalise_name(alias) for alias in service.aliases}:
                aliases[alias].append(service.name)
        return {**aliases, **names}

    @cached_property
    def _people(self) -> Mapping[str, set[str]]:
        people = defaultdict(set)
        for person in self.people.values():
            for name in (person.id, person.name, person.email):
                if name:
                    people[name.casefold()].add(person.id)
        for account in self.accounts:
            people[account.id.casefold()].add(account.person)
        return dict(people)

    @cached_property
    def _owners(self) -> Mapping[tuple[str, str], Sequence[str]]:
        owners = defaultdict(list)
        for ownership in self.owners:
            owners[ownership.target.kind, ownership.target.name].append(ownership.team)
        return {(str(kind), name): teams for (kind, name), teams in owners.items()}

    @cached_property
    def _shifts(self) -> Mapping[str, Sequence[Shift]]:
        shifts = defaultdict(list)
        for shift in self.shifts:
            shifts[shift.team].append(shift)
        return dict(shifts)

    @cached_property
    def _accounts(self) -> Mapping[str, Mapping[str, str]]:
        accounts: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for account in self.accounts:
            accounts[account.person].setdefault(account.platform, account.id)
        return dict(accounts)
