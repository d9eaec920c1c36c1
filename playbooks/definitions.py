"""Playbooks are data: when a fix applies, its parameters, its steps, and how to verify it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from graph.records.actions import Action
from graph.records.base import BadInput, Record, digest
from graph.records.diagnosis import Mechanism
from graph.records.proposals import grants_needed
from graph.records.services import ServiceKind, Target
from graph.records.time import Duration
from graph.text import format_list
from integrations.parsing import parse_yaml, read_text, validate

LIBRARY = Path(__file__).with_name("library")
MOST_STEPS = 10
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
# Other tools' spellings, which would reach the executor as they stand.
_MISWRITTEN = re.compile(r"\{\{\s*\w+\s*\}\}|\$\{\w+\}|\{\s+\w+\s*\}|\{\w+\s+\}|\{\w+-[\w-]+\}")
_ACTS_ON = {"set-flag": "flag", "rollback": "service", "restart": "service", "scale": "service"}

OR_JUST_ONE = BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
WordList = Annotated[tuple[str, ...], OR_JUST_ONE]
_Symptom = Literal["alerting", "errors", "latency", "down", "cpu", "memory"]


class When(Record):
    """The change that a playbook undoes, or what it treats. With neither, a person must ask."""

    change: Literal["deploy", "flag", "config", "scale"] | None = None
    mechanism: Annotated[tuple[Mechanism, ...], OR_JUST_ONE] = ()
    symptoms: Annotated[tuple[_Symptom, ...], OR_JUST_ONE] = ()
    kinds: Annotated[tuple[ServiceKind, ...], OR_JUST_ONE] = ()

    @model_validator(mode="after")
    def _kinds_narrow_symptoms(self) -> Self:
        if self.kinds and not self.treats:
            raise ValueError(
                "`kinds` only narrows `symptoms` or `mechanism`: add one, or take it out"
            )
        return self

    @property
    def treats(self) -> bool:
        return bool(self.mechanism or self.symptoms)


class Parameter(Record):
    """A typed value, never free text. The target must report a `version` or `flag-value`.

    `replicas` is an integer that the bot works out when nobody gives it.
    """

    type: Literal["version", "flag-value", "integer", "replicas", "enum", "boolean"]
    min: int = Field(default=0, ge=0)
    max: int = 1000
    values: tuple[str, ...] = ()
    default: str | None = None

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        if (self.type == "enum") != bool(self.values):
            raise ValueError("an enum needs `values`, and no other type takes them")
        if not self.numeric and {"min", "max"} & self.model_fields_set:
            raise ValueError("only an integer takes `min` and `max`")
        if self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max})")
        if self.default is not None and self.reported:
            raise ValueError(f"a {self.type} takes no default: the target reports its values")
        if self.default is not None and self.type == "replicas":
            raise ValueError("replicas take no default: for a fixed number, use an integer")
        if self.default is not None and self.checked(self.default) is None:
            raise ValueError(f"the default must be {self.bounds}")
        return self

    @property
    def reported(self) -> bool:
        return self.type in ("version", "flag-value")

    @property
    def numeric(self) -> bool:
        return self.type in ("integer", "replicas")

    @property
    def bounds(self) -> str:
        if self.numeric:
            return f"N, from {self.min} to {self.max}"
        return format_list(self.values or ("true", "false"), 20, last="or")

    def checked(self, given: str) -> str | None:
        """Return the value as the playbook spells it, or None if it is out of bounds."""
        if self.numeric:
            digits = given.isascii() and given.isdigit() and len(given) < 10
            return str(int(given)) if digits and self.min <= int(given) <= self.max else None
        values = self.values or ("true", "false")
        alike = (value for value in values if value.casefold() == given.casefold())
        return given if given in values else next(alike, None)


class PlaybookStep(Record):
    verb: str = Field(pattern=r"^[A-Za-z0-9][\w.-]*$")
    arguments: Mapping[str, str] = Field(default_factory=dict, alias="with")
    executor: str | None = None
    service: str | None = None
    flag: str | None = None

    @field_validator("arguments", mode="before")
    @classmethod
    def _placeholders_are_quoted(cls, given: object) -> object:
        for value in given.values() if isinstance(given, dict) else ():
            if isinstance(value, dict) and list(value.values()) == [None]:
                raise ValueError(f'put the placeholder in quotes: "{{{next(iter(value))}}}"')
        return given

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.service and self.flag:
            raise ValueError("a step acts on a `service` or on a `flag`, not on both")
        if _PLACEHOLDER.search(f"{self.executor} {self.service} {self.flag}"):
            raise ValueError("write the executor, service or flag out: it takes no {placeholder}")
        if self.verb in ("rollback", "set-flag", "scale") and "to" not in self.arguments:
            raise ValueError(f"{self.verb} needs `with: {{to: ...}}`")
        return self

    @property
    def target(self) -> Target | None:
        """The step's own target, or None if it acts on the fix's."""
        if self.flag:
            return Target(kind="flag", name=self.flag)
        return Target(kind="service", name=self.service) if self.service else None

    def uses(self, parameter: str) -> bool:
        return parameter in _PLACEHOLDER.findall("\n".join(self.arguments.values()))

    def action(self, target: Target, values: Mapping[str, str]) -> Action:
        arguments = {key: _fill(text, target, values) for key, text in self.arguments.items()}
        return Action(verb=self.verb, target=self.target or target, parameters=arguments)


def _one_to_ten(steps: tuple[PlaybookStep, ...]) -> tuple[PlaybookStep, ...]:
    if not 1 <= len(steps) <= MOST_STEPS:
        raise ValueError(f"give 1 to {MOST_STEPS} steps")
    return steps


_Steps = Annotated[tuple[PlaybookStep, ...], AfterValidator(_one_to_ten)]


class Verify(Record):
    settle: Duration = timedelta(seconds=60)
    """How long the fix needs before health means anything."""
    within: Duration = Field(timedelta(minutes=5), gt=timedelta(0))
    """How much longer to wait for health before giving up."""


class Undo(Record):
    summary: str
    steps: _Steps
    """`{previous}` is the value that a step's target reported before the fix."""
    manual: WordList = ()


