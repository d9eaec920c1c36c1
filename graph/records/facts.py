"""What one source claims. Claims are stored apart, and settled into one catalogue."""

from collections.abc import Mapping
from typing import Self

from pydantic import Field

from graph.records.base import Record
from graph.records.documents import Page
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
    pages: tuple[Page, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def is_empty(self) -> bool:
        return not any(value for name, value in self if name not in ("source", "warnings"))

    def from_source(self, **fields: object) -> Self:
        """The same claims, with these fields of their source changed."""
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
