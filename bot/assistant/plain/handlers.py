"""The handler that answers each intent in `wordings.yaml`, by calling tools."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from difflib import get_close_matches
from functools import cached_property, partial
from typing import NoReturn, cast

from bot.assistant.answers import AnswerShape, AssistantAnswer, Question
from bot.assistant.plain.parser import (
    COMMON_WORDS,
    PERSON,
    PLACEHOLDER,
    TICKET_WORDS,
    Intent,
    QuestionNames,
    instant_in,
    intent_of,
    period_in,
    reports_trouble,
)
from bot.tools.context import ToolContext
from bot.tools.documents import Documents
from bot.tools.incidents import Ranking, Similar
from bot.tools.registry import call_tool
from bot.tools.tool import Result, UnknownService, incident_in
from graph.queries.documents import tokens
from graph.records.base import BadInput
from graph.records.catalogue import Catalogue

ASKING_WORDS = re.compile(
    r"(?i)\b(?:run ?books?|play ?books?|adrs?|decisions?|decided?|docs?|document\w*|post-?mortems?"
    r"|similar|seen|saw|before|previously|happened|fix|find|show|any|ever|familiar|known"
    r"|pick(?:ed)?|choose|chose|procedures?|instructions|guide|steps|wiki|remember|recall)\b"
)
MISSPELT = 0.8
"""A word this like a service's name is taken for an attempt at it, wherever it stands."""
_WHAT_I_KNOW = (
    "I can tell who owns a service, who is on call, what changed, what depends on it, what breaks "
    "if it fails, how one service reaches another, whether it is healthy, whether we have seen "
    "this before, where its runbook is, and why an incident happened."
)
MOST_SERVICES = 3
NOT_UNDERSTOOD = "I did not understand that, or I hold no answer to it."

_NO_TOPIC = {*COMMON_WORDS, PLACEHOLDER, PERSON}
_EVERY_SERVICE = "That is for every service. Name one to narrow it."
_LAST_FAILS = rf"{PLACEHOLDER}.* (?:if|when|without|by|survives?) .*{PLACEHOLDER}"
_DOER = re.compile(r"\bwhat (?:did|has) ([a-z]+) (?:chang|deploy|ship|push|releas|merg|touch)")
_HEARSAY = (
    r"^(?!.*\b(?:who|runbook|before|changed)\b)(?:\w+ ){0,3}"
    r"(?:ticket|(?:customer|user)s? (?:are |is )?(?:say|report|complain))"
)


