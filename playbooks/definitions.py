"""Playbooks are data: when a fix applies, its parameters, its steps, and how to verify it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from graph.records.actions import Action
from graph.records.base import Record, digest
from graph.records.services import ServiceKind, Target
from graph.records.time import Duration
from integrations.files import parse_yaml, read_text, validate

LIBRARY = Path(__file__).with_name("library")
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


class When(Record):
    """A playbook undoes a kind of change, or treats symptoms. With neither, a person must ask."""

    change: Literal["deploy", "flag", "config"] | None = None
    symptoms: tuple[Literal["alerting", "errors", "latency", "down", "cpu", "memory"], ...] = ()
    kinds: tuple[ServiceKind, ...] = ()


class Parameter(Record):
    """A `version` or `flag-value` must be one that the target itself reports."""

    type: Literal["version", "flag-value", "integer"]
    min: int = 0
    max: int = 1000


class Step(Record):
    verb: str
    arguments: Mapping[str, str] = Field(default_factory=dict, alias="with")


class Verify(Record):
    settle: Duration
    """How long the fix needs before health means anything."""
    within: Duration
    """How much longer to wait for health before giving up."""


class Playbook(Record):
    name: str = Field(pattern=r"^[a-z][a-z0-9-]*$")
    summary: str
    summary_if_switch: str | None = None
    """Used when `to` is `on` or `off`."""
    target: Literal["service", "flag"]
    when: When = When()
    parameters: Mapping[str, Parameter] = Field(default_factory=dict)
    steps: tuple[Step, ...] = Field(min_length=1)
    """Each is dry-run before the fix gets buttons, and run in order after approval."""
    verify: Verify
    manual: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _placeholders_are_known(self) -> Self:
        texts = [self.summary, self.summary_if_switch or "", *self.manual]
        texts += [value for step in self.steps for value in step.arguments.values()]
        for name in _PLACEHOLDER.findall("\n".join(texts)):
            if name != "target" and name not in self.parameters:
                raise ValueError(f"{{{name}}} is neither {{target}} nor one of the parameters")
        return self

    @property
    def hash(self) -> str:
        return digest(self.model_dump(mode="json"))

    def describe(self, target: Target, values: Mapping[str, str]) -> str:
        switch = self.summary_if_switch if values.get("to") in ("on", "off") else None
        return _fill(switch or self.summary, target, values)

    def manual_steps(self, target: Target, values: Mapping[str, str]) -> tuple[str, ...]:
        return tuple(_fill(line, target, values) for line in self.manual)

    def actions(self, target: Target, values: Mapping[str, str]) -> list[Action]:
        return [
            Action(
                verb=step.verb,
                target=target,
                parameters={k: _fill(v, target, values) for k, v in step.arguments.items()},
            )
            for step in self.steps
        ]


def load_playbooks() -> dict[str, Playbook]:
    """The shipped playbooks, by name."""
    found = [
        validate(Playbook, parse_yaml(read_text(path), str(path)), str(path))
        for path in sorted(LIBRARY.glob("*.yaml"))
    ]
    return {playbook.name: playbook for playbook in found}


def _fill(template: str, target: Target, values: Mapping[str, str]) -> str:
    known = {**values, "target": target.name}
    return _PLACEHOLDER.sub(lambda found: known.get(found[1], found[1].upper()), template)
