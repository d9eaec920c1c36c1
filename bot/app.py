"""The running bot: its doors, its worker and its health checks, started and stopped together."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Protocol

from bot.assistant.digging import dig
from bot.assistant.replying import reply
from bot.assistant.writing import write_prose
from bot.cards.chat import Chat
from bot.commands.conversation import Desk
from bot.commands.desk import CommandDesk
from bot.context import Bot, open_bot
from bot.digest.sending import send_digest
from bot.doors.console.pages import with_console
from bot.doors.http.guards import tokens_of
from bot.doors.http.routes import build_api
from bot.doors.http.server import bind, serving
from bot.doors.http.tenants import build_tenants_api
from bot.incidents.checking import check, register_checks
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
from bot.settings import Settings, load_tenants
from bot.settings.tenants import CHAT_TOKENS
from bot.sources.directory import find_accounts
from bot.sources.refreshing import age_out, refresh
from bot.sources.rotas import refresh_rota
from bot.sources.watching import keep_checking
from bot.work.heartbeat import keep_beating
from bot.work.leading import lead_when_free
from bot.work.worker import Handler, Worker
from graph.queries import tasks
from graph.records.base import BadInput
from graph.records.time import Clock, system_clock
from graph.records.work import Task
from graph.store import backups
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
    "snapshot",
    "tidy",
)
SNAPSHOT_EVERY = timedelta(hours=1)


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
        "check": partial(check, bot),
        "register-checks": partial(register_checks, bot),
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
        "snapshot": partial(_snapshot, bot),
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
                pace=pace if settings.slack.paced else 0,
            )
        )
    if token := environ.get("DISCORD_TOKEN", "").strip():
        from bot.doors.discord.door import DiscordDoor

        doors.append(
            DiscordDoor(
                token=token,
                guild=settings.discord.guild,
                role=settings.discord.role,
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
    with bind(settings) as listener:
        async with (
            _working(settings, environ, doors, clock) as bot,
            serving(with_console(build_api(bot)), listener) as url,
        ):
            yield App(bot, url)


@asynccontextmanager
async def running_tenants(root: Settings, environ: Mapping[str, str]) -> AsyncIterator[list[App]]:
    """A bot for each tenant, with its own graph, chat and tokens, behind one port."""
    tenants = load_tenants(root, environ)
    seen: dict[bytes, str] = {}
    for name, (settings, own) in tenants.items():
        if not settings.api_token:
            raise BadInput(f"tenants.{name}: set {root.tenants[name].prefix}FIRSTCAUSE_API_TOKEN")
        chat = [own.get(key, "").strip() for key in CHAT_TOKENS]
        others = [secret.encode() for secret in (*chat, *settings.webhooks.secrets.values())]
        for token in filter(None, [*tokens_of(settings), *others]):
            if seen.setdefault(token, name) != name:
                raise BadInput(f"tenants.{name}: it shares a token with {seen[token]}")
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(bind(next(iter(tenants.values()))[0]))
        bots = {
            name: await stack.enter_async_context(
                _working(settings, own, chat_doors(settings, own))
            )
            for name, (settings, own) in tenants.items()
        }
        api = build_tenants_api(bots, with_console)
        url = await stack.enter_async_context(serving(api, listener))
        yield [App(bot, f"{url}/t/{name}") for name, bot in bots.items()]


@asynccontextmanager
async def _working(
    settings: Settings, environ: Mapping[str, str], doors: list[Door], clock: Clock = system_clock
) -> AsyncIterator[Bot]:
    async with AsyncExitStack() as stack:
        chats = [door.chat for door in doors]
        bot = await stack.enter_async_context(open_bot(settings, environ, chats=chats, clock=clock))
        if bot.store.server:
            await bot.store.check()
        if settings.api_token:
            await stack.enter_async_context(in_background(_offer_mcp(bot)))
        leading = lead_when_free(bot.store, partial(_duties, bot, doors))
        await stack.enter_async_context(in_background(leading))
        yield bot


async def _offer_mcp(bot: Bot) -> None:
    """In a task of its own: the SDK's scopes must end in the task in which they began."""
    from bot.doors.mcp.server import serving_http

    async with serving_http(bot):
        await asyncio.Event().wait()


@asynccontextmanager
async def _duties(bot: Bot, doors: list[Door]) -> AsyncIterator[None]:
    """What only the leader does. It stops in reverse, so chat outlasts the draining worker."""
    desk = CommandDesk(bot)
    duties = [*(door.run(desk) for door in doors), _work(bot), keep_checking(bot)]
    if url := bot.settings.heartbeat_url:
        duties.append(keep_beating(bot.http, url.get_secret_value(), bot.is_ready))
    async with AsyncExitStack() as stack:
        bot.leading.set()
        stack.callback(bot.leading.clear)
        for duty in duties:
            await stack.enter_async_context(in_background(duty))
        yield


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
    await Worker(bot.store, bot.clock, handlers(bot)).run([Task(kind=kind) for kind in AT_START])


async def _tidy(bot: Bot, _: str) -> datetime:
    await tasks.forget_seen(bot.store, bot.clock() - timedelta(days=2))
    return bot.clock() + timedelta(hours=1)


async def _snapshot(bot: Bot, _: str) -> datetime | None:
    """An external server's operator makes their own. Restarts do not push older ones out."""
    if not bot.store.server:
        return None
    folder, now = bot.store.server.folder / "snapshots", bot.clock()
    kept = backups.snapshots(folder / bot.store.name)
    if kept and now.timestamp() - kept[-1].stat().st_mtime < SNAPSHOT_EVERY.total_seconds() - 60:
        return now + SNAPSHOT_EVERY / 4
    if await backups.holds_data(bot.store):
        await backups.snapshot(bot.store, folder, now)
    return now + SNAPSHOT_EVERY / 4
