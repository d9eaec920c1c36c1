"""Merges what the sources claim into one catalogue. Pure, and the same in any order."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from graph.catalogue.identity import Identities, Namespaces, SourceClaim, best
from graph.catalogue.mentions import link_documents
from graph.catalogue.projects import qualify_groups, qualify_projects
from graph.records.base import Record
from graph.records.catalogue import Catalogue, normalise_name
from graph.records.documents import DOCUMENT_SOURCE
from graph.records.facts import (
    FETCHED_PREFIX,
    OBSERVING_SOURCES,
    TRUSTED_BY_DEFAULT,
    Facts,
    source_rank,
    without_untrusted_authority,
)
from graph.records.people import Account, Ownership, Person, Shift, Team
from graph.records.services import Dependency, DependencyKind, Flag, Service, Target
from graph.text import format_list

API_PREFIX = "api:"
USER_PREFIX = "user:"
_KIND_BY_CALLEE: dict[str, DependencyKind] = {"datastore": "reads_writes", "queue": "publishes"}
_PERMISSIONS = ("escalation_may_approve", "members_may_take")
_MOST_TOLD_APART = 3


def resolve_references(claims: Sequence[Facts], warnings: list[str]) -> list[Facts]:
    """Put each claim's `namespace/name` of a group or user, and each API, in our own terms."""
    providers = defaultdict(list)
    for facts in claims:
        for api, service in facts.apis:
            for key in dict.fromkeys((api.casefold(), _bare(api))):
                providers[key].append((api.casefold(), service))
    # What was fetched may lean on what is local, and never the other way round.
    local, fetched = (
        ("catalogue", "backstage"),
        (f"{FETCHED_PREFIX}catalogue", f"{FETCHED_PREFIX}backstage"),
    )
    readers = {
        kinds[-1]: _Reader([f for f in claims if f.source.kind in kinds], providers, warnings)
        for kinds in (local, local + fetched)
    }
    return [readers[f.source.kind].read(f) if f.source.kind in readers else f for f in claims]


def _bare(reference: str) -> str:
    return reference.rpartition("/")[2].casefold()


def _shortened(references: Iterable[str]) -> dict[str, str]:
    """Drop the namespace from names. Where two hold the same name, only `default` drops it."""
    holders: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for reference in sorted(references):
        holders[_bare(reference)].setdefault(reference.casefold(), reference)
    return {
        key: written.partition("/")[2] if len(group) == 1 or key.startswith("default/") else written
        for group in holders.values()
        for key, written in group.items()
    }


