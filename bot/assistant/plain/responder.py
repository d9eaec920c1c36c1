"""Answers to a responder: each topic in `topics.yaml`, from the tools."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from difflib import get_close_matches

from bot.assistant.answers import AssistantAnswer, Question
from bot.assistant.plain import handlers
from bot.assistant.plain.handlers import Inquiry
from bot.assistant.plain.parser import (
    COMMON_WORDS,
    LONGEST_PARSED,
    TICKET_WORDS,
    find_names,
    intent_of,
)
from bot.assistant.plain.topics import (
    MOST_PARTS,
    QuestionPart,
    Reading,
    is_personal,
    is_strange,
    read_topic,
    split_question,
)
from bot.tools.briefing import TOPICS
from bot.tools.context import ToolContext
from bot.tools.incidents import Incidents
from bot.tools.remarks import Quotes
from bot.tools.tool import UnknownService, incident_in
from graph.queries import incidents
from graph.records.base import BadInput
from graph.records.catalogue import Catalogue
from graph.records.diagnosis import Suspect
from graph.records.incidents import IncidentState
from graph.text import clean, count, format_list, redact, shorten

WHAT_I_ANSWER = (
    "About this incident, I can catch you up, and tell who is on it, how long it has lasted, its "
    "impact, the cause and the evidence, what changed, the errors, what was tried, what to do "
    "next, the runbook, who can approve, who to wake, what people said, and whether it has "
    "recovered. I can also draft a status update."
)

_PLAYBOOKS = {
    "restart": r"restart|reboot|bounc|recycl|kick",
    "rollback": r"roll\w* (?:\S+ ){0,3}back|rollback|revert",
    "scale": r"scal(?:e|ing)|replicas|capacity|more pods",
    "set-flag": r"flag|toggl|flip",
}
_QUOTED_WITH = {
    "summary": "highlights",
    "tried": "tried",
    "impact": "impact",
    "cause": "cause",
    "lessons": "todo",
}
"""The topics that end with what people said, and what those messages must be about."""
_TOPIC_NAMES = {
    "alternatives": "the other suspects",
    "cause": "the cause",
    "customer_update": "an update for customers",
    "internal_update": "an update for colleagues",
    "lessons": "lessons and follow-ups",
    "owner": "who is on call",
    "paged": "who I paged",
    "proposal": "the proposed fix",
    "roles": "who is responding",
    "said": "what people said",
    "service": "that service's health",
    "summary": "the incident as a whole",
    "tried": "what was tried",
    "waiting": "what it waits for",
}
"""How an answer names its topic, where the topic's own name would not do."""
_GUESSED = {"why": "the cause", "changes": "changes", "story": "the incident as a whole"}
"""The intents that one word sets off, and how an answer names each when no topic agreed."""
_UNMEASURED = re.compile(r"\b(?:dns|network|ddos|attack|cert|tls)\w*")
_KINDS = {
    "datastore": r"database|db|datastore",
    "queue": r"queue|broker",
    "external": r"vendor|third[- ]party",
}
_BY_SERVICE = ("cause", "service", "alerts", "errors", "metrics", "runbook", "tried", "proposal")
_NAMES_MATTER = (*_BY_SERVICE, "owner", "changes", "memory", "version", "traces", "cluster")
_SPEAKER = re.compile(
    r"\b(?:did|has|does|was|is) (?!any|some|every|people|folks|they|been|the\b|that\b)"
    r"(\S+(?: \S+)??) (?:just )?(?:say|said|saying|writ|mention|post|think|suggest|find|found|mean)"
)
_AFFECTED = re.compile(r"^(?:is|was) (?:the )?(\S+) (?:affected|impacted)\b")
# Any other last word is a name that I lack, whatever it means in a cue: "on call for refunds".
_OWNED = re.compile(
    r"\b(?:for|owns) (?:the )?(?!suspect|culprit|cause|fix|approv|help|rollback|restart)(\w+)$"
)
_SINCE_A_FIX = r"\b(?:since|after|before) (?:the|we|that|it) "
_SUBJECT = re.compile(r"\b(?:about|mention\w*|regarding|discuss\w*) (.+)")


