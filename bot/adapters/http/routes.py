"""Every HTTP route: webhooks, incidents, tools, views, health. None can approve anything."""

import asyncio
import hmac
from collections.abc import Awaitable, Callable, Mapping
from datetime import timedelta
from functools import partial
from typing import Annotated, Any, Literal
from urllib.parse import quote
from zoneinfo import ZoneInfo

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import JSONResponse, RedirectResponse, Response
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    ProcessCollector,
    generate_latest,
)
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from bot.adapters.http.guards import (
    SESSION_COOKIE,
    SESSION_LIFETIME,
    AccessGuard,
    has_session,
    new_session,
    presented_token,
    read_body,
    rights_of,
    tokens_of,
)
from bot.app.context import Bot
from bot.app.quotas import TOOL_CALLS, VIEWS, QuotaExceeded
from bot.catalogue.gaps import find_gaps
from bot.incidents.changes import receive_changes
from bot.incidents.intake import Receipt, receive_alerts
from bot.incidents.pseudonyms import with_pseudonyms
from bot.reports.digest import digest_up_to_now
from bot.settings import Settings
from bot.tools.registry import TOOLS, ToolTimeout, call_tool, tool_named
from bot.tools.tool import UnknownService
from bot.views.catalogue import (
    Listed,
    Map,
    OnCallView,
    ResultPage,
    SourceView,
    find_services,
    on_call_page,
    page_of,
    service_map,
    source_views,
    with_health,
)
from bot.views.incident import IncidentView, full_incident_view
from bot.views.memory import PastIncident, calendar_digest, find_incidents
from bot.views.redaction import without_secrets
from bot.views.story import Story, story_of
from graph.queries import incidents, tasks
from graph.records.base import BadInput
from graph.records.digest import Digest, Gap
from graph.records.incidents import IncidentState
from graph.store.errors import StoreDown
from graph.text import secrets_in
from integrations.parsing import decode, parse_json
from integrations.webhooks import Delivery, Hook

PageLimit = Annotated[int, Query(ge=1, le=1000)]
PageOffset = Annotated[int, Query(ge=0, le=10**9)]
SearchText = Annotated[str, Query(max_length=300)]


class BotMetrics:
    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.received = Counter(
            "firstcause_received",
            "Alerts and changes received",
            ["kind", "fate"],
            registry=registry,
        )
        self._up = Gauge("firstcause_up", "The store, and each chat", ["part"], registry=registry)
        self._leading = Gauge("firstcause_leading", "This replica leads", registry=registry)
        self._counts = Gauge(
            "firstcause_backlog", "What the graph holds that awaits work", ["of"], registry=registry
        )

    async def page(self) -> bytes:
        bot = self._bot
        for part, state in (await bot.readiness()).items():
            self._up.labels(part).set(state != "down")
        self._leading.set(bot.leading.is_set())
        try:
            backlog = await tasks.backlog(bot.store, bot.clock())
        except StoreDown:
            backlog = {}
        self._counts.clear()
        for name, number in backlog.items():
            self._counts.labels(name).set(number)
        return generate_latest(self._registry)


class McpRoute:
    """Passes `/mcp` on to the MCP server for the caller's token, once that is running."""

    def __init__(self, settings: Settings) -> None:
        self.apps: dict[bool, ASGIApp] = {}
        """By whether the caller may propose."""
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._settings.reading_needs_token:
            raise HTTPException(
                403, "/mcp is served only with FIRSTCAUSE_READ_TOKEN or FIRSTCAUSE_API_TOKEN set."
            )
        if not (app := self.apps.get("everything" in rights_of(self._settings, Request(scope)))):
            raise HTTPException(503, "/mcp is not running.", {"Retry-After": "1"})
        await app(scope, receive, send)


