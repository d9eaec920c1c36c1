"""Past incidents and postmortems that read like a description, or like another incident."""

import asyncio
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from bot.context import Bot
from bot.tools.arguments import IncidentId, Limit, OnlyService, incident_in, service_in
from bot.tools.documents import DocumentView, search_documents
from bot.tools.incidents import IncidentBrief, briefs, touched_in
from bot.tools.tool import Result, lines, nodes
from graph.queries import history
from graph.queries.history import PastIncident

_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\dA-Z_]*")
_EMPTY = frozenset(
    re.split(
        " ",
        "a an and any are at be been before by did do ever for from had happen happened has have "
        "how in incident incidents is it like of on one or past previous see seen similar that the "
        "there this to was we were what when with",
    )
)


class Similar(Result):
    incidents: tuple[IncidentBrief, ...]
    postmortems: tuple[DocumentView, ...]


async def find_similar_incidents(
    bot: Bot,
    text: Annotated[str, Field(max_length=4000, description="The symptoms, in words.")] = "",
    incident: IncidentId = None,
    service: OnlyService = None,
    limit: Limit = 5,
) -> Similar:
    """Resolved incidents and imported postmortems that resemble a description or an incident,
    with their confirmed causes and fixes. It compares words, so a match is only a lead."""
    name = service_in(await bot.catalogue(), service) if service else None
    itself = None
    if incident or not (text or name):
        dossier = await incident_in(bot, incident)
        alerts, first = {a.name for a in dossier.alerts}, [s.service for s in dossier.suspects[:1]]
        text = " ".join([text, dossier.incident.title, *first, *dossier.services, *sorted(alerts)])
        itself = dossier.id
    past = [
        one
        for one in await history.past_incidents(bot.store)
        if one.id != itself and name in (None, one.cause, *one.services)
    ]
    ids = await asyncio.to_thread(_likest, f"{text} {name or ''}", past)
    found = await briefs(bot, ids[:limit])
    written = await search_documents(bot, text or name or "", "postmortem", name, limit)
    return Similar(
        summary=lines(
            "These read alike, which does not prove the same cause:"
            if found or written.documents
            else "No past incident or postmortem reads like this.",
            *(f"• {brief}" for brief in found),
            *(f"• Postmortem: {document}" for document in written.documents),
            f"And {len(ids) - limit:,} more incidents." if len(ids) > limit else None,
        ),
        incidents=found,
        postmortems=written.documents,
        cut=len(ids) > limit,
        touched=touched_in(found, name)
        + nodes(incident=[itself], document=[document.id for document in written.documents]),
    )


def _likest(text: str, past: Sequence[PastIncident]) -> list[str]:
    """Rare words count most. Those far behind the best are dropped, and ties go to the newest."""
    wanted = _words(text)
    shared = {
        one.id: wanted
        & _words(" ".join([one.title, one.cause or "", one.note or "", *one.services, *one.alerts]))
        for one in past
    }
    seen_in = Counter(word for words in shared.values() for word in words)
    scores = {
        incident: math.fsum(math.log(1 + len(past) / seen_in[word]) for word in words)
        for incident, words in shared.items()
        if words
    }
    floor = max(scores.values(), default=0) / 2
    return sorted((one for one in scores if scores[one] >= floor), key=lambda one: -scores[one])


def _words(text: str) -> set[str]:
    words = {word.casefold() for word in _WORD.findall(text)} - _EMPTY
    return {re.sub(r"(?<=...)(?:ing|ed|es|s|e)$", "", word) for word in words if len(word) > 1}