async def answer_plainly(context: ToolContext, question: Question) -> AssistantAnswer:
    """Answer each part of a question from the tools, with no model. Raises only StoreDown."""
    catalogue = await context.catalogue()
    text = redact(clean(question.text[:LONGEST_PARSED]))
    named = find_names(text, catalogue).incident
    pasted = len(text.split()) > TICKET_WORDS and not (question.incident and "?" in text)
    parts = [QuestionPart("", text)] if pasted else _parts(text, catalogue)
    answers: list[AssistantAnswer] = []
    for part in parts[:MOST_PARTS]:
        about = answers[-1].service if answers else None
        following = {"incident": named or question.incident, "service": about or question.service}
        asked = question.model_copy(update=following) if len(parts) > 1 else question
        answer = await _answer_part(context, catalogue, asked, part)
        if len(parts) > 1 and answer.text.startswith(handlers.NOT_UNDERSTOOD):
            lost = f"I did not understand “{shorten(part.asks, 100)}”."
            answer = answer.model_copy(update={"text": lost})
        answers.append(answer)
    return _joined(answers, [part.asks for part in parts[MOST_PARTS:]])


async def catch_up_text(context: ToolContext, incident: str) -> str:
    """Return what "catch me up" is answered with."""
    return (await answer_plainly(context, Question(text="catch me up", incident=incident))).text


def _parts(text: str, catalogue: Catalogue) -> list[QuestionPart]:
    """Split a message into its questions, and "impact and next steps?" into its topics."""
    parts = []
    for part in split_question(text):
        pieces = re.split(r",? (?:and|&|\+) |, ", part.asks, maxsplit=MOST_PARTS)
        readings = [read_topic(find_names(piece, catalogue).outline) for piece in pieces]
        topics = {r.topic for r in readings if r and r.sure and r.topic not in ("graph", "service")}
        several = len(topics) == len(pieces) > 1
        parts += [QuestionPart(piece, piece) for piece in pieces] if several else [part]
    return parts


def _joined(answers: list[AssistantAnswer], skipped: list[str]) -> AssistantAnswer:
    """Make one answer of several, with no line twice."""
    if len(answers) == 1:
        return answers[0]
    said = [line for answer in answers for line in answer.text.splitlines()]
    if skipped:
        said.append(f"Ask the rest separately, from “{shorten(skipped[0], 100)}”.")
    best = next((one for one in answers if one.shape.startswith("answered")), answers[0])
    return best.model_copy(
        update={
            "text": "\n".join(dict.fromkeys(said)),
            "sources": tuple(dict.fromkeys(s for answer in answers for s in answer.sources)),
            "tools": tuple(tool for answer in answers for tool in answer.tools),
        }
    )


async def _answer_part(
    context: ToolContext, catalogue: Catalogue, question: Question, part: QuestionPart
) -> AssistantAnswer:
    asked = Inquiry(context, catalogue, question, part.text, find_names(part.text, catalogue))
    try:
        state = await incident_in(context, asked.incident) if asked.incident else None
        text = _with_names_spelt_out(asked, state, part.text)
        asked.text, asked.names = text, find_names(text, catalogue)
        own = _with_names_spelt_out(replace(asked, notes=[]), state, part.asks)
        reading = read_topic(find_names(own, catalogue).outline)
        if part.asks and not (reading and reading.sure):
            reading = read_topic(asked.names.outline) or reading
        if reading and not state:
            reading = await _outside_an_incident(asked, reading)
        if reading and reading.topic != "graph":
            return await _answer_topic(asked, reading)
        intent = None if is_personal(asked.names.outline) else intent_of(asked.names.outline)
        if state and not (reading or asked.names.things or intent):
            asked.refuse_namelike()
            if found := _AFFECTED.search(asked.names.outline):
                asked.refuse(found[1])
            return asked.unanswered(f"{handlers.NOT_UNDERSTOOD} {WHAT_I_ANSWER}")
        if state and intent and not (reading or asked.names.things) and intent.kind in _GUESSED:
            asked.notes.append(f"I cannot answer that exactly. On {_GUESSED[intent.kind]}:")
        if state and intent and intent.kind == "dependencies":
            asked.notes += [
                f"{one.path[-2]} is seen to call {one.service}, which the graph lacks."
                for one in _outside_suspects(catalogue, state)
                if one.path[-2] in asked.names.services
            ]
        return await handlers.answer_from_the_graph(asked)
    except UnknownService as unknown:
        return AssistantAnswer(shape="unknown_service", text=str(unknown))
    except BadInput as problem:
        return asked.unanswered(str(problem))


