"""`doctor`'s checks, in the order in which things are set up. One fault never hides another."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

from bot.app.bootstrap import open_bot, without_fixes
from bot.app.context import Bot
from bot.catalogue.current import edited_files, with_fetched
from bot.catalogue.rotas import refresh_rota
from bot.catalogue.sources import find_accounts
from bot.settings import Settings
from bot.setup.api_keys import check_issues, check_models
from bot.setup.catalogue import (
    SOURCE_TIMEOUT,
    check_environments,
    check_gaps,
    check_graph,
    check_on_call,
    check_sources,
)
from bot.setup.chats import check_chats
from bot.setup.evidence import (
    check_clusters,
    check_logs,
    check_metrics,
    check_traces,
)
from bot.setup.findings import DoctorFinding, fault
from bot.setup.fixes import check_approvers, check_executors
from bot.setup.listener import check_listener, check_webhooks
from bot.setup.scratch import scratch_bot
from bot.setup.store import check_store, check_tasks
from graph.queries.imports import feeds, stored_claims
from graph.queries.leadership import has_leader
from graph.records.base import BadInput
from graph.records.catalogue import Catalogue
from graph.records.facts import Facts
from graph.store.errors import StoreDown


async def run_checks(
    settings: Settings, environ: Mapping[str, str], *, test_card: bool = False, workspace: str = ""
) -> AsyncIterator[DoctorFinding]:
    """Run every check. `workspace` is the Slack workspace that this tenant is tied to."""
    catalogue = Catalogue()
    off = without_fixes(settings)
    try:
        # Executors are built one by one below, so that each can fail alone.
        async with open_bot(off, environ) as real:
            fetched: dict[str, Sequence[Facts]] = {}
            for check in (check_store(real), check_tasks(real), check_sources(real, fetched)):
                async for finding in check:
                    yield finding
            async with _up_to_date(real, fetched, workspace) as bot:
                for check in (
                    check_graph(bot),
                    check_on_call(bot),
                    check_metrics(bot),
                    check_executors(bot, (off if settings.shadow else settings).actions),
                    check_logs(bot),
                    check_traces(bot),
                    check_clusters(bot),
                    check_models(bot),
                    check_issues(bot, settings.memory.github),
                    check_gaps(bot, real),
                    check_environments(real),
                    check_approvers(bot),
                ):
                    async for finding in check:
                        yield finding
                catalogue = await bot.catalogue()
    except StoreDown as down:
        fix = "Start it, or correct FIRSTCAUSE_GRAPH_URL."
        fix = fix if settings.graph_url else "Check that folder's disk space and its server.log."
        yield fault("store", str(down), f"{fix} The checks that need it were left out.")
    except BadInput as error:
        yield fault("settings", str(error), "The checks that need the store wait for this.")
    yield await check_listener(settings)
    for finding in check_webhooks(settings):
        yield finding
    async for finding in check_chats(settings, environ, catalogue, test_card, workspace):
        yield finding


@asynccontextmanager
async def _up_to_date(
    bot: Bot, fetched: Mapping[str, Sequence[Facts]], workspace: str
) -> AsyncIterator[Bot]:
    """Yield a bot whose graph is as `serve` would have it: on a copy, if the store is behind."""
    catalogue, fared = await bot.catalogue(), await feeds(bot.store)
    saved = await asyncio.to_thread(edited_files, catalogue.sources, fared)
    edited = any(source.feed for source, _ in saved)
    unread = fetched.keys() - {source.feed for source in catalogue.sources}
    slack = bot.environ.get("SLACK_BOT_TOKEN", "").strip()
    by_email = slack and any(
        person.email and "slack" not in catalogue.accounts_of(person.id)
        for person in catalogue.people.values()
    )
    to_fetch = by_email or any(team.rotas for team in catalogue.teams.values())
    if not (edited or unread or (to_fetch and not await has_leader(bot.store))):
        yield bot
        return
    claims = with_fetched(await stored_claims(bot.store), fetched)
    async with scratch_bot(bot.settings, bot.environ, claims, bot.clock) as copy:
        await refresh_rota(copy, copy.rotas)
        if slack:
            from bot.adapters.slack.checks import SlackChecks

            url, channel = bot.environ.get("SLACK_API_URL") or None, bot.settings.slack.channel
            with suppress(TimeoutError):  # With very many people, those last found still count.
                async with asyncio.timeout(SOURCE_TIMEOUT.total_seconds()):
                    await find_accounts(
                        copy, [SlackChecks(slack, "", url, channel, workspace).chat]
                    )
        yield copy
