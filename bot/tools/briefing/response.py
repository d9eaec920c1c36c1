"""Briefings on the response: people, fixes, the runbook, next steps and status updates."""

import re

from bot.tools.briefing.facts import (
    BriefingFacts,
    Lines,
    alerts_sentence,
    cause_sentence,
    standing,
)
from bot.tools.briefing.situation import MOST_LISTED, customers_sentence, mitigation_sentence
from bot.tools.changes import SKEW, ChangeView
from bot.tools.documents import DocumentView
from bot.tools.ownership import get_owner
from bot.views.phrases import heading, phase, responder_phrases
from bot.views.runbooks import fitting_runbook, fitting_runbooks
from graph.queries import changes, documents, postmortems
from graph.records.proposals import Advice, Proposal
from graph.records.time import ago, format_duration
from graph.text import format_list, shorten
from playbooks.approval import ESCALATE_AFTER, is_frozen

LONGEST_SECTION = 600

_OUTCOMES = {
    "proposed": "has not run: it waits for a decision",
    "approved": "is starting",
    "running": "is running",
    "applied": "was applied, and I am still checking whether it helped",
    "recovered": "worked",
    "not_recovered": "did not help",
    "cannot_verify": "was applied, but I could not verify recovery",
    "failed": "could not be applied",
    "unknown": "may or may not have been applied",
    "rejected": "never ran",
    "expired": "never ran: nobody decided in time",
    "superseded": "never ran: it was withdrawn",
}
_FIX_NOUNS = {"set-flag": "flag change", "scale": "scaling"}
_HEADING = re.compile(r"(?m)^#{1,6} +(.*)$")
_TELLING = re.compile(r"(?i)symptom|diagnos|triage|mitigat|remed|resol|fix|recover|action|steps")


async def summary(facts: BriefingFacts) -> Lines:
    """Tell someone who has just arrived what broke, why, what was done and what comes next."""
    state, updates = facts.state, facts.events_of("update")
    header = [heading(state), phase(state), f"began {ago(facts.began, facts.now)}"]
    return [
        " · ".join([*header, *responder_phrases(facts.incident)]),
        f"{customers_sentence(facts)} {alerts_sentence(facts) if facts.alerts else ''}".strip(),
        cause_sentence(facts),
        *(_fix_sentence(facts, fix) for fix in _decided(facts)[-3:]),
        mitigation_sentence(facts),
        *(f"{shorten(one.line, 300)} ({ago(one.at, facts.now)})" for one in updates[-1:]),
        _next_steps(facts)[0],
    ]


async def roles(facts: BriefingFacts) -> Lines:
    incident = facts.incident
    said = [
        f"{incident.lead} {'leads' if incident.is_open else 'led'} {incident.id}."
        if incident.lead
        else f"Nobody leads {incident.id}. To take it: {facts.slash} lead"
        if incident.is_open
        else f"Nobody led {incident.id}."
    ]
    held = [f"{role.name}: {role.holder}" for role in incident.roles]
    said += [f"Roles: {', '.join(held)}." if held else "No other role is filled."]
    if incident.acknowledged_at:
        first = f"{incident.acknowledged_by} acknowledged at {facts.when(incident.acknowledged_at)}"
        said.append(f"On it: {format_list(incident.on_it, MOST_LISTED)}. {first}.")
    else:
        said.append(f"Nobody has acknowledged it. To do so: {facts.slash} ack")
    said += [f"{incident.opened_by} opened it."] if incident.opened_by else []
    return [*said, _paged_sentence(facts) if _paged(facts) else ""]


async def paged(facts: BriefingFacts) -> Lines:
    teams = list(dict.fromkeys(team for event in facts.events for team in event.teams))
    on_it = facts.incident.on_it
    return [
        _paged_sentence(facts),
        f"Teams told in their channels: {format_list(teams, MOST_LISTED)}." if teams else "",
        *(event.line for event in facts.events_of("summoned")[-3:]),
        f"Responded: {format_list(on_it, MOST_LISTED)}." if on_it else "Nobody has responded.",
        f"To call in a team: {facts.slash} page TEAM",
    ]