class Playbook(Record):
    name: str = Field(pattern=r"^[a-z][a-z0-9-]*$", max_length=60)
    summary: str = Field(min_length=1, max_length=200)
    summary_if_switch: str | None = None
    """Used when `to` is `on` or `off`."""
    target: Literal["service", "flag"] = "service"
    services: WordList = ()
    flags: WordList = ()
    """Patterns of the only targets that it may be used on. With none, any."""
    when: When = When()
    parameters: Mapping[str, Parameter] = Field(default_factory=dict)
    steps: _Steps
    """Each is dry-run before the fix gets buttons, and run in order after approval."""
    verify: Verify = Verify()
    manual: WordList = ()
    undo: Undo | None = None

    @model_validator(mode="after")
    def _placeholders_are_known(self) -> Self:
        for name in self.parameters:
            if name in ("target", "previous") or not re.fullmatch(r"\w+", name):
                raise ValueError(f"a parameter cannot be called {name}")
        texts = [self.summary, self.summary_if_switch or "", *self.manual, *_arguments(self.steps)]
        if self.undo:
            texts += [self.undo.summary, *self.undo.manual]
            texts += [text.replace("{previous}", "") for text in _arguments(self.undo.steps)]
        filled = [self.summary, *_arguments(self.every_step)]
        if miswritten := _MISWRITTEN.search("\n".join(filled)):
            raise ValueError(f"{miswritten[0]}: write a placeholder like {{target}}")
        for name in _PLACEHOLDER.findall("\n".join(texts)):
            if name != "target" and name not in self.parameters:
                raise ValueError(f"{{{name}}} is neither {{target}} nor one of the parameters")
        return self

    @model_validator(mode="after")
    def _can_be_used(self) -> Self:
        if self.flags if self.target == "service" else (self.services or self.when.treats):
            raise ValueError(
                "`flags` needs `target: flag`; `services` and `symptoms` need `target: service`, "
                "and so does `mechanism`"
            )
        if f"{self.target}s" in self.model_fields_set and not self.patterns:
            raise ValueError(f"`{self.target}s` is empty: name some, or take it out to mean any")
        needs = {"flag": "flag", "deploy": "service", "scale": "service"}
        changed = needs.get(self.when.change or "", self.target)
        if changed != self.target:
            raise ValueError(f"`change: {self.when.change}` needs `target: {changed}`")
        for step in self.every_step:
            kind = step.target.kind if step.target else self.target
            if (wanted := _ACTS_ON.get(step.verb, kind)) != kind:
                raise ValueError(f"{step.verb} acts on a {wanted}: give the step `{wanted}: NAME`")
        offered = self.when.change or self.when.treats
        for name, parameter in self.parameters.items():
            worked_out = parameter.reported or parameter.type == "replicas"
            if offered and not worked_out and parameter.default is None:
                raise ValueError(f"{name} needs a default, since `when` has the bot offer this")
        return self

    @model_validator(mode="after")
    def _can_be_undone(self) -> Self:
        touched = {step.target for step in self.steps}
        rolled_back = {step.target for step in self.steps if step.verb == "rollback"}
        for step in self.undo.steps if self.undo else ():
            if not step.uses("previous"):
                continue
            if step.target not in touched:
                raise ValueError("undo: {previous} needs a target that one of the steps changes")
            if step.verb == "scale":
                raise ValueError("undo: {previous} is a version, not a count: write the replicas")
            if step.verb == "rollback" and step.target in rolled_back:
                raise ValueError("undo: a version that was rolled back is never restored")
        return self

    @property
    def every_step(self) -> list[PlaybookStep]:
        return [*self.steps, *(self.undo.steps if self.undo else ())]

    @property
    def hash(self) -> str:
        # Stored proposals hold hashes, so a key that a playbook does not use must not change its.
        unused = set() if self.when.mechanism else {"mechanism"}
        return digest(self.model_dump(mode="json", exclude={"when": unused}))

    @property
    def patterns(self) -> tuple[str, ...]:
        return self.services or self.flags

    @property
    def grants(self) -> set[str]:
        return grants_needed(self.name, {step.verb for step in self.steps})

    def fits(self, target: Target) -> bool:
        named = any(fnmatchcase(target.name, pattern) for pattern in self.patterns)
        return target.kind == self.target and (named or not self.patterns)

    def undoing(self) -> Self | None:
        """Return its undo, as a playbook to bind."""
        if not self.undo:
            return None
        return self.model_copy(update={**dict(self.undo), "summary_if_switch": None, "undo": None})

    def describe(self, target: Target, values: Mapping[str, str]) -> str:
        switch = self.summary_if_switch if values.get("to") in ("on", "off") else None
        return _fill(switch or self.summary, target, values)

    def manual_steps(self, target: Target, values: Mapping[str, str]) -> tuple[str, ...]:
        """Return the playbook's manual steps or, if it gives none, its steps in words."""
        if self.manual:
            return tuple(_fill(line, target, values) for line in self.manual)
        known = {"previous": "its previous value", **values}
        return tuple(f"{in_words(step.action(target, known))}." for step in self.steps)


