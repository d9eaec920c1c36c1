"""Questions that are answered by searching: past incidents, runbooks and other documents."""

import re

from bot.assistant.answers import Answer
from bot.assistant.plain.inquiry import ASKING_WORDS, Inquiry
from bot.tools.documents import Documents
from bot.tools.similar import Similar
from graph.queries.documents import tokens

_WHAT_I_KNOW = (
    "I can tell who owns a service, who is on call, what changed, what depends on it, what breaks "
    "if it fails, how one service reaches another, whether it is healthy, whether we have seen "
    "this before, where its runbook is, and why an incident happened."
)


async def memory(asked: Inquiry) -> Answer:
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
        return asked.said("answered_from_memory")
    asked.refuse_namelike()
    return asked.said("not_in_the_graph")


async def documents(kind: str | None, asked: Inquiry) -> Answer:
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
    return asked.said("answered_from_documents" if found.documents else "not_in_the_graph")


async def anything(asked: Inquiry) -> Answer:
    """No wording was recognised, but a document may hold the answer."""
    if topic := asked.topic:
        query, service = " ".join(topic), asked.names.service
        found = await asked.call(
            "search_documents", Documents, query=query, service=service, limit=3
        )
        if _covers(found, topic):
            return asked.said("answered_from_documents")
        asked.refuse_namelike()
    return asked.unanswered(f"I have no answer to that. {_WHAT_I_KNOW}")


def _covers(found: Documents, topic: list[str]) -> bool:
    """Full-text search returns whatever shares one word. An answer needs most of them."""
    wanted = _stems(" ".join(topic))
    return any(
        len(wanted & _stems(f"{one.title} {one.excerpt}")) * 2 > len(wanted)
        for one in found.documents
    )


def _stems(text: str) -> set[str]:
    return {word[:5] for word in tokens(text)}
