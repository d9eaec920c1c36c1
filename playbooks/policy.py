"""The `actions` section of the settings: whether fixes run, and through what."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from pydantic import ConfigDict, Field

from graph.records.base import Record
from graph.records.services import Target
from graph.records.time import Duration
from graph.records.trust import TRUSTED_BY_DEFAULT


class Route(Record):
    """An executor, and the targets that it acts on. Its other keys are the executor's options."""

    model_config = ConfigDict(extra="allow")

    type: str
    services: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()

    def serves(self, target: Target) -> bool:
        patterns = self.services if target.kind == "service" else self.flags
        everything = not self.services and not self.flags
        return everything or any(fnmatchcase(target.name, pattern) for pattern in patterns)


class Policy(Record):
    enabled: bool = False
    executors: Mapping[str, Route] = Field(default_factory=dict)
    """By name. The first that serves a target is its executor."""
    trusted_sources: tuple[str, ...] = TRUSTED_BY_DEFAULT
    freezers: tuple[str, ...] = ()
    """Ids of the people who may freeze and unfreeze."""
    settle: Duration | None = None
    """Overrides every playbook's settling time."""
    verify_within: Duration | None = None

    def executor_for(self, target: Target) -> str | None:
        return next((name for name, route in self.executors.items() if route.serves(target)), None)
