"""Checking what the bot itself runs on: its store, its tasks, its address and its secrets."""

import errno
from collections.abc import AsyncIterator, Iterator

import httpx

from bot.context import Bot
from bot.doors.http.server import bind
from bot.settings import Settings
from bot.setup.findings import Finding, fault, ok, warning
from graph.queries import tasks
from graph.records.base import BadInput
from graph.records.text import listed
from graph.store.connection import Engine

OLDEST_ENGINE = (4, 22, 0)
MOST_TASKS = 10
SHORTEST_SECRET = 16


async def check_store(bot: Bot) -> AsyncIterator[Finding]:
    """Raises StoreDown."""
    await bot.store.check()
    yield ok("store", f"The store at {bot.store.place} answers.")
    if not bot.store.server:
        for finding in engine_risks(await bot.store.engine()):
            yield finding


def engine_risks(engine: Engine | None) -> Iterator[Finding]:
    if not engine or not engine.version:
        yield warning(
            "store",
            "The server does not say which version it is.",
            "Ask its host for FalkorDB 4.22 or later, with an append-only log.",
        )
    elif engine.version < OLDEST_ENGINE:
        yield warning(
            "store",
            f"FalkorDB {'.'.join(map(str, engine.version))} can write a log that crashes it at "
            "every start.",
            "Upgrade it to 4.22 or later.",
        )
    if engine and not engine.keeps_log:
        yield warning(
            "store",
            "The server keeps no log, so a crash loses alerts and approvals that were accepted.",
            "Start it with appendonly yes and appendfsync always, and load FalkorDB with "
            "EFFECTS_THRESHOLD 0.",
        )
    if engine and engine.evicts:
        yield warning(
            "store",
            "The server may drop the whole graph when its memory is full.",
            "Set its maxmemory-policy to noeviction.",
        )
    if engine and engine.most_rows is not None:
        yield warning(
            "store",
            f"The server cuts replies off at {engine.most_rows:,} rows, so a large graph is read "
            "only in part.",
            "Load FalkorDB without RESULTSET_SIZE. Its image sets that, unless you set "
            "FALKORDB_ARGS to EFFECTS_THRESHOLD 0.",
        )


async def check_tasks(bot: Bot) -> AsyncIterator[Finding]:
    failing = sorted((await tasks.failing(bot.store)).items())
    for key, error in failing[:MOST_TASKS]:
        yield fault(
            "tasks",
            f"The task {key.rstrip(':')} fails: {error}",
            "Look for `a task failed` in the bot's log. After 12 tries a task waits until "
            "something asks for it again.",
        )
    if rest := [key for key, _ in failing[MOST_TASKS:]]:
        yield fault("tasks", f"{len(rest):,} more fail.", "--json names them.", tuple(rest))
    if not failing:
        yield ok("tasks", "No task is failing.")


async def check_listener(settings: Settings) -> Finding:
    try:
        bind(settings).close()
    except BadInput as error:
        if getattr(error.__cause__, "errno", None) != errno.EADDRINUSE:
            return fault("http", str(error))
        return await _ask_the_bot(settings)
    return ok("http", f"{settings.listen} is free for `firstcause serve`, which is not running.")


async def _ask_the_bot(settings: Settings) -> Finding:
    try:
        async with httpx.AsyncClient(trust_env=False, timeout=5) as http:
            parts = (await http.get(f"{own_url(settings)}/readyz")).json()
    except (httpx.HTTPError, ValueError):
        parts = None
    if not isinstance(parts, dict) or "store" not in parts:
        return fault(
            "http",
            f"Another program is using {settings.listen}.",
            "Stop it, or set `listen` to another host:port.",
        )
    if down := [name for name, state in parts.items() if state == "down" and name != "status"]:
        text = f"The bot is running, but is not connected to: {', '.join(down)}."
        return fault("http", text, "Its log says why.")
    return ok("http", f"The bot is running and ready on {settings.listen}.")


def check_webhooks(settings: Settings) -> Iterator[Finding]:
    """Only a delivery shows whether a sender has the same secret, so that is not checked."""
    api, hooks = (
        token.get_secret_value().strip() if token else ""
        for token in (settings.api_token, settings.webhooks.token)
    )
    signed = settings.webhooks.secrets
    ways = ["with a token" if api or hooks else "from this machine"]
    ways += [f"signed by {sender}" for sender in signed]
    yield ok("webhooks", f"Alerts and changes are taken {listed(ways, 10, 'or')}.")
    if signed and not (api or hooks):
        yield warning(
            "webhooks",
            "With no token, unsigned local posts are taken too, and a proxy's can look local.",
            "Set FIRSTCAUSE_API_TOKEN.",
        )
    if api and api in (hooks, *signed.values()):
        text = "A webhook secret is also the API token, so that sender can read everything."
        yield warning("webhooks", text, "Give it one of its own.")
    named = {"api_token": api, "webhooks.token": hooks}
    named |= {f"webhooks.{sender}_secret": secret for sender, secret in signed.items()}
    if short := [name for name, secret in named.items() if 0 < len(secret) < SHORTEST_SECRET]:
        text = f"Short enough to guess: {listed(short, 10)}."
        yield warning("webhooks", text, "Make one with: openssl rand -hex 32")


def own_url(settings: Settings) -> str:
    """The bot's address from this machine."""
    host, port = settings.address
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"