@dataclass
class Inquiry:
    context: ToolContext
    catalogue: Catalogue
    question: Question
    text: str
    names: QuestionNames
    called: list[str] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    service: str | None = None
    notes: list[str] = field(default_factory=list)
    """Lines that open the answer, such as how the question was read."""

    @property
    def incident(self) -> str | None:
        return self.names.incident or self.question.incident

    @property
    def since(self) -> timedelta | None:
        period = period_in(self.text, self.context.clock())
        return self.context.clock() - period.start if period else None

    @cached_property
    def topic(self) -> list[str]:
        """Return the words that say what a question is about, beyond the names in it."""
        words = ASKING_WORDS.sub("", self.names.outline).split()
        return [self._as_written(w) for w in words if w not in _NO_TOPIC]

    def says(self, pattern: str) -> bool:
        return re.search(pattern, self.names.outline) is not None

    async def subject(self) -> str:
        """Return what "it" is, when the question names no service. Raises BadInput if nothing."""
        if affected := [s for flag in self.names.flags for s in self.catalogue.flags[flag].affects]:
            return affected[0]
        self.refuse_namelike()
        if meant := await self.meant():
            return meant
        raise BadInput("Which service do you mean?")

    async def meant(self) -> str | None:
        if self.question.service and not self.names.incident:
            return self.question.service
        if not self.incident:
            return None
        state = await incident_in(self.context, self.incident)
        suspects = [s.service for s in state.suspects if s.service in self.catalogue.services]
        return state.incident.cause or next(iter([*suspects, *state.services]), None)

    def refuse(self, word: str) -> NoReturn:
        near = self.catalogue.services_like(word)
        whole = self.catalogue.service_named(word.rpartition("-")[0])
        near = list(dict.fromkeys([whole, *near])) if whole else near
        raise UnknownService(self._as_written(word), near)

    def refuse_namelike(self) -> None:
        """Raise UnknownService for a word outside any wording that is spelt like a name."""
        topic = [] if self.names.things else self.topic
        for word in (word.casefold() for word in topic if not self.catalogue.service_named(word)):
            called = self.says(rf"\b{re.escape(word)} (?:service|svc)\b|service {re.escape(word)}$")
            alone = len(topic) == 1 and self.catalogue.services_like(word)
            same_start = [name for name in self.catalogue.services if name[0].lower() == word[0]]
            misspelt = get_close_matches(word[:100], same_start, 1, MISSPELT)
            if called or alone or misspelt or re.search(r"[a-z][-_][a-z]", word):
                self.refuse(word)

    def refuse_unknown_team(self) -> None:
        found = re.search(r"\bthe (\S+) team\b|\b(?:for|of|by) team (\S+)", self.names.outline)
        if found and (word := found[1] or found[2]) not in {*COMMON_WORDS, PLACEHOLDER, "owning"}:
            near = get_close_matches(word[:100], self.catalogue.teams, cutoff=0.7)
            raise UnknownService(self._as_written(word), near, "team")

    async def call[R: Result](self, tool: str, _: type[R] | None = None, /, **given: object) -> R:
        """Call a tool and keep its result. Name the result's type in order to read its fields."""
        self.called.append(tool)
        result = await call_tool(self.context, tool, given)
        self.results.append(result)
        about = given.get("service") or given.get("name") or given.get("target")
        self.service = self.service or self.catalogue.service_named(str(about or ""))
        return cast(R, result)

    def answer(
        self, shape: AnswerShape = "answered_with_path", *, then: str = ""
    ) -> AssistantAnswer:
        said = [*self.notes, *(result.summary for result in self.results), then]
        touched = [f"{node.kind}:{node.name}" for result in self.results for node in result.touched]
        return AssistantAnswer(
            shape=shape,
            text="\n".join(dict.fromkeys(filter(None, said))),
            sources=tuple(dict.fromkeys(touched)),
            tools=tuple(self.called),
            service=self.service,
        )

    def unanswered(self, text: str) -> AssistantAnswer:
        return AssistantAnswer(shape="not_in_the_graph", text=text, tools=tuple(self.called))

    def _as_written(self, word: str) -> str:
        found = re.search("[- ]".join(map(re.escape, word.split("-"))), self.text, re.IGNORECASE)
        return found[0] if found else word


async def _from_memory(asked: Inquiry) -> AssistantAnswer:
    service = asked.names.service
    about_it = not service and not asked.topic
    if about_it and not asked.incident:
        service = asked.question.service
    found = await asked.call(
        "find_similar_incidents",
        Similar,
        text="" if about_it else ASKING_WORDS.sub("", asked.text),
        incident=asked.incident if about_it or asked.names.incident else None,
        service=service,
    )
    if found.incidents or found.postmortems:
        return asked.answer("answered_from_memory")
    asked.refuse_namelike()
    return asked.answer("not_in_the_graph")


async def _from_documents(kind: str | None, asked: Inquiry) -> AssistantAnswer:
    service, topic = asked.names.service, asked.topic
    for word in topic if kind == "runbook" else ():
        if runbook := asked.catalogue.runbook_for(word, service):
            topic = runbook.title.split()
    if not service and not topic:
        service = await asked.meant()
    query = " ".join(topic)
    found = await asked.call("search_documents", Documents, query=query, kind=kind, service=service)
    if not found.documents and service and topic:
        asked.results.clear()
        found = await asked.call("search_documents", Documents, kind=kind, service=service)
    if not service and topic and not _covers(found, topic):
        asked.refuse_namelike()
        if len(topic) == 1 and asked.says(rf"\bfor (?:the )?{re.escape(query.casefold())}$"):
            asked.refuse(query)
        return asked.unanswered(f"No {kind or 'document'} covers that.")
    return asked.answer("answered_from_documents" if found.documents else "not_in_the_graph")


