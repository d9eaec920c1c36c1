"""The change that a fix's step makes, recorded so that reports of it are not taken for a cause."""

from datetime import timedelta
from typing import Literal

from graph.queries import changes, proposals
from graph.records.proposals import BoundStep, Proposal
from graph.records.signals import Change
from integrations.executors.interface import NoAnswer, Refused
from playbooks.toolkit import Toolkit

CLOCK_SKEW = timedelta(seconds=5)

_KINDS: dict[str, Literal["deploy", "flag", "restart", "scale"]] = {
    "rollback": "deploy",
    "set-flag": "flag",
    "restart": "restart",
    "scale": "scale",
}


async def record(kit: Toolkit, proposal: Proposal) -> None:
    step = proposal.steps[proposal.steps_done]
    change = Change(
        id=proposal.step_key,
        kind=_KINDS.get(step.action.verb, "config"),
        target=step.action.target,
        at=kit.clock(),
        before=step.state.value,
        after=_after(step),
        author=proposal.decided_by,
        source="firstcause",
        proposal=proposal.id,
    )
    await proposals.record_own_change(kit.store, change)


async def follow(kit: Toolkit, proposal: Proposal) -> None:
    """Date a waiting step's change by the first report of it, and until there is one, now.

    A report counts as the fix's own only if the two are close in time, and a pull request can be
    merged hours after it was opened.
    """
    step, begun = proposal.steps[proposal.steps_done], proposal.begun_at or kit.clock()
    after = _after(step) or ""
    reports = [
        change.at
        for change in await changes.latest_on(kit.store, step.action.target)
        if not change.proposal and change.kind != "merge" and change.at >= begun - CLOCK_SKEW
        # Senders spell a version their own way: with the image's name, or as a short commit.
        if change.after and (change.after in after or after in change.after)
    ]
    at = max(reports[0], begun) if reports else kit.clock()
    await proposals.date_own_change(kit.store, proposal.step_key, at, rank_again=bool(reports))


async def remains(kit: Toolkit, proposal: Proposal) -> bool:
    """Whether a step that never took effect changed its target: a stuck rollout did."""
    step = proposal.steps[proposal.steps_done]
    try:
        state = await kit.executor(step.executor).read(step.action.target)
    except (Refused, NoAnswer):
        return True
    if step.action.verb in ("rollback", "set-flag"):
        return state.value != step.state.value
    return state.revision != step.state.revision


def _after(step: BoundStep) -> str | None:
    return step.action.parameters.get("to") or step.state.value
