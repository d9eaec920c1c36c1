"""From a question to the tool that answers it. Each intent in `wordings.yaml` has an entry here."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from bot.assistant.answers import Answer, Question
from bot.assistant.plain import searching
from bot.assistant.plain.inquiry import Inquiry
from bot.assistant.plain.intents import Intent, intent_of, reports_trouble
from bot.assistant.plain.names import PLACEHOLDER, TICKET_WORDS, find_names
from bot.assistant.plain.periods import instant_in
from bot.context import Bot
from bot.tools.arguments import UnknownService, incident_in
from bot.tools.incidents import Ranking
from graph.records.base import BadInput
from graph.records.text import clean, redact

LONGEST_QUESTION = 4000
MOST_SERVICES = 3

_EVERY_SERVICE = "That is for every service. Name one to narrow it."
_LAST_FAILS = rf"{PLACEHOLDER}.* (?:if|when|without|by|survives?) .*{PLACEHOLDER}"
_HEARSAY = (
    r"^(?!.*\b(?:who|runbook|before|changed)\b)(?:\w+ ){0,3}"
    r"(?:ticket|(?:customer|user)s? (?:are |is )?(?:say|report|complain))"
)


async def answer_plainly(bot: Bot, question: Question) -> Answer:
    """Raises only StoreDown."""
    catalogue = await bot.catalogue()
    text = redact(clean(question.text[:LONGEST_QUESTION]))
    asked = Inquiry(bot, catalogue, question, text, find_names(text, catalogue))
    try:
        return await _answer(asked)
    except UnknownService as unknown:
        return Answer(shape="unknown_service", text=str(unknown))
    except BadInput as problem:
        return asked.unanswered(str(problem))


async def _answer(asked: Inquiry) -> Answer:
    outline = asked.names.outline
    trouble = asked.names.services and reports_trouble(outline)
    if trouble and (len(outline.split()) > TICKET_WORDS or asked.says(_HEARSAY)):
        return await _report(asked)
    if intent := intent_of(outline):
        _refuse_unknown(asked, intent)
        return await ANSWERS[intent.kind](asked)
    if trouble:
        return await _report(asked)
    if asked.names.things and not asked.topic:
        return await _about(asked)
    return await searching.anything(asked)


def _refuse_unknown(asked: Inquiry, intent: Intent) -> None:
    """An answer about something else would be worse than none."""
    if not asked.names.things:
        asked.refuse_unknown_team()
    for word in intent.unknown:
        # "Runbook for TargetDown" names an alert, and "why is login slow on web?" a symptom.
        excused = {
            "runbook": True,
            "why": bool(asked.names.things),
            "about": not asked.catalogue.services_like(word),
        }
        if not excused.get(intent.kind) and not asked.catalogue.service_named(word):
            asked.refuse(word)


async def _whole_graph(tool: str, asked: Inquiry) -> Answer:
    await asked.call(tool)
    return asked.said()


async def _each_service(tool: str, asked: Inquiry) -> Answer:
    for name in asked.names.services[:MOST_SERVICES] or [await asked.subject()]:
        await asked.call(tool, service=name)
    return asked.said()


async def _blast(asked: Inquiry) -> Answer:
    """In "does web survive if db dies?", only db fails."""
    services = asked.names.services
    if len(services) > 1 and not asked.says(f"{PLACEHOLDER} (?:and |or )?{PLACEHOLDER}"):
        services = services[-1:] if asked.says(_LAST_FAILS) else services[:1]
    for name in services[:MOST_SERVICES] or asked.names.flags[:1] or [await asked.subject()]:
        await asked.call("get_blast_radius", service=name)
    return asked.said()


async def _path(asked: Inquiry) -> Answer:
    ends = asked.names.services
    if len(ends) < 2 and (other := await asked.meant()):
        it_is_last = asked.says(rf"{PLACEHOLDER}.* (?:it|this|that)\b")
        ends = [*ends, other] if it_is_last else [other, *ends]
    if len(set(ends)) < 2:
        raise BadInput("Name both services: how does A reach B?")
    await asked.call("trace_path", source=ends[0], target=ends[1])
    return asked.said()


async def _owner(asked: Inquiry) -> Answer:
    at, things = instant_in(asked.text, asked.bot.clock()), asked.names.all
    if asked.names.team and not things:
        await asked.call("get_owner", team=asked.names.team, at=at)
        return asked.said()
    for name in things[:MOST_SERVICES] or [await asked.subject()]:
        await asked.call("get_owner", service=name, at=at)
    return asked.said()


async def _what_if(asked: Inquiry) -> Answer:
    isolate = asked.says(r"\b(?:isolat|cut off|partition)")
    service, *others = asked.names.services or [await asked.subject()]
    dependency = others[0] if others else None
    await asked.call("what_if", service=service, dependency=dependency, isolate=isolate)
    return asked.said()


async def _changes(asked: Inquiry) -> Answer:
    asked.refuse_namelike()
    things, spoken_of = asked.names.all, asked.question.service
    if things or not (asked.incident or (spoken_of and asked.says(r"\b(?:it|there)\b"))):
        for name in things[:MOST_SERVICES] or [""]:
            await asked.call("recent_changes", service=name or None, since=asked.since)
        return asked.said(then="" if things else _EVERY_SERVICE)
    if spoken_of and not asked.names.incident:
        await asked.call("recent_changes", service=spoken_of, since=asked.since)
    else:
        dossier = await incident_in(asked.bot, asked.incident)
        outermost = [s.path[0] for s in dossier.suspects if s.path] or dossier.services
        await asked.call(
            "recent_changes",
            service=outermost[0] if outermost else None,
            since=asked.since,
            until=dossier.incident.resolved_at,
            dependencies=True,
        )
    return asked.said()


async def _incidents(asked: Inquiry) -> Answer:
    asked.refuse_namelike()
    past = asked.since or asked.says(r"\b(?:past|previous|recent|last|had|were|all|today|this)\b")
    status, service = "all" if past else "open", asked.names.service
    await asked.call("list_incidents", status=status, since=asked.since, service=service)
    return asked.said(then="" if service else _EVERY_SERVICE)


async def _why(asked: Inquiry) -> Answer:
    asked.refuse_namelike()
    if asked.names.services and not asked.names.incident:
        await asked.call("rank_suspects", service=asked.names.outermost(asked.catalogue))
    elif asked.incident:
        await asked.call("rank_suspects", incident=asked.incident)
    else:
        await asked.call("rank_suspects", service=asked.question.service)
    return asked.said()


async def _report(asked: Inquiry) -> Answer:
    """Someone tells of trouble. Checks run only in an incident, so it offers to open one."""
    service = asked.names.outermost(asked.catalogue)
    found = await asked.call(
        "rank_suspects", Ranking, service=service, incident=asked.names.incident
    )
    offer = f"To investigate it: /{asked.bot.settings.command} open {service} WHAT IS WRONG"
    return asked.said(then="" if found.incident else offer)


async def _story(asked: Inquiry) -> Answer:
    if asked.names.services:
        return await _why(asked)
    asked.refuse_namelike()
    if asked.incident:
        await asked.call("explain_incident", incident=asked.incident)
    else:
        await asked.call("list_incidents", since=asked.since, limit=5)
    return asked.said()


async def _health(asked: Inquiry) -> Answer:
    if asked.incident and not asked.names.things and not asked.question.service:
        return await _story(asked)
    return await _each_service("get_service_health", asked)


async def _about(asked: Inquiry) -> Answer:
    if not (things := asked.names.all):
        return await (_story if asked.incident and not asked.topic else searching.anything)(asked)
    if things[0] in asked.names.services:
        await asked.call("find_service", name=things[0])
    else:
        await asked.call("recent_changes", service=things[0], since=asked.since)
    await asked.call("get_owner", service=things[0])
    return asked.said()


ANSWERS: Mapping[str, Callable[[Inquiry], Awaitable[Answer]]] = {
    "about": _about,
    "blast": _blast,
    "changes": _changes,
    "critical": partial(_whole_graph, "critical_services"),
    "decision": partial(searching.documents, "decision"),
    "dependencies": partial(_each_service, "get_dependencies"),
    "documents": partial(searching.documents, None),
    "experts": partial(_each_service, "who_knows"),
    "gaps": partial(_whole_graph, "topology_health"),
    "health": _health,
    "incidents": _incidents,
    "logs": partial(_each_service, "get_logs"),
    "memory": searching.memory,
    "owner": _owner,
    "path": _path,
    "risk": partial(_each_service, "change_risk"),
    "runbook": partial(searching.documents, "runbook"),
    "story": _story,
    "whatif": _what_if,
    "why": _why,
}
