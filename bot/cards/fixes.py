"""The part of the card about fixes: what waits for a decision, what ran, and what came of it."""

import re
from collections.abc import Iterator
from datetime import datetime

from bot.cards.card import Block, Bold, Button, Buttons, Line, Link, Time, section
from bot.cards.phrases import mentions
from graph.records.catalogue import Catalogue
from graph.records.incidents import Dossier
from graph.records.proposals import Advice, Freeze, Proposal
from graph.records.text import listed
from playbooks.approval import frozen

PAST = 3
WAITING = 4
_ADDRESS = re.compile(r"(https?://[^\s<>|]*[^\s<>|.,;:)])")


def fix_blocks(
    dossier: Dossier, catalogue: Catalogue, now: datetime, freeze: Freeze | None, shadow: bool
) -> list[Block]:
    waiting = dossier.proposals_in("proposed", "unknown")
    past = [p for p in dossier.proposals if p not in waiting and p.state != "superseded"][-PAST:]
    blocks: list[Block] = [section(*(_past(p, catalogue) for p in past))] if past else []
    # Anyone can ask for a fix, so such requests never push the bot's own off the card.
    waiting.sort(key=lambda p: (p.state != "unknown", p.proposed_by is not None))
    for proposal in waiting[:WAITING]:
        blocks += _waiting(
            proposal, catalogue, freeze if frozen(freeze, proposal.playbook, now) else None
        )
    if hidden := len(waiting[WAITING:]):
        blocks.append(section(f"{hidden} more will be shown when these are decided.", small=True))
    if not dossier.is_open:
        return blocks
    if advice := dossier.incident.advice:
        blocks.append(section(*_advice(advice, shadow)))
    if past and not waiting and not dossier.fix_stands:
        if past[-1].state in ("expired", "failed", "rejected"):
            if dossier.firing or not past[-1].alerting:
                blocks.append(Buttons((Button("Propose it again", "again", past[-1].id),)))
        elif dossier.firing and not advice:
            blocks.append(section("I have no other fix to offer."))
    return blocks


def _waiting(proposal: Proposal, catalogue: Catalogue, freeze: Freeze | None) -> Iterator[Block]:
    team = catalogue.teams.get(proposal.team)
    staff = {
        *(team.members if team else ()),
        *(s.person for s in catalogue.shifts if s.team == proposal.team),
    }
    escalated = "" if staff.issuperset(proposal.deciders) else " or its escalation"
    who: Line = (
        (
            "Only ",
            *mentions(proposal.deciders, catalogue),
            f", on call for team {proposal.team}{escalated}, can decide:",
        )
        if proposal.deciders
        else (f"Team {proposal.team} must decide, and has nobody on call who can be reached.",)
    )
    if proposal.state == "unknown":
        lead = Bold(f"Not known if this applied: {proposal.summary}.")
        yield section((lead, f" {proposal.outcome}. Please look, and say."), who)
        yield Buttons(
            (
                Button("It applied", "did-apply", proposal.id),
                Button("It did not", "did-not-apply", proposal.id),
            )
        )
        return
    step = proposal.steps[0]
    moves = (
        f"{step.state.value} → {proposal.parameters['to']}; " if "to" in proposal.parameters else ""
    )
    by = f" by {proposal.proposed_by}" if proposal.proposed_by else ""
    yield section(
        (
            Bold(f"Proposed{by}: {proposal.summary}"),
            f" ({moves}dry run passed; expires ",
            Time(proposal.expires_at),
            ")",
        ),
        _reach(proposal, catalogue),
        f"Changes are frozen by {freeze.by}, so this cannot be approved now." if freeze else "",
        who,
    )
    yield Buttons(
        (
            Button("Approve", "approve", proposal.id, "primary"),
            Button("Reject", "reject", proposal.id, "danger"),
        )
    )


def _reach(proposal: Proposal, catalogue: Catalogue) -> str:
    """Who else feels it."""
    name = proposal.target.name
    if proposal.target.kind == "flag":
        affects = catalogue.flags[name].affects if name in catalogue.flags else ()
        return f"The flag affects {listed(affects)}." if affects else ""
    callers = catalogue.topology.callers.get(name, ())
    return f"{name} is used by {listed(callers)}." if callers else ""


def _past(proposal: Proposal, catalogue: Catalogue) -> Line:
    who = catalogue.name_of(proposal.decided_by or "")
    what = f"{proposal.summary} (approved by {who})"
    if proposal.state == "running" and proposal.waiting:
        return (Bold("Not in effect yet:"), f" {what}: ", *_linked(proposal.waiting))
    lead, rest = {
        "approved": ("Approved:", f"{what}. Starting."),
        "running": ("Running:", f"{what}."),
        "applied": ("Applied:", f"{what}. Checking for recovery."),
        "recovered": ("Recovered:", f"{what}. {proposal.outcome}."),
        "not_recovered": ("Did not help:", f"{what}. {proposal.outcome}."),
        "cannot_verify": ("Applied, recovery not verified:", f"{what}. {proposal.outcome}."),
        "failed": ("Failed:", f"{what}: {proposal.outcome}."),
        "rejected": (f"Rejected by {who}:", f"{proposal.summary}. {proposal.outcome}".strip()),
        "expired": ("Expired without an answer:", f"{proposal.summary}."),
    }[proposal.state]
    return (Bold(lead), f" {rest}")


def _linked(words: str) -> Line:
    """An executor's words. A link shows its own address, so it cannot pose as another."""
    parts = enumerate(_ADDRESS.split(words))
    return tuple(Link(part, part) if number % 2 else part for number, part in parts if part)


def _advice(advice: Advice, shadow: bool) -> Iterator[str | Line]:
    why = "this is shadow mode" if shadow else advice.why
    by_hand = " By hand:" if advice.steps else ""
    yield (Bold(f"Suggested: {advice.summary}."), f" I cannot run it, because {why}.{by_hand}")
    yield from (f"{number}. {step}" for number, step in enumerate(advice.steps, 1))
