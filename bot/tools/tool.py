"""What a tool is: a typed async function with a docstring, which returns a `Result`."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, Literal, get_type_hints

from pydantic import BaseModel, ConfigDict, create_model
from pydantic.json_schema import GenerateJsonSchema

from graph.records.base import Record

type NodeKind = Literal[
    "service", "flag", "team", "person", "change", "incident", "document", "proposal"
]


class Node(Record):
    kind: NodeKind
    name: str
    """A service's, flag's or team's name. For the other kinds, the id."""


class Result(Record):
    summary: str
    """The answer in a few plain lines, fit to show as it is."""
    touched: tuple[Node, ...] = ()
    cut: bool = False
    """There was more than is given here. The summary says so too."""


def nodes(**names: Iterable[str | None]) -> tuple[Node, ...]:
    """By kind, without repeats or blanks: `nodes(service=path, team=[owner])`."""
    return tuple(
        Node.model_validate({"kind": kind, "name": name})
        for kind, some in names.items()
        for name in dict.fromkeys(some)
        if name
    )


def lines(*parts: str | None) -> str:
    return "\n".join(part for part in parts if part)


class _Schema(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        """A title only repeats its field's name, and a model pays for every token of it."""
        return False

    def encode_default(self, dft: Any) -> Any:
        """A span, in the form in which a caller writes one."""
        if isinstance(dft, timedelta):
            return f"{dft.days}d" if dft.days > 1 else f"{dft / timedelta(hours=1):g}h"
        return super().encode_default(dft)


@dataclass(frozen=True)
class Tool:
    function: Callable[..., Awaitable[Result]]
    """Its first argument is the `Bot`. The others are the tool's."""
    writes: bool = False

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def description(self) -> str:
        return " ".join((self.function.__doc__ or "").split())

    @cached_property
    def arguments(self) -> type[BaseModel]:
        hints = get_type_hints(self.function, include_extras=True)
        fields: dict[str, Any] = {
            p.name: (hints[p.name], ... if p.default is p.empty else p.default)
            for p in list(inspect.signature(self.function).parameters.values())[1:]
        }
        config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True)
        return create_model(self.name, __config__=config, **fields)

    @property
    def input_schema(self) -> dict[str, Any]:
        schema = self.arguments.model_json_schema(schema_generator=_Schema)
        del schema["title"]
        return schema

    @property
    def declaration(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "description": self.description,
            "input_schema": self.input_schema,
            "writes": self.writes,
        }

    @property
    def result(self) -> type[Result]:
        kind: type[Result] = get_type_hints(self.function)["return"]
        return kind
