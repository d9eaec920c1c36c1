"""Proposes a fix for each fault in an incident, and withdraws one that no longer fits."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from uuid import uuid4

from graph.queries import changes, incidents, proposals
from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Suspect
from graph.records.incidents import Event, IncidentState, Investigation
from graph.records.proposals import Advice, Proposal
from graph.records.signals import Change
from graph.records.work import Transition
from integrations.executors.interface import NoAnswer, Refused
from playbooks.approval import PROPOSAL_LIFETIME, Authority, why_obsolete, why_owners_differ
from playbooks.context import FixContext
from playbooks.definitions import Playbook
from playbooks.steps import IntendedFix, NoSuchValue, bind_steps, check_given, undone_versions
from playbooks.treatments import beyond_playbooks, caveat, fixes_for, manual_advice

SOONEST_RETRY = timedelta(seconds=5)
TRY_AGAIN = timedelta(minutes=1)
MANUAL_FIX_GRACE = timedelta(minutes=5)
"""How long a change that someone undid by hand is given to help, before the next fix is offered."""


@dataclass(frozen=True)
class Offer:
    """What one cause is to be offered: a fix, advice, or for now nothing."""

    fix: IntendedFix | None = None
    advice: Advice | None = None
    withheld: str = "the evidence has changed"
    """Why a proposal for this cause is withdrawn, if there is no fix."""
    until: datetime | None = None


async def plan(fixes: FixContext, incident: str) -> datetime | None:
    """Bring an incident's proposals in line with its ranking. Returns when to look again."""
    state = await incidents.load_state(fixes.store, incident)
    if not state or not state.is_open:
        return None
    offers = {cause.service: await _offer(fixes, state, cause) for cause in state.causes}
    waiting = []
    for proposal in state.proposals_in("proposed"):
        if why := why_obsolete(proposal, state) or _unwanted(proposal, state, offers):
            await supersede(fixes, proposal, why)
        else:
            waiting.append(proposal)
            await _refresh(fixes, state, proposal, offers)
    advice, again, proposed = [], [offer.until for offer in offers.values() if offer.until], False
    for offer in offers.values():
        outcome: Proposal | Advice | None = offer.advice
        # Anyone can ask for a fix. That never holds up the best.
        if offer.fix and not any(map(offer.fix.was, waiting)):
            outcome = await propose(fixes, state, offer.fix)
            if isinstance(outcome, Proposal):
                waiting.append(outcome)
                proposed = True
            elif fixes.policy.enabled:  # An executor that was down may come back.
                age = fixes.clock() - state.incident.opened_at
                again.append(fixes.clock() + min(max(age / 2, SOONEST_RETRY), TRY_AGAIN))
        if isinstance(outcome, Advice) and outcome not in advice:
            advice.append(outcome)
    await _tell_of_dropped(fixes, state, waiting)
    values = {"advice": next(iter(advice), None), "further_advice": tuple(advice[1:])}
    changed = any(getattr(state.incident, name) != value for name, value in values.items())
    if changed or (proposed and advice):  # Storing a proposal clears the advice.
        await incidents.update(fixes.store, incident, values)
    return min(again, default=None)


async def propose(
    fixes: FixContext, state: IncidentState, fix: IntendedFix, by: str | None = None
) -> Proposal | Advice:
    """Store a proposal. If it cannot have buttons, say why, and how to do it by hand."""
    try:
        proposal = await _bind(fixes, state, fix, by)
    except NoSuchValue as refusal:
        return Advice(summary=fix.in_words, why=str(refusal))
    except Refused as refusal:
        return await _advice(fixes, state, fix, str(refusal))
    except NoAnswer as silence:
        return await _advice(fixes, state, fix, f"{fix.target} could not be read: {silence}")
    event = Event(
        at=proposal.created_at,
        kind="proposed",
        text=f"{by} proposed: {proposal.summary}" if by else f"Proposed: {proposal.summary}",
        by=by,
        proposal=proposal.id,
    )
    if not await proposals.create(fixes.store, proposal, event):
        why = "the same fix is already waiting or under way, or the incident is closed"
        return Advice(summary=proposal.summary, why=why)
    return proposal


async def permitted(fixes: FixContext, fix: IntendedFix, incident: str) -> Authority:
    """Return who would decide on a fix that the settings allow. Raises Refused."""
    if why := fixes.policy.forbids(fix.playbook.grants, fix.targets):
        raise Refused(why)
    found = [await fixes.authority(target, incident, fixes.clock()) for target in fix.targets]
    if why := why_owners_differ(found):
        raise Refused(f"{why}, so nobody can approve it")
    return found[0]