async def tried(facts: BriefingFacts) -> Lines:
    """List the fixes that were decided on and the changes made by hand, with their outcomes."""
    end = facts.incident.resolved_at or facts.now + SKEW
    made = await changes.between(facts.context.store, facts.incident.opened_at, end, 50)
    blamed = {change.id for suspect in facts.state.suspects for change in suspect.changes}
    outside = [c for c in made if c.id not in blamed and not facts.is_own(c)]
    fixes = [*_decided(facts), *facts.state.proposals_in("proposed")]
    lead = ""
    if facts.playbook and not any(_is_asked_about(facts, fix) for fix in fixes):
        lead = f"No {_fix_asked_about(facts)} has been run through me."
    elif not _decided(facts):
        lead = "No fix has been run through me."
    fixes.sort(key=lambda fix: not _is_asked_about(facts, fix))
    return [
        lead,
        *(_fix_sentence(facts, fix) for fix in fixes[:MOST_LISTED]),
        *(fix.caveat for fix in facts.state.proposals_in("recovered")[-1:]),
        *(
            f"Changed since, not through me: {ChangeView.of(c, facts.catalogue, facts.now)}."
            for c in outside[-3:]
        ),
        mitigation_sentence(facts),
        *(shorten(note.line, 200) for note in facts.events_of("note")[-3:]),
        alerts_sentence(facts),
    ]


async def proposal(facts: BriefingFacts) -> Lines:
    """Describe the fix on offer: what it does, what it touches, and whether it can be undone."""
    state, said = facts.state, list[str]()
    waiting = state.proposals_in("proposed")
    fixes = [*waiting, *_decided(facts)]
    if facts.playbook and not any(_is_asked_about(facts, fix) for fix in fixes):
        target = facts.service or "TARGET"
        said.append(
            f"No {_fix_asked_about(facts)} is proposed. "
            f"To propose it, for its owner to approve: {facts.slash} fix {facts.playbook} {target}"
        )
        said += standing(facts, facts.service)[:1] if facts.service else []
    for fix in waiting:
        said += [f"Proposed: {fix.summary}.", *_fix_details(facts, fix), _deciders(facts, fix)]
    said += [line for advice in _advice(facts) for line in _advice_lines(advice)]
    if not waiting:
        said += ["" if _advice(facts) else "No fix is waiting for a decision."]
        for fix in _decided(facts)[-2:]:
            undo = (
                " The card can propose undoing it." if fix.can_be_undone and state.is_open else ""
            )
            said.append(_fix_sentence(facts, fix) + undo)
    return [*said, cause_sentence(facts)]


async def approval(facts: BriefingFacts) -> Lines:
    waiting, freezes = facts.state.proposals_in("proposed"), await facts.context.fixes.freezes()
    said = [f"To {fix.summary}: {_deciders(facts, fix)}" for fix in waiting]
    for freeze in freezes:
        if not waiting or any(is_frozen(freeze, fix.grants, facts.now) for fix in waiting):
            said.append(f"{freeze.by} has frozen fixes: {freeze.reason or 'no reason given'}.")
    if waiting:
        said.append(
            f"Nothing runs unapproved. After {format_duration(ESCALATE_AFTER)} without an answer "
            "I page the next on call. Only the rota gives the right to approve, never a role."
        )
    else:
        said.append("No fix is waiting for approval.")
    said += [_fix_sentence(facts, fix) for fix in _decided(facts)[-3:]]
    if name := facts.service or (None if waiting else facts.culprit):
        owner = await get_owner(facts.context, name)
        first = [one.id for one in owner.on_call if one.level == owner.on_call[0].level]
        if owner.team:
            who = facts.people(first, "or") or "nobody"
            said.append(f"A fix to {name} is for team {owner.team}'s on-call to approve: {who}.")
    return [*said, "" if freezes else "There is no change freeze."]


async def next_steps(facts: BriefingFacts) -> Lines:
    incident, said = facts.incident, _next_steps(facts)
    if not incident.is_open:
        return said
    unfixed = facts.state.firing and not facts.state.standing_fixes
    for book in fitting_runbooks(facts.state, facts.catalogue) if unfixed else ():
        said += [f"The runbook “{book.title}” says: {' '.join(book.mitigation)}"] * bool(
            book.mitigation
        )
    said += [] if incident.lead else [f"Nobody leads it. To take it: {facts.slash} lead"]
    if incident.update_due and incident.update_due <= facts.now:
        said.append(f"A status update is due: {facts.slash} update TEXT")
    return said