class _Reader:
    def __init__(
        self,
        claims: Sequence[Facts],
        providers: Mapping[str, Sequence[tuple[str, str]]],
        warnings: list[str],
    ) -> None:
        self._providers, self._warnings = providers, warnings
        theirs = [facts for facts in claims if facts.source.kind.endswith("backstage")]
        ours = [p for f in claims if f.source.kind.endswith("catalogue") for p in f.people]
        self._groups = _shortened(team.name for facts in theirs for team in facts.teams)
        self._users = _shortened(person.id for facts in theirs for person in facts.people)
        by_email = defaultdict(set)
        for person in ours:
            by_email[(person.email or "").casefold()].add(person.id)
        self._member_of: defaultdict[str, set[str]] = defaultdict(set)
        for facts in theirs:
            for person in facts.people:
                # One human with two ids would make their address ambiguous in every rota.
                if person.email and len(same := by_email[person.email.casefold()]) == 1:
                    [self._users[person.id.casefold()]] = same
            for team in facts.teams:
                for member in team.members:
                    self._member_of[member.casefold()].add(self._group(team.name))

    def read(self, facts: Facts) -> Facts:
        place = facts.source.places[0]
        parts: dict[str, Iterable[object]] = {
            "people": [p.model_copy(update={"id": self._user(p.id)}) for p in facts.people],
            "accounts": [
                a.model_copy(update={"person": self._user(a.person)}) for a in facts.accounts
            ],
            "teams": map(self._team, facts.teams),
            "owners": [one for owner in facts.owners for one in self._owners(owner, place)],
            "dependencies": [one for link in facts.dependencies for one in self._links(link)],
        }
        return facts.model_copy(update={name: tuple(part) for name, part in parts.items()})

    def _group(self, reference: str) -> str:
        return self._groups.get(reference.casefold()) or reference.partition("/")[2]

    def _user(self, reference: str) -> str:
        return self._users.get(reference.casefold()) or reference.partition("/")[2]

    def _team(self, team: Team) -> Team:
        named: dict[str, object] = {"name": self._group(team.name)}
        if team.members:
            named["members"] = tuple(map(self._user, team.members))
        if team.escalates_to:
            named["escalates_to"] = self._group(team.escalates_to)
        return team.model_copy(update=named)

    def _owners(self, owner: Ownership, place: str) -> list[Ownership]:
        reference = owner.team.removeprefix(USER_PREFIX)
        key = reference.casefold()
        teams = [self._group(reference)]
        if reference != owner.team or (key in self._users and key not in self._groups):
            teams = sorted(self._member_of.get(key, ()))
            if not teams:
                self._warnings.append(
                    f"{place}: user {self._user(reference)} is in no known group, "
                    f"so {owner.target.name.removeprefix('default/')} has no owning team"
                )
        return [owner.model_copy(update={"team": team}) for team in teams]

    def _links(self, link: Dependency) -> Iterator[Dependency]:
        if not link.callee.startswith(API_PREFIX):
            yield link
            return
        api = link.callee.removeprefix(API_PREFIX)
        found = self._providers.get(api.casefold()) or self._providers.get(_bare(api), ())
        if len({name for name, _ in found}) == 1:
            yield from (link.model_copy(update={"callee": service}) for _, service in found)
        else:
            why = "several namespaces have" if found else "no component provides"
            caller, api = (name.removeprefix("default/") for name in (link.caller, api))
            self._warnings.append(f"{link.where}: {caller} consumes the API {api}, which {why}")


def merge_facts(
    claims: Sequence[Facts], trusted: Collection[str] = TRUSTED_BY_DEFAULT
) -> tuple[Catalogue, list[str]]:
    """Return the catalogue, and warnings about conflicts and names that lead nowhere.

    The warnings that a source itself carries (`Facts.warnings`) are not repeated.
    """
    settlement = _Settlement(claims, trusted)
    return settlement.catalogue(), sorted(set(settlement.warnings))


def _grouped[T, K: Hashable](
    claims: Iterable[SourceClaim[T]], key: Callable[[T], K]
) -> dict[K, list[SourceClaim[T]]]:
    groups = defaultdict(list)
    for claim in claims:
        groups[key(claim.value)].append(claim)
    return dict(groups)


def _place(claim: SourceClaim[Any]) -> str:
    return claim.source.places[0]


def _owner_conflict(target: Target, teams: dict[str, SourceClaim[Ownership]]) -> str:
    said = format_list([f"{team} in {_place(claim)}" for team, claim in teams.items()])
    return f"the owner of {target} is {said}"


