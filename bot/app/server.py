"""The running bot: its adapters, worker and health checks, started and stopped together."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import httpx
import structlog
from fastapi import FastAPI

from bot.adapters.console.pages import with_console
from bot.adapters.http.guards import tokens_of
from bot.adapters.http.routes import McpRoute, build_api, build_tenants_api
from bot.adapters.http.server import bind, serve_http
from bot.app.bootstrap import open_bot
from bot.app.context import Bot
from bot.app.leader import lead_when_free
from bot.app.maintenance import refuse_if_lost
from bot.app.tenants import ChatAdapter, tenant_adapters
from bot.app.workflow import run_worker
from bot.commands.router import CommandRouter
from bot.incidents.health_alerts import run_health_checks
from bot.incidents.replay import serialised_topology
from bot.settings import Settings, load_tenants
from graph.records.base import BadInput
from graph.records.time import Clock, system_clock
from graph.store.errors import StoreDown
from integrations.http import RequestFailed
from integrations.prometheus import Prometheus

STORE_SECONDS = 20
LOSS_CHECK_SECONDS = 5
LOSS_POLL_SECONDS = 0.5
PROMETHEUS_SECONDS = 1


HEARTBEAT_SECONDS = 60
READY_POLL_SECONDS = 2

log = structlog.get_logger()


@dataclass(frozen=True)
class App:
    bot: Bot
    url: str


@asynccontextmanager
async def run_app(
    settings: Settings,
    environ: Mapping[str, str],
    adapters: list[ChatAdapter],
    clock: Clock = system_clock,
) -> AsyncIterator[App]:
    """Run one tenant's bot. An external store may come up later.

    Raises BadInput or StoreDown if it cannot start.
    """
    with bind(settings) as listener:
        async with (
            _open_tenant(settings, environ, adapters, clock) as (bot, api),
            in_background(_lead([(bot, adapters)])),
            serve_http(api, listener) as url,
        ):
            yield App(bot, url)


@asynccontextmanager
async def run_tenants(
    root: Settings, environ: Mapping[str, str], pace: float = 1.0
) -> AsyncIterator[list[App]]:
    """Run a bot for each tenant, with its own graph, chat and tokens, behind one port."""
    tenants = load_tenants(root, environ)
    _check_tokens(root, tenants)
    groups = tenant_adapters(root.tenants, tenants, pace)
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(bind(next(iter(tenants.values()))[0]))
        bots: dict[str, Bot] = {}
        apis: dict[str, FastAPI] = {}
        for group in groups:
            for name, adapters in group.items():
                working = _open_tenant(*tenants[name], adapters)
                bots[name], apis[name] = await stack.enter_async_context(working)
            members = [(bots[name], adapters) for name, adapters in group.items()]
            await stack.enter_async_context(in_background(_lead(members)))
        url = await stack.enter_async_context(serve_http(build_tenants_api(bots, apis), listener))
        yield [App(bots[name], f"{url}/t/{name}") for name in tenants]


def _check_tokens(
    root: Settings, tenants: Mapping[str, tuple[Settings, Mapping[str, str]]]
) -> None:
    """Raise BadInput unless each tenant has its own tokens, since a token chooses the tenant."""
    seen: dict[bytes, str] = {}
    for name, (settings, own) in tenants.items():
        if not settings.reading_needs_token:
            prefix = f"{root.tenants[name].prefix}FIRSTCAUSE"
            raise BadInput(f"tenants.{name}: set {prefix}_READ_TOKEN or {prefix}_API_TOKEN")
        chat = own.get("SLACK_BOT_TOKEN", "").strip()
        others = [secret.encode() for secret in (chat, *settings.webhooks.secrets.values())]
        for token in filter(None, [*tokens_of(settings), *others]):
            if seen.setdefault(token, name) != name:
                raise BadInput(f"tenants.{name}: it shares a token with {seen[token]}")


@asynccontextmanager
async def _open_tenant(
    settings: Settings,
    environ: Mapping[str, str],
    adapters: list[ChatAdapter],
    clock: Clock = system_clock,
) -> AsyncIterator[tuple[Bot, FastAPI]]:
    async with AsyncExitStack() as stack:
        chats = [adapter.chat for adapter in adapters]
        bot = await stack.enter_async_context(open_bot(settings, environ, chats=chats, clock=clock))
        if bot.store.server:
            await bot.store.check()
        with suppress(StoreDown, TimeoutError):  # An external store may come up later.
            await asyncio.wait_for(refuse_if_lost(bot), LOSS_CHECK_SECONDS)
        await warm_up(bot)
        mcp = McpRoute(settings)
        if settings.reading_needs_token:
            await stack.enter_async_context(in_background(_offer_mcp(bot, mcp)))
        yield bot, with_console(build_api(bot, mcp))


async def _offer_mcp(bot: Bot, route: McpRoute) -> None:
    """Serve `/mcp`, in a task of its own: the SDK's scopes must end in the task they began in."""
    from bot.adapters.mcp import mcp_http_app

    async with (
        mcp_http_app(bot, may_propose=True) as proposing,
        mcp_http_app(bot, may_propose=False) as reading,
    ):
        route.apps = {True: proposing, False: reading}
        try:
            await asyncio.Event().wait()
        finally:
            route.apps = {}


