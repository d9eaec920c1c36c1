"""A loopback stand-in for PagerDuty and for a calendar's host."""

import asyncio
import time
from contextlib import asynccontextmanager
from datetime import datetime

from aiohttp import web
from aiohttp.test_utils import TestServer

TOKEN, ROUTING_KEY, SECRET = "u+pagerduty-token", "R0" + "7" * 30, "private-5f1e9c"


def calendar(*events, head=""):
    body = "".join(f"BEGIN:VEVENT\n{event}\nEND:VEVENT\n" for event in events)
    return f"BEGIN:VCALENDAR\nVERSION:2.0\n{head}{body}END:VCALENDAR\n"


def shift(summary, start, end, more=""):
    times = f"DTSTART:{start:%Y%m%dT%H%M%SZ}\nDTEND:{end:%Y%m%dT%H%M%SZ}"
    return f"UID:{summary}{start:%s}\nSUMMARY:{summary}\n{times}\n{more}"


def on_call(name, level=1, start=None, end=None, email=None):
    user = {"id": f"P{name.upper()}", "summary": name, "email": email}
    return {"user": user, "escalation_level": level, "start": start, "end": end}


class RotaServer:
    def __init__(self):
        self.calendar, self.policies = calendar(), {}
        self.down, self.hang = False, False
        self.fetches, self.events = 0, []
        self.limit, self.period, self.limited, self.says_reset = 960, 60, 0, True
        self._asked = []

    @property
    def address(self):
        return f"{self.url}/ical/{SECRET}/basic.ics"

    @property
    def settings(self):
        return {"url": self.url, "events_url": self.url}

    async def _calendar(self, request):
        self.fetches += 1
        if self.hang:
            await asyncio.Event().wait()
        if self.down:
            return web.Response(status=503, text=f"no {request.url}")
        return web.Response(text=self.calendar, content_type="text/calendar")

    def _admit(self, request):
        if request.headers.get("Authorization") != f"Token token={TOKEN}":
            raise web.HTTPUnauthorized
        if "version=2" not in request.headers["Accept"]:
            raise web.HTTPBadRequest
        now = time.monotonic()
        self._asked = [at for at in self._asked if at > now - self.period]
        if len(self._asked) >= self.limit:
            self.limited += 1
            reset = {"ratelimit-reset": f"{self._asked[0] + self.period - now + 0.01:.2f}"}
            raise web.HTTPTooManyRequests(headers=reset if self.says_reset else {})
        self._asked.append(now)

    async def _on_calls(self, request):
        self._admit(request)
        query, read = request.query, datetime.fromisoformat
        since, until = read(query["since"]), read(query["until"])
        found = [
            entry
            if query.get("include[]") == "users"
            else entry | {"user": entry["user"] | {"email": None}}
            for entry in self.policies.get(query["escalation_policy_ids[]"], [])
            if not entry["start"] or read(entry["start"]) <= until
            if not entry["end"] or read(entry["end"]) >= since
        ]
        first = int(query.get("offset", 0))
        last = first + min(int(query.get("limit", 25)), 100)
        return web.json_response({"oncalls": found[first:last], "more": last < len(found)})

    async def _policy(self, request):
        self._admit(request)
        known = request.match_info["id"] in self.policies
        return web.json_response({}, status=200 if known else 404)

    async def _enqueue(self, request):
        event = await request.json()
        if self.down:
            raise web.HTTPServiceUnavailable
        complete = {"summary", "source", "severity"} <= set(event.get("payload", ()))
        if event["routing_key"] != ROUTING_KEY or complete != (event["event_action"] == "trigger"):
            raise web.HTTPBadRequest
        self.events.append(event)
        return web.json_response({"status": "success"}, status=202)


@asynccontextmanager
async def rota_server():
    made, app = RotaServer(), web.Application()
    app.router.add_get(f"/ical/{SECRET}/basic.ics", made._calendar)
    app.router.add_get("/oncalls", made._on_calls)
    app.router.add_get("/escalation_policies/{id}", made._policy)
    app.router.add_post("/v2/enqueue", made._enqueue)
    async with TestServer(app) as server:
        made.url = str(server.make_url("")).rstrip("/")
        yield made
