"""The page's routes on the stand-in's own port, and who may call them."""

import asyncio
from contextlib import suppress
from functools import partial
from pathlib import Path

import httpx
from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from bot.doors.http.guards import is_loopback
from demo.company import Company
from demo.scenarios.scenario import load_scenarios
from demo.slack.member import Member
from demo.slack.page import situation
from demo.slack.page.actions import ACTIONS, Visit
from demo.slack.page.conversations import conversations, open_form
from demo.slack.stage import SlackStage
from graph.queries import incidents
from graph.records.base import BadInput
from graph.store.errors import StoreDown

_STATIC = Path(__file__).with_name("static")
_HEALTH_EVERY_SECONDS = 0.7
_WATCHING = "The terminal is playing an incident. Look around: it is your turn when that ends."
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class Page:
    """Make it before entering the stage, and `open` it once the company runs."""

    def __init__(self, chat: SlackStage) -> None:
        self.watch_only = False
        """Set while a script plays the people, whom a visitor's click would throw off."""
        self._chat = chat
        self._scenarios = load_scenarios()
        self._company: Company | None = None
        self._console: str | None = None
        self._files = {path.name: path for path in _STATIC.iterdir()}
        router = chat.slack.app.router
        router.add_get("/", partial(_guarded, self._file))
        router.add_get("/page/state", partial(_guarded, self._state))
        router.add_post("/page/act", partial(_guarded, self._act))
        router.add_get("/page/pictures/{id}", partial(_guarded, self._picture))
        router.add_get("/page/{name}", partial(_guarded, self._file))

    @property
    def url(self) -> str:
        return f"{self._chat.slack.url}/"

    async def open(self, company: Company) -> None:
        console = f"{company.app.url}/"
        self._console = None
        with suppress(httpx.TransportError):
            async with httpx.AsyncClient(trust_env=False) as http:
                self._console = console if (await http.get(console)).status_code == 200 else None
        self._company = company

    async def _file(self, request: web.Request) -> web.StreamResponse:
        path = self._files.get(request.match_info.get("name", "index.html"))
        return web.FileResponse(path) if path else _refusal(404, "There is no such file.")

    async def _picture(self, request: web.Request) -> web.StreamResponse:
        png = self._chat.slack.workspace.files.get(request.match_info["id"])
        return web.Response(body=png, content_type="image/png") if png else _refusal(404, "Gone.")

    async def _state(self, request: web.Request) -> web.StreamResponse:
        """Held until the workspace is past the revision `seen`, or health is due again."""
        company, person, member = self._visitor(request)
        workspace, seen = self._chat.slack.workspace, request.query.get("seen")
        if seen == str(workspace.revision):
            with suppress(TimeoutError):
                async with asyncio.timeout(_HEALTH_EVERY_SECONDS):
                    await workspace.next_change(workspace.revision)
        newest = await incidents.dossiers(company.app.bot.store, ["open"], limit=1)
        dossier = newest[0] if newest else None
        hint = situation.hint(company.shop, dossier, person)
        state = {
            "you": person,
            "people": await situation.people(company),
            "health": situation.health(company.shop),
            "scenarios": {name: scenario.title for name, scenario in self._scenarios.items()},
            "incident": situation.whereabouts(self._chat, dossier),
            "hint": {"text": _WATCHING} if self.watch_only else hint,
            "watchOnly": self.watch_only,
            "console": self._console,
            "form": open_form(workspace, member.id),
        }
        if seen != str(workspace.revision):
            state["channels"] = conversations(workspace, member.id)
        return web.json_response(state | {"revision": workspace.revision})

    async def _act(self, request: web.Request) -> web.StreamResponse:
        company, _, member = self._visitor(request)
        if self.watch_only:
            return _refusal(409, _WATCHING)
        try:
            action = ACTIONS.validate_json(await request.read())
        except ValidationError as error:
            raise BadInput(f"That is not an action: {error.errors()[0]['msg']}.") from error
        await action.run(Visit(self._chat, member, company.shop, self._scenarios))
        return web.json_response({})

    def _visitor(self, request: web.Request) -> tuple[Company, str, Member]:
        if not self._company:
            raise ConnectionError("the shop is still starting")
        person = request.query.get("as") or self._company.shop.people[0].id
        if person not in self._chat.people:
            raise BadInput("Nobody of that name works here.")
        return self._company, person, self._chat.people[person]


async def _guarded(handle: Handler, request: web.Request) -> web.StreamResponse:
    response: web.StreamResponse
    # Any site can make a browser call a loopback port, or point a name of its own at one.
    if not is_loopback(request.url.host or ""):
        response = _refusal(403, "Open this page at 127.0.0.1 or localhost.")
    elif request.method == "POST" and request.headers.get("Origin") != f"http://{request.host}":
        response = _refusal(403, "Only the stand-in's own page may act here.")
    else:
        try:
            response = await handle(request)
        except BadInput as error:
            response = _refusal(400, str(error))
        except (ConnectionError, TimeoutError, StoreDown) as error:
            response = _refusal(503, f"That did not work: {error}")
    response.headers.update(_HEADERS)
    return response


def _refusal(status: int, text: str) -> web.Response:
    return web.json_response({"error": text}, status=status)
