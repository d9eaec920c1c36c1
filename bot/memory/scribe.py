"""The scribe: once an incident is resolved, it remembers it and posts its postmortem."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from bot.cards.postmortem import Draft, postmortem_cards
from bot.cards.wire import to_text
from bot.context import Bot
from bot.memory.drafting import CAUSE, SUMMARY, Papers, draft, papers_of, summary
from bot.memory.remembering import remember
from graph.queries import chat, incidents, postmortems, tasks
from graph.records.base import digest
from graph.records.incidents import Dossier
from graph.records.work import Message, Task

type Reword = Callable[[str, str], Awaitable[str | None]]
"""From an instruction and facts, prose that names only what the facts do. None if it cannot."""

LOOK_AGAIN = timedelta(minutes=1)
PROSE_SECONDS = 30
INSTRUCTION = (
    "Reword this summary of an incident as the opening paragraph of a blameless postmortem, in at "
    "most four plain sentences. Add no fact, and keep what is unconfirmed unconfirmed."
)


async def write_up(bot: Bot, reword: Reword | None, incident: str) -> datetime | None:
    """Returns when to look again, if it was resolved before a fix's outcome was known."""
    dossier = await incidents.dossier(bot.store, incident)
    if not dossier or dossier.incident.status != "resolved":
        return None
    papers = await papers_of(bot, dossier)
    await remember(bot, dossier, papers.postmortem.lesson)
    if not (_attended(dossier) or papers.postmortem.lesson or papers.follow_ups):
        return None
    facts = summary(papers)
    if reword and papers.postmortem.prose_of != digest(facts):
        prose = None
        with suppress(TimeoutError):
            prose = await asyncio.wait_for(reword(INSTRUCTION, facts), PROSE_SECONDS)
        values = {"prose": prose and prose.replace("`", ""), "prose_of": digest(facts)}
        await postmortems.update(bot.store, incident, values)
        papers = replace(papers, postmortem=papers.postmortem.model_copy(update=values))
    await _post(bot, papers)
    if bot.settings.memory.github and not bot.settings.shadow:
        await tasks.enqueue(bot.store, Task(kind="issue", subject=incident))
    pending = dossier.proposals_in("approved", "running", "applied")
    return bot.clock() + LOOK_AGAIN if pending else None


def how_to_change(bot: Bot, incident: str) -> str:
    slash = f"/{bot.settings.command}"
    return (
        f"{slash} cause {incident} SERVICE WHAT HAPPENED · {slash} lesson {incident} ONE LINE · "
        f"{slash} followup {incident} add WHAT @WHO · export: firstcause postmortem {incident}"
    )


def _attended(dossier: Dossier) -> bool:
    """An alert that came and went with nobody looking is not worth a page in the channel."""
    incident = dossier.incident
    people = (incident.resolved_by, incident.acknowledged_by, incident.lead, incident.opened_by)
    return any((*people, incident.cause, incident.cause_note))


async def _post(bot: Bot, papers: Papers) -> None:
    """All of it once for each resolution. For a corrected cause, only what has changed."""
    incident, written, whole = papers.dossier.incident, papers.postmortem, draft(papers)
    if not incident.resolved_at:
        return
    cause = digest(incident.cause, incident.cause_note)
    if written.posted_for != incident.resolved_at:
        cards = postmortem_cards(whole, how_to_change(bot, incident.id))
    elif written.posted_cause != cause:
        changed = [whole.chapter(SUMMARY), whole.chapter(CAUSE)]
        cards = postmortem_cards(Draft(f"The postmortem of {incident.id} is revised", changed))
    else:
        return
    messages = [
        Message(
            key=f"postmortem:{digest(incident.id, cause, bot.clock())}:{platform}:{number}",
            platform=platform,
            lane=incident.id,
            to="reply" if room.dedicated else "thread",
            address=room.channel or "",
            card=to_text(card),
        )
        for platform, room in (await chat.rooms(bot.store, incident.id)).items()
        if platform in bot.chats
        for number, card in enumerate(cards)
    ]
    await postmortems.post(bot.store, incident.id, incident.resolved_at, cause, messages)
