"""Spans of sampled traces, as columns, since a case can hold a hundred thousand."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote

type SpanKind = Literal["server", "client", "producer", "consumer", "internal"]


@dataclass(frozen=True)
class Spans:
    """Whole traces, from before the trouble and during it. An optional column may be empty."""

    trace: Sequence[str | int] = ()
    id: Sequence[str | int] = ()
    """Unique within its trace."""
    parent: Sequence[str | int | None] = ()
    service: Sequence[str] = ()
    operation: Sequence[str] = ()
    start: Sequence[float] = ()
    """Unix seconds."""
    duration: Sequence[float] = ()
    """Seconds."""
    kind: Sequence[SpanKind | None] = ()
    """Optional. Without it, a span whose child is in another service is taken for a call."""
    error: Sequence[bool | None] = ()
    """Optional: whether its status says that it failed."""
    peer: Sequence[str | None] = ()
    """Optional: what a client or producer span called, such as a database, a queue or a vendor."""
    version: Sequence[str | None] = ()
    """Optional: the release that made it, which tells a canary's pods from the others."""
    url: str | None = None
    """Where a person can open a trace, with `{trace}` in place of its id."""

    def __len__(self) -> int:
        return len(self.id)

    def url_of(self, trace: str) -> str | None:
        return self.url and self.url.replace("{trace}", quote(trace, safe=""))
