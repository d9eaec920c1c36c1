"""The one path from a question to its answer, for chat, the command line and the benchmark."""

from collections.abc import Sequence
from datetime import timedelta
from uuid import uuid4

from bot.assistant import prompts
from bot.assistant.answers import Answer, Question, Shape
from bot.assistant.endpoints import endpoints
from bot.assistant.grounding import mentions
from bot.assistant.loop import Brief, Outcome, Watch, converse, patiently
from bot.assistant.plain.answering import answer_plainly
from bot.context import Bot
from bot.tools.bounds import hidden
from bot.work.quotas import MINUTE, Quota, admit
from graph.queries import runs
from graph.records.base import BadInput
from graph.records.catalogue import Catalogue
from graph.records.runs import Cost, Run
from graph.records.text import shorten
from graph.records.work import Message

LONGEST_QUESTION = 8000
LONGEST_ANSWER = 3000
MOST_SOURCES = 12
EARLIER = 6
THREAD_MEMORY = timedelta(days=7)
CHANNEL_MEMORY = timedelta(minutes=30)

_MEMORY = {"find_similar_incidents", "list_incidents", "explain_incident"}
_NEUTRAL = {"find_service"}


async def ask(bot: Bot, question: Question, *, may_write: bool = True) -> Answer:
    """Its `cost` has the calls and tokens. Raises BadInput if the question is blank."""
    return await ask_now(bot, run_for(bot, question, may_write=may_write))


def run_for(bot: Bot, question: Question, *, may_write: bool) -> Run:
    text = shorten(hidden(question.text[: 10 * LONGEST_QUESTION], bot.environ), LONGEST_QUESTION)
    if not text.strip():
        raise BadInput("The question is empty. Ask something like: who owns checkout?")
    return Run(
        id=uuid4().hex,
        kind="question",
        began_at=bot.clock(),
        question=text.strip(),
        incident=question.incident,
        service=question.service,
        may_write=may_write,
    )


async def asked_by(bot: Bot, run: Run, platform: str, asker: str, quota: Quota) -> Run:
    """The run as theirs. Raises TooOften, whichever process took their earlier questions."""
    now = bot.clock()
    admit(quota, await runs.asked_since(bot.store, platform, asker, now - MINUTE), now)
    return run.model_copy(update={"platform": platform, "asker": asker})


async def ask_now(bot: Bot, run: Run, watch: Watch | None = None) -> Answer:
    """Store a run and answer it, while the caller waits."""
    await runs.begin(bot.store, run)
    answer = await patiently(bot, lambda: work_on(bot, run, watch))
    await conclude(bot, run, answer)
    return answer


async def work_on(bot: Bot, run: Run, watch: Watch | None) -> Answer:
    """Raises Paused."""
    earlier = await _earlier(bot, run)
    topic = run.service or next((past.service for past in reversed(earlier) if past.service), None)
    question = Question(text=run.question, incident=run.incident, service=topic)
    plain = None if await runs.steps(bot.store, run.id) else await answer_plainly(bot, question)
    if plain and (plain.shape == "unknown_service" or not endpoints(bot)):
        return plain.model_copy(update={"run": run.id})
    prompt = prompts.prompt(
        now=f"{bot.clock():%Y-%m-%dT%H:%M:%SZ, %A}",
        asked_in_the_channel_of=run.incident,
        earlier_in_this_thread=[
            {"question": shorten(past.question, 1000), "answer": shorten(past.answer or "", 1500)}
            for past in earlier
        ],
        probably_about=plain.service if plain else None,
        question=run.question,
    )
    outcome = await converse(bot, run, Brief(prompts.ANSWERING, prompt), watch)
    answer = _from_model(bot, outcome, await bot.catalogue())
    if not answer:
        plain = plain or await answer_plainly(bot, question)
        answer = _without_evidence(bot, run, outcome, plain)
    return answer.model_copy(update={"cost": Cost.of(outcome.steps), "run": run.id})


