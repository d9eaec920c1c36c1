"""What a scheduled source is given and gives back. A new one is a module with a `SOURCE`."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path

import httpx
from pydantic import Field

from graph.records.base import Record
from graph.records.catalogue import Catalogue
from graph.records.facts import Facts
from graph.records.signals import Change
from graph.records.time import Clock
from integrations.credentials import secret_from


class SourceFailed(Exception):
    """The message is stored and shown: it says what to do, and holds no secret."""


@dataclass(frozen=True)
class Run:
    name: str
    """The source's name in the settings."""
    http: httpx.AsyncClient
    clock: Clock
    environ: Mapping[str, str] = field(default_factory=dict, repr=False)
    folder: Path = Path()
    """Where the settings file is. Relative paths start here."""
    catalogue: Catalogue = field(default_factory=Catalogue)
    since: datetime | None = None
    """When the last good run began. None before the first, and after the options change."""
    state: Mapping[str, str] = field(default_factory=dict)
    """What the last good run left."""

    @property
    def where(self) -> str:
        return f"sources.{self.name}"

    def secret(self, variable: str, key: str = "token_env") -> str:
        """The value of the variable that the option `key` names. Raises BadInput."""
        return secret_from(self.environ, variable, f"{self.where}.{key}")


class Fetched(Record):
    facts: tuple[Facts, ...] | None = None
    """All that the source now claims, which replaces its last claims. None leaves them be."""
    changes: tuple[Change, ...] = ()
    """Give each an id that is the same on every run, so that a repeat is harmless."""
    state: Mapping[str, str] = Field(default_factory=dict)
    """For the next run, such as a cursor. It is stored once the rest is. Never a secret."""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class SourceType[Options: Record]:
    options: type[Options]
    """Its keys in the settings, besides `type` and `every`."""
    fetch: Callable[[Options, Run], Awaitable[Fetched]]
    """Raises SourceFailed or BadInput. The last good facts and state then stay."""
    every: timedelta = timedelta(minutes=5)
    """Unless the settings say otherwise."""