def _outside_suspects(catalogue: Catalogue, state: IncidentState) -> list[Suspect]:
    """Return the suspects that a service calls and the graph lacks, such as a vendor's host."""
    return [s for s in state.suspects if s.service not in catalogue.services and s.path[1:]]


def _labels(host: str) -> list[str]:
    """Return what people call a host: "stripe" for api.stripe.com."""
    return [label for label in host.split(".")[:-1] if len(label) > 3 and is_strange(label)]


def _with_names_spelt_out(asked: Inquiry, state: IncidentState | None, text: str) -> str:
    """Put a name for "the database", and in an incident for "fraud" or "paymnt", and note it."""
    catalogue = asked.catalogue
    own = [*(s.service for s in state.suspects), *state.services] if state else []
    own = [name for name in dict.fromkeys(own) if name in catalogue.services]
    near = catalogue.topology.below(*own)

    def taken(words: str, names: list[str]) -> str:
        if not 0 < len(names) <= handlers.MOST_SERVICES:
            return words
        asked.notes.append(f"I take “{words}” to mean {format_list(names)}.")
        return " and ".join(names)

    for kind, nouns in _KINDS.items():
        if (found := re.search(rf"(?i)\b(?:the|our) ({nouns})\b(?!-)", text)) and not (
            catalogue.service_named(found[1])
        ):
            every = [name for name, one in catalogue.services.items() if one.kind == kind]
            meant = [name for name in every if name in near] or every
            text = text.replace(found[0], taken(found[0], meant))
    for suspect in _outside_suspects(catalogue, state) if state else ():
        for label in _labels(suspect.service):
            called = rf"(?i)^((?:is|was) ){re.escape(label)}(?![\w.-])"
            text = text if catalogue.service_named(label) else re.sub(called, r"\1the vendor", text)
    names = find_names(text, catalogue)
    for word in dict.fromkeys(names.outline.split()) if own else ():
        if len(word) > 3 and word not in COMMON_WORDS and not read_topic(word):
            meant = [name for name in own if name.startswith(f"{word}-")]
            # "billing-v2" is another thing, where "biling" is a slip.
            slips = [name for name in own if abs(len(name) - len(word)) < 2 and is_strange(word)]
            if len(meant := meant or get_close_matches(word, slips, 2, 0.84)) == 1:
                text = re.sub(rf"(?i)\b{re.escape(word)}\b", taken(word, meant), text)
    return text


async def _outside_an_incident(asked: Inquiry, reading: Reading) -> Reading | None:
    """Keep a reading only if it needs no incident, or plainly means the one that is open."""
    if reading.topic in ("caused", "thanks"):
        return reading
    general = ("changes", "service", "errors", "cause", "runbook", "owner", "memory", "incidents")
    if reading.topic in (*general, "graph", "help") or reading.strange or not reading.sure:
        return None
    intent = intent_of(asked.names.outline)
    if intent and (asked.names.things or (intent.kind == "runbook" and asked.topic)):
        return None
    if not await incidents.load_states(asked.context.store, ["open"], limit=1):
        return None
    state = await incident_in(asked.context, None)
    asked.question = asked.question.model_copy(update={"incident": state.id})
    asked.notes.append(f"This is about {state.id}, the only open incident.")
    return reading


