"""One port for several tenants. Each has an API of its own, which checks its own tokens."""

import hmac
from collections.abc import Mapping
from urllib.parse import quote

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from bot.context import Bot
from bot.doors.http.guards import presented, tokens_of


def build_tenants_api(bots: Mapping[str, Bot], apis: Mapping[str, ASGIApp]) -> FastAPI:
    """A request goes to the tenant in its path, `/t/NAME/…`, or else the one with its token."""
    api = FastAPI(openapi_url=None)

    @api.get("/healthz")
    async def healthz() -> dict[str, str]:
        return {"status": "ok"}

    @api.get("/readyz")
    async def readyz() -> Response:
        """It names no tenant, since it needs no token."""
        ready = all([await bot.is_ready() for bot in bots.values()])
        return JSONResponse({"status": "ok" if ready else "down"}, 200 if ready else 503)

    @api.get("/t/{name}")
    async def with_slash(name: str) -> Response:
        """The console's paths are relative."""
        return RedirectResponse(f"./{quote(name)}/")

    async def by_token(scope: Scope, receive: Receive, send: Send) -> None:
        given = presented(Request(scope))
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
