"""A postmortem's publication: reworded by the model, posted in chat, and filed on GitHub."""

import asyncio
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from uuid import uuid4

import httpx
import structlog

from bot.assistant.prose import write_prose
from bot.cards.card import Card, Picture, say
from bot.cards.picture.chart import chart_png
from bot.cards.picture.evidence import chart_of
from bot.cards.postmortem import PostmortemDraft, markdown, postmortem_cards
from bot.cards.wire import to_text
from bot.history.impact import measure_impact
from bot.history.memories import remember
from bot.reports.postmortem import (
    CAUSE,
    SUMMARY,
    PostmortemFacts,
    correction_hint,
    draft_postmortem,
    postmortem_facts,
    summary,
    todo_card,
)
from bot.settings import IssueSettings
from bot.tenant import Tenant
from bot.tools.context import ToolContext
from graph.queries import chat, incidents, postmortems, tasks
from graph.records.base import BadInput, digest
from graph.records.incidents import Event
from graph.records.work import CardPlacement, Message, Transition
from integrations.credentials import secret_from
from integrations.embeddings import Embedder
from integrations.github import GitHub, Issue, Issues, is_refusal
from integrations.http import RequestFailed

OUTCOME_POLL_INTERVAL = timedelta(minutes=1)
PROSE_SECONDS = 30
INSTRUCTION = (
    "Reword this summary of an incident as the opening paragraph of a blameless postmortem, in at "
    "most four plain sentences. Keep every figure as it is, add no fact, "
    "and keep what is unconfirmed unconfirmed."
)
_FIGURE = re.compile(r"\d+(?:[,.]\d+)*%?")
FILING_DELAY = timedelta(minutes=5)
"""How long a request that got no answer may still take effect."""
RETRY_REFUSED = timedelta(hours=1)
CLOCK_SKEW = timedelta(days=1)
ISSUE_FOOTER = (
    "\n---\nFirstcause rewrites this text when the postmortem changes. Comments are kept.\n"
)

REMOVED = say("This part of the postmortem is no longer needed.")

log = structlog.get_logger()


async def write_postmortem(
    context: ToolContext, embedder: Embedder | None, platforms: Collection[str], incident: str
) -> datetime | None:
    """Remember a resolved incident, and post its postmortem.

    Returns when to look again, if it was resolved before its cause or a fix's outcome was known.
    """
    store = context.store
    state = await incidents.load_state(store, incident)
    if not state or state.incident.status != "resolved":
        return None
    await remember(store, embedder, state, (await postmortems.postmortem(store, incident)).lesson)
    await measure_impact(context, context.telemetry, state)
    facts = await postmortem_facts(context, state)
    if not _attended(facts):
        return None
    if (due := state.incident.cause_due) and context.clock() < due:
        return due
    plain = summary(facts)
    if facts.postmortem.prose_of != digest(plain):
        prose = None
        with suppress(TimeoutError):
            prose = await asyncio.wait_for(write_prose(context, INSTRUCTION, plain), PROSE_SECONDS)
        if prose and not set(_FIGURE.findall(prose)) <= set(_FIGURE.findall(plain)):
            prose = None
        values = {"prose": prose and prose.replace("`", ""), "prose_of": digest(plain)}
        await postmortems.update(store, incident, values)
        facts = replace(facts, postmortem=facts.postmortem.model_copy(update=values))
    await _post(context, platforms, facts)
    if context.settings.memory.github:
        await tasks.enqueue(store, *store.after(Transition.POSTMORTEM_WRITTEN, incident))
    pending = state.proposals_in("approved", "running", "applied")
    return context.clock() + OUTCOME_POLL_INTERVAL if pending else None


@dataclass(frozen=True)
class IssueFiler:
    """Files each postmortem as one GitHub issue, and keeps its text up to date.

    GitHub has no key that makes a request safe to repeat. So each try is recorded before it is
    made, and after one with no clear end the issue is first looked for, by a marker.
    """

    tenant: Tenant
    http: httpx.AsyncClient
    environ: Mapping[str, str] = field(repr=False)

    async def file_issue(self, incident: str) -> datetime | None:
        """Open or rewrite the incident's issue, and return when to try again."""
        try:
            return await self._file(incident)
        except (BadInput, RequestFailed) as error:
            if isinstance(error, RequestFailed) and not is_refusal(error):
                log.warning(
                    "the postmortem's issue is delayed", incident=incident, reason=str(error)
                )
                return self.tenant.clock() + FILING_DELAY
            text = f"I cannot file the postmortem yet, and will try each hour. {error}"
            await _tell(self.tenant, incident, "refused", text)
            return self.tenant.clock() + RETRY_REFUSED

    async def _file(self, incident: str) -> datetime | None:
        tenant = self.tenant
        github, store, now = tenant.settings.memory.github, tenant.store, tenant.clock()
        state = await incidents.load_state(store, incident)
        if not github or not state or state.is_open:
            return None
        issues = issue_tracker(self.http, self.environ, github)
        facts = await postmortem_facts(tenant, state)
        written, whole = facts.postmortem, draft_postmortem(facts)
        body = markdown(whole) + ISSUE_FOOTER
        # A store that was begun afresh numbers its incidents from 1 again.
        marker = digest(tenant.settings.tenant, incident, state.incident.opened_at)
        if written.issue_number:
            if written.issue_shown != digest(body):
                await issues.rewrite(written.issue_number, body, marker)
                await postmortems.update(store, incident, {"issue_shown": digest(body)})
            return None
        if tried_at := written.issue_tried_at:
            if found := await issues.find(marker, state.incident.opened_at - CLOCK_SKEW):
                await _record_issue(tenant, incident, found, None)
                return now
            if now < tried_at + FILING_DELAY:
                return tried_at + FILING_DELAY
        if not await postmortems.begin_issue(store, written, now):
            return now + FILING_DELAY
        issue = await issues.open(whole.title, body, marker, github.labels)
        await _record_issue(tenant, incident, issue, body)
        return None


