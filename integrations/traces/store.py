"""What every trace store offers, and the budget within which one is read."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, Protocol

import httpx
from pydantic import Field, field_validator

from graph.text import one_line
from integrations.http import RequestFailed, TooLarge, json_in, send_request
from integrations.prometheus import PrometheusEndpoint, sign_in

MOST_REQUESTS = 600
MOST_BYTES = 48 * 2**20
LARGEST_REPLY = 8 * 2**20
REQUESTS_AT_ONCE = 6
_ADVICE = {
    401: "check its credentials",
    403: "check its credentials and tenant",
    404: "check `url`, which is the address without the API's own path",
}

type Attributes = Mapping[str, Any]


class TraceEndpoint(PrometheusEndpoint):
    link: str | None = None
    """Where people's browsers open a trace, with `{trace}` in place of its id."""
    match: Mapping[str, str] = Field(default_factory=dict)
    """Resource attributes that a trace must have, such as one cluster's name."""

    @field_validator("link")
    @classmethod
    def _opens_a_trace(cls, link: str | None) -> str | None:
        if link is None:
            return None
        scheme, _, rest = link.partition("://")
        if scheme not in ("http", "https") or "{trace}" not in rest or "@" in rest.split("/")[0]:
            raise ValueError("write it like https://jaeger.example.com/trace/{trace}")
        return link


class StoredSpan(NamedTuple):
    """A span as a store gives it."""

    id: str
    parent: str | None
    operation: str
    start: float
    duration: float
    kind: str
    failed: bool
    attributes: Attributes
    resource: Attributes
    """With `service.name`. The spans of one process share one mapping."""


class StoredTrace(NamedTuple):
    id: str
    spans: list[StoredSpan]


class BudgetSpent(Exception):
    """No more may be asked of the store in this reading."""


@dataclass
class ReadBudget:
    """What one reading may still ask for."""

    requests: int = MOST_REQUESTS
    bytes: int = MOST_BYTES
    slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(REQUESTS_AT_ONCE))


class TraceStore(Protocol):
    """Each call raises BudgetSpent, or RequestFailed with a message that follows `name`."""

    name: str
    link: str | None
    traces_a_search: int

    async def service_names(self, now: datetime) -> list[str]: ...

    async def search(
        self, service: str, start: float, end: float, limit: int, budget: ReadBudget
    ) -> list[StoredTrace]:
        """Return up to `limit` whole traces that pass through a service in a period."""


class TraceClient:
    """Asks a trace store for JSON. Raises BadInput if a variable is not set."""

    def __init__(
        self,
        endpoint: TraceEndpoint,
        http: httpx.AsyncClient,
        environ: Mapping[str, str],
        where: str,
    ) -> None:
        self.endpoint, self._http = endpoint, http
        self.url = str(endpoint.url).rstrip("/")
        self._headers, self._secrets = sign_in(endpoint, environ, where)

    async def get[T](
        self,
        path: str,
        params: Mapping[str, str | int],
        read: Callable[[Any], T],
        budget: ReadBudget,
    ) -> T:
        """Return what `read` makes of the reply, off the event loop."""
        async with budget.slots:
            if budget.requests <= 0 or budget.bytes <= 0:
                raise BudgetSpent
            budget.requests -= 1
            try:
                status, _, body = await send_request(
                    self._http,
                    "GET",
                    self.url + path,
                    seconds=self.endpoint.timeout.total_seconds(),
                    params=params,
                    headers={**self._headers, "Accept": "application/json"},
                    largest=LARGEST_REPLY,
                )
            except TooLarge:
                budget.bytes -= LARGEST_REPLY
                raise
            budget.bytes -= len(body)
        if status != 200:
            said = one_line(body[:2000].decode(errors="replace"), 160, self._secrets)
            advice = "set `url` to where it redirects" if status < 400 else _ADVICE.get(status)
            raise RequestFailed(f"answered {status}: {advice or said or 'no reason given'}", status)
        try:
            return await asyncio.to_thread(lambda: read(json_in(body)))
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
            raise RequestFailed("sent a reply that is not its API's: check `url`") from None