async def runbook(facts: BriefingFacts) -> Lines:
    """Give the runbook that fits the fault, or else the service's, with a warning."""
    name, catalogue = facts.service or facts.culprit, facts.catalogue
    fitting = fitting_runbook(facts.state, catalogue, name)
    books = catalogue.documents_about(name or "", "runbook", mainly=True)
    if fitting:
        every = [*books, *catalogue.documents.values()]
        books = [one for one in every if one.title.startswith(fitting.title.removesuffix("…"))]
    if not (book := next((one for one in books if not one.retired), None)):
        return [
            f"No runbook for {name or facts.state.id} has been imported.",
            f"Its alert links to {fitting.url}" if fitting and fitting.url else "",
            "" if facts.service else _next_steps(facts)[0],
        ]
    parts = ["", *_HEADING.split(await documents.body_of(facts.context.store, book.id))]
    sections = [
        (title, shorten(" ".join(text.split()), LONGEST_SECTION))
        for title, text in zip(parts[::2], parts[1::2], strict=True)
        if text.strip()
    ]
    telling = [section for section in sections if _TELLING.search(section[0])] or sections
    return [
        f"The runbook for {name}: {DocumentView.of(book)}",
        "" if fitting else "It may be for another fault than this one, so check its symptoms.",
        *(f"{title}: {text}" if title else text for title, text in telling[:4]),
    ]


async def customer_update(facts: BriefingFacts) -> Lines:
    """Draft a public update. It is made of fixed phrases, so no internal name can get into it."""
    incident, state = facts.incident, facts.state
    shown = {symptom for suspect in state.suspects for symptom in suspect.symptoms}
    words = {"errors": "errors", "down": "errors", "latency": "slow responses"}
    seen = format_list(list(dict.fromkeys(words[s] for s in words if s in shown)), last="or")
    since = f"{facts.began:%H:%M} UTC"
    present = f"Since {since}, some customers may be seeing {seen or 'problems'}."
    past = f"From {since}, some customers may have seen {seen or 'problems'}."
    if incident.resolved_at:
        text = f"Resolved: {past} This has been resolved. We are sorry for the disruption."
    elif state.recovered or (facts.alerts and not facts.firing and not incident.flapping):
        text = f"Monitoring: {past} Service has improved, and we are monitoring it."
    elif incident.mitigated_at or state.proposals_in("applied", "cannot_verify"):
        text = f"Monitoring: {present} We have taken steps to fix it, and are checking the results."
    elif state.causes:
        text = f"Identified: {present} We have found a likely cause, and are working on a fix."
    else:
        text = f"Investigating: {present} We are looking into it."
    if incident.is_open:
        due = facts.now + facts.context.settings.incidents.update_every
        text += f" We will post another update by {due:%H:%M} UTC."
    return ["A draft for customers. I have not posted it:", text]


async def internal_update(facts: BriefingFacts) -> Lines:
    return [
        f"A draft for colleagues. To post it: {facts.slash} update TEXT",
        *await summary(facts),
    ]


async def updates(facts: BriefingFacts) -> Lines:
    posted, due = facts.events_of("update"), facts.incident.update_due
    said = [f"{facts.when(one.at)}: {shorten(one.line, 300)}" for one in posted[-2:]]
    return [
        *(said or ["No status update has been posted through me."]),
        f"The next is due at {facts.when(due)}."
        if due and facts.incident.is_open
        else "None is scheduled.",
        f"To post one: {facts.slash} update TEXT. I can draft it, and I see no status page.",
    ]


async def lessons(facts: BriefingFacts) -> Lines:
    store, name = facts.context.store, facts.state.id
    lesson = (await postmortems.postmortem(store, name)).lesson
    todo = [
        f"• {one.text}"
        + (f" ({facts.catalogue.name_of(one.owner)})" if one.owner else "")
        + (", done" if one.closed_at else "")
        for one in await postmortems.follow_ups(store, name)
    ]
    return [
        f"Lesson: {lesson}" if lesson else f"No lesson is recorded for {name}.",
        cause_sentence(facts),
        "Follow-ups:" if todo else "No follow-up has been accepted yet.",
        *todo[:MOST_LISTED],
        f"The postmortem's draft: {facts.slash} postmortem {name}",
        f"A to-do said in the channel is accepted or dropped with: {facts.slash} followup {name}",
    ]