def in_words(action: Action) -> str:
    arguments = ", ".join(f"{key}: {value}" for key, value in action.parameters.items())
    return f"{action.verb} {action.target}" + (f" ({arguments})" if arguments else "")


def load_playbooks(folders: Sequence[Path] = ()) -> dict[str, Playbook]:
    """Load the shipped playbooks and those in `folders`, by name. Raises BadInput."""
    return {playbook.name: playbook for _, playbook in read_playbooks(folders)}


def read_playbooks(folders: Sequence[Path]) -> list[tuple[Path, Playbook]]:
    """Read playbooks; a user's replaces a shipped one. BadInput lists every file's faults."""
    found: dict[str, tuple[Path, Playbook]] = {}
    faults = [f"{path}: no such folder of playbooks" for path in folders if not path.exists()]
    for path in {path.resolve(): path for path in _files([LIBRARY, *folders])}.values():
        try:
            playbook = validate(Playbook, parse_yaml(read_text(path), str(path)), str(path))
        except BadInput as fault:
            faults.append(str(fault))
            continue
        if playbook.name in found and (other := found[playbook.name][0]).parent != LIBRARY:
            faults.append(f"{path}: {other} is also called {playbook.name}: rename one")
        found[playbook.name] = (path, playbook)
    if faults:
        raise BadInput("\n".join(faults))
    return list(found.values())


def _files(folders: Sequence[Path]) -> Iterator[Path]:
    for folder in folders:
        if folder.is_file():
            yield folder
        for path in sorted(folder.rglob("*")):
            # Editors leave hidden copies, and so does a mounted ConfigMap.
            hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
            if path.suffix.lower() in (".yaml", ".yml") and not hidden and not path.is_dir():
                yield path


def _arguments(steps: Iterable[PlaybookStep]) -> list[str]:
    return [text for step in steps for text in step.arguments.values()]


def _fill(template: str, target: Target, values: Mapping[str, str]) -> str:
    known = {**values, "target": target.name}
    return _PLACEHOLDER.sub(lambda found: known.get(found[1], found[1].upper()), template)
