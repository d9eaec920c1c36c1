"""From a question to the tool that answers it."""

import re
from dataclasses import dataclass, field

from bot.assistant.answers import Answer, Question, Shape
from bot.assistant.plain.intents import Intent, intent_of, reports_trouble
from bot.assistant.plain.names import ORDINARY, PLACEHOLDER, Names, find_names
from bot.assistant.plain.periods import instant_in, period_in
from bot.context import Bot
from bot.tools.arguments import UnknownService, incident_in
from bot.tools.registry import call_tool
from bot.tools.tool import Result
from graph.queries.documents import tokens
from graph.records.base import BadInput
from graph.records.catalogue import Catalogue
from graph.records.text import clean, redact

LONGEST_QUESTION = 4000
TICKET_WORDS = 25
"""A text this long is a pasted report, in which wording like "I called you" asks nothing."""
MOST_SERVICES = 3

_ABOUT_ONE_SERVICE = {
    "risk": "change_risk",
    "experts": "who_knows",
    "blast": "get_blast_radius",
    "dependencies": "get_dependencies",
    "logs": "get_logs",
    "health": "get_service_health",
}
_ABOUT_THE_GRAPH = {"critical": "critical_services", "gaps": "topology_health"}
_DOCUMENT_KINDS = {"runbook": "runbook", "decision": "decision", "documents": None}
_ASKING_WORDS = re.compile(
    r"(?i)\b(?:run ?books?|play ?books?|adrs?|decisions?|decided?|docs?|document\w*|post-?mortems?"
    r"|similar|seen|saw|before|previously|happened|fix|find|show|any|ever|familiar|known)\b"
)
_WHAT_I_KNOW = (
    "I can tell who owns a service, who is on call, what changed, what depends on it, what breaks "
    "if it fails, how one service reaches another, whether it is healthy, whether we have seen "
    "this before, where its runbook is, and why an incident happened."
)


async def answer_plainly(bot: Bot, question: Question) -> Answer:
    """Raises only StoreDown."""
    catalogue = await bot.catalogue()
    text = redact(clean(question.text[:LONGEST_QUESTION]))
    inquiry = _Inquiry(bot, catalogue, question, text, find_names(text, catalogue))
    try:
        return await inquiry.answer()
    except UnknownService as unknown:
        return Answer(shape="unknown_service", text=str(unknown))
    except BadInput as problem:
        return Answer(shape="not_in_the_graph", text=str(problem), tools=tuple(inquiry.called))


