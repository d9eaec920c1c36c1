"""The private catch-up for someone who joins an incident late."""

from bot.cards.card import Bold, Card, Line, section
from bot.cards.incident import IncidentCardData
from bot.cards.phrases import mentions
from bot.views.incident import separate_faults, suspect_views
from bot.views.phrases import heading, phase, responder_phrases
from graph.records.time import ago


def catch_up_card(data: IncidentCardData) -> Card:
    """Tell someone who has just arrived what broke, why, and what comes next."""
    state = data.state
    opened = ago(state.incident.opened_at, data.now)
    facts = [phase(state), f"opened {opened}", *responder_phrases(state.incident)]
    what: Line = (Bold(heading(state)), f" · {' · '.join(facts)}")
    why = "There is no suspect yet."
    suspects = suspect_views(state.suspects, data.catalogue)
    for top in suspects[:1]:
        why = f"The first suspect is {top.name}: {top.headline} ({top.strength} evidence)."
    if faults := separate_faults(suspects):
        why = f"{faults} {why}"
    return Card((section(what, why, _next_step(data)),))


def _next_step(data: IncidentCardData) -> str | Line:
    state = data.state
    for proposal in state.proposals_in("proposed"):
        who = mentions(proposal.deciders, data.catalogue) or (f"team {proposal.team}",)
        return ("Waiting for ", *who, f" to decide: {proposal.summary}.")
    for proposal in [p for p in state.proposals if p.state != "superseded"][-1:]:
        return f"Last fix: {proposal.summary} ({proposal.state.replace('_', ' ')})."
    advice = state.incident.advice
    return f"Suggested, by hand: {advice.summary}." if advice else "No fix has been proposed."