def build_api(bot: Bot, mcp: McpRoute) -> FastAPI:
    api = FastAPI(title="Firstcause", docs_url=None, redoc_url=None)
    api.add_middleware(AccessGuard, settings=bot.settings, clock=bot.clock)
    counters = BotMetrics(bot)

    @api.exception_handler(BadInput)
    async def bad_input(_: Request, error: BadInput) -> Response:
        return JSONResponse({"detail": str(error)}, 400)

    @api.exception_handler(QuotaExceeded)
    async def too_often(_: Request, error: QuotaExceeded) -> Response:
        return JSONResponse({"detail": str(error)}, 429, {"Retry-After": str(error.seconds)})

    @api.exception_handler(StoreDown)
    async def store_down(_: Request, error: StoreDown) -> Response:
        return JSONResponse({"detail": str(error)}, 503, {"Retry-After": "5"})

    async def hook(
        request: Request, kind: Hook, take: Callable[[Delivery], Awaitable[Receipt]]
    ) -> Receipt:
        receipt = await take(Delivery(await read_body(request), dict(request.headers), bot.clock()))
        counters.received.labels(kind, "accepted").inc(receipt.accepted)
        counters.received.labels(kind, "set_aside").inc(receipt.set_aside)
        return receipt

    async def take_changes(delivery: Delivery) -> Receipt:
        delivery = await asyncio.to_thread(with_pseudonyms, bot.settings, bot.environ, delivery)
        return await receive_changes(bot, delivery)

    async def view(state: IncidentState) -> IncidentView:
        return await full_incident_view(bot.store, await bot.catalogue(), state, bot.environ)

    @api.post("/hooks/alerts")
    async def alerts_hook(request: Request) -> Receipt:
        """Take any supported alert body. The answer is 2xx only once it is durable."""
        return await hook(request, "alerts", partial(receive_alerts, bot, secrets_in(bot.environ)))

    @api.post("/hooks/changes")
    async def changes_hook(request: Request) -> Receipt:
        """Take a deploy, a flag change or a config change."""
        return await hook(request, "changes", take_changes)

    @api.get("/api/incidents")
    async def list_incidents(
        status: Literal["open", "resolved", "merged"] | None = None,
        limit: PageLimit = 100,
        offset: PageOffset = 0,
    ) -> list[IncidentView]:
        """List incidents, newest first. Merged ones are listed only on request."""
        statuses = [status] if status else ["open", "resolved"]
        found = await incidents.load_states(bot.store, statuses, limit=limit, offset=offset)
        return [await view(state) for state in found]

    @api.get("/api/incidents/{incident}")
    async def get_incident(incident: str) -> IncidentView:
        if not (state := await incidents.load_state(bot.store, incident.upper())):
            raise HTTPException(404, "There is no such incident.")
        return await view(state)

    @api.get("/metrics")
    async def metrics() -> Response:
        return Response(await counters.page(), media_type=CONTENT_TYPE_LATEST)

    @api.get("/healthz")
    async def healthz() -> dict[str, str]:
        """Say that the process is alive."""
        return {"status": "ok"}

    @api.get("/readyz")
    async def readyz() -> Response:
        """Say whether the store can be written to, and each chat platform is connected."""
        checks = await bot.readiness()
        ready = "down" not in checks.values()
        return JSONResponse({"status": "ok" if ready else "down", **checks}, 200 if ready else 503)

    api.include_router(tool_routes(bot))
    api.include_router(view_routes(bot))
    api.include_router(session_routes(bot))
    api.router.routes.append(Route("/mcp", mcp))
    return api


def build_tenants_api(bots: Mapping[str, Bot], apis: Mapping[str, ASGIApp]) -> FastAPI:
    """Route each request to the tenant in its path, `/t/NAME/…`, or the one with its token."""
    api = FastAPI(openapi_url=None)

    @api.get("/healthz")
    async def healthz() -> dict[str, str]:
        return {"status": "ok"}

    @api.get("/readyz")
    async def readyz() -> Response:
        """Say whether all tenants are ready. It names none, since it needs no token."""
        ready = all([await bot.is_ready() for bot in bots.values()])
        return JSONResponse({"status": "ok" if ready else "down"}, 200 if ready else 503)

    @api.get("/t/{name}")
    async def with_slash(name: str) -> Response:
        """Redirect to the path with a slash, since the console's paths are relative."""
        return RedirectResponse(f"./{quote(name)}/")

    async def by_token(scope: Scope, receive: Receive, send: Send) -> None:
        given = presented_token(Request(scope))
        for name, bot in bots.items():
            if any(hmac.compare_digest(given, token) for token in tokens_of(bot.settings)):
                return await apis[name](scope, receive, send)
        detail = "Send a tenant's token, or put /t/TENANT before the path."
        refusal = JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        return await refusal(scope, receive, send)

    for name, own in apis.items():
        api.mount(f"/t/{name}", own)
    api.mount("", by_token)
    return api


def tool_routes(bot: Bot) -> APIRouter:
    routes = APIRouter(prefix="/api/tools")

    async def answer(name: str, arguments: dict[str, Any]) -> Response:
        bot.quotas.take(TOOL_CALLS, "http")
        try:
            result = await call_tool(bot, name, arguments)
        except UnknownService as error:
            return JSONResponse({"detail": str(error), "near": error.near}, 404)
        except ToolTimeout as error:
            raise HTTPException(504, str(error)) from None
        return Response(result.model_dump_json(), media_type="application/json")

    @routes.get("")
    async def list_tools() -> list[dict[str, Any]]:
        return [tool.declaration for tool in TOOLS.values()]

    @routes.get("/{name}")
    async def read(name: str, request: Request) -> Response:
        """Call a read-only tool, with its arguments in the query string."""
        if _writes(name):
            raise HTTPException(405, f"{name} writes, so it needs POST.", {"Allow": "POST"})
        return await answer(name, dict(request.query_params))

    @routes.post("/{name}")
    async def call(name: str, request: Request) -> Response:
        """Call a tool, with its arguments as a JSON object."""
        _writes(name)
        text = decode(await read_body(request) or b"{}", "the body")
        arguments = await asyncio.to_thread(parse_json, text, "the body")
        if not isinstance(arguments, dict):
            raise BadInput('The body must be a JSON object, like {"service": "checkout"}.')
        return await answer(name, {**request.query_params, **arguments})

    return routes


