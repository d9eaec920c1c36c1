"""Turning a playbook and a target into a proposal: exact parameters, state read, dry run passed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from uuid import uuid4

from graph.queries import changes, proposals
from graph.records.actions import TargetState
from graph.records.incidents import Dossier, Event
from graph.records.proposals import Advice, BoundStep, Proposal
from graph.records.services import Target
from graph.records.signals import Change
from graph.records.text import listed
from integrations.executors.interface import NoAnswer, Refused
from playbooks.approval import LIFETIME, restorable, waited_for
from playbooks.definitions import Parameter, Playbook
from playbooks.toolkit import Toolkit


@dataclass(frozen=True)
class Fix:
    """A fix that someone has in mind, before it is bound."""

    playbook: Playbook
    target: Target
    suspect: str | None = None
    reverts: Change | None = None
    given: Mapping[str, str] = field(default_factory=dict)

    def was(self, proposal: Proposal) -> bool:
        return (proposal.playbook, proposal.target) == (self.playbook.name, self.target)


async def propose(
    kit: Toolkit, dossier: Dossier, fix: Fix, by: str | None = None
) -> Proposal | Advice:
    """Store a proposal. If it cannot have buttons, say why, and how to do it by hand."""
    try:
        proposal = await _bind(kit, dossier, fix, by)
    except Refused as refusal:
        return _advice(fix, str(refusal))
    except NoAnswer as silence:
        return _advice(fix, f"{fix.target} could not be read: {silence}")
    event = Event(
        at=proposal.created_at,
        kind="proposed",
        text=f"{by} proposed: {proposal.summary}" if by else f"Proposed: {proposal.summary}",
        by=by,
        proposal=proposal.id,
    )
    if not await proposals.create(kit.store, proposal, event):
        return _advice(fix, "the same fix is already waiting, or the incident is closed")
    return proposal


async def _bind(kit: Toolkit, dossier: Dossier, fix: Fix, by: str | None) -> Proposal:
    if not kit.policy.enabled:
        raise Refused("actions are turned off in the settings")
    authority = await kit.authority(fix.target, dossier.id, kit.clock())
    if authority.ownerless:
        raise Refused(f"{authority.ownerless}, so nobody can approve it")
    name = kit.policy.executor_for(fix.target)
    if name is None:
        raise Refused(f"no executor is set up for {fix.target}")
    executor = kit.executor(name)
    state = await executor.read(fix.target)
    if unknown := set(fix.given) - set(fix.playbook.parameters):
        raise Refused(f"{fix.playbook.name} takes no {listed(sorted(unknown))}")
    undone = rolled_back(await changes.latest_on(kit.store, fix.target))
    values = {
        key: _value(key, parameter, fix, state, undone)
        for key, parameter in fix.playbook.parameters.items()
    }
    steps = []
    for action in fix.playbook.actions(fix.target, values):
        try:
            preview = await executor.dry_run(action, state)
        except (Refused, NoAnswer) as error:
            raise Refused(f"its dry run failed: {error}") from error
        steps.append(BoundStep(action=action, executor=name, state=state, preview=preview))
    ranked = [suspect.service for suspect in dossier.suspects]
    now = kit.clock()
    proposal = Proposal(
        id=uuid4().hex,
        incident=dossier.id,
        playbook=fix.playbook.name,
        playbook_hash=fix.playbook.hash,
        target=fix.target,
        parameters=values,
        steps=tuple(steps),
        summary=fix.playbook.describe(fix.target, values),
        team=authority.standing.owners[0].team,
        created_at=now,
        expires_at=now + LIFETIME,
        proposed_by=by,
        suspect=fix.suspect,
        behind=tuple(ranked[: ranked.index(fix.suspect)]) if fix.suspect in ranked else (),
        reverts=fix.reverts.id if fix.reverts else None,
    )
    deciders = authority.deciders(waited_for(proposal, now))
    return proposal.model_copy(update={"deciders": tuple(holder.person for holder in deciders)})


def rolled_back(history: Sequence[Change]) -> frozenset[str]:
    """Versions that a deploy left for one that had run before them. `history` is oldest first."""
    order: dict[str, int] = {}
    undone, running = set(), None
    for change in history:
        if change.kind == "deploy" and change.after:
            left = change.before or running
            for version in filter(None, (left, change.after)):
                order.setdefault(version, len(order))
            if left and (change.proposal or order[change.after] < order[left]):
                undone.add(left)
            running = change.after
    return frozenset(undone)


def _value(
    key: str, parameter: Parameter, fix: Fix, state: TargetState, undone: frozenset[str]
) -> str:
    given = fix.given.get(key)
    if parameter.type == "integer":
        digits = given is not None and given.isascii() and given.isdigit() and len(given) < 10
        if not digits or not parameter.min <= int(str(given)) <= parameter.max:
            raise Refused(f"it needs {key}=N, from {parameter.min} to {parameter.max}")
        return str(int(str(given)))
    is_version = parameter.type == "version"
    allowed = restorable(state, undone if is_version else frozenset())
    if not allowed:
        other = "earlier version that was not itself rolled back" if is_version else "other value"
        raise Refused(f"{fix.target} reports no {other}")
    if given is not None:
        if given not in allowed:
            raise Refused(
                f"{fix.target} cannot go to {given}, only to {listed(allowed, last='or')}"
            )
        return given
    change = fix.reverts
    if change and state.value != change.after:
        # A webhook may spell versions its own way. Only the target's own words prove it moved on.
        moved_on = state.value == change.before or change.after in state.choices
        if moved_on:
            raise Refused(f"{fix.target} is now at {state.value}, no longer at {change.after}")
    if change and change.before in allowed:
        return str(change.before)
    if is_version or len(allowed) == 1:
        return allowed[0]
    raise Refused(f"say which value, with {key}={listed(allowed, last='or')}")


def _advice(fix: Fix, why: str) -> Advice:
    before = fix.reverts.before if fix.reverts else None
    stand_ins = {"version": "the previous version", "flag-value": "its previous value"}
    values = {
        key: fix.given.get(key) or before or stand_ins.get(parameter.type, "N")
        for key, parameter in fix.playbook.parameters.items()
    }
    return Advice(
        summary=fix.playbook.describe(fix.target, values),
        why=why,
        steps=fix.playbook.manual_steps(fix.target, values),
    )
