"""Running an approved fix, at most once, whatever dies on the way.

Each step is marked as begun before its call. A step that was begun and never marked done is not
called again: the target is asked what happened.
"""

from datetime import datetime, timedelta
from typing import Literal

from graph.queries import authority, incidents, proposals
from graph.records.incidents import Event
from graph.records.proposals import Proposal
from graph.records.signals import Change
from graph.records.time import spoken
from graph.records.work import Task
from integrations.executors.interface import NoAnswer, Refused
from playbooks.approval import LIFETIME, frozen
from playbooks.toolkit import Toolkit

START_WITHIN = timedelta(minutes=5)
"""An approval is for now. After a longer outage of the bot, a person must look again."""
IN_FLIGHT = timedelta(seconds=10)
"""How long a call that got no answer is given to land, before the target is asked."""

_CHANGE_KINDS: dict[str, Literal["deploy", "flag", "restart", "scale"]] = {
    "rollback": "deploy",
    "set-flag": "flag",
    "restart": "restart",
    "scale": "scale",
}


async def run(kit: Toolkit, proposal_id: str) -> datetime | None:
    """Take a proposal from `approved` to `applied`, `failed` or `unknown`."""
    dossier = await incidents.dossier_holding(kit.store, proposal_id)
    proposal = dossier.proposal(proposal_id) if dossier else None
    if dossier and proposal and proposal.state == "approved" and not dossier.is_open:
        proposal = await _end(kit, proposal, "failed", "the incident was resolved before it ran")
    while proposal and proposal.state in ("approved", "running"):
        if proposal.steps_begun > proposal.steps_done:
            # Whoever began it may have died, or only lost the task, with the call on its way.
            if proposal.begun_at and kit.clock() < proposal.begun_at + IN_FLIGHT:
                return proposal.begun_at + IN_FLIGHT
            proposal = await _find_out(kit, proposal)
        else:
            try:
                proposal = await _next_step(kit, proposal)
            except NoAnswer:
                return kit.clock() + IN_FLIGHT
    return None


async def _next_step(kit: Toolkit, proposal: Proposal) -> Proposal | None:
    """Raises NoAnswer, with the step marked as begun."""
    number = proposal.steps_done
    steps = list(proposal.steps)
    try:
        await _still_allowed(kit, proposal)
        executor = kit.executor(steps[number].executor)
        if number:  # The steps before have changed the target, as they were approved to.
            state = await executor.read(steps[number].action.target)
            if state.identity != steps[number].state.identity:
                raise Refused(f"{proposal.target} was replaced")
            steps[number] = steps[number].model_copy(update={"state": state})
    except (Refused, NoAnswer) as error:
        return await _end(kit, proposal, "failed", str(error))
    values = {
        "state": "running",
        "steps_begun": number + 1,
        "begun_at": kit.clock(),
        "steps": tuple(steps),
    }
    begun = await proposals.move(kit.store, proposal, values)
    if not begun:
        return None
    # Recorded first, because the system's own webhook about it can arrive before the answer.
    await proposals.record_own_change(kit.store, _change(begun, kit.clock()))
    try:
        said = await executor.apply(steps[number].action, steps[number].state, begun.step_key)
    except Refused as refusal:
        return await _end(kit, begun, "failed", str(refusal))
    return await _step_done(kit, begun, said)


async def _still_allowed(kit: Toolkit, proposal: Proposal) -> None:
    now = kit.clock()
    if not kit.policy.enabled:
        raise Refused("actions were turned off before it ran")
    if frozen(await authority.freeze(kit.store), proposal.playbook, now):
        raise Refused("changes were frozen before it ran")
    if not proposal.steps_done and proposal.decided_at and now - proposal.decided_at > START_WITHIN:
        raise Refused(f"it could not start within {spoken(START_WITHIN)} of its approval")
    if proposal.begun_at and now - proposal.begun_at > LIFETIME:
        raise Refused(f"it was interrupted for over {spoken(LIFETIME)}")


async def _find_out(kit: Toolkit, proposal: Proposal) -> Proposal | None:
    step = proposal.steps[proposal.steps_done]
    try:
        applied = await kit.executor(step.executor).applied(
            step.action, step.state, proposal.step_key
        )
    except (Refused, NoAnswer) as error:
        return await _end(kit, proposal, "unknown", f"{proposal.target} could not be read: {error}")
    if applied is None:
        return await _end(kit, proposal, "unknown", f"{proposal.target} does not say")
    if not applied:
        why = f"the call was cut off, and {proposal.target} reports that it did not apply"
        return await _end(kit, proposal, "failed", why)
    return await _step_done(kit, proposal, f"{proposal.target} reports that it applied")


async def _step_done(kit: Toolkit, proposal: Proposal, said: str) -> Proposal | None:
    done = proposal.steps_done + 1
    if done < len(proposal.steps):
        return await proposals.move(kit.store, proposal, {"steps_done": done})
    now = kit.clock()
    text = f"Applied: {proposal.summary}. Checking for recovery."
    return await proposals.move(
        kit.store,
        proposal,
        {"state": "applied", "steps_done": done, "applied_at": now, "outcome": said},
        [Event(at=now, kind="applied", text=text, proposal=proposal.id, in_thread=True)],
        [Task(kind="verify", subject=proposal.id)],
    )


async def _end(
    kit: Toolkit, proposal: Proposal, state: Literal["failed", "unknown"], why: str
) -> Proposal | None:
    now = kit.clock()
    if proposal.steps_done:
        ran = ", ".join(step.action.verb for step in proposal.steps[: proposal.steps_done])
        why += f" (at step {proposal.steps_done + 1} of {len(proposal.steps)}; already run: {ran})"
    if state == "failed":
        text = f"Failed: {proposal.summary}: {why}."
        task = Task(kind="plan", subject=proposal.incident)
    else:
        text = f"It is not known whether this applied: {proposal.summary}: {why}."
        task = Task(kind="page", subject=proposal.id)
    tell = (proposal.decided_by,) if proposal.decided_by and state == "failed" else ()
    event = Event(at=now, kind=state, text=text, proposal=proposal.id, in_thread=True, mention=tell)
    values = {"state": state, "outcome": why, "ended_at": now}
    return await proposals.move(kit.store, proposal, values, [event], [task])


def _change(proposal: Proposal, now: datetime) -> Change:
    step = proposal.steps[proposal.steps_done]
    arguments = step.action.parameters
    return Change(
        id=proposal.step_key,
        kind=_CHANGE_KINDS.get(step.action.verb, "config"),
        target=step.action.target,
        at=now,
        before=step.state.value,
        after=arguments.get("to") or step.state.value,
        author=proposal.decided_by,
        source="firstcause",
        proposal=proposal.id,
    )
