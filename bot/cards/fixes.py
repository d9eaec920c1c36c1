"""The part of the card about fixes: what waits for a decision, what ran, and what came of it."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime

from bot.cards.card import Block, Bold, Button, Buttons, Code, Line, Link, Time, section
from bot.cards.phrases import mentions
from bot.cards.runbooks import mitigation_lines
from bot.views.runbooks import fitting_runbooks
from graph.records.catalogue import Catalogue
from graph.records.incidents import IncidentState
from graph.records.proposals import Advice, Freeze, Proposal
from graph.text import format_list, shorten
from playbooks.approval import is_frozen
from playbooks.definitions import in_words

MOST_PAST = 3
MOST_WAITING = 4
LONGEST_PREVIEW = 800
LONGEST_LABEL = 75
_ADDRESS = re.compile(r"(https?://[^\s<>|]*[^\s<>|.,;:)])")


def fix_blocks(
    state: IncidentState, catalogue: Catalogue, now: datetime, freeze: Freeze | None, shadow: bool
) -> list[Block]:
    unread = {runbook.service: runbook for runbook in fitting_runbooks(state, catalogue)}

    def reading(service: str | None) -> list[str | Line]:
        """Return a cause's runbook the first time that it is asked for."""
        runbook = unread.pop(service, None) if service else None
        return list(mitigation_lines(runbook)) if runbook else []

    waiting = state.proposals_in("proposed", "unknown")
    past = [p for p in state.proposals if p not in waiting and p.state != "superseded"][-MOST_PAST:]
    blocks: list[Block] = [section(*(_past(p, catalogue) for p in past))] if past else []
    # Anyone can ask for a fix, so such requests never push the bot's own off the card.
    waiting.sort(key=lambda p: (p.state != "unknown", p.proposed_by is not None))
    for proposal in waiting[:MOST_WAITING]:
        barring = freeze if is_frozen(freeze, proposal.grants, now) else None
        # Also once the other fault's fix has gone, as the rows then move under the reader's hand.
        named = len(waiting) > 1 or len(state.causes) > 1
        runbook = reading(proposal.suspect or proposal.target.name)
        blocks += _waiting(proposal, catalogue, barring, runbook, named=named)
    if hidden := len(waiting[MOST_WAITING:]):
        blocks.append(section(f"{hidden} more will be shown when these are decided.", small=True))
    if not state.is_open:
        return blocks
    undone = {p.undoes for p in state.proposals if p in waiting or p.steps_done or _under_way(p)}
    for done in [p for p in past if p.can_be_undone and p.id not in undone][-1:]:
        blocks.append(Buttons((Button(f"Propose undoing {done.playbook}", "undo", done.id),)))
    advised = [one for one in (state.incident.advice, *state.incident.further_advice) if one]
    for advice in advised:
        if service := advice.untreated:
            blocks.append(section(*_no_button(advice, service, reading(service))))
        else:
            blocks.append(section(*_advice(advice, shadow)))
    if (state.firing or state.incident.flapping) and not state.recovered:
        treated = {one.suspect for one in state.fixes_under_way}
        blocks += [section(*mitigation_lines(r)) for s, r in unread.items() if s not in treated]
    if state.investigation and state.investigation.provisional:
        blocks.append(section("No fix is offered until the evidence has been read.", small=True))
    if again := _retryable(state, waiting):
        labels = [_label("Propose again", p) if p.beside else "Propose it again" for p in again]
        buttons = (Button(label, "again", p.id) for label, p in zip(labels, again, strict=True))
        blocks.append(Buttons(tuple(buttons)))
    elif past and state.firing and not (waiting or advised or state.standing_fixes):
        blocks.append(section("I have no other fix to offer."))
    return blocks


def affected(proposal: Proposal, catalogue: Catalogue, *, whole: bool = False) -> str:
    """Say which services and teams a fix affects. `whole` adds the services further up."""
    said: list[str] = []
    near: list[str] = []
    for target in proposal.targets:
        if target.kind == "flag":
            flag = catalogue.flags.get(target.name)
            felt = list(flag.affects if flag else ())
            lead = "The flag affects" if len(proposal.targets) == 1 else f"The {target} affects"
        else:
            felt = list(catalogue.topology.callers.get(target.name, ()))
            lead = f"{target} is used by"
        if felt and (whole or felt != [proposal.suspect]):
            said.append(f"{lead} {format_list(felt)}.")
        near += felt
    above = catalogue.topology.above(*near)
    own = [target.name for target in proposal.targets if target.kind == "service"]
    if whole and (further := [name for name in above if name not in near and name not in own]):
        said.append(f"Further up: {format_list(further)}.")
    owners = dict.fromkeys(catalogue.team_of(name) for name in above)
    if teams := [team for team in owners if team and team != proposal.team]:
        said.append(f"Other teams affected: {format_list(teams)}.")
    return " ".join(said)


def _retryable(state: IncidentState, waiting: list[Proposal]) -> list[Proposal]:
    """Return each fault's last fix, if it never took effect and nothing has replaced it."""
    last = {
        proposal.suspect if proposal.beside else None: proposal
        for proposal in state.proposals
        if proposal.state != "superseded"
    }
    return [
        proposal
        for cause, proposal in last.items()
        if proposal.state in ("expired", "failed", "rejected")
        if state.firing or not proposal.alerting
        if not any(cause in (None, other.suspect) for other in waiting)
        if not (state.is_treated(cause) if cause else state.fix_stands)
    ]


def _label(verb: str, proposal: Proposal) -> str:
    """Label a fix's button. A summary that may be cut gives way to the playbook and target."""
    label = f"{verb}: {proposal.summary}"
    if len(label) > LONGEST_LABEL or proposal.target.name not in proposal.summary:
        label = f"{verb}: {shorten(proposal.playbook, 24)} {proposal.target.name}"
    return shorten(label, LONGEST_LABEL)