async def _answer_topic(asked: Inquiry, reading: Reading) -> AssistantAnswer:
    if reading.command:
        does, command = reading.command
        slash = f"/{asked.context.settings.command}"
        asked.notes.append(f"A question changes nothing. To {does}: {slash} {command}")
        return await _owner(asked, reading) if command == "page TEAM" else asked.answer()
    searched = any(cue.search(asked.names.outline) for cue in (_SPEAKER, _SUBJECT))
    looked_up = reading.topic == "memory" or (reading.topic == "said" and searched)
    topic = _TOPIC_NAMES.get(reading.topic, reading.topic.replace("_", " "))
    if reading.unheld:
        asked.notes.append(f"I hold nothing on {reading.unheld}. The nearest that I have:")
    elif not reading.sure or (reading.stray and not looked_up):
        asked.notes.insert(0, f"I cannot answer that exactly. On {topic}:")
    if reading.strange and reading.topic not in ("said", "memory", "runbook"):
        _account_for_strange_words(asked, reading)
    period = asked.since or (reading.topic == "impact" and asked.says(_SINCE_A_FIX))
    if reading.topic in TOPICS and reading.topic not in ("changes", "summary") and period:
        asked.notes.append("I cannot narrow this to a period: it is the whole incident, up to now.")
    return await _SPECIAL.get(reading.topic, _brief)(asked, reading)


def _account_for_strange_words(asked: Inquiry, reading: Reading) -> None:
    """Refuse one that stands where a service would, or else say that they were left out."""
    if reading.topic in _NAMES_MATTER:
        asked.refuse_unknown_team()
        intent = intent_of(asked.names.outline)
        for word in reading.strange:
            if (intent and word in intent.unknown) or asked.says(
                rf"\b(?:for|from|is it) (?:the )?{re.escape(word)}$"
            ):
                asked.refuse(word)
    words = format_list([f"“{shorten(word, 40)}”" for word in reading.strange], last="or")
    asked.notes.append(f"I made nothing of {words}, so this may not be what you asked.")


def _services(asked: Inquiry, state: IncidentState) -> list[str]:
    """Return the services named, or those of a named flag or team."""
    catalogue, names = asked.catalogue, asked.names
    flagged = [name for flag in names.flags for name in catalogue.flags[flag].affects]
    involved = dict.fromkeys([*(s.service for s in state.suspects), *state.services])
    owned = [name for name in catalogue.services if catalogue.team_of(name) == names.team]
    owned = [name for name in involved if name in owned] or owned if names.team else []
    alike = [name for name in owned if name == (names.team or "").removesuffix("s")]
    its = [asked.question.service] if asked.question.service and asked.says(r"\bits\b") else []
    return (names.services or flagged or alike or owned or its)[: handlers.MOST_SERVICES]


