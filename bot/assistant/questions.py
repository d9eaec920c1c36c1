"""The one path from a question to its answer, and the task that follows it for chat."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from uuid import uuid4

import structlog

from bot.app.quotas import MINUTE, Quota, admit
from bot.assistant import prompts
from bot.assistant.answers import AnswerShape, AssistantAnswer, Question, answer_card
from bot.assistant.grounding import mentions
from bot.assistant.loop import (
    LoopResult,
    LoopSpec,
    ProgressCallback,
    describe_tools_used,
    retry_while_busy,
    run_loop,
)
from bot.assistant.models import ModelsBusy, endpoints
from bot.assistant.plain.responder import answer_plainly
from bot.cards.card import Card, section
from bot.cards.wire import to_text
from bot.chat.platform import Chat, ChatDown, ChatLocation, ChatRefused
from bot.tenant import Tenant
from bot.tools.context import ToolContext
from bot.tools.tool import hide_secrets
from graph.queries import runs
from graph.records.base import BadInput
from graph.records.catalogue import Catalogue
from graph.records.runs import Cost, Run
from graph.records.work import Message
from graph.store.connection import Store
from graph.store.errors import StoreDown
from graph.text import shorten

LONGEST_QUESTION = 8000
LONGEST_ANSWER = 3000
MOST_SOURCES = 12
EARLIER_QUESTIONS = 6
THREAD_MEMORY = timedelta(days=7)
CHANNEL_MEMORY = timedelta(minutes=30)

_MEMORY_TOOLS = {"find_similar_incidents", "list_incidents", "explain_incident"}
_QUOTING_TOOL = "read_messages"
_NOT_KEPT = "(This answer quoted people, so it was not kept.)"
_NEUTRAL_TOOLS = {"find_service"}
PROGRESS_SECONDS = 3

log = structlog.get_logger()


async def ask(
    context: ToolContext, question: Question, *, may_write: bool = True
) -> AssistantAnswer:
    """Answer a question, with its cost in calls and tokens. Raises BadInput if it is blank."""
    return await ask_now(context, new_run(context, question, may_write=may_write))


def new_run(context: ToolContext, question: Question, *, may_write: bool) -> Run:
    text = hide_secrets(question.text[: 10 * LONGEST_QUESTION], context.environ)
    if not (text := shorten(text, LONGEST_QUESTION).strip()):
        raise BadInput("The question is empty. Ask something like: who owns checkout?")
    return Run(
        id=uuid4().hex,
        kind="question",
        began_at=context.clock(),
        question=text,
        incident=question.incident,
        service=question.service,
        may_write=may_write,
    )


async def asked_by(tenant: Tenant, run: Run, platform: str, asker: str, quota: Quota) -> Run:
    """Return the run with its asker set.

    Raises QuotaExceeded, whichever process took their earlier questions.
    """
    now = tenant.clock()
    admit(quota, await runs.asked_since(tenant.store, platform, asker, now - MINUTE), now)
    return run.model_copy(update={"platform": platform, "asker": asker})


async def ask_now(
    context: ToolContext, run: Run, on_progress: ProgressCallback | None = None
) -> AssistantAnswer:
    """Store a run and answer it, while the caller waits."""
    await runs.begin(context.store, run)
    answer = await retry_while_busy(context, lambda: _answer_run(context, run, on_progress))
    await _store_answer(context, run, answer)
    return answer


async def answer_in_chat(
    context: ToolContext, chats: Mapping[str, Chat], run_id: str
) -> datetime | None:
    run = await runs.run(context.store, run_id)
    if not run or run.ended_at:
        return None
    progress = _Progress(context, chats.get(run.platform or ""), run)
    try:
        answer = await _answer_run(context, run, progress.show)
    except ModelsBusy as pause:
        return pause.until
    except StoreDown:
        raise
    except Exception:  # Retrying would leave whoever asked waiting in silence.
        log.exception("a question failed", run=run.id)
        text = "Something went wrong on my side. It is in my log."
        answer = AssistantAnswer(shape="not_in_the_graph", text=text)
    # A slash command works in channels that the bot cannot post in. Only trying tells.
    if run.progress or progress.shown or run.heading:
        looked = describe_tools_used(await runs.steps(context.store, run.id))
        await progress.show(f"Looked at: {looked}." if looked else "Looked into it.")
    direct = progress.refused and run.asker
    message = Message(
        key=f"answer:{run.id}",
        platform=str(run.platform),
        lane=f"replies:{run.channel}",
        to="direct" if direct else "reply",
        address=str(direct or run.channel),
        thread=None if direct else run.thread,
        asker=run.asker,
        card=to_text(answer_card(answer, run.heading)),
    )
    await _store_answer(context, run, answer, message)
    return None


class _Progress:
    """Shows progress in one small message, edited in place. The answer never waits long for it."""

    def __init__(self, tenant: Tenant, chat: Chat | None, run: Run) -> None:
        self._tenant, self._chat, self._run = tenant, chat, run
        self._message, self._tried_at = run.progress, run.progress_tried_at
        self.shown: str | None = None
        self.refused = False

    async def show(self, text: str) -> None:
        tenant, chat, run = self._tenant, self._chat, self._run
        if not chat or self.refused or text == self.shown:
            return
        self.shown = text
        place, card = ChatLocation(str(run.channel), run.thread), Card((section(text, small=True),))
        if self._message:
            with suppress(ChatDown, ChatRefused, TimeoutError):
                async with asyncio.timeout(PROGRESS_SECONDS):
                    await chat.edit(place, self._message, card)
            return
        tried_at, self._tried_at = self._tried_at, self._tried_at or tenant.clock()
        await runs.update(tenant.store, run.id, {"progress_tried_at": self._tried_at})
        try:
            async with asyncio.timeout(PROGRESS_SECONDS):
                self._message = await chat.post(place, card, f"progress:{run.id}", tried_at)
        except (ChatDown, ChatRefused, TimeoutError) as error:
            self.refused = isinstance(error, ChatRefused)
        else:
            await runs.update(tenant.store, run.id, {"progress": self._message})


async def _answer_run(
    context: ToolContext, run: Run, on_progress: ProgressCallback | None
) -> AssistantAnswer:
    """Answer through a model if there is one, and else from the graph. Raises ModelsBusy."""
    # In chat, only a guest may not write.
    guest = bool(run.channel) and not run.may_write
    context = replace(context, shown_in=run.channel or "", guest=guest)
    earlier = await _earlier_questions(context.store, run)
    topic = run.service or next((past.service for past in reversed(earlier) if past.service), None)
    question = Question(text=run.question, incident=run.incident, service=topic)
    resumed = await runs.steps(context.store, run.id)
    plain = None if resumed else await answer_plainly(context, question)
    models = endpoints(context.settings.assistant, context.environ)
    if plain and (plain.shape == "unknown_service" or not models):
        return plain.model_copy(update={"run": run.id})
    prompt = prompts.prompt(
        now=context.clock().strftime(prompts.TIME_FORMAT),
        asked_in_the_channel_of=run.incident,
        earlier_in_this_thread=[
            {"question": shorten(past.question, 1000), "answer": shorten(past.answer or "", 1500)}
            for past in earlier
        ],
        probably_about=plain.service if plain else None,
        question=run.question,
    )
    outcome = await run_loop(context, run, LoopSpec(prompts.ANSWERING, prompt), on_progress)
    answer = _from_model(context.environ, outcome, await context.catalogue())
    if not answer:
        plain = plain or await answer_plainly(context, question)
        answer = _without_evidence(context.environ, run, outcome, plain)
    return answer.model_copy(update={"cost": Cost.of(outcome.steps), "run": run.id})


async def _store_answer(
    tenant: Tenant, run: Run, answer: AssistantAnswer, message: Message | None = None
) -> None:
    """End a run, keeping no copy of what people said: it must go when they delete it."""
    kept = _NOT_KEPT if _QUOTING_TOOL in answer.tools else answer.text
    values = {"answer": kept, "service": answer.service, "shortfall": answer.note}
    await runs.end(tenant.store, run.id, tenant.clock(), values, message)
    await runs.blank_steps_from(tenant.store, run.id, _QUOTING_TOOL)


async def _earlier_questions(store: Store, run: Run) -> list[Run]:
    """Return the earlier questions of this conversation.

    A thread is one conversation. In a channel, each person's last half hour is theirs, and a thread
    that they start from it carries it on.
    """
    if not run.channel:
        return []
    if run.thread:
        since = run.began_at - THREAD_MEMORY
        found = await runs.answered_at(store, run, since, EARLIER_QUESTIONS, same_asker=False)
        if found or run.incident:
            return found
    channel, since = run.model_copy(update={"thread": None}), run.began_at - CHANNEL_MEMORY
    return await runs.answered_at(store, channel, since, EARLIER_QUESTIONS, same_asker=True)


def _from_model(
    environ: Mapping[str, str], outcome: LoopResult, catalogue: Catalogue
) -> AssistantAnswer | None:
    """Return the model's words, or at a budget what its tools had found, or else None."""
    results = outcome.results
    if not results or not (outcome.text or outcome.spent):
        return None
    found = "\n".join(dict.fromkeys(step.summary or "" for step in results))
    text = _presentable(environ, outcome.text or found)
    touched = list(dict.fromkeys(node for step in results for node in step.touched))
    cited = [node for node in touched if any(mentions(text, n) for n in _names(node, catalogue))]
    sources = tuple((cited or touched)[:MOST_SOURCES])
    asked_about = [node for node in sources if any(node in s.touched[:1] for s in results)]
    services = [node for node in (*asked_about, *sources) if node.startswith("service:")]
    tools = tuple(step.tool or "" for step in results)
    missing = (outcome.text or "").startswith(prompts.NOT_FOUND)
    return AssistantAnswer(
        shape="not_in_the_graph" if missing else _shape(set(tools), cited),
        text=text,
        sources=sources,
        tools=tools,
        service=services[0].removeprefix("service:") if services else None,
        model=outcome.model if outcome.text else None,
        note=None if outcome.text else f"This is what was found before {outcome.shortfall}.",
    )


