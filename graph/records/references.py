"""Backstage's references to groups, users and APIs, which may lead into any other import."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from graph.records.facts import Facts
from graph.records.people import Ownership, Team
from graph.records.services import Dependency
from graph.records.trust import FETCHED

API = "api:"
USER = "user:"


def followed(claims: Sequence[Facts], warnings: list[str]) -> list[Facts]:
    """The claims, with each `namespace/name` of a group or user, and each API, put in our terms."""
    providers = defaultdict(list)
    for facts in claims:
        for api, service in facts.apis:
            for key in dict.fromkeys((api.casefold(), _bare(api))):
                providers[key].append((api.casefold(), service))
    # What was fetched may lean on what is local, and never the other way round.
    local, fetched = ("catalogue", "backstage"), (f"{FETCHED}catalogue", f"{FETCHED}backstage")
    readers = {
        kinds[-1]: _Reader([f for f in claims if f.source.kind in kinds], providers, warnings)
        for kinds in (local, local + fetched)
    }
    return [readers[f.source.kind].read(f) if f.source.kind in readers else f for f in claims]


def _bare(reference: str) -> str:
    return reference.rpartition("/")[2].casefold()


def _shortened(references: Iterable[str]) -> dict[str, str]:
    """Bare, unless two namespaces hold the name. Then only `default` keeps it bare."""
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
        reference = owner.team.removeprefix(USER)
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
        if not link.callee.startswith(API):
            yield link
            return
        api = link.callee.removeprefix(API)
        found = self._providers.get(api.casefold()) or self._providers.get(_bare(api), ())
        if len({name for name, _ in found}) == 1:
            yield from (link.model_copy(update={"callee": service}) for _, service in found)
        else:
            why = "several namespaces have" if found else "no component provides"
            caller, api = (name.removeprefix("default/") for name in (link.caller, api))
            self._warnings.append(f"{link.where}: {caller} consumes the API {api}, which {why}")
