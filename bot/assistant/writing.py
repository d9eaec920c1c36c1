"""Prose from given facts, under the same chain, budgets, redaction and check on names."""

from itertools import count

from bot.assistant import prompts
from bot.assistant.endpoints import endpoints
from bot.assistant.loop import Brief, converse, patiently
from bot.context import Bot
from bot.tools.bounds import hidden
from graph.queries import runs
from graph.records.base import digest
from graph.records.runs import Run
from graph.records.text import shorten

LONGEST_FACTS = 100_000


async def write_prose(
    bot: Bot, instructions: str, facts: str, *, incident: str | None = None
) -> str | None:
    """The model's text, with its names in backticks, or None if there is none to trust.

    The model has no tools. Asking the same again resumes the run, or gives the same text.
    """
    if not endpoints(bot):
        return None
    instructions = hidden(instructions, bot.environ)
    facts = shorten(hidden(facts, bot.environ), LONGEST_FACTS)
    for attempt in count(1):  # Past those that ended with no text.
        fresh = Run(
            id=f"prose:{digest(instructions, facts, incident)}:{attempt}",
            kind="prose",
            began_at=bot.clock(),
            question=instructions,
            incident=incident,
        )
        run = await runs.begin(bot.store, fresh)
        if run.answer:
            return run.answer
        if not run.ended_at:
            break
    brief = Brief(prompts.WRITING, prompts.prompt(instructions=instructions, facts=facts), facts)
    outcome = await patiently(bot, lambda: converse(bot, run, brief))
    text = hidden(outcome.text, bot.environ) if outcome.text else None
    await runs.end(bot.store, run.id, bot.clock(), {"answer": text, "shortfall": outcome.shortfall})
    return text