def _next_steps(facts: BriefingFacts) -> Lines:
    """Return what to do now, the most pressing first."""
    state, slash = facts.state, facts.slash
    if not state.is_open:
        todo = "postmortem" if facts.incident.cause else "cause"
        return [f"It is resolved. What is left is its {todo}: {slash} {todo} {state.id}"]
    said = [
        f"Next: decide whether to {fix.summary}. {_deciders(facts, fix)}"
        for fix in state.proposals_in("proposed")
    ]
    for fix in state.fixes_under_way:
        todo = "check it by hand, and say so on the card" if fix.state == "unknown" else "wait"
        said.append(f"Next: {todo}. The fix ({fix.summary}) {_OUTCOMES[fix.state]}.")
    if not said and (state.recovered or not state.firing):
        return [f"Next: if it holds, resolve it and confirm the cause: {slash} resolve SERVICE"]
    said += [line for advice in _advice(facts) for line in _advice_lines(advice)]
    if not state.investigation or state.investigation.provisional:
        return said or ["Next: wait a moment. I am still reading the evidence."]
    said += [f"Check next: {check}" for check in state.investigation.diagnosis.next_checks[:3]]
    where = f" Look at {facts.culprit} by hand," if facts.culprit else " Look by hand,"
    return said or [f"No fix is on offer now.{where} or propose one: {slash} fix PLAYBOOK TARGET"]


def _decided(facts: BriefingFacts) -> list[Proposal]:
    return [fix for fix in facts.state.proposals if fix.state not in ("proposed", "superseded")]


def _advice(facts: BriefingFacts) -> list[Advice]:
    incident = facts.incident
    return [one for one in (incident.advice, *incident.further_advice) if one and incident.is_open]


def _advice_lines(advice: Advice) -> Lines:
    return [
        f"Next, by hand: {advice.summary}. There is no button, because {advice.why}.",
        *(f"{number}. {step}" for number, step in enumerate(advice.steps, 1)),
        *(f"To look: {command}" for command in advice.commands),
        advice.caveat,
    ]


def _is_asked_about(facts: BriefingFacts, fix: Proposal) -> bool:
    same_kind = facts.playbook in (None, fix.family, *fix.verbs)
    # People call turning a flag back off a rollback too.
    same_kind |= facts.playbook == "rollback" and fix.reverts is not None
    return same_kind and facts.service in (None, fix.target.name, fix.suspect)


def _fix_asked_about(facts: BriefingFacts) -> str:
    noun = _FIX_NOUNS.get(facts.playbook or "", facts.playbook or "fix")
    return f"{noun} of {facts.service}" if facts.service else noun


def _fix_sentence(facts: BriefingFacts, fix: Proposal) -> str:
    decided = ""
    if fix.decided_by and fix.decided_at:
        verb = "Rejected" if fix.state == "rejected" else "Approved"
        decided = f" {verb} by {facts.people([fix.decided_by])} at {facts.when(fix.decided_at)}."
    outcome = f": {fix.outcome.rstrip('.')}" if fix.outcome else ""
    return f"The fix “{fix.summary}” {_OUTCOMES[fix.state]}{outcome}.{decided}"


def _fix_details(facts: BriefingFacts, fix: Proposal) -> Lines:
    catalogue, target = facts.catalogue, fix.target
    flag = catalogue.flags.get(target.name) if target.kind == "flag" else None
    felt = list(catalogue.topology.above(*(flag.affects if flag else [target.name])))
    return [
        *(
            f"{'Dry run passed' if step.rehearsed else 'Checked, but not tried out first'}: "
            + shorten(step.preview, 200)
            for step in fix.steps
        ),
        fix.caveat,
        f"It can be felt in {format_list(felt)}." if felt else "",
        "It can be undone from the card." if fix.undoable else "The card offers no undo for it.",
        "Whether it helps is known only afterwards, when I check for recovery.",
    ]


def _deciders(facts: BriefingFacts, fix: Proposal) -> str:
    if fix.barred:
        return f"It cannot be approved now. {fix.barred}"
    until = f"on the card, until {facts.when(fix.expires_at)}"
    if fix.approvals:
        first = facts.people([fix.approvals[0].person])
        return f"{first} has approved, and a second member of team {fix.team} must too, {until}."
    if not fix.deciders:
        return f"Team {fix.team} must decide, and has nobody on call who can be reached."
    second = f" A second member of team {fix.team} must then too." if fix.needs_second else ""
    who = facts.people(fix.deciders, "or")
    return f"Only {who} can approve, for team {fix.team}, {until}.{second}"


def _paged(facts: BriefingFacts) -> dict[str, str]:
    """Return when each person was first paged."""
    pages = reversed(facts.events_of("paged", "told", "summoned"))
    return {person: ago(event.at, facts.now) for event in pages for person in event.direct}


def _paged_sentence(facts: BriefingFacts) -> str:
    said = [f"{facts.people([person])} ({when})" for person, when in _paged(facts).items()]
    return f"Paged: {format_list(said, MOST_LISTED)}." if said else "I have paged nobody."
