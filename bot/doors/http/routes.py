"""The routes. None of them can approve anything."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.routing import Route

from bot.context import Bot
from bot.doors.http.guards import admit_webhook, require_token
from bot.doors.http.metrics import Metrics
from bot.doors.http.tools import McpRoute, tool_routes
from bot.doors.http.views import view_routes
from bot.incidents.listing import IncidentView
from bot.sources.intake import Receipt, take_alerts, take_changes
from bot.views.incidents import in_full
from bot.work.quotas import TooOften
from graph.queries import incidents
from graph.records.base import BadInput
from graph.store.errors import StoreDown
from integrations.signatures import Hook
from integrations.webhooks import Delivery


def build_api(bot: Bot, mcp: McpRoute) -> FastAPI:
    api = FastAPI(title="Firstcause", docs_url=None, redoc_url=None)
    guarded = APIRouter(dependencies=[Depends(require_token(bot.settings))])
    counters = Metrics(bot)

    @api.exception_handler(BadInput)
    async def bad_input(_: Request, error: BadInput) -> Response:
        return JSONResponse({"detail": str(error)}, 400)

    @api.exception_handler(TooOften)
    async def too_often(_: Request, error: TooOften) -> Response:
        return JSONResponse({"detail": str(error)}, 429, {"Retry-After": str(error.seconds)})

    @api.exception_handler(StoreDown)
    async def store_down(_: Request, error: StoreDown) -> Response:
        return JSONResponse({"detail": str(error)}, 503, {"Retry-After": "5"})

    async def hook(
        request: Request, kind: Hook, take: Callable[[Bot, Delivery], Awaitable[Receipt]]
    ) -> Receipt:
        receipt = await take(bot, await admit_webhook(bot.settings, request, kind, bot.clock()))
        counters.received.labels(kind, "accepted").inc(receipt.accepted)
        counters.received.labels(kind, "set_aside").inc(receipt.set_aside)
        return receipt

    @api.post("/hooks/alerts")
    async def alerts_hook(request: Request) -> Receipt:
        """Any supported alert body. The answer is 2xx only once it is durable."""
        return await hook(request, "alerts", take_alerts)

    @api.post("/hooks/changes")
    async def changes_hook(request: Request) -> Receipt:
        """A deploy, a flag change or a config change."""
        return await hook(request, "changes", take_changes)

    @guarded.get("/api/incidents")
    async def list_incidents(
        status: Literal["open", "resolved", "merged"] | None = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
    ) -> list[IncidentView]:
        """Newest first. Those merged into another are listed only on request."""
        statuses = [status] if status else ["open", "resolved"]
        found = await incidents.dossiers(bot.store, statuses, limit=limit, offset=offset)
        return [await in_full(bot, dossier) for dossier in found]

    @guarded.get("/api/incidents/{incident}")
    async def get_incident(incident: str) -> IncidentView:
        if not (dossier := await incidents.dossier(bot.store, incident.upper())):
            raise HTTPException(404, "There is no such incident.")
        return await in_full(bot, dossier)

    @guarded.get("/metrics")
    async def metrics() -> Response:
        return Response(await counters.page(), media_type=CONTENT_TYPE_LATEST)

    @api.get("/healthz")
    async def healthz() -> dict[str, str]:
        """The process is alive."""
        return {"status": "ok"}

    @api.get("/readyz")
    async def readyz() -> Response:
        """The store answers, and each configured chat platform is connected."""
        checks = await bot.readiness()
        ready = "down" not in checks.values()
        return JSONResponse({"status": "ok" if ready else "down", **checks}, 200 if ready else 503)

    guarded.include_router(tool_routes(bot))
    guarded.include_router(view_routes(bot))
    api.include_router(guarded)
    api.router.routes.append(Route("/mcp", mcp))
    return api
