"""What one source claims. Claims are stored apart, and settled into one catalogue."""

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
    seen_at: Instant | None = None

    @property
    def id(self) -> str:
        return f"{self.kind}:{self.places[0]}"


class Facts(Record):
    source: Source
    services: tuple[Service, ...] = ()
    dependencies: tuple[Dependency, ...] = ()
    flags: tuple[Flag, ...] = ()
    people: tuple[Person, ...] = ()
    accounts: tuple[Account, ...] = ()
    teams: tuple[Team, ...] = ()
    shifts: tuple[Shift, ...] = ()
    owners: tuple[Ownership, ...] = ()
    pages: tuple[Page, ...] = ()
    warnings: tuple[str, ...] = ()
