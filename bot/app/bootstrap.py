"""Builds the bot from its settings."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager

import httpx

from bot.app.context import Bot
from bot.app.quotas import QuotaCounter
from bot.app.workflow import FOLLOW_UPS
from bot.chat.platform import Chat
from bot.settings import Settings
from graph.queries.catalogue import CatalogueCache
from graph.records.time import Clock, system_clock
from graph.store.connection import Store, open_store
from graph.store.damage import refuse_unrestored
from integrations.embeddings import Embedder, installed_embedder
from integrations.executors.interface import Executor
from integrations.http import shared_client
from integrations.kubernetes.client import ClusterOptions
from integrations.kubernetes.proxy import proxy_mounts
from integrations.kubernetes.reader import ClusterReader
from integrations.pagerduty import PagerDuty
from integrations.prometheus import Prometheus
from integrations.rotas.reader import RotaReader
from integrations.telemetry.interface import Telemetry
from integrations.telemetry.scraper import Scraper
from integrations.traces.store import TraceClient, TraceEndpoint, TraceStore
from playbooks.checks import Checker, Prober
from playbooks.context import FixContext


@asynccontextmanager
async def store_for(settings: Settings) -> AsyncIterator[Store]:
    url = settings.graph_url.get_secret_value() if settings.graph_url else None
    if not url:
        refuse_unrestored(settings.data, settings.tenant)
    async with open_store(settings.data, url, settings.tenant, FOLLOW_UPS) as store:
        yield store


@asynccontextmanager
async def open_bot(
    settings: Settings,
    environ: Mapping[str, str],
    *,
    chats: Sequence[Chat] = (),
    clock: Clock = system_clock,
) -> AsyncIterator[Bot]:
    """Build the bot from its settings. Raises BadInput if they cannot work, and StoreDown."""
    if shadow := settings.shadow:
        settings = _in_shadow(settings)
    policy = settings.actions
    mounts = proxy_mounts(settings.service_proxy, settings.folder, environ, clock)
    async with shared_client(mounts) as http:
        names = policy.executors if policy.enabled else ()
        executors = {name: executor_named(name, settings, http, environ, clock) for name in names}
        server = settings.telemetry.prometheus
        prometheus = Prometheus(server, http, environ, "telemetry.prometheus") if server else None
        clusters = _clusters(settings, environ, clock)
        logs = settings.logs.open(
            http,
            environ,
            clock,
            settings.folder,
            settings.environments,
            [one.options() for one in settings.sources.values() if one.type == "kubernetes"],
        )
        traces = _trace_store(settings, http, environ)
        scraper = Scraper(http, clock, interval=settings.health.interval)
        async with store_for(settings) as store:
            catalogue = CatalogueCache(store)
            telemetry: list[Telemetry] = [scraper]
            if server and prometheus:
                from integrations.telemetry.prometheus import PrometheusTelemetry  # It loads numpy.

                # It goes first: its history is longer, and outlasts a restart.
                plan, watched = server.plan, settings.environments
                telemetry.insert(0, PrometheusTelemetry(prometheus, plan, catalogue, watched))
            prober = Prober(http, environ, settings.folder, prometheus)
            pagerduty = PagerDuty(settings.rotas.pagerduty, http, environ)
            fixes = FixContext(
                store=store,
                clock=clock,
                catalogue=catalogue,
                policy=policy,
                playbooks=policy.load_playbooks(settings.folder),
                executors=executors,
                telemetry=telemetry,
                checker=Checker(settings.checks, prober, store, settings.tenant, clock, catalogue),
                limits=settings.health,
                sample_interval=settings.health.interval,
                patience=settings.telemetry.patience,
                platforms=frozenset(chat.platform for chat in chats) or _platforms(environ),
            )
            yield Bot(
                settings=settings,
                environ=environ,
                store=store,
                clock=clock,
                catalogue=catalogue,
                http=http,
                scraper=scraper,
                telemetry=telemetry,
                logs=logs,
                traces=traces,
                clusters=clusters,
                fixes=fixes,
                rotas=RotaReader(http, environ, pagerduty),
                pagerduty=None if shadow else pagerduty,
                quotas=QuotaCounter(clock),
                embedder=_embedder(settings),
                chats={chat.platform: chat for chat in chats},
            )


def executor_named(
    name: str, settings: Settings, http: httpx.AsyncClient, environ: Mapping[str, str], clock: Clock
) -> Executor:
    """Build one of the settings' executors. Raises BadInput."""
    from integrations.executors.registry import build_executor  # It loads every executor.

    route = settings.actions.executors[name]
    return build_executor(
        route.type,
        route.model_extra or {},
        where=f"actions.executors.{name}",
        http=http,
        clock=clock,
        environ=environ,
        folder=settings.folder,
    )


def without_fixes(settings: Settings) -> Settings:
    """Return the settings with fixes off, so that no executor, or secret of one, is needed."""
    actions = settings.actions.model_copy(update={"enabled": False})
    return settings.model_copy(update={"actions": actions})


def _trace_store(
    settings: Settings, http: httpx.AsyncClient, environ: Mapping[str, str]
) -> TraceStore | None:
    """Return the store under `traces`, or else the Jaeger from which dependencies are read."""
    traces = settings.traces
    endpoints = {"traces.tempo": traces.tempo, "traces.jaeger": traces.jaeger}
    for name, source in settings.sources.items():
        if source.type == "jaeger":
            given = source.options().model_dump(include={"url", "token_env"})
            # A source whose token is missing fails alone, and does not stop the bot.
            if not given["token_env"] or environ.get(given["token_env"], "").strip():
                endpoints[f"sources.{name}"] = TraceEndpoint(**given)
    for where, endpoint in endpoints.items():
        if endpoint and traces.enabled:
            from integrations.traces.jaeger import Jaeger
            from integrations.traces.tempo import Tempo  # It loads the importers.

            client = TraceClient(endpoint, http, environ, where)
            return Tempo(client) if traces.tempo else Jaeger(client)
    return None


def _clusters(settings: Settings, environ: Mapping[str, str], clock: Clock) -> list[ClusterReader]:
    return [
        ClusterReader(
            name,
            options.relative_to(settings.folder),
            getattr(options, "namespaces", ()),
            environ,
            clock,
        )
        for name, source in settings.sources.items()
        if settings.cluster_objects and source.type == "kubernetes"
        if isinstance(options := source.options(), ClusterOptions)
    ]


def _in_shadow(settings: Settings) -> Settings:
    """Turn off fixes, GitHub issues, and any digest outside the main channel."""
    memory = settings.memory.model_copy(update={"github": None})
    digest = settings.digest.model_copy(update={"channel": None, "teams": ()})
    return without_fixes(settings).model_copy(update={"memory": memory, "digest": digest})


def _embedder(settings: Settings) -> Embedder | None:
    wanted, named = settings.memory.embeddings, settings.memory.model_folder
    folder = settings.folder / named.expanduser() if named else None
    return installed_embedder(settings.data / "models", folder) if wanted else None


def _platforms(environ: Mapping[str, str]) -> frozenset[str]:
    tokens = {"slack": "SLACK_BOT_TOKEN", "discord": "DISCORD_TOKEN"}
    return frozenset([name for name, token in tokens.items() if environ.get(token)] or tokens)
