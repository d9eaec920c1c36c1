"""Checks of the store, and of the tasks that are queued in it."""

from collections.abc import AsyncIterator, Iterator

from bot.app.context import Bot
from bot.setup.findings import DoctorFinding, fault, ok, warning
from graph.queries import tasks
from graph.store.connection import ServerInfo

OLDEST_ENGINE = (4, 22, 0)
MOST_TASKS = 10


async def check_store(bot: Bot) -> AsyncIterator[DoctorFinding]:
    """Check that the store answers and is safely set up. Raises StoreDown."""
    await bot.store.check()
    yield ok("store", f"The store at {bot.store.place} answers.")
    if not bot.store.server:
        for finding in engine_risks(await bot.store.engine()):
            yield finding


def engine_risks(engine: ServerInfo | None) -> Iterator[DoctorFinding]:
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


async def check_tasks(bot: Bot) -> AsyncIterator[DoctorFinding]:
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
