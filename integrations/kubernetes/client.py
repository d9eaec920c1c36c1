"""A small client for the Kubernetes API. Objects stay plain JSON, so no field is ever dropped."""

import asyncio
import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Literal
from urllib.parse import quote, urlsplit

import httpx

from graph.records.base import BadInput
from graph.records.time import Clock
from integrations.exchanges import (
    NoReply,
    Object,
    Reply,
    RequestFailed,
    exchange,
    json_in,
    reason_in,
)
from integrations.kubernetes.credentials import Credentials, sign_in
from integrations.kubernetes.kubeconfig import ClusterOptions, find_access

PAGE = 500
MOST_PAGES = 400


def path_of(group: str, plural: str, namespace: str | None = None, name: str | None = None) -> str:
    """`group` is as in `apiVersion`: `v1` or `apps/v1`. No namespace means all of them."""
    steps = [*(("namespaces", namespace) if namespace else ()), plural, *([name] if name else ())]
    root = "apis" if "/" in group else "api"
    return f"/{root}/{group}/" + "/".join(quote(step, safe="") for step in steps)


class Cluster:
    """Raises BadInput if no cluster is configured. Every request raises RequestFailed.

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
        raise RequestFailed(f"Kubernetes lists over {PAGE * MOST_PAGES:,} objects: name namespaces")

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
        status, _, reply = await self._send(method, path, query, body, kind)
        if status == HTTPStatus.UNAUTHORIZED:  # Nothing was done, and the token may have rotated.
            self._credentials = None
            status, _, reply = await self._send(method, path, query, body, kind)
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
            raise RequestFailed(f"could not sign in to Kubernetes: {why}", sent=False) from None
        return self._credentials

    async def _send(
        self, method: str, path: str, query: Mapping[str, str], body: object, kind: str
    ) -> Reply:
        credentials, server = await self._signed_in(), self._access.server
        headers = {"Accept": "application/json"} | ({"Content-Type": kind} if kind else {})
        if credentials.token:
            headers["Authorization"] = f"Bearer {credentials.token}"
        tls_name = {"sni_hostname": server.tls_server_name} if server.tls_server_name else {}
        http = httpx.AsyncClient(verify=credentials.tls, proxy=server.proxy_url or None)
        try:
            async with http:
                return await exchange(
                    http,
                    method,
                    server.server.rstrip("/") + path,
                    seconds=self._timeout,
                    headers=headers,
                    keep_alive=False,
                    params=query,
                    content=json.dumps(body) if kind else None,
                    extensions=tls_name,
                )
        except NoReply as error:
            raise error.naming(f"Kubernetes at {urlsplit(server.server).hostname}") from None


def _answer(status: int, body: bytes) -> Object:
    reply = json_in(body)
    if status == HTTPStatus.OK:
        if isinstance(reply, dict) and isinstance(reply.get("metadata"), dict):
            return reply
        raise RequestFailed("the reply is not from a Kubernetes API server: check its address")
    if status == HTTPStatus.UNAUTHORIZED:
        raise RequestFailed("Kubernetes did not accept the credentials: renew them", status)
    shown = reason_in(reply)
    if status == HTTPStatus.FORBIDDEN and " cannot " in shown:
        shown += ": grant that in the bot's Role"
    raise RequestFailed(f"Kubernetes answered {status}: {shown}", status)
