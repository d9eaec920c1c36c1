"""Reading a cluster's Services from outside it, through the API server's service proxy."""

import asyncio
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path

import httpx

from graph.records.base import BadInput
from graph.records.time import Clock
from integrations.http import NeverSent, Unsendable, json_in, reason_in
from integrations.kubernetes.client import (
    ClusterAccess,
    ClusterOptions,
    Credentials,
    find_access,
    sign_in,
)

_QUERIES = ("/api/v1/query", "/api/v1/query_range")
_LONGEST_QUERY = 60_000
"""httpx refuses a longer address."""


class ProxyForbidden(Unsendable):
    """The kubeconfig may not use the service proxy for this Service."""


def proxy_mounts(
    options: ClusterOptions | None, folder: Path, environ: Mapping[str, str], clock: Clock
) -> dict[str, httpx.AsyncBaseTransport]:
    """Return the mounts that send requests for `NAME.NAMESPACE.svc` through the API server."""
    if not options:
        return {}
    proxy = ServiceProxy(options.relative_to(folder), environ, clock)
    return {"all://*.svc": proxy, "all://*.svc.cluster.local": proxy}


def proxy_name(url: httpx.URL) -> tuple[str, str]:
    """Return a Service's namespace, and its name as the proxy and a Role's rules spell it."""
    name, _, namespace = url.host.rpartition(".svc")[0].rpartition(".")
    if url.scheme == "https":
        return namespace, f"https:{name}:{url.port or 443}"
    return namespace, f"{name}:{url.port or 80}"


class ServiceProxy(httpx.AsyncBaseTransport):
    """A transport that only reads. It signs in at its first request, and raises RequestFailed."""

    def __init__(self, options: ClusterOptions, environ: Mapping[str, str], clock: Clock) -> None:
        self._options, self._environ, self._clock = options, environ, clock
        self._session: tuple[ClusterAccess, Credentials] | None = None
        self._transports: list[httpx.AsyncHTTPTransport] = []
        self._signing_in = asyncio.Lock()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        method, query, body = request.method, request.url.query, await request.aread()
        if method != "GET" and not request.url.path.endswith(_QUERIES):
            raise Unsendable("was not asked: the service proxy is used only to read")
        if "Authorization" in request.headers:
            raise Unsendable(
                "was not asked: the service proxy passes on no credentials, so give it an address "
                "that opens from here"
            )
        if method != "GET" and len(body) <= _LONGEST_QUERY:  # A POST needs `create` in a Role.
            method, query, body = "GET", body, b""
        access, credentials = await self._signed_in()
        server, (namespace, name) = access.server, proxy_name(request.url)
        dropped = ("host", "content-length", *(() if body else ("content-type",)))
        headers = {key: value for key, value in request.headers.items() if key not in dropped}
        if credentials.token:
            headers["Authorization"] = f"Bearer {credentials.token}"
        path = request.url.raw_path.partition(b"?")[0].decode()
        url = f"{server.server.rstrip('/')}/api/v1/namespaces/{namespace}/services/{name}/proxy"
        tls_name = {"sni_hostname": server.tls_server_name} if server.tls_server_name else {}
        response = await self._transports[-1].handle_async_request(
            httpx.Request(
                method,
                httpx.URL(url + path, query=query or None),
                headers=headers,
                content=body or None,
                extensions={**request.extensions, **tls_name},
            )
        )
        if response.is_success:
            return response
        reply = json_in(said := await response.aread())
        if not isinstance(reply, dict) or reply.get("kind") != "Status":
            return httpx.Response(response.status_code, content=said)  # The Service's own answer.
        if response.status_code == HTTPStatus.UNAUTHORIZED:
            self._session = None
        if response.status_code == HTTPStatus.FORBIDDEN:
            raise ProxyForbidden(
                f"was not reached: the kubeconfig may not `{'create' if body else 'get'}` "
                f"services/proxy for {name} in namespace {namespace}"
            )
        raise NeverSent(f"was not reached through the API server: {reason_in(reply)}")

    async def aclose(self) -> None:
        while self._transports:
            await self._transports.pop().aclose()

    async def _signed_in(self) -> tuple[ClusterAccess, Credentials]:
        async with self._signing_in:
            now = self._clock()
            if not self._session or ((until := self._session[1].expires) and now >= until):
                try:
                    access = find_access(self._options, self._environ, "service_proxy")
                    credentials = await sign_in(access, self._environ, now)
                except BadInput as error:
                    raise Unsendable(f"was not asked: {error}") from None
                self._session = access, credentials
                proxy = access.server.proxy_url or None
                self._transports.append(httpx.AsyncHTTPTransport(credentials.tls, proxy=proxy))
                if len(self._transports) > 2:  # The one before may still have requests under way.
                    await self._transports.pop(0).aclose()
            return self._session