def issue_tracker(
    http: httpx.AsyncClient, environ: Mapping[str, str], github: IssueSettings
) -> Issues:
    """Return a client for the repository's issues. Raises BadInput if the token is not set."""
    token = secret_from(environ, github.token_env, "memory.github.token_env")
    return Issues(GitHub(http, github.api_url, github.repository, token))


async def _record_issue(tenant: Tenant, incident: str, issue: Issue, body: str | None) -> None:
    await _tell(tenant, incident, "filed", f"The postmortem is filed: {issue.url}")
    values = {"issue_number": issue.number, "issue_url": issue.url, "issue_shown": digest(body)}
    await postmortems.update(tenant.store, incident, values)


async def _tell(tenant: Tenant, incident: str, what: str, text: str) -> None:
    """Say something about the issue in the incident's thread, once."""
    event = Event(
        id=f"{incident}-issue-{what}", at=tenant.clock(), kind="issue", text=text, in_thread=True
    )
    await incidents.update(tenant.store, incident, {}, [event], status=None)


async def _cause_chart(tenant: Tenant, facts: PostmortemFacts) -> Picture | None:
    if not tenant.settings.incidents.pictures or not (metric := facts.chart):
        return None
    title = f"{metric.title} of {facts.state.incident.cause}"
    png = await asyncio.to_thread(chart_png, replace(chart_of(metric), title=title))
    return Picture(digest(title, metric), png, f"Chart: {title}")


def _attended(facts: PostmortemFacts) -> bool:
    """Return whether anyone looked at the incident. If not, it is not worth a postmortem."""
    incident, written = facts.state.incident, facts.postmortem
    people = (incident.resolved_by, incident.acknowledged_by, incident.lead, incident.opened_by)
    added = (incident.cause, incident.cause_note, written.lesson, facts.follow_ups, facts.remarks)
    return any((*people, *added, written.posted_slots))


async def _post(tenant: Tenant, platforms: Collection[str], facts: PostmortemFacts) -> None:
    """Post it once for each resolution, and from then on edit it. A corrected cause is news."""
    incident, written = facts.state.incident, facts.postmortem
    if not incident.resolved_at:
        return
    cause, posted = digest(incident.cause, incident.cause_note), written.posted_for
    placements = await chat.placements(tenant.store, incident.id)
    picture, messages = await _cause_chart(tenant, facts), []
    public = _pages(tenant, facts, picture)
    for placement in (one for name, one in placements.items() if name in platforms):
        # One that was posted without slots cannot be edited.
        if posted != incident.resolved_at or written.posted_slots:
            local = await postmortem_facts(tenant, facts.state, channel=placement.channel or "")
            pages = _pages(tenant, local, picture)
            slots = [f"{placement.platform}:{slot}" for slot in pages]
            old = [s for s in written.posted_slots if s.startswith(f"{placement.platform}:")]
            messages += [
                _message(placement, card, slot, public.get(slot.partition(":")[2], REMOVED))
                for slot, card in zip(slots, pages.values(), strict=True)
            ]
            messages += [_message(placement, REMOVED, slot) for slot in old if slot not in slots]
    kept = [one for one in messages if one.card != to_text(REMOVED)]
    shown = digest(cause, incident.resolved_at, [(one.card, one.public_card) for one in kept])
    if shown == written.posted_shown:
        return
    if posted == incident.resolved_at and written.posted_cause != cause:
        # This message is never edited, so it quotes nobody.
        whole = draft_postmortem(replace(facts, remarks=()))
        changed = [whole.chapter(SUMMARY), whole.chapter(CAUSE)]
        revised = PostmortemDraft(f"The postmortem of {incident.id} is revised", changed)
        messages += [
            _message(placement, card)
            for name, placement in placements.items()
            if name in platforms
            for card in postmortem_cards(revised)
        ]
    values = {"posted_cause": cause, "posted_shown": shown, "posted_slots": [m.slot for m in kept]}
    await postmortems.post(tenant.store, written, incident.resolved_at, values, messages)


def _pages(tenant: Tenant, facts: PostmortemFacts, picture: Picture | None) -> dict[str, Card]:
    """Return the postmortem's messages, each by its slot."""
    incident = facts.state.incident
    hint, resolution = correction_hint(tenant, incident.id), digest(incident.resolved_at)
    cards = postmortem_cards(draft_postmortem(facts), hint, picture)
    pages = {f"{resolution}:{number}": card for number, card in enumerate(cards)}
    if facts.todos:
        pages[f"{resolution}:todos"] = todo_card(tenant, incident.id, facts.todos, facts.catalogue)
    return pages


def _message(
    placement: CardPlacement, card: Card, slot: str | None = None, public: Card | None = None
) -> Message:
    return Message(
        key=f"postmortem:{uuid4().hex}",
        platform=placement.platform,
        lane=placement.incident,
        to="reply" if placement.dedicated else "thread",
        address=placement.channel or "",
        slot=slot,
        card=to_text(card),
        public_card=to_text(public) if public and public != card else None,
    )