async def _brief(asked: Inquiry, reading: Reading) -> AssistantAnswer:
    """Give a topic of the briefing, for each service named, with what people said of it."""
    topic, state = reading.topic, await incident_in(asked.context, asked.incident)
    playbook = next((name for name, cue in _PLAYBOOKS.items() if asked.says(cue)), None)
    if asked.names.flags and playbook in (None, "rollback"):
        playbook = "set-flag"
    services = _services(asked, state)
    # A healthy service called orders says nothing of whether customers' orders go through.
    named = [name for name in asked.names.services if topic != "impact" or name in state.services]
    for service in named if topic in ("impact", "recovery", "summary") else ():
        await asked.call("brief_incident", incident=state.id, topic="service", service=service)
    narrowed = services if topic in (*_BY_SERVICE, "approval") else []
    for service in narrowed or [""]:
        given = {"topic": topic, "service": service or None, "playbook": playbook}
        await asked.call("brief_incident", incident=state.id, **given)
    if topic == "metrics" and asked.says(r"\b(?:spike|surge|overload)"):
        await asked.call("brief_incident", incident=state.id, topic="cause")
    if topic == "cause" and asked.says(r"deploy|releas|config|chang"):
        await asked.call("brief_incident", incident=state.id, topic="changes")
    if topic == "proposal" and asked.names.services and asked.says(r"safe|risk|danger|happen"):
        await asked.call("get_blast_radius", service=asked.names.service)
    if topic == "metrics" and asked.says(r"\bp\d\d\b|percentile|median"):
        asked.notes.append("These are all that I measure. A latency with no percentile is a mean.")
    if topic == "cause" and (guess := _UNMEASURED.search(asked.names.outline)):
        asked.notes.append(f"I have no test for “{guess[0]}”, so I cannot rule that out.")
    kind = re.search(rf"\b(?:{'|'.join(_KINDS.values())})\b", asked.names.outline)
    outside = [one.service for one in _outside_suspects(asked.catalogue, state)]
    if outside and (vendor := re.search(_KINDS["external"], asked.names.outline)):
        asked.notes.append(f"I take “{vendor[0]}” to mean {format_list(outside)}.")
        labels = [label for host in outside for label in _labels(host)]
        await _quote_if_any(asked, mentioning=" ".join(["vendor", *labels])[:400], limit=3)
    elif topic == "cause" and kind:
        asked.notes.append(f"I know of no single {kind[0]}, so I cannot rule one in or out.")
        await _quote_if_any(asked, mentioning=kind[0], limit=3)
    elif topic == "roles" and asked.says(r"\b(?:else|here|around|working|doing what|looking)\b"):
        await _quote_if_any(asked, limit=5)
    elif topic in _QUOTED_WITH:
        await _quote_if_any(asked, about=_QUOTED_WITH[topic], limit=8 if topic == "lessons" else 3)
    elif left_out := [word[:6] for word in (*reading.stray, *reading.strange)]:
        await _quote_if_any(asked, mentioning=" ".join(left_out)[:400], limit=3)
    if reading.unheld:
        return asked.answer("not_in_the_graph")
    answer = asked.answer("answered_from_documents" if topic == "runbook" else "answered_with_path")
    if narrowed[1:]:
        once = "\n".join(dict.fromkeys(answer.text.splitlines()))
        return answer.model_copy(update={"text": once})
    return answer


async def _quote_if_any(asked: Inquiry, **given: object) -> None:
    if not (await asked.call("read_messages", Quotes, incident=asked.incident, **given)).quoted:
        asked.results.pop()
        asked.called.pop()


async def _said(asked: Inquiry, reading: Reading) -> AssistantAnswer:
    speaker = _SPEAKER.search(asked.names.outline)
    author = asked.names.person or (speaker[1] if speaker and "§" not in speaker[1] else None)
    subject = _SUBJECT.search(asked.names.outline)
    words = [w for w in (subject[1].split() if subject else ()) if w.isalnum()]
    words = [re.sub(r"(?<=\w{4})(?:ing|ed|s)$", "", w) for w in words if w not in COMMON_WORDS]
    words = [word for word in words if word != "thatperson"] + asked.names.all
    given = {"incident": asked.incident, "author": author or asked.names.team}
    found = await asked.call("read_messages", Quotes, mentioning=" ".join(words), **given)
    if not found.quoted and words and author:
        await _quote_if_any(asked, author=author, limit=3)
    elif not found.quoted and author and not asked.names.person:
        # What support or a vendor says is usually passed on by someone else.
        await _quote_if_any(asked, mentioning=author.split()[-1], limit=3)
    return asked.answer()


async def _waiting(asked: Inquiry, reading: Reading) -> AssistantAnswer:
    state = await incident_in(asked.context, asked.incident)
    topic = "approval" if state.proposals_in("proposed") else "next_steps"
    await asked.call("brief_incident", incident=state.id, topic=topic)
    await _quote_if_any(asked, mentioning="waiting blocked", limit=3)
    return asked.answer()


async def _person(asked: Inquiry, reading: Reading) -> AssistantAnswer:
    await asked.call("brief_incident", incident=asked.incident, topic="roles")
    await asked.call("read_messages", incident=asked.incident, author=asked.names.person, limit=3)
    return asked.answer()


