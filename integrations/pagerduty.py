"""PagerDuty: who is on call for an escalation policy, and events that wake them."""

import asyncio
import re
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import httpx
from pydantic import BaseModel, Field, ValidationError

from graph.records.base import BadInput, Record
from graph.records.people import TimeSpan
from graph.records.time import Instant
from integrations.credentials import secret_from
from integrations.http import NoReply, RequestFailed, Unsendable, send_request
from integrations.rotas.duties import Assignee, Attendee, Duty, RotaUnreadable

PAGE = 100
MOST_ENTRIES = 10_000
"""PagerDuty pages no further."""
TIMEOUT_SECONDS = 10
_ADDRESS = r"^https?://[^\s/]+"


class PagerDutySettings(Record):
    url: str = Field(default="https://api.pagerduty.com", pattern=_ADDRESS)
    events_url: str = Field(default="https://events.pagerduty.com", pattern=_ADDRESS)
    token_env: str = Field(default="PAGERDUTY_TOKEN", pattern=r"^[A-Z_][A-Z0-9_]{0,63}$")


class _User(BaseModel):
    id: str = ""
    name: str | None = None
    summary: str | None = None
    email: str | None = None


class _OnCall(BaseModel):
    user: _User
    escalation_level: int = Field(ge=1, le=100)
    start: Instant | None = None
    end: Instant | None = None

    @property
    def duty(self) -> Duty:
        user = self.user
        named = Attendee(email=user.email or "", name=user.name or user.summary or user.id)
        span = TimeSpan(start=self.start, end=self.end, step=self.escalation_level - 1)
        return Duty(who=Assignee(summary=user.id, attendees=(named,), is_shift=True), span=span)


class _Page(BaseModel):
    oncalls: list[_OnCall]
    more: bool = False


class PagerDuty:
    def __init__(
        self, settings: PagerDutySettings, http: httpx.AsyncClient, environ: Mapping[str, str]
    ) -> None:
        self._settings, self._http, self._environ = settings, http, environ
        self._quiet_until = 0.0
        """The rate limit is the token's, so every caller waits it out."""

    async def on_call(self, policy: str, start: datetime, end: datetime, by: float) -> list[Duty]:
        """Return every level's shifts, by the monotonic deadline `by`. Raises RotaUnreadable."""
        asked = {"escalation_policy_ids[]": policy, "include[]": "users", "limit": PAGE}
        asked |= {"since": start.isoformat(), "until": end.isoformat(), "time_zone": "UTC"}
        duties: list[Duty] = []
        while len(duties) + PAGE <= MOST_ENTRIES:
            try:
                body = await self._get("/oncalls", {**asked, "offset": len(duties)}, by)
                page = _Page.model_validate_json(body)
            except ValidationError:
                raise RotaUnreadable(
                    "the reply is not PagerDuty's: check rotas.pagerduty.url"
                ) from None
            duties += [entry.duty for entry in page.oncalls]
            if not page.more:
                if not duties:  # A misspelt id must not look like a rota with nobody on it.
                    await self._get(f"/escalation_policies/{policy}", {}, by)
                return duties
            if not page.oncalls:
                break
        raise RotaUnreadable("PagerDuty did not give all of the policy's shifts")

    async def trigger(self, variable: str, key: str, summary: str, severity: str) -> None:
        """Page a team. PagerDuty drops a repeat of `key` while it is open. Raises RequestFailed."""
        payload = {"summary": summary, "source": "firstcause", "severity": severity}
        await self._send(variable, event_action="trigger", dedup_key=key, payload=payload)

    async def resolve(self, variable: str, key: str) -> None:
        await self._send(variable, event_action="resolve", dedup_key=key)

    async def _send(self, variable: str, **event: object) -> None:
        try:
            routing_key = secret_from(self._environ, variable, "routing_key_env")
        except BadInput as error:
            raise Unsendable(str(error).removesuffix(".")) from None
        reply = await send_request(
            self._http,
            "POST",
            f"{self._settings.events_url.rstrip('/')}/v2/enqueue",
            server="PagerDuty",
            seconds=TIMEOUT_SECONDS,
            json={"routing_key": routing_key, **event},
        )
        if not reply.is_success:
            failure = RequestFailed(f"PagerDuty answered {reply.status}", reply.status)
            if failure.passing:
                raise failure
            raise RequestFailed(f"{failure}: check the routing key in {variable}", reply.status)

    async def _get(self, path: str, query: Mapping[str, Any], by: float) -> bytes:
        variable = self._settings.token_env
        try:
            token = secret_from(self._environ, variable, "rotas.pagerduty.token_env")
        except BadInput:
            raise RotaUnreadable(f"set {variable} to a read-only PagerDuty API key") from None
        headers = {
            "Authorization": f"Token token={token}",
            "Accept": "application/vnd.pagerduty+json;version=2",
        }
        pause = 1.0
        while True:
            if self._quiet_until > by:
                raise RotaUnreadable("PagerDuty's rate limit is used up")
            await asyncio.sleep(max(self._quiet_until - time.monotonic(), 0))
            url = self._settings.url.rstrip("/") + path
            try:
                reply = await send_request(
                    self._http, "GET", url, seconds=None, params=query, headers=headers
                )
            except NoReply as error:
                raise RotaUnreadable(f"PagerDuty {error}") from None
            if reply.status != 429:
                break
            said = reply.headers.get("ratelimit-reset") or reply.headers.get("retry-after", "")
            wait = float(said) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", said) else pause
            self._quiet_until, pause = time.monotonic() + min(max(wait, 0.1), 60), pause * 2
        if not reply.is_success:
            advice = {
                400: ": check the policy's id, and that the time is within PagerDuty's reach",
                401: f": check {variable}",
                403: f": the key in {variable} may not read this policy",
                404: ": check the policy's id",
            }
            raise RotaUnreadable(f"PagerDuty answered {reply.status}{advice.get(reply.status, '')}")
        return reply.body
