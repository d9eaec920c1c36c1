"""A run is one question, investigation or piece of writing. Its steps are all that it did."""

from collections.abc import Sequence
from typing import Literal

from graph.records.base import Record
from graph.records.time import Instant


class Run(Record):
    id: str
    kind: Literal["question", "dig", "prose"]
    began_at: Instant
    question: str = ""
    incident: str | None = None
    service: str | None = None
    """What it is about. For a dig, the graph's first suspect when it began."""
    may_write: bool = False
    """Whether the model may propose a fix."""
    platform: str | None = None
    channel: str | None = None
    thread: str | None = None
    asker: str | None = None
    """Their account on the platform."""
    heading: str | None = None
    """The question as shown above its answer, where chat does not show it already."""
    progress: str | None = None
    """The id of the message that shows what the model is doing."""
    progress_tried_at: Instant | None = None
    ended_at: Instant | None = None
    answer: str | None = None
    shortfall: str | None = None
    """Why the model's words were not used."""


class Step(Record):
    run: str
    number: int
    kind: Literal["prompt", "reply", "tool", "note", "fault"]
    """A note is the bot's word to the model. A fault is a request that got no reply."""
    at: Instant
    seconds: float = 0
    content: str = ""
    """For a reply, its blocks as JSON. Otherwise the text that the model is sent."""
    setup: str | None = None
    """A prompt's system text and tools as JSON, kept while the run may resume."""
    model: str | None = None
    endpoint: str | None = None
    """Tells apart models of one name."""
    reason: str | None = None
    """A reply's stop reason, or the kind of note or fault."""
    tool: str | None = None
    call: str | None = None
    arguments: str | None = None
    summary: str | None = None
    failed: bool = False
    unknown: str | None = None
    """The name for which a tool knew no service."""
    touched: tuple[str, ...] = ()
    """Each as `KIND:NAME`."""
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


class Cost(Record):
    calls: int = 0
    """Replies from a model."""
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @classmethod
    def of(cls, steps: Sequence[Step]) -> "Cost":
        tokens = {name: sum(getattr(step, name) for step in steps) for name in TOKENS}
        return cls(calls=sum(step.kind == "reply" for step in steps), **tokens)

    @property
    def tokens(self) -> int:
        return sum(getattr(self, name) for name in TOKENS)


TOKENS = tuple(name for name in Cost.model_fields if name.endswith("_tokens"))


class Cooldown(Record):
    """An endpoint that is left alone for a while."""

    endpoint: str
    kind: str
    until: Instant
    strikes: int = 1
