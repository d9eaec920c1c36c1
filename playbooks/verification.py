"""Applied is not recovered. Only telemetry says that the alerting services are well again."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from graph.queries import incidents, proposals
from graph.ranking.health import judge
from graph.records.incidents import Dossier, Event
from graph.records.proposals import Proposal
from graph.records.signals import Health
from graph.records.text import listed
from graph.records.time import spoken
from graph.records.work import Task
from integrations.telemetry.gathering import gather
from playbooks.checks.verifying import Outcome, with_checks
from playbooks.toolkit import Toolkit

IN_A_ROW = 2
HISTORY = timedelta(minutes=30)


async def verify(kit: Toolkit, proposal_id: str) -> datetime | None:
    """Take an applied proposal to its outcome, or return when to look again."""
    dossier = await incidents.dossier_holding(kit.store, proposal_id)
    proposal = dossier.proposal(proposal_id) if dossier else None
    if not dossier or not proposal or proposal.state != "applied" or not proposal.applied_at:
        return None
    if any(other.undoes == proposal.id and other.steps_done for other in dossier.proposals):
        return await _end(kit, proposal, "not_recovered", "it was undone before it helped")
    playbook = kit.playbooks.get(proposal.family)
    if not playbook:
        return await _end(kit, proposal, "cannot_verify", "its playbook has been removed")
    settle = playbook.verify.settle if kit.policy.settle is None else kit.policy.settle
    within = kit.policy.verify_within or playbook.verify.within
    now, settled = kit.clock(), proposal.applied_at + settle
    if now < settled:
        return settled
    recent = await _health_since(kit, dossier, settled)
    outcome, why = await with_checks(kit.checker, dossier, proposal, *conclude(recent))
    if outcome != "recovered" and now < settled + within:
        return min(now + kit.sample_interval, settled + within)
    if outcome == "not_recovered":
        why += f", {spoken(now - proposal.applied_at)} after the fix"
    return await _end(kit, proposal, outcome, why)


def conclude(recent: Mapping[str, Sequence[Health]]) -> tuple[Outcome, str]:
    """Judge each alerting service's last samples since the fix settled."""
    last = {name: samples[-IN_A_ROW:] for name, samples in recent.items()}
    sick = [
        f"{name} is still sick ({health.detail})"
        for name, samples in last.items()
        for health in [health for health in samples if health.state == "sick"][-1:]
    ]
    if sick:
        return "not_recovered", listed(sick, 3)
    unproven = [
        f"{name} has no {'traffic' if any(h.state == 'idle' for h in samples) else 'measurements'}"
        for name, samples in last.items()
        if [health.state for health in samples] != ["healthy"] * IN_A_ROW
    ]
    if unproven or not last:
        return "cannot_verify", listed(unproven, 3) or "no alert names a known service"
    return (
        "recovered",
        f"{listed(list(last))} {'was' if len(last) == 1 else 'were'} healthy twice in a row",
    )


async def _health_since(kit: Toolkit, dossier: Dossier, since: datetime) -> dict[str, list[Health]]:
    catalogue = await kit.catalogue()
    services = [catalogue.services[name] for name in dossier.services if name in catalogue.services]
    investigation = dossier.investigation
    onset = investigation.diagnosis.onset if investigation else dossier.incident.opened_at
    start = max(onset, since - 12 * HISTORY) - HISTORY
    series = (await gather(kit.telemetry, services, start, kit.clock(), kit.patience)).series
    return {
        name: [
            health
            for health in judge(series.get(name, {}), kit.limits, normal_before=onset)
            if health.at and health.at >= since
        ]
        for name in dossier.services
    }


async def _end(kit: Toolkit, proposal: Proposal, outcome: Outcome, why: str) -> datetime | None:
    now = kit.clock()
    lead = {
        "recovered": "Recovered",
        "not_recovered": "That did not help",
        "cannot_verify": "Recovery cannot be verified, so please check",
    }
    event = Event(
        at=now,
        kind=outcome,
        text=f"{lead[outcome]}: {why}.",
        proposal=proposal.id,
        in_thread=True,
        mention=(proposal.decided_by,) if proposal.decided_by and outcome != "recovered" else (),
    )
    values = {"state": outcome, "outcome": why, "ended_at": now}
    rank_again = Task(kind="investigate", subject=proposal.incident)
    await proposals.move(kit.store, proposal, values, [event], [rank_again])
    return None
