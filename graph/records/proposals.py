"""Proposed fixes, and the facts that say who may decide on one."""

from typing import Literal

from graph.records.actions import Action, TargetState
from graph.records.base import Record
from graph.records.diagnosis import Mechanism
from graph.records.people import Account, Actor, Ownership, Shift, Team
from graph.records.services import Target
from graph.records.time import Instant

type ProposalState = Literal[
    "proposed",
    "approved",
    "running",
    "applied",
    "failed",
    "unknown",
    "recovered",
    "not_recovered",
    "cannot_verify",
    "rejected",
    "expired",
    "superseded",
]


SHIPPED_PLAYBOOKS = frozenset({"rollback", "restart", "scale", "set-flag"})
"""Each has one step, whose verb is its name."""


def grants_needed(playbook: str, verbs: set[str]) -> set[str]:
    """Return the names that must all be allowed, or exempt from a freeze, for a playbook to run.

    One that replaces a shipped playbook inherits its grants only for what that one does.
    """
    return {playbook, *verbs} if playbook in SHIPPED_PLAYBOOKS else {playbook}


class BoundStep(Record):
    action: Action
    executor: str
    state: TargetState
    preview: str
    """What the executor said that it would do."""
    rehearsed: bool = False
    """The system itself tried the step out. Otherwise only its preconditions were checked."""


class Approval(Record):
    """One person's click on Approve, kept so that it can be checked again."""

    actor: Actor
    person: str


class Proposal(Record):
    id: str
    incident: str
    state: ProposalState = "proposed"
    playbook: str
    """Its name, with `/undo` after it for its undo."""
    playbook_hash: str
    target: Target
    parameters: dict[str, str]
    steps: tuple[BoundStep, ...]
    summary: str
    """In the imperative: "turn fraud_model_v2 off"."""
    team: str
    """The owner when last checked. A click looks the owner up again."""
    created_at: Instant
    expires_at: Instant
    owner_since: Instant | None = None
    """Set when the target changed owner. The new owner's levels get their full time."""
    alerting: bool = True
    """Alerts were firing when it was proposed, so it is superseded when they clear."""
    proposed_by: str | None = None
    """Set when a person asked for it."""
    suspect: str | None = None
    mechanism: Mechanism | None = None
    """What was thought to be wrong with the suspect while it waited."""
    behind: tuple[str, ...] = ()
    """Suspects that ranked above its own when it was proposed."""
    beside: tuple[str, ...] = ()
    """The causes of the incident's other faults, which it is not meant to treat."""
    caveat: str = ""
    """What to know before approving, such as that it only buys time."""
    reverts: str | None = None
    """The id of the change that it undoes."""
    undoes: str | None = None
    """The id of the earlier proposal that it undoes."""
    undoable: bool = False
    needs_second: bool = False
    approvals: tuple[Approval, ...] = ()
    """Kept only where two are needed. With one, it is still `proposed`."""
    barred: str = ""
    """Why the settings would refuse it when last checked, for showing."""
    deciders: tuple[str, ...] = ()
    """Who could decide when last checked, for showing."""
    paged: tuple[str, ...] = ()
    """Who has been paged, each as `STATE:PERSON`."""
    decided_by: str | None = None
    decided_at: Instant | None = None
    authority: str | None = None
    """The path that gave the decider their authority."""
    steps_begun: int = 0
    steps_done: int = 0
    begun_at: Instant | None = None
    """When the last step was begun."""
    waiting: str | None = None
    """Set while a step was accepted and has not taken effect: what it waits for, in words."""
    heard_at: Instant | None = None
    """When the executor last said that it is still waiting."""
    stalled: bool = False
    """When its task last began, that had failed several times in a row."""
    applied_at: Instant | None = None
    ended_at: Instant | None = None
    outcome: str = ""
    """Why it is in its state, in words."""

    @property
    def family(self) -> str:
        """The playbook that it comes from. An undo is under the same policy as its fix."""
        return self.playbook.partition("/")[0]

    @property
    def grants(self) -> set[str]:
        return grants_needed(self.family, self.verbs)

    @property
    def verbs(self) -> set[str]:
        return {step.action.verb for step in self.steps}

    @property
    def targets(self) -> list[Target]:
        return list(dict.fromkeys([self.target, *(step.action.target for step in self.steps)]))

    @property
    def can_be_undone(self) -> bool:
        """It has an undo, has changed something, and is no longer running."""
        return self.undoable and self.steps_done > 0 and self.state not in ("running", "unknown")

    @property
    def step_key(self) -> str:
        """Names the first unfinished step: to the executor, and as the change that it makes."""
        return f"{self.id}-{self.steps_done + 1}"


class Advice(Record):
    """The best fix, when it cannot have buttons: why not, and how to do it by hand."""

    summary: str
    why: str
    steps: tuple[str, ...] = ()
    caveat: str = ""
    untreated: str | None = None
    """The suspect, if no playbook treats it. `summary` is then a task for a person."""
    commands: tuple[str, ...] = ()
    """To look with. They change nothing."""


class Handover(Record):
    """Someone standing in: handed a shift by its holder, or taking it for one incident."""

    kind: Literal["handover", "take"]
    team: str
    person: str
    giver: str | None = None
    incident: str | None = None
    until: Instant


class Freeze(Record):
    by: str
    reason: str = ""
    until: Instant | None = None
    exempt: tuple[str, ...] = ()
    """Playbooks that may still run."""


class Rota(Record):
    """A team as the store holds it at one moment."""

    team: Team
    shifts: tuple[Shift, ...] = ()
    covers: tuple[Handover, ...] = ()
    accounts: tuple[Account, ...] = ()
    """Every claim to an account of someone on the rota or in the team."""


class AuthorityFacts(Record):
    """What the traversal from a target to the people on call for it found."""

    epoch: int
    """Rises with each import, handover and freeze. A decision is written only in its own epoch."""
    owners: tuple[Ownership, ...] = ()
    rota: Rota | None = None
    escalation: Rota | None = None


class AuditEntry(Record):
    """One thing that happened to a proposal, or to the right to approve."""

    at: Instant
    kind: str
    incident: str
    proposal: str = ""
    playbook: str = ""
    playbook_hash: str = ""
    targets: str = ""
    team: str = ""
    parameters: str = ""
    change: str = ""
    """What its dry run said."""
    by: str
    authority: str
    """A decision's path through the graph. An outcome has those of its approvals."""
    text: str