async def _by_search(asked: Inquiry) -> AssistantAnswer:
    """Look in the documents, when no wording was recognised."""
    if topic := asked.topic:
        query, service = " ".join(topic), asked.names.service
        found = await asked.call(
            "search_documents", Documents, query=query, service=service, limit=3
        )
        # One word in common is no sign that a document answers anything.
        if len(topic) > 1 and _covers(found, topic, share=0.9):
            return asked.answer("answered_from_documents")
        asked.refuse_namelike()
    return asked.unanswered(f"{NOT_UNDERSTOOD} {_WHAT_I_KNOW}")


def _covers(found: Documents, topic: list[str], share: float = 0.5) -> bool:
    """Tell whether a document holds most of the topic's words. Search needs only one."""
    wanted = _stems(" ".join(topic))
    return any(
        len(wanted & _stems(f"{one.title} {one.excerpt}")) > share * len(wanted)
        for one in found.documents
    )


def _stems(text: str) -> set[str]:
    return {word[:5] for word in tokens(text)}


async def answer_from_the_graph(asked: Inquiry) -> AssistantAnswer:
    """Answer by the first wording that fits. Raises BadInput."""
    outline = asked.names.outline
    trouble = asked.names.services and reports_trouble(outline)
    if trouble and (len(outline.split()) > TICKET_WORDS or asked.says(_HEARSAY)):
        return await _report(asked)
    if intent := intent_of(outline):
        _refuse_unknown(asked, intent)
        return await HANDLERS[intent.kind](asked)
    if trouble:
        return await _report(asked)
    if asked.names.things and not asked.topic:
        return await _about(asked)
    return await _by_search(asked)


def _refuse_unknown(asked: Inquiry, intent: Intent) -> None:
    """Raise UnknownService for an unknown name: an answer about another is worse than none."""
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


async def _whole_graph(tool: str, asked: Inquiry) -> AssistantAnswer:
    await asked.call(tool)
    return asked.answer()


async def _each_service(tool: str, asked: Inquiry) -> AssistantAnswer:
    for name in asked.names.services[:MOST_SERVICES] or [await asked.subject()]:
        await asked.call(tool, service=name)
    return asked.answer()


async def _blast(asked: Inquiry) -> AssistantAnswer:
    """Give the blast radius of what fails. In "does web survive if db dies?", only db does."""
    services = asked.names.services
    if len(services) > 1 and not asked.says(f"{PLACEHOLDER} (?:and |or )?{PLACEHOLDER}"):
        services = services[-1:] if asked.says(_LAST_FAILS) else services[:1]
    for name in services[:MOST_SERVICES] or asked.names.flags[:1] or [await asked.subject()]:
        await asked.call("get_blast_radius", service=name)
    return asked.answer()


async def _path(asked: Inquiry) -> AssistantAnswer:
    ends = asked.names.services
    if len(ends) < 2 and (other := await asked.meant()):
        it_is_last = asked.says(rf"{PLACEHOLDER}.* (?:it|this|that)\b")
        ends = [*ends, other] if it_is_last else [other, *ends]
    if len(set(ends)) < 2:
        raise BadInput("Name both services: how does A reach B?")
    await asked.call("trace_path", source=ends[0], target=ends[1])
    return asked.answer()


async def _owner(asked: Inquiry) -> AssistantAnswer:
    at, things = instant_in(asked.text, asked.context.clock()), asked.names.all
    if asked.names.team and not things:
        await asked.call("get_owner", team=asked.names.team, at=at)
        return asked.answer()
    for name in things[:MOST_SERVICES] or [await asked.subject()]:
        await asked.call("get_owner", service=name, at=at)
    return asked.answer()


async def _what_if(asked: Inquiry) -> AssistantAnswer:
    isolate = asked.says(r"\b(?:isolat|cut off|partition)")
    service, *others = asked.names.services or [await asked.subject()]
    dependency = others[0] if others else None
    await asked.call("what_if", service=service, dependency=dependency, isolate=isolate)
    return asked.answer()


