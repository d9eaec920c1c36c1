"""A question, and its answer."""

from typing import Literal

from graph.records.base import Record
from graph.records.runs import Cost

type Shape = Literal[
    "answered_with_path",
    "answered_from_memory",
    "answered_from_documents",
    "not_in_the_graph",
    "unknown_service",
]


class Question(Record):
    text: str
    incident: str | None = None
    """The incident in whose channel or thread it was asked."""
    service: str | None = None
    """The service that the conversation was last about, for "it"."""


class Answer(Record):
    shape: Shape
    text: str
    sources: tuple[str, ...] = ()
    """What it rests on, each as `KIND:NAME`, such as `service:payment` or `incident:INC-4`."""
    tools: tuple[str, ...] = ()
    """The tools that were called, in order."""
    service: str | None = None
    """The service that it is about."""
    model: str | None = None
    """The model whose words these are. None when they are the graph's."""
    note: str | None = None
    """Why a model was asked and its words were not used."""
    cost: Cost = Cost()
    run: str | None = None