def view_routes(bot: Bot) -> APIRouter:
    async def count() -> None:
        bot.quotas.take(VIEWS, "http")

    routes = APIRouter(prefix="/api", dependencies=[Depends(count)])

    @routes.get("/map")
    async def get_map(service: SearchText = "", team: SearchText = "") -> Map:
        """Map every service of a small graph or of a team, or a large graph's neighbourhood."""
        return without_secrets(await service_map(bot, service, team), bot.environ)

    @routes.get("/services")
    async def list_services(
        q: SearchText = "", team: SearchText = "", limit: PageLimit = 100, offset: PageOffset = 0
    ) -> ResultPage[Listed]:
        """List the services whose name or alias holds `q`, by name."""
        return await find_services(bot, q, team, limit, offset)

    @routes.get("/teams")
    async def list_teams(limit: PageLimit = 100, offset: PageOffset = 0) -> ResultPage[str]:
        return page_of(sorted((await bot.catalogue()).teams), limit, offset)

    @routes.get("/incidents/{incident}/story")
    async def get_story(incident: str, whole: bool = False) -> Story:
        """Tell an incident's rankings, fixes and timeline. An open one has today's health."""
        if not (state := await incidents.load_state(bot.store, incident.upper())):
            raise HTTPException(404, "There is no such incident.")
        story = await story_of(bot, state, whole=whole)
        if state.is_open:
            cited = state.investigation.diagnosis.observations if state.investigation else ()
            story = story.model_copy(update={"map": await with_health(bot, story.map, cited)})
        return without_secrets(story, bot.environ)

    @routes.get("/memory")
    async def search_memory(
        q: SearchText = "", limit: Annotated[int, Query(ge=1, le=100)] = 20, offset: PageOffset = 0
    ) -> ResultPage[PastIncident]:
        """Find incidents by id, title, cause or lesson, or list the resolved ones."""
        return without_secrets(await find_incidents(bot, q, limit, offset), bot.environ)

    @routes.get("/digest")
    async def get_digest(
        days: Annotated[int, Query(ge=1, le=366)] = 7, zone: ZoneInfo | None = None
    ) -> Digest:
        """Return the last period's digest, with repeat causes and eight periods' times.

        A period ends now or, given a `zone` such as Europe/Paris, at the end of today there.
        """
        if zone:
            digest = await calendar_digest(bot, bot.fixes.platforms, days, zone)
        else:
            digest = await digest_up_to_now(bot, bot.fixes.platforms, timedelta(days), None)
        return without_secrets(digest, bot.environ)

    @routes.get("/sources")
    async def list_sources(
        limit: PageLimit = 100, offset: PageOffset = 0
    ) -> ResultPage[SourceView]:
        """List the sources, failing ones first."""
        return without_secrets(page_of(await source_views(bot), limit, offset), bot.environ)

    @routes.get("/on-call")
    async def list_duties(
        limit: Annotated[int, Query(ge=1, le=100)] = 25, offset: PageOffset = 0
    ) -> ResultPage[OnCallView]:
        """List who is on call now, by team, with handovers."""
        return await on_call_page(bot, limit, offset)

    @routes.get("/gaps")
    async def list_gaps(limit: PageLimit = 100, offset: PageOffset = 0) -> ResultPage[Gap]:
        """List what is missing from the graph, as `firstcause doctor` finds it."""
        gaps = await find_gaps(bot, bot.fixes.platforms)
        return without_secrets(page_of(gaps, limit, offset), bot.environ)

    return routes


def session_routes(bot: Bot) -> APIRouter:
    """Let a browser be asked for the token once.

    The cookie names no path, so it goes only to this tenant's `/api`, under any proxy's prefix.
    """
    routes = APIRouter(prefix="/api/session", include_in_schema=False)

    def with_cookie(request: Request, value: str, lifetime: timedelta) -> Response:
        response = Response(status_code=204)
        response.set_cookie(
            SESSION_COOKIE,
            value,
            max_age=int(lifetime.total_seconds()),
            path=None,
            # Behind a proxy that ends TLS, only the page's origin tells of it.
            secure=request.headers.get("origin", request.url.scheme).startswith("https"),
            httponly=True,
            samesite="strict",
        )
        return response

    @routes.get("")
    async def is_remembered(request: Request) -> bool:
        return has_session(bot.settings, request, bot.clock())

    @routes.post("")
    async def remember(request: Request) -> Response:
        value = new_session(bot.settings, request, bot.clock())
        return with_cookie(request, value, SESSION_LIFETIME) if value else Response(status_code=204)

    @routes.delete("")
    async def forget(request: Request) -> Response:
        return with_cookie(request, "", timedelta(0))

    return routes


def _writes(name: str) -> bool:
    try:
        return tool_named(name).writes
    except BadInput as error:
        raise HTTPException(404, str(error)) from None
