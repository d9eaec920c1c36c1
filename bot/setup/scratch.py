"""A bot on a store that is thrown away, for trying things without touching the user's."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from bot.app.bootstrap import open_bot, without_fixes
from bot.app.context import Bot
from bot.catalogue.imports import replace_sources
from bot.settings import Settings
from graph.queries.imports import trust
from graph.records.facts import Facts
from graph.records.time import Clock, system_clock


@asynccontextmanager
async def scratch_bot(
    settings: Settings, environ: Mapping[str, str], claims: Sequence[Facts], clock: Clock
) -> AsyncIterator[Bot]:
    """Open a bot with no chat and no fixes, whose store holds these claims and nothing else."""
    with TemporaryDirectory(prefix="firstcause-") as folder:
        memory = settings.memory.model_copy(update={"embeddings": False})
        apart = {"data": Path(folder), "graph_url": None, "memory": memory}
        scratch = without_fixes(settings).model_copy(update=apart)
        async with open_bot(scratch, environ, clock=clock) as bot:
            await bot.store.client.config_set("appendonly", "no")
            await trust(bot.store, settings.actions.trusted_sources, clock())
            await replace_sources(bot.store, claims, system_clock())
            yield bot
