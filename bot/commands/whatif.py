"""`whatif`: losing or isolating a service, or cutting a link, in simulation."""

import re

from bot.cards.card import Bold, Card, section
from bot.commands.call import Call, Command, Problem
from bot.commands.conversation import Reply, Usage
from bot.tools.whatif import simulate
from bot.work.quotas import CHAT_REPORTS
from graph.records.base import BadInput

_ISOLATING = ("isolate", "isolated", "isolating")
_FILLER = (
    *_ISOLATING,
    *("we", "lose", "loses", "lost", "cut", "the", "link", "edge", "from", "to", "between", "and"),
    *("is", "goes", "down", "fails", "dies", "cannot", "can't", "reach"),
)


async def whatif(call: Call) -> Reply:
    """`whatif SERVICE`, `whatif isolate SERVICE` or `whatif SERVICE -> DEPENDENCY`."""
    call.bot.tally.take(CHAT_REPORTS, call.request.actor.id)
    known = call.catalogue.service_named
    words = re.sub(r"-+>|→|[?,]", " ", call.text).split()
    names = [word for word in words if known(word) or word.lower() not in _FILLER]
    names = [" ".join(names)] if known(" ".join(names)) else names
    if not 1 <= len(names) <= 2:
        how = f"{call.slash} whatif"
        raise Problem(f"Say {how} SERVICE, {how} isolate SERVICE or {how} SERVICE DEPENDENCY")
    service, *other = map(call.service, names)
    isolate = any(word.lower() in _ISOLATING for word in words)
    try:
        found = simulate(call.catalogue, service, other[0] if other else None, isolate=isolate)
    except BadInput as problem:
        raise Problem(str(problem)) from None
    title, *told, caveat = found.summary.splitlines()
    body = section(*((Bold(line),) if line.endswith(":") else line for line in told))
    return Reply(Card((body, section(caveat, small=True)), title))


COMMANDS = (
    Command(
        Usage(
            "whatif",
            "Simulate losing a service, or its link to a dependency; add 'isolate' to cut it off",
            ("service", "[dependency]"),
        ),
        whatif,
        True,
        ("what-if", "simulate"),
    ),
)
