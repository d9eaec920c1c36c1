"""What an importer is given and gives back."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from graph.records.base import Record
from graph.records.facts import Facts, Source
from graph.records.services import Service


class Skipped(Record):
    path: str
    why: str


class OrdinaryMarkdown(Record):
    """Markdown that is no runbook, decision, requirement or postmortem."""

    path: Path


@dataclass(frozen=True)
class ImportFile:
    path: Path
    """Absolute. If the file is a link this is the link, since paths in it are relative to that."""
    named: bool
    """The user named it, rather than a folder that holds it."""
    text: str = ""
    documents: Sequence[object] = ()
    fault: str | None = None
    """Why it could not be read as JSON or YAML."""
    decoded: bool = True
    """False if `text` is only the legible part of a file in the wrong encoding."""
    rendered: bool = False
    """The documents are what Helm or Kustomize made of this chart or overlay."""
    project: str = ""
    """The chart's name, if nothing says where it is installed."""

    @property
    def mapping(self) -> dict[str, object]:
        """Return the top-level keys, if the file is one document that has some."""
        only = self.documents[0] if len(self.documents) == 1 else None
        return only if isinstance(only, dict) else {}


@dataclass(frozen=True)
class ImportContext:
    facts: Sequence[Facts]
    """What earlier importers found in this import."""
    known: Sequence[Service]
    """What the store held before it."""
    within: Path | None = None
    """For files from elsewhere: the folder outside which nothing that they name may be read."""


@dataclass(frozen=True)
class Importer:
    title: str
    recognises: Callable[[ImportFile], bool]
    read: Callable[
        [Sequence[ImportFile], ImportContext], Iterable[Facts | Skipped | OrdinaryMarkdown]
    ]
    """Given all the files it recognised. Raises BadInput."""
    resembles: Callable[[ImportFile], bool] = lambda file: False
    """Whether a file that is empty or does not parse was meant to be in this format.

    Such a file stops the import, because skipping it would drop its facts from the store.
    """
    tags: tuple[str, ...] = ()
    """YAML tags that the format allows."""
    leads_to: Callable[[ImportFile], Iterable[Path]] = lambda file: ()
    """Other files that this one lists, which are imported with it."""


def source_of(kind: str, *files: ImportFile) -> Source:
    return Source(kind=kind, places=tuple(str(file.path.resolve()) for file in files))
