"""The running bot: its doors, its worker and its health checks, started and stopped together."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Protocol

import structlog

from bot.assistant.digging import dig
from bot.assistant.replying import reply
from bot.assistant.writing import write_prose
from bot.cards.chat import Chat
from bot.commands.conversation import Desk
from bot.commands.desk import CommandDesk
from bot.context import Bot, open_bot
from bot.digest.sending import send_digest
from bot.doors.http.routes import build_api
from bot.doors.http.server import bind, serving
from bot.incidents.drawing import draw_picture
from bot.incidents.grouping import group
from bot.incidents.investigating import investigate, revisit
from bot.incidents.news import show
from bot.incidents.reviewing import plan_and_tell, review
from bot.incidents.syncing import sync
from bot.incidents.waking import wake
from bot.memory.filing import file_issue
from bot.memory.recall import recall
from bot.memory.remembering import embed
from bot.memory.retention import retain
from bot.memory.scribe import write_up
from bot.settings import Settings
from bot.sources.directory import find_accounts
from bot.sources.refreshing import age_out, refresh
from bot.sources.rotas import refresh_rota
from bot.sources.watching import keep_checking
from bot.work.worker import Handler, Worker
from graph.queries import runs, tasks
from graph.records.base import BadInput
from graph.records.time import Clock, system_clock
from graph.records.work import Task
from graph.store.errors import StoreDown
from playbooks.execution import run
from playbooks.paging import page
from playbooks.verification import verify

AT_START = (
    "rota",
    "age-out",
    "refresh",
    "digest",
    "group",
    "revisit",
    "find-accounts",
    "embed",
    "retain",
    "tidy",
)

log = structlog.get_logger()


class Door(Protocol):
    @property
    def chat(self) -> Chat: ...

    async def run(self, desk: Desk) -> None: ...


@dataclass(frozen=True)
class App:
    bot: Bot
    url: str


def handlers(bot: Bot) -> dict[str, Handler]:
    """Every kind of task, in the order in which an alert meets them."""
    return {
        "group": partial(group, bot),
        "review": partial(review, bot),
        "investigate": partial(investigate, bot, recall),
        "show": partial(show, bot),
        **{f"sync-{name}": partial(sync, bot, chat) for name, chat in bot.chats.items()},
        "draw": partial(draw_picture, bot),
        "plan": partial(plan_and_tell, bot),
        "page": partial(page, bot.kit),
        "wake": partial(wake, bot),
        "run": partial(run, bot.kit),
        "verify": partial(verify, bot.kit),
        "dig": partial(dig, bot),
        "answer": partial(reply, bot),
        "scribe": partial(write_up, bot, partial(write_prose, bot)),
        "issue": partial(file_issue, bot),
        "embed": partial(embed, bot),
        "retain": partial(retain, bot),
        "revisit": partial(revisit, bot),
        "find-accounts": partial(find_accounts, bot),
        "digest": partial(send_digest, bot),
        "refresh": partial(refresh, bot),
        "age-out": partial(age_out, bot),
        "rota": partial(refresh_rota, bot),
        "tidy": partial(_tidy, bot),
    }


def chat_doors(settings: Settings, environ: Mapping[str, str], pace: float = 1.0) -> list[Door]:
    """A door for each platform that has its tokens. An SDK that is not needed is not loaded."""
    doors: list[Door] = []
    slack = {name: environ.get(name, "").strip() for name in ("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN")}
    if any(slack.values()):
        if missing := [name for name, token in slack.items() if not token]:
            raise BadInput(f"{missing[0]} is not set. Slack needs both tokens: see docs/slack.md.")
        from bot.doors.slack.door import SlackDoor

        doors.append(
            SlackDoor(
                bot_token=slack["SLACK_BOT_TOKEN"],
                app_token=slack["SLACK_APP_TOKEN"],
                api_url=environ.get("SLACK_API_URL") or None,
                command=settings.command,
                main_channel=settings.slack.channel,
                pace=pace,
            )
        )
    if token := environ.get("DISCORD_TOKEN", "").strip():
        from bot.doors.discord.door import DiscordDoor

        doors.append(
            DiscordDoor(
                token=token,
                guild=settings.discord.guild,
                command=settings.command,
                main_channel=settings.discord.channel,
                pace=pace,
            )
        )
    return doors


@asynccontextmanager
async def running(
    settings: Settings, environ: Mapping[str, str], doors: list[Door], clock: Clock = system_clock
) -> AsyncIterator[App]:
    """Raises BadInput or StoreDown if it cannot start. An external store may come up later."""
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(bind(settings))
        chats = [door.chat for door in doors]
        bot = await stack.enter_async_context(open_bot(settings, environ, chats=chats, clock=clock))
        if bot.store.server:
            await bot.store.check()
        desk = CommandDesk(bot)
        # Stopped in reverse: HTTP first, and the chat doors only once the worker has drained.
        for work in (*(door.run(desk) for door in doors), _work(bot), keep_checking(bot)):
            await stack.enter_async_context(in_background(work))
        yield App(bot, await stack.enter_async_context(serving(build_api(bot), listener)))


@asynccontextmanager
async def in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """If the work fails, so does the block: a bot with a dead part must not look alive."""
    async with asyncio.TaskGroup() as tasks_here:
        task = tasks_here.create_task(work)
        try:
            yield
        except Exception as error:  # Kept out of the group, which would wrap it.
            failure: Exception | None = error
        else:
            failure = None
        finally:
            task.cancel()
    if failure:
        raise failure


async def _work(bot: Bot) -> None:
    worker = Worker(bot.store, bot.clock, handlers(bot))
    said = False
    while True:
        try:
            await tasks.enqueue(bot.store, *(Task(kind=kind) for kind in AT_START))
            break
        except StoreDown as down:
            if not said:
                log.error("waiting for the store", reason=str(down))
            said = True
            await asyncio.sleep(1)
    await worker.run()


async def _tidy(bot: Bot, _: str) -> datetime:
    await tasks.forget_seen(bot.store, bot.clock() - timedelta(days=2))
    await runs.forget(bot.store, bot.clock() - bot.settings.assistant.keep)
    return bot.clock() + timedelta(hours=1)