def _without_evidence(
    environ: Mapping[str, str], run: Run, outcome: LoopResult, plain: AssistantAnswer
) -> AssistantAnswer:
    """Fall back to the plain answer, unless the model only says that it found nothing."""
    if plain.shape == "not_in_the_graph":
        for step in outcome.steps:
            if step.unknown and mentions(run.question, step.unknown):
                return AssistantAnswer(shape="unknown_service", text=step.content)
        if outcome.text and outcome.text.startswith(prompts.NOT_FOUND):
            return AssistantAnswer(
                shape=plain.shape, text=_presentable(environ, outcome.text), model=outcome.model
            )
    why = outcome.shortfall or "the model looked nothing up"
    return plain.model_copy(update={"note": f"Answered from the graph alone: {why}."})


def _presentable(environ: Mapping[str, str], text: str) -> str:
    bare = text.removeprefix(prompts.NOT_FOUND).replace("`", "").strip()
    return shorten(hide_secrets(bare, environ), LONGEST_ANSWER) or "That is not in the graph."


def _names(node: str, catalogue: Catalogue) -> list[str]:
    kind, _, name = node.partition(":")
    if kind == "document" and (document := catalogue.documents.get(name)):
        return [name, document.title]
    return [name, catalogue.name_of(name)] if kind == "person" else [name]


def _shape(tools: set[str], cited: Sequence[str]) -> AnswerShape:
    telling, kinds = tools - _NEUTRAL_TOOLS, {node.partition(":")[0] for node in cited}
    recalls = "find_similar_incidents" in tools and "incident" in kinds
    if recalls or (telling and telling <= _MEMORY_TOOLS):
        return "answered_from_memory"
    if ("search_documents" in tools and "document" in kinds) or telling == {"search_documents"}:
        return "answered_from_documents"
    return "answered_with_path"
