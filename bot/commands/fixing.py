"""Proposing fixes, and the buttons that decide on them."""

from difflib import get_close_matches

from bot.cards.card import Button, Buttons, Card, say, section
from bot.cards.form import Field, Form
from bot.commands.call import Call, Command, Problem, perhaps, reply
from bot.commands.conversation import Reply, Usage
from bot.sources.rotas import refresh_for_click
from graph.queries import incidents, proposals
from graph.records.incidents import Dossier
from graph.records.proposals import Advice, Proposal
from graph.records.text import listed, shorten
from playbooks.decisions import Verdict, decide
from playbooks.requests import parameters_in, request_fix, request_undo


async def fix(call: Call) -> Reply:
    """`fix PLAYBOOK TARGET [VALUE | NAME=VALUE…]`."""
    dossier, playbooks = await call.open_dossier(), call.bot.kit.playbooks
    if len(call.words) < 2:
        raise Problem(
            f"Say {call.slash} fix PLAYBOOK TARGET, with one of {listed(list(playbooks), 20)}."
        )
    name, target, *rest = call.words
    playbook = playbooks.get(name.lower())
    if not playbook:
        near = perhaps(get_close_matches(name.lower(), playbooks) or list(playbooks))
        raise Problem(f"There is no playbook {shorten(name, 60)}.{near}")
    return await _request(call, dossier, playbook.name, target, parameters_in(rest, playbook))


async def propose_again(call: Call) -> Reply:
    dossier, old = await _clicked(call)
    if old.undoes:
        return await _undo(call, dossier, dossier.proposal(old.undoes))
    return await _request(call, dossier, old.playbook, old.target.name, old.parameters)


async def propose_undo(call: Call) -> Reply:
    return await _undo(call, *await _clicked(call))


async def _clicked(call: Call) -> tuple[Dossier, Proposal]:
    dossier = await incidents.dossier_holding(call.bot.store, call.value)
    if not dossier or not dossier.is_open:
        raise Problem("That incident is closed.")
    return dossier, dossier.proposal(call.value)


async def _undo(call: Call, dossier: Dossier, done: Proposal) -> Reply:
    outcome = await request_undo(call.bot.kit, dossier, done, call.who, call.request.actor)
    return _told(dossier, outcome)


async def _request(
    call: Call, dossier: Dossier, playbook: str, target: str, given: dict[str, str]
) -> Reply:
    outcome = await request_fix(
        call.bot.kit, dossier, playbook, target, given, call.who, call.request.actor
    )
    return _told(dossier, outcome)


def _told(dossier: Dossier, outcome: Proposal | Advice) -> Reply:
    if isinstance(outcome, Advice):
        lead = f"I cannot propose to {outcome.summary}, because {outcome.why}."
        return Reply(
            Card((section(lead, *(f"{n}. {step}" for n, step in enumerate(outcome.steps, 1))),))
        )
    return reply(
        f"Proposed on {dossier.id}'s card: {outcome.summary}. Team {outcome.team} decides."
    )


async def give_verdict(verdict: Verdict, call: Call) -> Reply:
    await refresh_for_click(call.bot, call.request.actor, call.value)
    answer = await decide(call.bot.kit, call.request.actor, call.value, verdict)
    proposal = answer.proposal
    if proposal and answer.accepted and verdict == "reject":
        field = Field("reason", "Why not? This is optional.", multiline=True)
        return Reply(say(answer.text), Form("Rejected", "reason", proposal.id, (field,)))
    if proposal and not answer.accepted and _has_expired(proposal, call):
        again = Buttons((Button("Propose it again", "again", proposal.id),))
        return Reply(Card((section(answer.text), again)))
    return reply(answer.text)


async def give_reason(call: Call) -> Reply:
    dossier = await incidents.dossier_holding(call.bot.store, call.value)
    proposal = dossier.proposal(call.value) if dossier else None
    reason = shorten(" ".join(call.answers.get("reason", "").split()), 500)
    if not proposal or proposal.state != "rejected" or proposal.decided_by != call.person:
        raise Problem("Only the person who rejected a fix can give the reason.")
    if reason:
        event = call.event("reason", f"{call.who} rejected it because: {reason}")
        await proposals.move(call.bot.store, proposal, {"outcome": reason}, [event])
    return reply("Noted. I will not offer that fix again in this incident.")


def _has_expired(proposal: Proposal, call: Call) -> bool:
    return proposal.state in ("proposed", "expired") and proposal.expires_at <= call.now


COMMANDS = (
    Command(
        Usage(
            "fix",
            "Propose a fix, for its owner to approve",
            ("playbook", "target", "[value]", "[incident]"),
        ),
        fix,
        aliases=("propose",),
    ),
)