@dataclass
class _Inquiry:
    bot: Bot
    catalogue: Catalogue
    question: Question
    text: str
    names: Names
    called: list[str] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    service: str | None = None

    @property
    def incident(self) -> str | None:
        return self.names.incident or self.question.incident

    async def answer(self) -> Answer:
        outline, services = self.names.outline, self.names.services
        pasted = len(outline.split()) > TICKET_WORDS and reports_trouble(outline)
        intent = None if pasted and services else intent_of(outline)
        if intent:
            self._refuse_unknown(intent)
            return await self._follow(intent.kind)
        if services and reports_trouble(outline):
            return await self._report()
        if self.names.things and not self._topic():
            return await self._follow("about")
        return await self._search()

    def _refuse_unknown(self, intent: Intent) -> None:
        """An answer about something else would be worse than none."""
        for word in intent.unknown:
            near = self.catalogue.services_like(word)
            # "Why is login slow?" may name no service, and "runbook for TargetDown" names an alert.
            loose = intent.kind in ("runbook", "about") or (
                self.names.things and intent.kind == "why"
            )
            if not loose or (near and intent.kind == "about"):
                raise UnknownService(self._as_written(word), near)

    async def _follow(self, kind: str) -> Answer:
        now, services = self.bot.clock(), self.names.services
        things = [one.name for one in self.names.things]
        if kind in _ABOUT_THE_GRAPH:
            await self._call(_ABOUT_THE_GRAPH[kind])
        elif kind in _DOCUMENT_KINDS:
            return await self._documents(_DOCUMENT_KINDS[kind])
        elif kind == "memory":
            return await self._memory()
        elif kind == "path" and len(services) > 1:
            await self._call("trace_path", source=services[0], target=services[1])
        elif kind == "path":
            other = await self._meant()
            it_is_first = not re.search(rf"{PLACEHOLDER}.* (?:it|this|that)\b", self.names.outline)
            ends = [other, *services] if it_is_first else [*services, other]
            if len(set(ends)) < 2:
                raise BadInput("Name both services: how does A reach B?")
            await self._call("trace_path", source=ends[0], target=ends[1])
        elif kind == "owner" and self.names.team and not things:
            await self._call("get_owner", team=self.names.team, at=instant_in(self.text, now))
        elif kind == "owner":
            for name in things[:MOST_SERVICES] or [await self._subject()]:
                await self._call("get_owner", service=name, at=instant_in(self.text, now))
        elif kind == "whatif":
            await self._what_if(services)
        elif kind == "changes":
            await self._changes(things)
        elif kind == "incidents":
            current = not re.search(
                r"\b(?:past|recent|last|had|were|all|today|this)\b", self.names.outline
            )
            status, since = "open" if current else "all", period_in(self.text, now)
            await self._call("list_incidents", status=status, since=since, service=_first(services))
        elif kind == "why" or (kind == "story" and services):
            await self._why(services)
        elif kind == "story" and not self.incident:
            await self._call("list_incidents", since=period_in(self.text, now), limit=5)
        elif kind == "story" or (
            kind == "health" and self.incident and not things and not self.question.service
        ):
            await self._call("explain_incident", incident=self.incident)
        elif kind == "about" and not things:
            return (
                await self._follow("story")
                if self.incident and not self._topic()
                else await self._search()
            )
        elif kind == "about":
            await (
                self._call("find_service", name=things[0]) if services else self._changes(things)
            )
            await self._call("get_owner", service=things[0])
        else:
            for name in services[:MOST_SERVICES] or [await self._subject()]:
                await self._call(_ABOUT_ONE_SERVICE[kind], service=name)
        return self._said("answered_with_path")

    async def _why(self, services: list[str]) -> None:
        if self.names.incident or not services:
            await self._call("rank_suspects", incident=self.incident)
            return
        await self._call("rank_suspects", service=self.names.outermost(self.catalogue))

    async def _report(self) -> Answer:
        """Someone tells of trouble. Checks run only in an incident, so it offers to open one."""
        answer = await self._follow("why")
        if getattr(self.results[-1], "incident", None):
            return answer
        how = f"/{self.bot.settings.command} open {self.service} WHAT IS WRONG"
        return answer.model_copy(update={"text": f"{answer.text}\nTo investigate it: {how}"})

    async def _what_if(self, services: list[str]) -> None:
        isolate = bool(re.search(r"\b(?:isolat|cut off|partition)", self.names.outline))
        service, *others = services or [await self._subject()]
        await self._call("what_if", service=service, dependency=_first(others), isolate=isolate)

    async def _changes(self, things: list[str]) -> None:
        since = period_in(self.text, self.bot.clock())
        about_it = self.incident or (
            self.question.service and re.search(r"\b(?:it|there)\b", self.names.outline)
        )
        if things or not about_it:
            for name in things[:MOST_SERVICES] or [""]:
                await self._call("recent_changes", service=name or None, since=since)
        elif self.question.service and not self.names.incident:
            await self._call("recent_changes", service=self.question.service, since=since)
        else:
            dossier = await incident_in(self.bot, self.incident)
            outermost = _first([s.path[0] for s in dossier.suspects if s.path] or dossier.services)
            until = dossier.incident.resolved_at
            await self._call(
                "recent_changes", service=outermost, since=since, until=until, dependencies=True
            )

    async def _memory(self) -> Answer:
        service = _first(self.names.services)
        about_it = not service and not self._topic()
        service = service or (self.question.service if about_it and not self.incident else None)
        incident = self.incident if about_it or self.names.incident else None
        words = "" if about_it else _ASKING_WORDS.sub("", self.text)
        found = await self._call(
            "find_similar_incidents", text=words, incident=incident, service=service
        )
        past = [
            n for n in found.touched if n.kind in ("incident", "document") and n.name != incident
        ]
        has = getattr(found, "incidents", past) or getattr(found, "postmortems", ())
        return self._said("answered_from_memory" if has else "not_in_the_graph")

    async def _documents(self, kind: str | None) -> Answer:
        service, topic = _first(self.names.services), self._topic()
        for word in topic if kind == "runbook" else ():
            if runbook := self.catalogue.runbook_for(word, service):
                topic = runbook.title.split()
        if not service and not topic:
            service = await self._meant()
        found = await self._call(
            "search_documents", query=" ".join(topic), kind=kind, service=service
        )
        if not _cites(found) and service and topic:
            self.results.clear()
            found = await self._call("search_documents", kind=kind, service=service)
        if not service and topic and not self._covers(found, topic):
            self._refuse_namelike(topic)
            return self._unanswered(f"No {kind or 'document'} covers that.")
        return self._said("answered_from_documents" if _cites(found) else "not_in_the_graph")

    async def _search(self) -> Answer:
        """No wording was recognised, but a document may hold the answer."""
        if topic := self._topic():
            service = _first(self.names.services)
            found = await self._call(
                "search_documents", query=" ".join(topic), service=service, limit=3
            )
            if self._covers(found, topic):
                return self._said("answered_from_documents")
            self._refuse_namelike(topic)
        return self._unanswered(f"I have no answer to that. {_WHAT_I_KNOW}")

    def _covers(self, found: Result, topic: list[str]) -> bool:
        """Full-text search returns whatever shares one word. An answer needs most of them."""
        wanted = {word[:5] for word in tokens(" ".join(topic))}
        return any(
            len(wanted & {word[:5] for word in tokens(f"{one.title} {one.excerpt}")}) * 2
            > len(wanted)
            for one in getattr(found, "documents", ())
        )

    def _refuse_namelike(self, topic: list[str]) -> None:
        """Words outside any known wording count as names only if they are spelt like one."""
        for word in topic if not self.names.things else ():
            near = self.catalogue.services_like(word)
            called = re.search(
                rf"\b{re.escape(word)} (?:service|svc)\b|\b(?:for|service) {re.escape(word)}$",
                self.names.outline,
            )
            if called or re.search(r"[a-z][-_][a-z]", word) or (near and len(topic) == 1):
                raise UnknownService(self._as_written(word), near)

    async def _subject(self) -> str:
        """What "it" is, when the question names no service."""
        flags = [self.catalogue.flags[one.name] for one in self.names.things if one.kind == "flag"]
        if affected := [service for flag in flags for service in flag.affects]:
            return affected[0]
        self._refuse_namelike(self._topic())
        if meant := await self._meant():
            return meant
        raise BadInput("Which service do you mean?")

    async def _meant(self) -> str | None:
        if self.question.service and not self.names.incident:
            return self.question.service
        if not self.incident:
            return None
        dossier = await incident_in(self.bot, self.incident)
        suspects = [s.service for s in dossier.suspects if s.service in self.catalogue.services]
        return dossier.incident.cause or _first([*suspects, *dossier.services])

    def _topic(self) -> list[str]:
        """The words that say what a question is about, beyond the names in it."""
        words = _ASKING_WORDS.sub("", self.names.outline).split()
        return [self._as_written(w) for w in words if w not in ORDINARY and w != PLACEHOLDER]

    def _as_written(self, word: str) -> str:
        found = re.search(re.escape(word), self.text, re.IGNORECASE)
        return found[0] if found else word

    async def _call(self, tool: str, **arguments: object) -> Result:
        self.called.append(tool)
        result = await call_tool(self.bot, tool, arguments)
        self.results.append(result)
        about = arguments.get("service") or arguments.get("name") or arguments.get("target")
        self.service = self.service or self.catalogue.service_named(str(about or ""))
        return result

    def _said(self, shape: Shape) -> Answer:
        touched = [f"{node.kind}:{node.name}" for result in self.results for node in result.touched]
        return Answer(
            shape=shape,
            text="\n".join(result.summary for result in self.results),
            sources=tuple(dict.fromkeys(touched)),
            tools=tuple(self.called),
            service=self.service,
        )

    def _unanswered(self, text: str) -> Answer:
        return Answer(shape="not_in_the_graph", text=text, tools=tuple(self.called))


def _cites(found: Result) -> bool:
    return any(node.kind == "document" for node in found.touched)


def _first(names: list[str]) -> str | None:
    return names[0] if names else None
