"""The `actions` section of the settings: whether fixes run, and through what."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import ConfigDict, Field, field_validator

from graph.records.base import BadInput, Record
from graph.records.services import Target
from graph.records.text import listed
from graph.records.time import Duration
from graph.records.trust import TRUSTED_BY_DEFAULT
from playbooks.definitions import Playbook, Words, load_playbooks
from playbooks.freezes import ScheduledFreeze


class Scope(Record):
    """Patterns of targets. With none, every target."""

    services: Words = ()
    flags: Words = ()

    @field_validator("services", "flags")
    @classmethod
    def _names_something(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        # An emptied list would otherwise widen the entry to every target.
        return patterns or ("",)

    def serves(self, target: Target) -> bool:
        patterns = self.services if target.kind == "service" else self.flags
        everything = not self.services and not self.flags
        return everything or any(fnmatchcase(target.name, pattern) for pattern in patterns)


class Route(Scope):
    """An executor, and the targets that it acts on. Its other keys are the executor's options."""

    model_config = ConfigDict(extra="allow")

    type: str


class Allowance(Scope):
    playbooks: Words = ("*",)


class Policy(Record):
    enabled: bool = False
    executors: Mapping[str, Route] = Field(default_factory=dict)
    """By name. The first that serves a target is its executor."""
    trusted_sources: tuple[str, ...] = TRUSTED_BY_DEFAULT
    freezers: Words = ()
    """Ids of the people who may freeze and unfreeze."""
    settle: Duration | None = None
    """Overrides every playbook's settling time."""
    verify_within: Duration | None = None
    playbooks: tuple[Path, ...] = ()
    """Folders of playbooks of your own."""
    allow: tuple[Allowance, ...] = (Allowance(),)
    """Left out, every playbook may run on every target that an executor serves."""
    freezes: tuple[ScheduledFreeze, ...] = ()
    per_target_per_hour: int | None = Field(default=None, ge=1)
    second_approver: tuple[str, ...] = ()
    """Patterns of the playbooks that need two people."""

    @field_validator("allow", mode="before")
    @classmethod
    def _emptied_allows_nothing(cls, value: object) -> object:
        return () if value is None else value

    @field_validator("playbooks", "second_approver", "freezes", mode="before")
    @classmethod
    def _one_or_none(cls, value: object) -> object:
        return () if value is None else [value] if isinstance(value, str) else value

    def executor_for(self, target: Target) -> str | None:
        return next((name for name, route in self.executors.items() if route.serves(target)), None)

    def forbids(self, playbook: str, targets: Sequence[Target]) -> str | None:
        for target in targets:
            if not any(a.serves(target) and _among(playbook, a.playbooks) for a in self.allow):
                return f"actions.allow does not allow {playbook} on {target}"
        return None

    def needs_second(self, playbook: str) -> bool:
        return _among(playbook, self.second_approver)

    def folders(self, base: Path) -> list[Path]:
        return [base / folder.expanduser() for folder in self.playbooks]

    def load_playbooks(self, base: Path) -> dict[str, Playbook]:
        """Raises BadInput, also for a misspelt name here, which would drop a guard unseen."""
        playbooks = load_playbooks(self.folders(base))
        named = {
            "second_approver": list(self.second_approver),
            "allow": [pattern for allowance in self.allow for pattern in allowance.playbooks],
            "freezes": [name for freeze in self.freezes for name in freeze.exempt],
        }
        for key, patterns in named.items():
            for pattern in patterns:
                matched = key != "freezes" and any(fnmatchcase(n, pattern) for n in playbooks)
                if not matched and pattern not in playbooks:
                    raise BadInput(
                        f"actions.{key}: there is no playbook {pattern}: "
                        f"use {listed(list(playbooks), 20, last='or')}"
                    )
        return playbooks


def _among(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