async def _changes(asked: Inquiry, reading: Reading) -> AssistantAnswer:
    if asked.names.person or asked.names.things or asked.names.team or asked.since:
        if asked.names.team and not asked.names.things:
            for name in _services(asked, await incident_in(asked.context, asked.incident)):
                await handlers.list_changes(asked, name)
            return asked.answer()
        for name in asked.names.all[: handlers.MOST_SERVICES] or [""]:
            await handlers.list_changes(asked, name or None)
        return asked.answer()
    return await _brief(asked, reading)


async def _version(asked: Inquiry, reading: Reading) -> AssistantAnswer:
    asked.notes.append("I know only the changes that were reported to me, not what runs now.")
    name = next(iter(asked.names.all), None) or await asked.subject()
    await asked.call("recent_changes", service=name, limit=3)
    return asked.answer()


async def _runbook(asked: Inquiry, reading: Reading) -> AssistantAnswer:
    if reading.strange and not asked.names.things:
        asked.topic = list(reading.strange)
        return await handlers.HANDLERS["runbook"](asked)
    return await _brief(asked, reading)


async def _memory(asked: Inquiry, reading: Reading) -> AssistantAnswer:
    if intent := intent_of(asked.names.outline):
        for word in set(intent.unknown) & set(reading.strange):
            asked.refuse(word)
    asked.topic = list(reading.strange)
    return await handlers.HANDLERS["memory"](asked)


async def _owner(asked: Inquiry, reading: Reading) -> AssistantAnswer:
    if not asked.names.things:
        asked.refuse_unknown_team()
        if found := re.search(rf"\b(?:{'|'.join(_KINDS.values())}|dba)\b", asked.names.outline):
            asked.notes.append(f"I know of no single {found[0]}. This is for the first suspect.")
        elif (named := _OWNED.search(asked.names.outline)) and named[1] not in COMMON_WORDS:
            asked.refuse(named[1])
    if not asked.says(r"\b(?:its?|that|them)\b"):
        asked.question = asked.question.model_copy(update={"service": None})
    asked.topic = list(reading.strange)
    return await handlers.HANDLERS["owner"](asked)


async def _caused(asked: Inquiry, reading: Reading) -> AssistantAnswer:
    """List the incidents that a service was confirmed to have caused, apart from its others."""
    name = await asked.subject() if not asked.names.service else asked.names.service
    found = await asked.call(
        "list_incidents", Incidents, service=name, since=asked.since, limit=100
    )
    caused = [one.id for one in found.incidents if one.cause == name]
    of = f"{count(len(caused), 'incident')}: {format_list(caused)}" if caused else "no incident"
    asked.notes.append(
        f"{name} is the confirmed cause of {of}{' in that time' * bool(asked.since)}."
    )
    return asked.answer("answered_from_memory")


async def _other_incidents(asked: Inquiry, reading: Reading) -> AssistantAnswer:
    asked.topic = list(reading.strange)
    return await handlers.HANDLERS["incidents"](asked)


async def _by_tool(asked: Inquiry, reading: Reading) -> AssistantAnswer:
    tool = {"traces": "get_traces", "cluster": "get_cluster_state", "checks": "get_checks"}
    asked.topic = list(reading.strange)
    name = asked.names.service or (None if reading.topic == "checks" else await asked.subject())
    await asked.call(tool[reading.topic], service=name)
    return asked.answer()


async def _courtesy(asked: Inquiry, reading: Reading) -> AssistantAnswer:
    asked.notes.append("You are welcome." if reading.topic == "thanks" else WHAT_I_ANSWER)
    return asked.answer()


_SPECIAL: Mapping[str, Callable[[Inquiry, Reading], Awaitable[AssistantAnswer]]] = {
    "caused": _caused,
    "changes": _changes,
    "checks": _by_tool,
    "cluster": _by_tool,
    "help": _courtesy,
    "incidents": _other_incidents,
    "memory": _memory,
    "owner": _owner,
    "person": _person,
    "runbook": _runbook,
    "said": _said,
    "thanks": _courtesy,
    "traces": _by_tool,
    "version": _version,
    "waiting": _waiting,
}
"""The topics that are more than one topic of the briefing."""
