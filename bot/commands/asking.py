"""Questions in chat: a mention, a direct message, or the `ask` command."""

from bot.assistant.answers import Question
from bot.assistant.asking import ask_now, asked_by, run_for
from bot.assistant.endpoints import endpoints
from bot.assistant.showing import answer_card
from bot.commands.call import Call, Command, Problem, reply
from bot.commands.conversation import Reply, Usage
from bot.work.quotas import CHAT_QUESTIONS
from graph.queries import runs
from graph.records.runs import Run
from graph.records.text import shorten
from graph.records.work import Task


async def ask_in_chat(call: Call) -> None:
    """Take a question, to be answered once where it was asked. Raises Problem if it is blank."""
    await _hand_over(call, await _run(call))


async def ask(call: Call) -> Reply:
    run = await _run(call)
    if not endpoints(call.bot):
        return Reply(answer_card(await ask_now(call.bot, run), None))
    # A model can take longer than a private reply stays open, or than this process lives.
    heading = f"{call.who} asked: {shorten(' '.join(run.question.split()), 200)}"
    await _hand_over(call, run.model_copy(update={"heading": heading}))
    return reply("I will answer here.")


async def _hand_over(call: Call, run: Run) -> None:
    await runs.begin(call.bot.store, run, [Task(kind="answer", subject=run.id)])


async def _run(call: Call) -> Run:
    actor, place = call.request.actor, call.request.place
    text = call.prose.strip() or (call.named and f"What is going on in {call.named}?")
    if not text:
        raise Problem(f"What would you like to know? For example: {call.slash} ask what changed?")
    meant = call.named or await call.here()
    question = Question(text=text, incident=(await call.incident(meant)).id if meant else None)
    run = run_for(call.bot, question, may_write=not actor.guest).model_copy(
        update={
            "id": f"ask:{actor.platform}:{call.request.id}",
            "channel": place.channel,
            "thread": place.thread,
        }
    )
    return await asked_by(call.bot, run, actor.platform, actor.id, CHAT_QUESTIONS)


COMMANDS = (Command(Usage("ask", "Ask a question in your own words", ("question",)), ask, True),)