async def _lead(members: Sequence[tuple[Bot, list[ChatAdapter]]], held: int = 0) -> None:
    """Take turns to lead the tenants that share a chat app.

    They are led together, or the app's events would reach a standby. Every replica takes their
    leases in the same order, so no two each hold a part.
    """

    def then() -> AbstractAsyncContextManager[None]:
        more = held + 1 < len(members)
        return in_background(_lead(members, held + 1)) if more else _leader_duties(members)

    # The first lease is the one that standbys wait for, so only its holder can step aside.
    chats = [] if held else [adapter.chat for _, adapters in members for adapter in adapters]
    await _refuse_once_up(members[held][0])
    await lead_when_free(members[held][0].store, then, chats)


async def _refuse_once_up(bot: Bot) -> None:
    """Wait for an external store, and raise BadInput if it came up without its data."""
    said = ""
    while not bot.store.server:  # An embedded one was checked at the start.
        try:
            await refuse_if_lost(bot)
            return
        except StoreDown as down:
            if said != str(down):
                log.info(f"waiting for the store: {down}")
            said = str(down)
        await asyncio.sleep(LOSS_POLL_SECONDS)


@asynccontextmanager
async def _leader_duties(members: Sequence[tuple[Bot, list[ChatAdapter]]]) -> AsyncIterator[None]:
    """Run what only the leader does. It stops in reverse, so chat outlasts the workers."""
    duties: list[Coroutine[Any, Any, None]] = []
    for bot, adapters in members:
        router = CommandRouter(bot, bot.quotas)
        duties += [adapter.run(router) for adapter in adapters]
    async with AsyncExitStack() as stack:
        for bot, _ in members:
            duties += [run_worker(bot), run_health_checks(bot, bot.scraper)]
            if url := bot.settings.heartbeat_url:
                duties.append(send_heartbeats(bot.http, url.get_secret_value(), bot.is_ready))
            bot.leading.set()
            stack.callback(bot.leading.clear)
        for duty in duties:
            await stack.enter_async_context(in_background(duty))
        yield


@asynccontextmanager
async def in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run work beside the block, and fail with it: a bot with a dead part must not look alive."""
    failure: Exception | None = None
    try:
        async with asyncio.TaskGroup() as tasks_here:
            task = tasks_here.create_task(work)
            try:
                yield
            except Exception as error:  # Kept out of the group, which would wrap it.
                failure = error
            finally:
                task.cancel()
    except ExceptionGroup as group:
        [failure] = group.exceptions  # The work's own, so that its message can be shown.
    if failure:
        raise failure


async def warm_up(bot: Bot) -> None:
    """Load the catalogue and the HTTP client. A server that is away or slow is left for later."""
    with suppress(StoreDown, TimeoutError):
        async with asyncio.timeout(STORE_SECONDS):
            await serialised_topology(bot.store, await bot.catalogue())
    if server := bot.settings.telemetry.prometheus:
        # The client's first request loads TLS, which stops the event loop for a tenth of a second.
        client = Prometheus(server, bot.http, bot.environ, "telemetry.prometheus")
        with suppress(RequestFailed, TimeoutError):
            async with asyncio.timeout(PROMETHEUS_SECONDS):
                await client.instant("1", bot.clock())


async def send_heartbeats(
    http: httpx.AsyncClient, url: str, ready: Callable[[], Awaitable[bool]]
) -> None:
    """Fetch the address while the bot is ready, until cancelled. It is never logged."""
    while True:
        if not await ready():
            await asyncio.sleep(READY_POLL_SECONDS)
            continue
        try:
            (await http.get(url, timeout=10)).raise_for_status()
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            log.warning("the heartbeat was not delivered", reason=type(error).__name__)
        await asyncio.sleep(HEARTBEAT_SECONDS)
