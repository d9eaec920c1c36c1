"""One thing that the objects show to be wrong, before it is weighed against the others."""

from dataclasses import dataclass

from graph.records.diagnosis import Mechanism
from graph.records.signals import Change


@dataclass(frozen=True)
class ClusterFault:
    subject: str
    mechanism: Mechanism
    text: str
    since: float | None = None
    """When it began, if the objects tell."""
    firm: bool = True
    """False if it is inferred, or may hurt nobody, as when the old pods serve on."""
    disabling: bool = True
    could_be_inherited: bool = False
    """A dependency that is down does this to a pod too."""
    misaddressed: bool = False
    """It calls an address that leads nowhere, which would account for its crashes."""
    change: Change | None = None
    """The rollout or scaling that brought it."""
    replicas: int | None = None
    burdens: tuple[str, ...] = ()
    """The services that a node's fault hurts."""
