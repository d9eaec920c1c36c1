"""One question being answered: what it names, what "it" is, and what the tools have said."""

import re
from dataclasses import dataclass, field
from datetime import timedelta
from difflib import get_close_matches
from typing import NoReturn, cast

from bot.assistant.answers import Answer, Question, Shape
from bot.assistant.plain.names import PLACEHOLDER, Names
from bot.assistant.plain.periods import period_in
from bot.assistant.plain.words import ORDINARY
from bot.context import Bot
from bot.tools.arguments import UnknownService, incident_in
from bot.tools.registry import call_tool
from bot.tools.tool import Result
from graph.records.base import BadInput
from graph.records.catalogue import Catalogue

ASKING_WORDS = re.compile(
    r"(?i)\b(?:run ?books?|play ?books?|adrs?|decisions?|decided?|docs?|document\w*|post-?mortems?"
    r"|similar|seen|saw|before|previously|happened|fix|find|show|any|ever|familiar|known"
    r"|pick(?:ed)?|choose|chose|procedures?|instructions|guide|steps|wiki|remember|recall)\b"
)
MISSPELT = 0.8
"""A word this like a service's name is taken for an attempt at it, wherever it stands."""


@dataclass
class Inquiry:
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

    @property
    def since(self) -> timedelta | None:
        return period_in(self.text, self.bot.clock())

    @property
    def topic(self) -> list[str]:
        """The words that say what a question is about, beyond the names in it."""
        words = ASKING_WORDS.sub("", self.names.outline).split()
        return [self._as_written(w) for w in words if w not in ORDINARY and w != PLACEHOLDER]

    def says(self, pattern: str) -> bool:
        return re.search(pattern, self.names.outline) is not None

    async def subject(self) -> str:
        """What "it" is, when the question names no service. Raises BadInput if nothing is."""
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
        dossier = await incident_in(self.bot, self.incident)
        suspects = [s.service for s in dossier.suspects if s.service in self.catalogue.services]
        return dossier.incident.cause or next(iter([*suspects, *dossier.services]), None)

    def refuse(self, word: str) -> NoReturn:
        near = self.catalogue.services_like(word)
        whole = self.catalogue.service_named(word.rpartition("-")[0])
        near = list(dict.fromkeys([whole, *near])) if whole else near
        raise UnknownService(self._as_written(word), near)

    def refuse_namelike(self) -> None:
        """Words outside any known wording count as names only if they are spelt like one."""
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
        if found and (word := found[1] or found[2]) not in {*ORDINARY, PLACEHOLDER, "owning"}:
            near = get_close_matches(word[:100], self.catalogue.teams, cutoff=0.7)
            raise UnknownService(self._as_written(word), near, "team")

    async def call[R: Result](self, tool: str, _: type[R] | None = None, /, **given: object) -> R:
        """Name the tool's kind of result in order to read its fields."""
        self.called.append(tool)
        result = await call_tool(self.bot, tool, given)
        self.results.append(result)
        about = given.get("service") or given.get("name") or given.get("target")
        self.service = self.service or self.catalogue.service_named(str(about or ""))
        return cast(R, result)

    def said(self, shape: Shape = "answered_with_path", *, then: str = "") -> Answer:
        touched = [f"{node.kind}:{node.name}" for result in self.results for node in result.touched]
        return Answer(
            shape=shape,
            text="\n".join(filter(None, [*(result.summary for result in self.results), then])),
            sources=tuple(dict.fromkeys(touched)),
            tools=tuple(self.called),
            service=self.service,
        )

    def unanswered(self, text: str) -> Answer:
        return Answer(shape="not_in_the_graph", text=text, tools=tuple(self.called))

    def _as_written(self, word: str) -> str:
        found = re.search("[- ]".join(map(re.escape, word.split("-"))), self.text, re.IGNORECASE)
        return found[0] if found else word
