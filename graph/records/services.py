"""Services, flags, and the links between them."""

from typing import Literal

from graph.records.base import Record

type ServiceKind = Literal["service", "datastore", "queue", "flow", "host", "external"]
type DependencyKind = Literal["calls", "reads_writes", "publishes", "consumes", "telemetry"]


class Service(Record):
    """In a source's facts, only the fields that the source sets count as its claims."""

    name: str
    namespace: str | None = None
    """In Kubernetes or Backstage. It becomes part of the name only if another has the name too."""
    kind: ServiceKind = "service"
    tier: int | None = None
    user_facing: bool = False
    aliases: tuple[str, ...] = ()
    collector: bool = False
    """Collects telemetry, so links to and from it are never evidence of cause."""
    path: str | None = None
    """The folder with its code, or else the file that declares it. CODEOWNERS is matched to it."""
    metrics_url: str | None = None
    health_url: str | None = None
    volume_claims: tuple[str, ...] = ()
    """The PersistentVolumeClaims that it mounts. `data-db-*` stands for a StatefulSet's."""


class Dependency(Record):
    """`caller` needs `callee`. In a source's facts either end may be an alias or unknown."""

    caller: str
    callee: str
    kind: DependencyKind = "calls"
    optional: bool = False
    basis: Literal["declared", "observed", "both"] = "declared"
    """Whether a file says so, calls were seen, or both. Settling fills it in."""
    where: str = ""
    """The file and variable that declare it. Never a variable's value."""
    sources: tuple[str, ...] = ()
    """The kinds of the sources that claim it, best first. Settling fills it in."""
    guessed: bool = False
    """No source says which way its messages flow, so `kind` is a guess."""


class Flag(Record):
    name: str
    affects: tuple[str, ...] = ()
    description: str = ""
    variants: tuple[str, ...] = ()
    default: str | None = None


class Target(Record):
    """What a change landed on, a team owns, or a fix acts on."""

    kind: Literal["service", "flag"]
    name: str

    def __str__(self) -> str:
        return self.name if self.kind == "service" else f"flag {self.name}"
