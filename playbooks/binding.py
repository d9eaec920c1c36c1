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


class _NoSuchValue(Refused):
    """There is nothing safe to set the target to, so doing it by hand is no better."""


async def propose(
    kit: Toolkit, dossier: Dossier, fix: Fix, by: str | None = None
) -> Proposal | Advice:
    """Store a proposal. If it cannot have buttons, say why, and how to do it by hand."""
    undone = rolled_back(await changes.latest_on(kit.store, fix.target))
    undone |= await proposals.versions_rolled_back(kit.store, fix.target)
    try:
        proposal = await _bind(kit, dossier, fix, by, undone)
    except _NoSuchValue as refusal:
        return Advice(summary=fix.playbook.describe(fix.target, _vague(fix)), why=str(refusal))
    except Refused as refusal:
        return _advice(fix, str(refusal), undone)
    except NoAnswer as silence:
        return _advice(fix, f"{fix.target} could not be read: {silence}", undone)
    event = Event(
        at=proposal.created_at,
        kind="proposed",
        text=f"{by} proposed: {proposal.summary}" if by else f"Proposed: {proposal.summary}",
        by=by,
        proposal=proposal.id,
    )
    if not await proposals.create(kit.store, proposal, event):
        why = "the same fix is already waiting or under way, or the incident is closed"
        return Advice(summary=proposal.summary, why=why)
    return proposal


async def _bind(
    kit: Toolkit, dossier: Dossier, fix: Fix, by: str | None, undone: frozenset[str]
) -> Proposal:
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
        raise _NoSuchValue(f"{fix.playbook.name} takes no {listed(sorted(unknown))}")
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
        alerting=bool(dossier.firing),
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
            raise _NoSuchValue(f"it needs {key}=N, from {parameter.min} to {parameter.max}")
        return str(int(str(given)))
    is_version = parameter.type == "version"
    allowed = restorable(state, undone if is_version else frozenset())
    if not allowed:
        other = "earlier version that was not itself rolled back" if is_version else "other value"
        raise _NoSuchValue(f"{fix.target} reports no {other}")
    if given is not None:
        if given not in allowed:
            raise _NoSuchValue(
                f"{fix.target} cannot go to {given}, only to {listed(allowed, last='or')}"
            )
        return given
    change = fix.reverts
    if change and state.value != change.after:
        # A webhook may spell versions its own way. Only the target's own words prove it moved on.
        moved_on = state.value == change.before or change.after in state.choices
        if moved_on:
            raise _NoSuchValue(f"{fix.target} is now at {state.value}, no longer at {change.after}")
    if change and change.before in allowed:
        return str(change.before)
    if is_version or len(allowed) == 1:
        return allowed[0]
    raise _NoSuchValue(f"it needs {key}={listed(allowed, last='or')}")


def _vague(fix: Fix) -> dict[str, str]:
    """Words that stand in for each parameter's value."""
    words = {"version": "the last good version", "flag-value": "its previous value", "integer": "N"}
    return {key: words[parameter.type] for key, parameter in fix.playbook.parameters.items()}


def _advice(fix: Fix, why: str, undone: frozenset[str]) -> Advice:
    """Rule 9 holds for advice too: it never names a version that was rolled back."""
    values = _vague(fix)
    for key, parameter in fix.playbook.parameters.items():
        before = fix.reverts.before if fix.reverts and parameter.type != "integer" else None
        named = fix.given.get(key) or before
        if named and not (parameter.type == "version" and named in undone):
            values[key] = named
    return Advice(
        summary=fix.playbook.describe(fix.target, values),
        why=why,
        steps=fix.playbook.manual_steps(fix.target, values),
    )
