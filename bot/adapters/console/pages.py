"""Serving the console's files. They hold no data, so they need no token."""

from pathlib import Path

from fastapi import FastAPI, HTTPException
from fastapi.responses import FileResponse, PlainTextResponse

from bot.adapters.console.export import blank_replay

_STATIC = Path(__file__).parent / "static"
_TYPES = {
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def with_console(api: FastAPI) -> FastAPI:
    files = {
        path.relative_to(_STATIC).as_posix(): path
        for path in _STATIC.rglob("*")
        if path.suffix in _TYPES
    }

    @api.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def index() -> FileResponse:
        return FileResponse(_STATIC / "index.html", headers=_HEADERS)

    @api.get("/console/replay.txt", include_in_schema=False)
    def replay() -> PlainTextResponse:
        return PlainTextResponse(blank_replay(), headers=_HEADERS)

    @api.get("/console/{name:path}", include_in_schema=False)
    async def file(name: str) -> FileResponse:
        if not (path := files.get(name)):
            raise HTTPException(404, "There is no such file.")
        return FileResponse(path, headers=_HEADERS, media_type=_TYPES[path.suffix])

    return api