async def supersede(fixes: FixContext, proposal: Proposal, why: str) -> None:
    now = fixes.clock()
    event = Event.about(
        proposal, now, "superseded", f"Withdrawn: {proposal.summary}, because {why}."
    )
    values = {"state": "superseded", "outcome": why, "ended_at": now}
    replan = fixes.store.after(Transition.FIX_DROPPED, proposal.incident)
    await proposals.move(fixes.store, proposal, values, [event], replan)


def explained_by(causes: Collection[str], state: IncidentState, catalogue: Catalogue) -> set[str]:
    """Return the alerting services that these causes account for, with any that alerted since."""
    ids = {one for s in state.suspects if s.service in causes for one in s.explains}
    above = catalogue.topology.above(*(name for name in causes if name in catalogue.services))
    return {a.service for a in state.alerts if a.service and (a.id in ids or a.service in above)}


def has_gone_quiet(cause: str, state: IncidentState, catalogue: Catalogue) -> bool:
    """Tell whether this fault's own alerts have resolved, while another fault's may fire on."""
    if not (others := state.faults_beside(cause)):
        return False
    explained = explained_by([cause], state, catalogue)
    own = (explained - explained_by(others, state, catalogue)) or explained
    return bool(own) and not any(alert.service in own for alert in state.firing)


async def _tell_of_dropped(
    fixes: FixContext, state: IncidentState, waiting: Sequence[Proposal]
) -> None:
    """Say once why a fix went with a merge or a split, unless it has been proposed again."""
    events = [
        Event.about(
            gone,
            fixes.clock(),
            "superseded",
            f"Withdrawn: {gone.summary}, because {gone.outcome}.",
            id=f"{gone.id}-dropped",
        )
        for gone in state.proposals_in("superseded")
        if gone.outcome in ("the incident was merged", "the incident was split")
        if not any(
            (one.playbook, one.target) == (gone.playbook, gone.target)
            and one.created_at >= gone.created_at
            for one in (*waiting, *state.proposals)
            if one.id != gone.id
        )
    ]
    said = {one.id for one in await incidents.timeline(fixes.store, state.id)} if events else ()
    if news := [event for event in events if event.id not in said]:
        await incidents.update(fixes.store, state.id, {}, news)


async def _bind(
    fixes: FixContext, state: IncidentState, fix: IntendedFix, by: str | None
) -> Proposal:
    check_given(fix)
    if not fixes.policy.enabled:
        raise Refused("actions are turned off in the settings")
    authority = await permitted(fixes, fix, state.id)
    values, steps = await bind_steps(fixes, fix, state)
    ranked = [suspect.service for suspect in state.suspects]
    now = fixes.clock()
    proposal = Proposal(
        id=uuid4().hex,
        incident=state.id,
        playbook=fix.name,
        playbook_hash=fix.playbook.hash,
        target=fix.target,
        parameters=values,
        steps=steps,
        summary=fix.script.describe(fix.target, values),
        team=authority.standing.owners[0].team,
        created_at=now,
        expires_at=now + PROPOSAL_LIFETIME,
        alerting=bool(state.firing),
        proposed_by=by,
        suspect=fix.suspect,
        behind=tuple(ranked[: ranked.index(fix.suspect)]) if fix.suspect in ranked else (),
        beside=state.faults_beside(fix.suspect),
        mechanism=state.mechanism_of(fix.suspect),
        caveat=caveat(fix, state.suspects, await fixes.catalogue()),
        reverts=fix.reverts.id if fix.reverts else None,
        undoes=fix.undoes.id if fix.undoes else None,
        undoable=fix.script.undo is not None,
        needs_second=fixes.policy.takes_two(fix.playbook, fix.target, fixes.playbooks.values()),
    )
    deciders = authority.deciders(timedelta(0))
    return proposal.model_copy(update={"deciders": tuple(holder.person for holder in deciders)})


async def _advice(fixes: FixContext, state: IncidentState, fix: IntendedFix, why: str) -> Advice:
    """Say how to do a fix by hand, never naming a version that was rolled back."""
    values, undone = fix.vague_values, await undone_versions(fixes, fix.target)
    for key, parameter in () if fix.undoes else fix.playbook.parameters.items():
        before = fix.reverts.before if fix.reverts and parameter.reported else None
        named = fix.given.get(key) or before or parameter.default
        if named and not (parameter.type == "version" and named in undone):
            values[key] = named
    return Advice(
        summary=fix.script.describe(fix.target, values),
        why=why,
        steps=fix.script.manual_steps(fix.target, values),
        caveat=caveat(fix, state.suspects, await fixes.catalogue()),
    )


