"""A small client for the Kubernetes API. Objects stay plain JSON, so no field is ever dropped."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import aclosing
from http import HTTPStatus
from typing import Any, Literal
from urllib.parse import quote

import httpx

from graph.records.base import BadInput
from graph.records.text import REDACTED, clean, redact, shorten
from graph.records.time import Clock
from integrations.kubernetes.credentials import Credentials, sign_in
from integrations.kubernetes.kubeconfig import ClusterOptions, find_access

type Object = dict[str, Any]

PAGE = 500
MOST_PAGES = 400
LARGEST_REPLY = 64 * 2**20
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)
_REFUSALS = frozenset({400, 401, 403, 404, 405, 409, 410, 413, 415, 422, 429})


class ClusterError(Exception):
    """The message is fit for a card, and holds no secret."""

    def __init__(self, message: str, status: int | None = None, *, sent: bool = True) -> None:
        super().__init__(message)
        self.status = status
        self.changed_nothing = not sent or status in _REFUSALS


def path_of(group: str, plural: str, namespace: str | None = None, name: str | None = None) -> str:
    """`group` is as in `apiVersion`: `v1` or `apps/v1`. No namespace means all of them."""
    steps = [*(("namespaces", namespace) if namespace else ()), plural, *([name] if name else ())]
    root = "apis" if "/" in group else "api"
    return f"/{root}/{group}/" + "/".join(quote(step, safe="") for step in steps)


class Cluster:
    """Raises BadInput if no cluster is configured. Every request raises ClusterError.

    It keeps no connection, so there is nothing to close, and none goes stale before a fix.
    """

    def __init__(
        self, options: ClusterOptions, environ: Mapping[str, str], clock: Clock, where: str
    ) -> None:
        self._access = find_access(options, environ, where)
        self._environ = environ
        self._clock = clock
        self._timeout = options.timeout.total_seconds()
        self._credentials: Credentials | None = None
        self.namespace = self._access.namespace
        """The context's, or the pod's own."""

    async def get(self, path: str) -> Object:
        return await self._ask("GET", path, {})

    async def list(self, path: str, selector: str = "") -> list[Object]:
        """Every page. The items of built-in kinds have no `kind` or `apiVersion` of their own."""
        items: list[Object] = []
        query = {"limit": str(PAGE)} | ({"labelSelector": selector} if selector else {})
        for _ in range(MOST_PAGES):
            page = await self._ask("GET", path, query)
            items += page.get("items") or ()
            if not (more := page["metadata"].get("continue")):
                return items
            query["continue"] = more
        raise ClusterError(f"Kubernetes lists over {PAGE * MOST_PAGES:,} objects: name namespaces")

    async def patch(
        self,
        path: str,
        body: object,
        style: Literal["json", "merge"] = "json",
        *,
        dry_run: bool = False,
    ) -> Object:
        query = {"fieldManager": "firstcause"} | ({"dryRun": "All"} if dry_run else {})
        return await self._ask("PATCH", path, query, body, f"application/{style}-patch+json")

    async def _ask(
        self, method: str, path: str, query: Mapping[str, str], body: object = None, kind: str = ""
    ) -> Object:
        request = httpx.Request(
            method,
            self._access.server.server.rstrip("/") + path,
            params=query,
            headers={"Accept": "application/json"} | ({"Content-Type": kind} if kind else {}),
            content=json.dumps(body) if kind else None,
        )
        status, reply = await self._send(request)
        if status == HTTPStatus.UNAUTHORIZED:  # Nothing was done, and the token may have rotated.
            self._credentials = None
            status, reply = await self._send(request)
        return await asyncio.to_thread(_answer, status, reply)

    async def _signed_in(self) -> Credentials:
        held, now = self._credentials, self._clock()
        if held and (held.expires is None or now < held.expires):
            return held
        try:
            async with asyncio.timeout(self._timeout):
                self._credentials = await sign_in(self._access, self._environ, now)
        except (BadInput, TimeoutError) as error:
            why = str(error) or f"the exec plugin took over {self._timeout:g} s"
            raise ClusterError(f"could not sign in to Kubernetes: {why}", sent=False) from None
        return self._credentials

    async def _send(self, request: httpx.Request) -> tuple[int, bytes]:
        credentials, server = await self._signed_in(), self._access.server
        if credentials.token:
            request.headers["Authorization"] = f"Bearer {credentials.token}"
        if server.tls_server_name:
            request.extensions["sni_hostname"] = server.tls_server_name
        name = f"Kubernetes at {request.url.host}"
        async with httpx.AsyncClient(
            verify=credentials.tls, proxy=server.proxy_url or None
        ) as http:
            return await exchange(http, request, name, self._timeout)


async def exchange(
    http: httpx.AsyncClient, request: httpx.Request, name: str, seconds: float
) -> tuple[int, bytes]:
    """Send a request once, within bounds. Raises ClusterError, calling the server `name`."""
    # Connecting gives up first, so that it is told apart from a request left unanswered.
    request.extensions["timeout"] = httpx.Timeout(None, connect=seconds / 2).as_dict()
    # A kept connection that has gone stale would leave the next fix's outcome unknown.
    request.headers["Connection"] = "close"
    request.headers["Accept-Encoding"] = "gzip"
    request.headers["User-Agent"] = "firstcause"
    reply = bytearray()
    try:
        async with (
            asyncio.timeout(seconds),
            aclosing(await http.send(request, stream=True, follow_redirects=False)) as response,
        ):
            async for chunk in response.aiter_bytes():
                reply += chunk
                if len(reply) > LARGEST_REPLY:
                    raise ClusterError(f"{name} sent over {LARGEST_REPLY // 2**20} MiB")
    except _NEVER_SENT as error:
        trust = " (its certificate is not trusted)" if "CERTIFICATE" in str(error) else ""
        raise ClusterError(f"could not connect to {name}{trust}", sent=False) from None
    except TimeoutError:
        raise ClusterError(f"{name} did not answer in {seconds:g} s") from None
    except (httpx.HTTPError, OSError) as error:
        raise ClusterError(f"{name} broke off ({type(error).__name__})") from None
    return response.status_code, bytes(reply)


def json_in(body: bytes) -> Any:
    """None for anything else, such as a proxy's error page."""
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def for_a_card(said: object, token: str | None = None) -> str:
    text = clean(str(said or "no reason given"))
    text = text.replace(token, REDACTED) if token else text
    return shorten(" ".join(redact(text[:2000]).split()), 240)


def _answer(status: int, body: bytes) -> Object:
    reply = json_in(body)
    if status == HTTPStatus.OK:
        if isinstance(reply, dict) and isinstance(reply.get("metadata"), dict):
            return reply
        raise ClusterError("the reply is not from a Kubernetes API server: check its address")
    if status == HTTPStatus.UNAUTHORIZED:
        raise ClusterError("Kubernetes did not accept the credentials: renew them", status)
    shown = for_a_card(isinstance(reply, dict) and reply.get("message"))
    if status == HTTPStatus.FORBIDDEN and " cannot " in shown:
        shown += ": grant that in the bot's Role"
    raise ClusterError(f"Kubernetes answered {status}: {shown}", status)
