"""The tools over HTTP, and the way in to MCP."""

import asyncio
from typing import Any

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from bot.context import Bot
from bot.doors.http.guards import read_body, require_token
from bot.settings import Settings
from bot.tools.arguments import UnknownService
from bot.tools.registry import TOOLS, TooSlow, call_tool, tool_named
from bot.work.quotas import TOOL_CALLS
from graph.records.base import BadInput
from integrations.files import decode, parse_json


def tool_routes(bot: Bot) -> APIRouter:
    routes = APIRouter(prefix="/api/tools")

    async def answer(name: str, arguments: dict[str, Any]) -> Response:
        bot.tally.take(TOOL_CALLS, "http")
        try:
            result = await call_tool(bot, name, arguments)
        except UnknownService as error:
            return JSONResponse({"detail": str(error), "near": error.near}, 404)
        except TooSlow as error:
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


def _writes(name: str) -> bool:
    try:
        return tool_named(name).writes
    except BadInput as error:
        raise HTTPException(404, str(error)) from None


class McpRoute:
    """Passes `/mcp` on to the MCP door, once that is open. It always needs the token."""

    def __init__(self, settings: Settings) -> None:
        self.door: ASGIApp | None = None
        self._settings = settings
        self._check = require_token(settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._settings.api_token:
            raise HTTPException(403, "/mcp is served only with FIRSTCAUSE_API_TOKEN set.")
        await self._check(Request(scope))
        if not self.door:
            raise HTTPException(503, "/mcp is not running.", {"Retry-After": "1"})
        await self.door(scope, receive, send)
