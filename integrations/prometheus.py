"""A small client for Prometheus and what speaks its API: Mimir, Thanos, VictoriaMetrics, Loki."""

import asyncio
import base64
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Self

import httpx
from pydantic import Field, model_validator

from graph.records.base import Record
from graph.records.time import Duration
from graph.text import clean, one_line
from integrations.credentials import secret_from
from integrations.http import RequestFailed, ServerUrl, TooLarge, json_in, send_request

MOST_STEPS = 11_000
"""Prometheus refuses a range with more."""
_ADVICE = {
    401: "check its credentials",
    403: "check its credentials and tenant",
    404: "check `url`, which is the address without the API's own path",
}


class BadQuery(RequestFailed):
    """The server is there, but this query was refused or gave too much."""


class PrometheusEndpoint(Record):
    """A server in the settings. Secrets are named by their environment variables."""

    url: ServerUrl
    token_env: str | None = None
    username: str | None = None
    password_env: str | None = None
    tenant: str | None = Field(default=None, pattern=r"^[!-~]+$")
    tenant_env: str | None = None
    timeout: Duration = Field(default=timedelta(seconds=30), gt=timedelta(0))

    @model_validator(mode="after")
    def _signs_in_one_way(self) -> Self:
        if bool(self.username) != bool(self.password_env) or (self.username and self.token_env):
            raise ValueError("give either token_env, or both username and password_env")
        return self


@dataclass(frozen=True, slots=True)
class Sample:
    labels: Mapping[str, str]
    value: float | None
    """None for NaN and the infinities."""


@dataclass(frozen=True, slots=True)
class RangeSamples:
    labels: Mapping[str, str]
    points: Mapping[float, float]
    """By Unix time, oldest first. NaN and the infinities are left out, like missing points."""


@dataclass(frozen=True)
class PrometheusResult[Row]:
    rows: list[Row]
    """Empty for a metric that does not exist, which is never a sign of health."""
    warnings: tuple[str, ...] = ()
    """The server's own, such as that a store behind it did not answer."""


def sign_in(
    endpoint: PrometheusEndpoint, environ: Mapping[str, str], where: str
) -> tuple[dict[str, str], list[str]]:
    """Return the headers for a server, and the secrets in them. Raises BadInput."""

    def variable(key: str, name: str, *, in_header: bool = True) -> str:
        return secret_from(environ, name, f"{where}.{key}", in_header=in_header)

    headers, secrets = {}, []
    if endpoint.token_env:
        secrets = [variable("token_env", endpoint.token_env)]
        headers["Authorization"] = f"Bearer {secrets[0]}"
    if endpoint.password_env:
        password = variable("password_env", endpoint.password_env, in_header=False)
        pair = base64.b64encode(f"{endpoint.username}:{password}".encode()).decode()
        secrets = [pair, password]
        headers["Authorization"] = f"Basic {pair}"
    if endpoint.tenant_env or endpoint.tenant:
        tenant = endpoint.tenant or variable("tenant_env", endpoint.tenant_env or "")
        headers["X-Scope-OrgID"] = tenant
    return headers, secrets


class Prometheus:
    """A query client. Raises BadInput if a variable is not set.

    Every query raises RequestFailed, with a message that follows the server's name.
    """

    def __init__(
        self,
        endpoint: PrometheusEndpoint,
        http: httpx.AsyncClient,
        environ: Mapping[str, str],
        where: str,
    ) -> None:
        self._url = str(endpoint.url).rstrip("/")
        self._timeout = endpoint.timeout.total_seconds()
        self._http = http
        self._headers, self._secrets = sign_in(endpoint, environ, where)

    async def instant(self, query: str, at: datetime) -> PrometheusResult[Sample]:
        form = {"query": query, "time": f"{at.timestamp():.3f}"}
        return await self.ask("POST", "/api/v1/query", form, _vector)

    async def range(
        self, query: str, start: datetime, end: datetime, step: timedelta
    ) -> PrometheusResult[RangeSamples]:
        if (end - start) / step > MOST_STEPS:
            raise BadQuery(f"was asked for over {MOST_STEPS:,} steps: use a longer step")
        form = {
            "query": query,
            "start": f"{start.timestamp():.3f}",
            "end": f"{end.timestamp():.3f}",
            "step": f"{step.total_seconds():.3f}",
        }
        return await self.ask("POST", "/api/v1/query_range", form, _matrix)

    async def ask[Row](
        self,
        method: str,
        path: str,
        fields: Mapping[str, str],
        read: Callable[[Any], list[Row]],
    ) -> PrometheusResult[Row]:
        """Send a query. `read` turns the reply's `data` into rows, off the event loop."""
        try:
            status, _, body = await send_request(
                self._http,
                method,
                self._url + path,
                seconds=self._timeout,
                params=fields if method == "GET" else None,
                data=None if method == "GET" else fields,
                headers=self._headers,
            )
        except TooLarge as error:
            raise BadQuery(f"{error}: narrow the query") from None
        return await asyncio.to_thread(self._answer, status, body, read)

    def _answer[Row](
        self, status: int, body: bytes, read: Callable[[Any], list[Row]]
    ) -> PrometheusResult[Row]:
        reply = json_in(body)
        if status != 200 or (isinstance(reply, dict) and reply.get("status") == "error"):
            said = reply.get("error") if isinstance(reply, dict) else None
            if status in (200, 400, 422):
                why = self._shown(said or body[:2000].decode(errors="replace"))
                raise BadQuery(f"refused the query: {why}")
            advice = "set `url` to where it redirects" if status < 400 else _ADVICE.get(status)
            detail = advice or (said and self._shown(said))
            raise RequestFailed(f"answered {status}" + (f": {detail}" if detail else ""), status)
        try:
            warnings = tuple(map(self._shown, (reply.get("warnings") or [])[:3]))
            return PrometheusResult(read(reply["data"]), warnings)
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
            raise RequestFailed("sent a reply that is no query result: check `url`") from None

    def _shown(self, said: object) -> str:
        return one_line(str(said), 160, self._secrets)


def _labels(row: Any) -> dict[str, str]:
    return {key: clean(value) for key, value in row["metric"].items()}


def _number(text: str) -> float | None:
    return value if math.isfinite(value := float(text)) else None


def _vector(data: Any) -> list[Sample]:
    if data["resultType"] == "scalar":
        return [Sample({}, _number(data["result"][1]))]
    if data["resultType"] != "vector" or any("value" not in row for row in data["result"] or ()):
        raise BadQuery("needs a query that gives one number for each series")
    return [Sample(_labels(row), _number(row["value"][1])) for row in data["result"] or ()]


def _matrix(data: Any) -> list[RangeSamples]:
    return [
        RangeSamples(
            _labels(row),
            {
                float(at): value
                for at, text in row.get("values", ())
                if math.isfinite(value := float(text))
            },
        )
        for row in data["result"] or ()
    ]