async def conclude(bot: Bot, run: Run, answer: Answer, message: Message | None = None) -> None:
    values = {"answer": answer.text, "service": answer.service, "shortfall": answer.note}
    await runs.end(bot.store, run.id, bot.clock(), values, message)


async def _earlier(bot: Bot, run: Run) -> list[Run]:
    """A thread is one conversation. In a channel, each person's last half hour is theirs, and a
    thread that they start from it carries it on."""
    if not run.channel:
        return []
    if run.thread:
        since = run.began_at - THREAD_MEMORY
        found = await runs.answered_at(bot.store, run, since, EARLIER, same_asker=False)
        if found or run.incident:
            return found
    channel, since = run.model_copy(update={"thread": None}), run.began_at - CHANNEL_MEMORY
    return await runs.answered_at(bot.store, channel, since, EARLIER, same_asker=True)


def _from_model(bot: Bot, outcome: Outcome, catalogue: Catalogue) -> Answer | None:
    """The model's words, or at a budget what its tools had found. None if they found nothing."""
    results = outcome.results
    if not results or not (outcome.text or outcome.spent):
        return None
    found = "\n".join(dict.fromkeys(step.summary or "" for step in results))
    text = _shown(bot, outcome.text or found)
    touched = list(dict.fromkeys(node for step in results for node in step.touched))
    cited = [node for node in touched if any(mentions(text, n) for n in _names(node, catalogue))]
    sources = tuple((cited or touched)[:MOST_SOURCES])
    asked_about = [node for node in sources if any(node in s.touched[:1] for s in results)]
    services = [n.removeprefix("service:") for n in (*asked_about, *sources) if _is(n, "service")]
    tools = tuple(step.tool or "" for step in results)
    missing = (outcome.text or "").startswith(prompts.NOT_FOUND)
    return Answer(
        shape="not_in_the_graph" if missing else _shape(set(tools), cited),
        text=text,
        sources=sources,
        tools=tools,
        service=next(iter(services), None),
        model=outcome.model if outcome.text else None,
        note=None if outcome.text else f"This is what was found before {outcome.shortfall}.",
    )


def _without_evidence(bot: Bot, run: Run, outcome: Outcome, plain: Answer) -> Answer:
    """Words that rest on no tool's result are shown only if they say that nothing was found."""
    if plain.shape == "not_in_the_graph":
        for step in outcome.steps:
            if step.unknown and mentions(run.question, step.unknown):
                return Answer(shape="unknown_service", text=step.content)
        if outcome.text and outcome.text.startswith(prompts.NOT_FOUND):
            return Answer(shape=plain.shape, text=_shown(bot, outcome.text), model=outcome.model)
    why = outcome.shortfall or "the model looked nothing up"
    return plain.model_copy(update={"note": f"Answered from the graph alone: {why}."})


def _shown(bot: Bot, text: str) -> str:
    bare = text.removeprefix(prompts.NOT_FOUND).replace("`", "").strip()
    return shorten(hidden(bare, bot.environ), LONGEST_ANSWER) or "That is not in the graph."


def _names(node: str, catalogue: Catalogue) -> list[str]:
    kind, _, name = node.partition(":")
    if kind == "document" and (document := catalogue.documents.get(name)):
        return [name, document.title]
    return [name, catalogue.name_of(name)] if kind == "person" else [name]


def _is(node: str, kind: str) -> bool:
    return node.startswith(f"{kind}:")


def _shape(tools: set[str], cited: Sequence[str]) -> Shape:
    telling = tools - _NEUTRAL
    recalls = "find_similar_incidents" in tools and any(_is(node, "incident") for node in cited)
    if recalls or (telling and telling <= _MEMORY):
        return "answered_from_memory"
    quotes = "search_documents" in tools and any(_is(node, "document") for node in cited)
    if quotes or telling == {"search_documents"}:
        return "answered_from_documents"
    return "answered_with_path"