async def _offer(fixes: FixContext, state: IncidentState, cause: Suspect) -> Offer:
    catalogue = await fixes.catalogue()
    if not state.firing or not state.investigation:
        return Offer()
    if state.is_treated(cause.service):
        return Offer(withheld="another fix was approved")
    if has_gone_quiet(cause.service, state, catalogue):
        return Offer(withheld=f"the alerts that {cause.service} explains have cleared")
    by_hand = await _undone_by_hand(fixes, state, cause)
    until = max((change.at + MANUAL_FIX_GRACE for change in by_hand), default=None)
    if until and fixes.clock() < until:
        return Offer(withheld="someone has undone the change by hand", until=until)
    spent = {change.id for change in by_hand}
    return _best(state, state.investigation, cause, catalogue, fixes.playbooks, spent)


def _best(
    state: IncidentState,
    investigation: Investigation,
    cause: Suspect,
    catalogue: Catalogue,
    playbooks: Mapping[str, Playbook],
    spent: Collection[str],
) -> Offer:
    """Offer the first fix that has not been tried, and that reverts no `spent` change."""
    onset, recalled = investigation.diagnosis.onset, investigation.recalled
    fitting = list(fixes_for(cause, onset, state.alerts, catalogue, playbooks, recalled))
    for fix in fitting:
        earlier = [proposal for proposal in state.proposals if fix.was(proposal)]
        undoes = fix.reverts.id if fix.reverts else None
        if undoes in spent or any(proposal.state == "rejected" for proposal in earlier):
            continue
        states = {proposal.state for proposal in earlier if proposal.reverts == undoes}
        if states & {"not_recovered", "recovered", "cannot_verify"}:
            continue
        # One that expired or failed is still the best. The card offers to propose it again.
        taken = states & {"expired", "failed", "approved", "running", "applied", "unknown"}
        return Offer() if taken else Offer(fix)
    if change := beyond_playbooks(cause, onset, playbooks):
        what = f" ({change.summary})" if change.summary else ""
        advice = Advice(
            summary=f"undo the config change to {change.target}",
            why="no playbook undoes such a change",
            steps=(f"Put back what was changed{what}.", "Watch the alerts clear."),
        )
        return Offer(advice=advice)
    why = "I have no other fix to offer" if fitting else None
    return Offer(advice=manual_advice(cause, state.alerts, catalogue, why))


def _unwanted(proposal: Proposal, state: IncidentState, offers: Mapping[str, Offer]) -> str | None:
    """Say why one of the bot's own proposals is no longer what it would offer."""
    offered = [offer.fix for offer in offers.values() if offer.fix]
    if proposal.proposed_by or any(fix.was(proposal) for fix in offered):
        return None
    if state.fix_stands:
        return "another fix was approved"
    offer = offers.get(proposal.suspect or "", Offer())
    return "the evidence now points to another fix" if offer.fix else offer.withheld


async def _refresh(
    fixes: FixContext, state: IncidentState, proposal: Proposal, offers: Mapping[str, Offer]
) -> None:
    """Update a waiting proposal with a second fault or a mechanism that has come to light."""
    values: dict[str, object] = {
        "beside": state.faults_beside(proposal.suspect),
        "mechanism": state.mechanism_of(proposal.suspect),
    }
    for offer in offers.values():
        if offer.fix and offer.fix.was(proposal):
            values["caveat"] = caveat(offer.fix, state.suspects, await fixes.catalogue())
    if any(getattr(proposal, name) != value for name, value in values.items()):
        await proposals.move(fixes.store, proposal, values)


async def _undone_by_hand(
    fixes: FixContext, state: IncidentState, cause: Suspect
) -> Sequence[Change]:
    """Return each blamed change that someone undid during the incident, and its undoing.

    The two can be so close that the ranker blames the remedy. Reverting that restores the fault.
    """
    found: list[Change] = []
    for blamed in cause.changes:
        history = await changes.latest_on(fixes.store, blamed.target)
        for fault, remedy in pairwise(c for c in history if c.kind == blamed.kind):
            undoes = remedy.after and remedy.after == fault.before and not remedy.proposal
            in_time = fault.at < state.incident.opened_at <= remedy.at
            if undoes and in_time and blamed.id in (fault.id, remedy.id):
                found += [fault, remedy]
    return found
