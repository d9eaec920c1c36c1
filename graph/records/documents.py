"""What a company has written down: runbooks, decisions, requirements and postmortems."""

from typing import Literal

from graph.records.base import Record

type DocumentKind = Literal["runbook", "decision", "requirement", "postmortem"]
type Tie = Literal["front matter", "name", "mention"]

DOCUMENT_SOURCE = "document"
"""The kind of source that each document's file is."""
TIES: tuple[Tie, ...] = ("front matter", "name", "mention")
"""Strongest first."""
_RETIRED = ("superseded", "deprecated", "obsolete", "retired", "archived", "rejected")


class Document(Record):
    id: str
    kind: DocumentKind
    title: str
    place: str
    """The file's absolute path."""
    url: str | None = None
    status: str | None = None
    """As written, such as "Accepted" or "Superseded by [7](0007-queues.md)"."""
    date: str | None = None
    """YYYY-MM-DD."""
    services: tuple[str, ...] = ()
    """Strongest link first. In a source's facts, only those that the front matter names."""
    alerts: tuple[str, ...] = ()
    """Names of the alerts that it is written for."""
    playbook: str | None = None
    version: str = ""
    """Changes whenever the text or the declared version does."""
    headings: tuple[str, ...] = ()
    mitigation: tuple[str, ...] = ()
    """What a runbook says to do: each paragraph, step or command of that section, as plain text."""

    @property
    def retired(self) -> bool:
        status = (self.status or "").casefold()
        return status.startswith(_RETIRED) or "superseded by" in status

    @property
    def accepted(self) -> bool:
        status = (self.status or "").casefold()
        return status.startswith(("accepted", "approved", "adopted")) and not self.retired


class DocumentText(Record):
    """A document with its Markdown, which is too large to keep in the catalogue."""

    document: Document
    body: str


class DocumentLink(Record):
    """Why a document is linked to a service."""

    document: str
    service: str
    by: Tie
    mentions: int = 0
    main: bool = True
    """No other service has a stronger link to the document."""

    @property
    def order(self) -> tuple[int, bool, int]:
        """A sort key that puts the strongest link first."""
        return TIES.index(self.by), not self.main, -self.mentions


class SearchHit(Record):
    document: Document
    score: float
    """Orders the hits of one search, and means nothing beyond it."""
    excerpt: str