async def _changes(asked: Inquiry) -> AssistantAnswer:
    asked.refuse_namelike()
    things = asked.names.all
    if not things and asked.question.service and asked.says(r"\b(?:it|there)\b"):
        things = [asked.question.service]
    for name in things[:MOST_SERVICES] or [""]:
        await list_changes(asked, name or None)
    return asked.answer(then="" if things else _EVERY_SERVICE)


async def list_changes(asked: Inquiry, target: str | None) -> None:
    """Look up the changes in the period, and by the person, that the question names."""
    now, doer = asked.context.clock(), _DOER.search(asked.names.outline)
    start, end = period_in(asked.text, now) or (None, None)
    unknown = doer[1] if doer and doer[1] not in {*_NO_TOPIC, "team"} else None
    await asked.call(
        "recent_changes",
        service=target,
        since=start and (end or now) - start,
        until=end,
        author=asked.names.person or unknown,
    )


async def _incidents(asked: Inquiry) -> AssistantAnswer:
    asked.refuse_namelike()
    past = asked.since or asked.says(r"\b(?:past|previous|recent|last|had|were|all|today|this)\b")
    status, service = "all" if past else "open", asked.names.service
    await asked.call("list_incidents", status=status, since=asked.since, service=service)
    return asked.answer(then="" if service else _EVERY_SERVICE)


async def _why(asked: Inquiry) -> AssistantAnswer:
    asked.refuse_namelike()
    if asked.names.services and not asked.names.incident:
        await asked.call("rank_suspects", service=asked.names.outermost(asked.catalogue))
    elif asked.incident:
        await asked.call("rank_suspects", incident=asked.incident)
    else:
        await asked.call("rank_suspects", service=asked.question.service)
    return asked.answer()


async def _report(asked: Inquiry) -> AssistantAnswer:
    """Rank the suspects for reported trouble, and offer an incident, where checks can run."""
    service = asked.names.outermost(asked.catalogue)
    found = await asked.call(
        "rank_suspects", Ranking, service=service, incident=asked.names.incident
    )
    offer = f"To investigate it: /{asked.context.settings.command} open {service} WHAT IS WRONG"
    return asked.answer(then="" if found.incident else offer)


async def _story(asked: Inquiry) -> AssistantAnswer:
    if asked.names.services:
        return await _why(asked)
    asked.refuse_namelike()
    if asked.incident:
        await asked.call("brief_incident", incident=asked.incident)
    else:
        await asked.call("list_incidents", since=asked.since, limit=5)
    return asked.answer()


async def _health(asked: Inquiry) -> AssistantAnswer:
    if asked.incident and not asked.names.things and not asked.question.service:
        return await _story(asked)
    return await _each_service("get_service_health", asked)


async def _about(asked: Inquiry) -> AssistantAnswer:
    if not (things := asked.names.all):
        return await (_story if asked.incident and not asked.topic else _by_search)(asked)
    if things[0] in asked.names.services:
        await asked.call("find_service", name=things[0])
    else:
        await asked.call("recent_changes", service=things[0], since=asked.since)
    await asked.call("get_owner", service=things[0])
    return asked.answer()


HANDLERS: Mapping[str, Callable[[Inquiry], Awaitable[AssistantAnswer]]] = {
    "about": _about,
    "blast": _blast,
    "changes": _changes,
    "critical": partial(_whole_graph, "critical_services"),
    "decision": partial(_from_documents, "decision"),
    "dependencies": partial(_each_service, "get_dependencies"),
    "documents": partial(_from_documents, None),
    "experts": partial(_each_service, "who_knows"),
    "gaps": partial(_whole_graph, "topology_health"),
    "health": _health,
    "incidents": _incidents,
    "logs": partial(_each_service, "get_logs"),
    "memory": _from_memory,
    "owner": _owner,
    "path": _path,
    "risk": partial(_each_service, "change_risk"),
    "runbook": partial(_from_documents, "runbook"),
    "story": _story,
    "whatif": _what_if,
    "why": _why,
}