def _under_way(proposal: Proposal) -> bool:
    return proposal.state in ("approved", "running")


def _waiting(
    proposal: Proposal,
    catalogue: Catalogue,
    freeze: Freeze | None,
    runbook: Sequence[str | Line],
    *,
    named: bool,
) -> Iterator[Block]:
    def label(verdict: str) -> str:
        return _label(verdict, proposal) if named else verdict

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
            f", on call for team {proposal.team}{escalated}, can decide.",
        )
        if proposal.deciders
        else (f"Team {proposal.team} must decide, and has nobody on call who can be reached.",)
    )
    if proposal.state == "unknown":
        lead = Bold(f"Not known if this applied: {proposal.summary}.")
        yield section((lead, " ", *_with_links(proposal.outcome), ". Please look, and say."), who)
        yield Buttons(
            (
                Button(label("It applied"), "did-apply", proposal.id),
                Button(label("It did not"), "did-not-apply", proposal.id),
            )
        )
        return
    if proposal.approvals:
        first = proposal.approvals[0].person
        others = [catalogue.name_of(person) for person in sorted(staff - {first})]
        who = (
            f"{catalogue.name_of(first)} has approved. A second member of team {proposal.team} "
            f"must too: {format_list(others, 8, last='or') or 'it has no other'}.",
        )
    elif proposal.needs_second:
        who = (f"It takes two: a second member of team {proposal.team} approves next. ", *who)
    by = f" by {proposal.proposed_by}" if proposal.proposed_by else ""
    yield section(
        (Bold(f"Proposed{by}: {proposal.summary}"),),
        (Bold(proposal.caveat),) if "lose data" in proposal.caveat else proposal.caveat,
        *_rehearsal(proposal),
        proposal.barred and (Bold("This cannot be approved now."), f" {proposal.barred}"),
        (Bold(f"Changes are frozen by {freeze.by}, so this cannot be approved now."),)
        if freeze
        else "",
    )
    yield section(affected(proposal, catalogue), *runbook, small=True)
    yield section((*who, " Expires ", Time(proposal.expires_at), "."))
    yield Buttons(
        (
            Button(label("Approve"), "approve", proposal.id, "primary"),
            Button(label("Reject"), "reject", proposal.id, "danger"),
        )
    )


def _rehearsal(proposal: Proposal) -> list[str | Line]:
    """Say whether a fix was tried out, and what its executor adds to the summary."""
    tried = all(step.rehearsed for step in proposal.steps)
    lead = "Dry run passed" if tried else Bold("Checked, but not tried out first")
    if len(proposal.steps) > 1:
        space = LONGEST_PREVIEW // len(proposal.steps)
        steps = (
            f"{number}. {in_words(step.action)}: {shorten(step.preview, space)}"
            for number, step in enumerate(proposal.steps, 1)
        )
        return [(lead, ":"), *steps]
    if not (detail := shorten(_beyond_summary(proposal), LONGEST_PREVIEW)):
        return [(lead, ".")]
    return [(lead, f": {detail}" if tried else f". It will: {detail}")]


def _beyond_summary(proposal: Proposal) -> str:
    """Return the preview of a fix's one step, less the values that the card has given already."""
    [step] = proposal.steps
    preview = step.preview or in_words(step.action)
    old, new = step.state.value, step.action.parameters.get("to")
    if step.action.verb not in ("rollback", "set-flag") or not (old and new):
        return preview
    # The blamed change names the old value, unless something has changed since.
    if proposal.reverts and new in proposal.summary.split():
        preview = re.sub(rf": {re.escape(f'{old} → {new}')}(?=$|[,.]? )", "", preview, count=1)
        return "" if preview == step.action.target.name else preview
    return preview if old in preview and new in preview else f"{preview} ({old} → {new})"


def _past(proposal: Proposal, catalogue: Catalogue) -> Line:
    pair = [] if proposal.state == "rejected" else [one.person for one in proposal.approvals]
    who = " and ".join(map(catalogue.name_of, pair or [proposal.decided_by or ""]))
    what = f"{proposal.summary} (approved by {who})"
    if proposal.stalled and proposal.state in ("approved", "running", "applied"):
        check = f"My work on it keeps failing, so check {proposal.target} yourself."
        return (Bold("Stuck:"), f" {what}. {check}")
    if proposal.state == "running" and proposal.waiting:
        return (Bold("Not in effect yet:"), f" {what}: ", *_with_links(proposal.waiting))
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
    return (Bold(lead), *(_with_links(f" {rest}") if proposal.state == "failed" else [f" {rest}"]))


def _with_links(words: str) -> Line:
    """Link each address in an executor's words, shown in full so it cannot pose as another."""
    parts = enumerate(_ADDRESS.split(words))
    return tuple(Link(part, part) if number % 2 else part for number, part in parts if part)


def _advice(advice: Advice, shadow: bool) -> Iterator[str | Line]:
    why = "this is shadow mode" if shadow else advice.why
    by_hand = " By hand:" if advice.steps else ""
    yield (Bold(f"Suggested: {advice.summary}."), f" I cannot run it, because {why}.{by_hand}")
    yield from (f"{number}. {step}" for number, step in enumerate(advice.steps, 1))
    yield advice.caveat


def _no_button(advice: Advice, service: str, runbook: Sequence[str | Line]) -> Iterator[str | Line]:
    yield (Bold(f"By hand: {advice.summary}."),)
    yield f"No button for {service}: {advice.why}."
    yield from runbook
    if advice.commands:
        yield "To look, without changing anything:"
        yield from ((Code(command),) for command in advice.commands)
