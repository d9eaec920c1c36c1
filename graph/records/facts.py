"""What one source claims, which source outranks which, and which claims give authority."""

from collections.abc import Collection, Mapping, Sequence
from typing import Self

from pydantic import Field

from graph.records.base import Record
from graph.records.documents import DocumentText
from graph.records.people import Account, Ownership, Person, Shift, Team
from graph.records.services import Dependency, Flag, Service
from graph.records.time import Instant


class Source(Record):
    kind: str
    """The importer's name: `catalogue`, `compose`, `flagd`, `codeowners` and so on."""
    places: tuple[str, ...]
    """Absolute paths or addresses. A source replaces any of its kind that shares a place."""
    links: tuple[str, ...] = ()
    """Paths that led to those places through a link. They outlast a move of what they point to."""
    seen_at: Instant | None = None
    feed: str | None = None
    """The source in the settings that keeps it fresh, if one does."""

    @property
    def id(self) -> str:
        return f"{self.kind}:{self.places[0]}"

    @property
    def paths(self) -> tuple[str, ...]:
        """Every path that it is known by, the most lasting first."""
        return (*self.links, *self.places)


class Facts(Record):
    source: Source
    services: tuple[Service, ...] = ()
    dependencies: tuple[Dependency, ...] = ()
    apis: tuple[tuple[str, str], ...] = ()
    """Each API with a service that provides it."""
    flags: tuple[Flag, ...] = ()
    people: tuple[Person, ...] = ()
    accounts: tuple[Account, ...] = ()
    teams: tuple[Team, ...] = ()
    shifts: tuple[Shift, ...] = ()
    owners: tuple[Ownership, ...] = ()
    pages: tuple[DocumentText, ...] = ()
    warnings: tuple[str, ...] = ()
    project: str = ""
    """The name that a Compose project gives itself, if it does, or a chart's."""
    origins: Mapping[str, str] = Field(default_factory=dict)
    """For each service of a project, its image without the tag, or its build folder."""
    grouped: tuple[str, ...] = ()
    """Each `namespace/name` whose namespace is OpenTelemetry's, and so no place where it runs."""
    unread: bool = False
    """It could not be read this time, so what it gave before still stands."""

    @property
    def is_empty(self) -> bool:
        return not any(
            value for name, value in self if name not in ("source", "warnings", "project", "unread")
        )

    def from_source(self, **fields: object) -> Self:
        """Return the same claims, with these fields of their source changed."""
        return self.model_copy(update={"source": self.source.model_copy(update=fields)})


class Feed(Record):
    """How a source in the settings last fared."""

    name: str
    type: str
    tried_at: Instant | None = None
    good_at: Instant | None = None
    """When the last good run began, which is the age of its facts."""
    error: str | None = None
    """Why the last run failed, if it did."""
    warnings: tuple[str, ...] = ()
    state: Mapping[str, str] = Field(default_factory=dict)
    options: str = ""
    """A digest of the options that `state` belongs to."""
    claims: str = ""
    """A digest of its stored facts. Empty for a source that gives only changes."""


TRUSTED_BY_DEFAULT = ("catalogue", "backstage")
FETCHED_PREFIX = "github-"
"""Starts the kind of a catalogue or Backstage file from GitHub, which any merge could rewrite."""
OBSERVING_SOURCES = ("jaeger", "otlp", "prometheus")
DIRECTORIES = ("slack", "discord")

_MAY_GIVE_AUTHORITY = (*TRUSTED_BY_DEFAULT, *(FETCHED_PREFIX + kind for kind in TRUSTED_BY_DEFAULT))
_RANKS = {
    **{kind: rank for rank, kind in enumerate(_MAY_GIVE_AUTHORITY)},
    **dict.fromkeys(("compose", "flagd", "kubernetes"), 4),
    "codeowners": 5,
    "slack": 6,
    **dict.fromkeys(OBSERVING_SOURCES, 8),
}
_UNLISTED_RANK = 7
_TEAM_POWERS = {
    "rotas",
    "routing_key_env",
    "members",
    "escalates_to",
    "members_may_take",
    "escalation_may_approve",
}


def source_rank(source: Source) -> int:
    """Return a source's precedence in a conflict. The lowest wins."""
    return _RANKS.get(source.kind, _UNLISTED_RANK)


def without_untrusted_authority(
    claims: Sequence[Facts], trusted: Collection[str], warnings: list[str]
) -> list[Facts]:
    """Return the claims, less those that would give authority on an untrusted source's word."""
    vouching = set(trusted) & set(_MAY_GIVE_AUTHORITY)
    people = [p for facts in claims if facts.source.kind in vouching for p in facts.people]
    declared = {person.id.casefold() for person in people}
    with_email = {person.id.casefold() for person in people if person.email}
    kept = []
    for facts in claims:
        kind = facts.source.kind
        if kind in vouching or not (facts.people or facts.teams or facts.accounts):
            kept.append(facts)
            continue
        # A directory finds accounts by email, so they stand only while a trusted email does.
        found = [a for a in facts.accounts if a.person.casefold() in with_email]
        accounts = [a for a in found if a.platform == kind and kind in DIRECTORIES]
        parts = {
            "accounts": tuple(accounts),
            # A rota can find a person by name, so not even a name is added to a trusted person.
            "people": tuple(
                _without(person, {"email"})
                for person in facts.people
                if person.id.casefold() not in declared
            ),
            "teams": tuple(_without(team, _TEAM_POWERS) for team in facts.teams),
        }
        kept.append(facts.model_copy(update=parts))
        if kind in _MAY_GIVE_AUTHORITY:
            warnings.append(
                f"actions.trusted_sources does not list {kind}, so its members, escalations, "
                "permissions, emails and accounts are left out"
            )
    return kept


def _without[R: Record](record: R, fields: set[str]) -> R:
    return type(record)(**{key: getattr(record, key) for key in record.model_fields_set - fields})
