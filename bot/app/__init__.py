"""The running bot: its doors, its worker and its health checks, started and stopped together."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from fastapi import FastAPI

from bot.app.chats import Door, chat_doors
from bot.app.tasks import handlers, work_through_tasks
from bot.commands.desk import CommandDesk
from bot.context import Bot, open_bot
from bot.doors.console.pages import with_console
from bot.doors.http.guards import tokens_of
from bot.doors.http.routes import build_api
from bot.doors.http.server import bind, serving
from bot.doors.http.tenants import build_tenants_api
from bot.doors.http.tools import McpRoute
from bot.settings import Settings, load_tenants
from bot.settings.tenants import CHAT_TOKENS
from bot.sources.watching import keep_checking
from bot.work.heartbeat import keep_beating
from bot.work.leading import lead_when_free
from graph.records.base import BadInput
from graph.records.time import Clock, system_clock

__all__ = ["App", "Door", "chat_doors", "handlers", "in_background", "running", "running_tenants"]


@dataclass(frozen=True)
class App:
    bot: Bot
    url: str


@asynccontextmanager
async def running(
    settings: Settings, environ: Mapping[str, str], doors: list[Door], clock: Clock = system_clock
) -> AsyncIterator[App]:
    """Raises BadInput or StoreDown if it cannot start. An external store may come up later."""
    with bind(settings) as listener:
        async with (
            _working(settings, environ, doors, clock) as (bot, api),
            serving(api, listener) as url,
        ):
            yield App(bot, url)


@asynccontextmanager
async def running_tenants(root: Settings, environ: Mapping[str, str]) -> AsyncIterator[list[App]]:
    """A bot for each tenant, with its own graph, chat and tokens, behind one port."""
    tenants = load_tenants(root, environ)
    _check_tokens(root, tenants)
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(bind(next(iter(tenants.values()))[0]))
        bots: dict[str, Bot] = {}
        apis: dict[str, FastAPI] = {}
        for name, (settings, own) in tenants.items():
            working = _working(settings, own, chat_doors(settings, own))
            bots[name], apis[name] = await stack.enter_async_context(working)
        url = await stack.enter_async_context(serving(build_tenants_api(bots, apis), listener))
        yield [App(bot, f"{url}/t/{name}") for name, bot in bots.items()]


def _check_tokens(
    root: Settings, tenants: Mapping[str, tuple[Settings, Mapping[str, str]]]
) -> None:
    """A token chooses the tenant, so each needs its own. Raises BadInput."""
    seen: dict[bytes, str] = {}
    for name, (settings, own) in tenants.items():
        if not settings.api_token:
            raise BadInput(f"tenants.{name}: set {root.tenants[name].prefix}FIRSTCAUSE_API_TOKEN")
        chat = [own.get(key, "").strip() for key in CHAT_TOKENS]
        others = [secret.encode() for secret in (*chat, *settings.webhooks.secrets.values())]
        for token in filter(None, [*tokens_of(settings), *others]):
            if seen.setdefault(token, name) != name:
                raise BadInput(f"tenants.{name}: it shares a token with {seen[token]}")


@asynccontextmanager
async def _working(
    settings: Settings, environ: Mapping[str, str], doors: list[Door], clock: Clock = system_clock
) -> AsyncIterator[tuple[Bot, FastAPI]]:
    async with AsyncExitStack() as stack:
        chats = [door.chat for door in doors]
        bot = await stack.enter_async_context(open_bot(settings, environ, chats=chats, clock=clock))
        if bot.store.server:
            await bot.store.check()
        mcp = McpRoute(settings)
        if settings.api_token:
            await stack.enter_async_context(in_background(_offer_mcp(bot, mcp)))
        leading = lead_when_free(bot.store, partial(_duties, bot, doors))
        await stack.enter_async_context(in_background(leading))
        yield bot, with_console(build_api(bot, mcp))


async def _offer_mcp(bot: Bot, route: McpRoute) -> None:
    """In a task of its own: the SDK's scopes must end in the task in which they began."""
    from bot.doors.mcp.server import serving_http

    async with serving_http(bot) as door:
        route.door = door
        try:
            await asyncio.Event().wait()
        finally:
            route.door = None


@asynccontextmanager
async def _duties(bot: Bot, doors: list[Door]) -> AsyncIterator[None]:
    """What only the leader does. It stops in reverse, so chat outlasts the draining worker."""
    desk = CommandDesk(bot)
    duties = [*(door.run(desk) for door in doors), work_through_tasks(bot), keep_checking(bot)]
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
