"""The `answer` task: a question from chat, carried through pauses and restarts to one reply."""

import asyncio
from contextlib import suppress
from datetime import datetime

import structlog

from bot.assistant.answers import Answer
from bot.assistant.asking import conclude, work_on
from bot.assistant.chain import Paused
from bot.assistant.loop import looked_at
from bot.assistant.showing import answer_card
from bot.cards.card import Card, section
from bot.cards.chat import ChatDown, ChatRefused, Place
from bot.cards.wire import to_text
from bot.context import Bot
from graph.queries import runs
from graph.records.runs import Run
from graph.records.work import Message
from graph.store.errors import StoreDown

PROGRESS_SECONDS = 3

log = structlog.get_logger()


async def reply(bot: Bot, run_id: str) -> datetime | None:
    run = await runs.run(bot.store, run_id)
    if not run or run.ended_at:
        return None
    progress = _Progress(bot, run)
    try:
        answer = await work_on(bot, run, progress.show)
    except Paused as pause:
        return pause.until
    except StoreDown:
        raise
    except Exception:  # Retrying would leave whoever asked waiting in silence.
        log.exception("a question failed", run=run.id)
        text = "Something went wrong on my side. It is in my log."
        answer = Answer(shape="not_in_the_graph", text=text)
    # A slash command works in channels that the bot cannot post in. Only trying tells.
    if run.progress or progress.shown or run.heading:
        looked = looked_at(await runs.steps(bot.store, run.id))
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
    await conclude(bot, run, answer, message)
    return None


class _Progress:
    """One small message, edited in place. The answer never waits long for it."""

    def __init__(self, bot: Bot, run: Run) -> None:
        self._bot, self._run = bot, run
        self._message, self._tried_at = run.progress, run.progress_tried_at
        self.shown: str | None = None
        self.refused = False

    async def show(self, text: str) -> None:
        bot, run = self._bot, self._run
        chat = bot.chats.get(run.platform or "")
        if not chat or self.refused or text == self.shown:
            return
        self.shown = text
        place, card = Place(str(run.channel), run.thread), Card((section(text, small=True),))
        if self._message:
            with suppress(ChatDown, ChatRefused, TimeoutError):
                async with asyncio.timeout(PROGRESS_SECONDS):
                    await chat.edit(place, self._message, card)
            return
        tried_at, self._tried_at = self._tried_at, self._tried_at or bot.clock()
        await runs.update(bot.store, run.id, {"progress_tried_at": self._tried_at})
        try:
            async with asyncio.timeout(PROGRESS_SECONDS):
                self._message = await chat.post(place, card, f"progress:{run.id}", tried_at)
        except (ChatDown, ChatRefused, TimeoutError) as error:
            self.refused = isinstance(error, ChatRefused)
        else:
            await runs.update(bot.store, run.id, {"progress": self._message})