class _Settlement:
    def __init__(self, claims: Sequence[Facts], trusted: Collection[str]) -> None:
        self.warnings: list[str] = []
        self._facts = sorted(
            without_untrusted_authority(
                resolve_references(qualify_groups(qualify_projects(claims)), self.warnings),
                trusted,
                self.warnings,
            ),
            key=lambda f: (source_rank(f.source), f.source.kind, f.source.places),
        )
        self._namespaces = Namespaces(list(self._all(lambda f: f.services)), self.warnings)
        self._identities = Identities(self._namespaces.claims, self.warnings)
        self._services = {name: self._service(name) for name in sorted(self._identities.groups)}
        people = _grouped(self._all(lambda f: f.people), lambda person: person.id.casefold())
        self._people = {key: self._person(people[key]) for key in sorted(people)}
        self._by_email = defaultdict(list)
        for person in self._people.values():
            if person.email:
                self._by_email[person.email.casefold()].append(person)
        self._declared = _grouped(
            self._all(lambda f: f.teams), lambda team: normalise_name(team.name)
        )
        self._team_names = {key: group[0].value.name for key, group in self._declared.items()}

    def catalogue(self) -> Catalogue:
        flags = _grouped(self._all(lambda f: f.flags), lambda flag: flag.name)
        owners = self._owners(flags)
        teams = {ownership.team: Team(name=ownership.team) for ownership in owners}
        standing = {*teams, *(group[0].value.name for group in self._declared.values())}
        self._team_names = {normalise_name(name): name for name in standing}
        teams |= {group[0].value.name: self._team(group) for group in self._declared.values()}
        pages = [page for facts in self._facts for page in facts.pages]
        documents, about = link_documents(
            pages, self._services.values(), self._identities.named, self.warnings
        )
        return Catalogue(
            services=self._services,
            dependencies=self._dependencies(),
            flags={name: self._flag(flags[name]) for name in sorted(flags)},
            people={person.id: person for person in self._people.values()},
            accounts=self._accounts(),
            teams=dict(sorted(teams.items())),
            shifts=self._shifts(),
            owners=owners,
            sources=tuple(f.source for f in self._facts if f.source.kind != DOCUMENT_SOURCE),
            documents=documents,
            about=about,
        )

    def _all[T](self, part: Callable[[Facts], Iterable[T]]) -> Iterator[SourceClaim[T]]:
        for facts in self._facts:
            rank = source_rank(facts.source)
            yield from (SourceClaim(value, facts.source, rank) for value in part(facts))

    def _fields[R: Record](
        self, claims: Sequence[SourceClaim[R]], what: str, quiet: Collection[str]
    ) -> dict[str, Any]:
        """Take each field from its best source, and report conflicts outside `quiet`."""
        fields: dict[str, Any] = {}
        winners: dict[str, SourceClaim[R]] = {}
        for claim in claims:
            for field in claim.value.model_fields_set:
                value = getattr(claim.value, field)
                winner = winners.setdefault(field, claim)
                if fields.setdefault(field, value) != value and field not in quiet:
                    self.warnings.append(
                        f"{what}: {field} is {fields[field]} in {_place(winner)} but {value} in "
                        f"{_place(claim)}; using the first"
                    )
        return fields

    def _service(self, name: str) -> Service:
        claims = self._identities.groups[name]
        quiet = ("name", "aliases", "path", "namespace", "volume_claims")
        fields = self._fields(claims, f"service {name}", quiet)
        # Where it runs says more than where Backstage files it.
        running = (c.value.namespace for c in claims if c.source.kind == "kubernetes")
        fields["namespace"] = next(filter(None, running), fields.get("namespace"))
        return Service(**fields | {"aliases": self._identities.aliases(name)})

    def _service_named(
        self, name: str, claim: SourceClaim[Any], where: str, subject: str
    ) -> str | None:
        found = self._identities.named(name)
        if not found and (bare := self._namespaces.elsewhere(name, claim.source)):
            found = self._identities.named(bare)
        if not found:
            shared = self._identities.is_shared(name)
            why = "several services answer to" if shared else "no file declares"
            self.warnings.append(f"{where}: {subject} {name}, which {why}")
        return found

    def _dependencies(self) -> tuple[Dependency, ...]:
        links = defaultdict(list)
        for claim in self._all(lambda f: f.dependencies):
            link, where = claim.value, claim.value.where or _place(claim)
            caller = self._service_named(link.caller, claim, where, f"{link.callee} is needed by")
            callee = self._service_named(link.callee, claim, where, f"{link.caller} depends on")
            if caller and callee and caller != callee:
                links[caller, callee].append(claim)
        return tuple(self._dependency(*ends, links[ends]) for ends in sorted(links))

    def _dependency(
        self, caller: str, callee: str, claims: Sequence[SourceClaim[Dependency]]
    ) -> Dependency:
        declared = [claim for claim in claims if claim.source.kind not in OBSERVING_SOURCES]
        saying = [claim for claim in claims if "kind" in claim.value.model_fields_set]
        # A kind that a file states or a trace shows is better than any source's guess.
        stated = [claim for claim in saying if not claim.value.guessed]
        quiet = ("caller", "callee", "where", "guessed")
        what = f"{caller} → {callee}"
        fields = self._fields(declared or claims[:1], what, (*quiet, "kind"))
        if stated:
            firm = [claim for claim in stated if claim in declared] or stated[:1]
            fields["kind"] = self._fields(firm, what, (*quiet, "optional"))["kind"]
        if len(declared) < len(claims):
            fields["basis"] = "both" if declared else "observed"
        if self._services[caller].collector or self._services[callee].collector:
            fields["kind"] = "telemetry"
        fields.setdefault("kind", _KIND_BY_CALLEE.get(self._services[callee].kind, "calls"))
        fields["guessed"] = not stated and fields["kind"] in ("publishes", "consumes")
        fields["sources"] = tuple(dict.fromkeys(claim.source.kind for claim in claims))
        return Dependency(**fields | {"caller": caller, "callee": callee})

    def _flag(self, claims: Sequence[SourceClaim[Flag]]) -> Flag:
        what = f"flag {claims[0].value.name}"
        saying = [claim for claim in claims if "affects" in claim.value.model_fields_set]
        affects = {
            self._service_named(name, claim, _place(claim), f"{what} affects")
            for claim in (best(saying) if saying else ())
            for name in claim.value.affects
        }
        fields = self._fields(claims, what, ("affects", "description"))
        return Flag(**fields | {"affects": tuple(sorted(filter(None, affects)))})

    def _person(self, claims: Sequence[SourceClaim[Person]]) -> Person:
        return Person(**self._fields(claims, f"person {claims[0].value.id}", ("id",)))

    def _person_named(self, name: str, claim: SourceClaim[Any], role: str) -> str | None:
        key = name.casefold()
        person = self._people.get(key) or self._people.get(key.removeprefix("@"))
        found = [person] if person else self._by_email.get(key, [])
        if len(found) == 1:
            return found[0].id
        why = "is the email of several people" if found else "is not among the people"
        self.warnings.append(f"{_place(claim)}: {name}, {role}, {why}")
        return None

    def _team(self, claims: Sequence[SourceClaim[Team]]) -> Team:
        name = claims[0].value.name
        fields = self._fields(claims, f"team {name}", ("name", "members", *_PERMISSIONS))
        saying = [claim for claim in claims if "members" in claim.value.model_fields_set]
        members = [
            self._person_named(member, claim, f"a member of team {name}")
            for claim in (best(saying) if saying else ())
            for member in claim.value.members
        ]
        fields["members"] = tuple(dict.fromkeys(filter(None, members)))
        for field in _PERMISSIONS:
            saying = [claim for claim in claims if field in claim.value.model_fields_set]
            if saying and len({getattr(claim.value, field) for claim in best(saying)}) > 1:
                fields[field] = False
                places = format_list([_place(claim) for claim in best(saying)])
                self.warnings.append(f"team {name}: {places} disagree on {field}, so it is off")
        if above := fields.get("escalates_to"):
            found = self._team_names.get(normalise_name(above))
            fields["escalates_to"] = None if found == name else found
            if not fields["escalates_to"]:
                why = "is the team itself" if found else "no file declares"
                self.warnings.append(
                    f"{_place(claims[0])}: team {name} escalates to {above}, which {why}"
                )
        return Team(**fields)

    def _owners(self, flags: Collection[str]) -> tuple[Ownership, ...]:
        targets = defaultdict(list)
        for claim in self._all(lambda f: f.owners):
            team, target = claim.value.team, claim.value.target
            if target.kind == "flag":
                name = target.name if target.name in flags else None
            else:
                name = self._identities.named(target.name)
            if name:
                targets[target.kind, name].append(claim)
            # CODEOWNERS names paths, not services: one that has since gone is no fault of the file.
            elif claim.source.kind != "codeowners":
                self.warnings.append(
                    f"{_place(claim)}: {team} owns {target}, which no file declares"
                )
        owners = []
        overruled = defaultdict(list)
        for (kind, name), claims in sorted(targets.items()):
            target = Target(kind=kind, name=name)
            teams: dict[str, SourceClaim[Ownership]] = {}
            for claim in claims:
                teams.setdefault(self._owning_team(claim), claim)
            kept = {team: claim for team, claim in teams.items() if claim.rank == claims[0].rank}
            owners += [
                Ownership(team=t, target=target, source=c.source.kind) for t, c in kept.items()
            ]
            if len(kept) > 1:
                self.warnings.append(
                    f"{_owner_conflict(target, teams)}; it is disputed, so nobody can approve"
                )
            elif len(teams) > 1:
                overruled[tuple(c.source.kind for c in teams.values())].append((target, teams))
        for (winner, *losers), conflicts in overruled.items():
            if len(conflicts) <= _MOST_TOLD_APART:
                self.warnings += [f"{_owner_conflict(*one)}; using the first" for one in conflicts]
            else:
                self.warnings.append(
                    f"{winner} overrules {format_list(list(dict.fromkeys(losers)))} on who owns "
                    f"{format_list([str(target) for target, _ in conflicts])}; for instance, "
                    f"{_owner_conflict(*conflicts[0])}"
                )
        return tuple(owners)

    def _owning_team(self, claim: SourceClaim[Ownership]) -> str:
        written = claim.value.team
        key = normalise_name(written)
        # GitHub's `org/payments` is the declared team `payments`.
        for candidate in (key, key.rpartition("/")[2]):
            if candidate in self._declared:
                return self._team_names[candidate]
        if claim.source.kind == "catalogue":
            self.warnings.append(
                f"{_place(claim)}: team {written} is not among the teams, so it has no rota"
            )
        return self._team_names.setdefault(key, written)

    def _shifts(self) -> tuple[Shift, ...]:
        shifts = []
        for claim in self._all(lambda f: f.shifts):
            shift = claim.value
            person = self._person_named(shift.person, claim, f"on call for team {shift.team}")
            team = self._team_names.get(normalise_name(shift.team))
            if not team:
                self.warnings.append(
                    f"{_place(claim)}: a shift's team {shift.team} is not declared"
                )
            elif person:
                resolved = {"person": person, "team": team, "source": claim.source.kind}
                shifts.append(shift.model_copy(update=resolved))
        return tuple(sorted(dict.fromkeys(shifts), key=lambda shift: (shift.team, shift.level)))

    def _accounts(self) -> tuple[Account, ...]:
        claims = []
        for claim in self._all(lambda f: f.accounts):
            role = f"who has a {claim.value.platform} account"
            if person := self._person_named(claim.value.person, claim, role):
                account = claim.value.model_copy(
                    update={"person": person, "source": claim.source.kind}
                )
                claims.append(SourceClaim(account, claim.source, claim.rank))
        by_person = _grouped(claims, lambda account: (account.platform, account.person))
        standing = [claim for group in by_person.values() for claim in best(group)]
        accounts: dict[tuple[str, str, str], Account] = {}
        for (platform, id_), group in _grouped(standing, lambda a: (a.platform, a.id)).items():
            kept = {claim.value.person: claim.value for claim in best(group)}
            accounts |= {(platform, id_, person): account for person, account in kept.items()}
            if len(people := sorted({claim.value.person for claim in group})) > 1:
                result = "it counts for nobody" if len(kept) > 1 else f"using {next(iter(kept))}"
                self.warnings.append(
                    f"{platform} account {id_} is claimed for {format_list(people)}; {result}"
                )
        return tuple(accounts[key] for key in sorted(accounts))
