"""What is held for and against one service while it is being ranked."""

from dataclasses import dataclass, field

from graph.records.signals import Alert, Change

INHERITED = 0.85
"""How much of a symptom is written off when something else accounts for it."""


@dataclass
class Candidate:
    name: str
    shown: float = 0.0
    """How clear its symptoms are."""
    own: float = 0.0
    """The part of them that no dependency accounts for."""
    direct: float = 0.0
    """The part that cannot be inherited: down, CPU, memory."""
    impact: float = 1.0
    """Low when it carries too little traffic to account for what the alerting services show."""
    blames: str | None = None
    """The dependency, node or zone that best accounts for its symptoms."""
    shared: float = 0.0
    """How strongly the otherwise unexplained symptoms of its dependents point at it."""
    dependents: tuple[str, ...] = ()
    """Those that show symptoms."""
    choices: int = 0
    """If it waits on its calls for no known reason, how many dependencies could be the one."""
    delayed: tuple[str, ...] = ()
    """Those that wait on their calls while no dependency of theirs measures slow."""
    place: str | None = None
    """`node` or `zone`, if it is one that the alerts' labels share."""
    alerts: list[Alert] = field(default_factory=list)
    """The alerts that carry it as a label."""
    failed: float = 0.0
    """If it fails a check, the part of that which no dependency accounts for."""
    untested: bool = False
    """It has changed, no check has tested it, and a service that depends on it fails one."""
    changes: tuple[Change, ...] = ()
    closeness: float = 0.0
    """The weight of its best change."""
    change: float = 0.0
    """That weight, less what its health and its position say against it."""
    victims: frozenset[str] = frozenset()
    """The services that show symptoms in an unbroken line above it, itself included."""
    score: float = 0.0
