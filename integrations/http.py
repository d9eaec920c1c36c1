"""Outbound HTTP: the shared client, requests bounded in time and size, and their errors."""

import asyncio
import json
from collections.abc import Container, Mapping
from contextlib import aclosing, suppress
from typing import Annotated, Any, NamedTuple

import httpx
from pydantic import AfterValidator, HttpUrl

from graph.text import one_line

type JsonObject = dict[str, Any]
"""A JSON object, as a server sent it."""

LARGEST_REPLY = 64 * 2**20
_HEADERS = {"Accept": "*/*", "Accept-Encoding": "gzip", "User-Agent": "firstcause"}
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)
_REFUSALS = frozenset({400, 401, 403, 404, 405, 409, 410, 413, 415, 422, 429})


def _without_secrets(url: HttpUrl) -> HttpUrl:
    if url.username or url.password or url.query:
        raise ValueError("give the address alone; use token_env to sign in")
    return url


ServerUrl = Annotated[HttpUrl, AfterValidator(_without_secrets)]


class HttpReply(NamedTuple):
    status: int
    headers: httpx.Headers
    body: bytes

    @property
    def is_success(self) -> bool:
        return httpx.codes.is_success(self.status)


class RequestFailed(Exception):
    """A request gave no usable result. The message is fit for a card, and holds no secret."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def changed_nothing(self) -> bool:
        """Tell whether it is certain that the server did not act."""
        return isinstance(self, NeverSent) or self.status in _REFUSALS

    @property
    def passing(self) -> bool:
        """Tell whether the same request may work later, with nothing mended."""
        if self.status is None:
            return not isinstance(self, Unsendable)
        return self.status in (408, 429) or self.status >= 500


class NoReply(RequestFailed):
    """No whole reply arrived. The message never quotes the request."""


class TooLarge(NoReply):
    """The reply was over the limit."""


class NeverSent(NoReply):
    """The request never reached the server."""


class Unsendable(NeverSent):
    """The address or the credentials are unusable, which says nothing of the server."""


class PoolFull(NeverSent):
    """The client had no connection free, which says nothing of the server."""


async def send_request(
    http: httpx.AsyncClient,
    method: str,
    url: str,
    *,
    seconds: float | None,
    server: str = "",
    headers: Mapping[str, str] | None = None,
    follow_redirects: bool = False,
    keep_alive: bool = True,
    largest: int | None = None,
    read_body_of: Container[int] = range(1000),
    **content: Any,
) -> HttpReply:
    """Send a request once, and return its reply whatever the status. Raises NoReply.

    `server` opens each error's message. `seconds` is None under a caller's own deadline.
    A reply whose status is not in `read_body_of` comes back with no body.
    Whoever makes changes turns `keep_alive` off: a kept connection that has gone stale would leave
    the next change's outcome unknown.
    """

    def failure(kind: type[NoReply], why: str) -> NoReply:
        return kind(f"{server} {why}".lstrip())

    headers = {**_HEADERS, **(headers or {}), **({} if keep_alive else {"Connection": "close"})}
    # Connecting gives up first, so that it is told apart from a request left unanswered.
    timeout = httpx.Timeout(None, connect=seconds and seconds / 2, pool=seconds and seconds / 4)
    body, largest = bytearray(), largest or LARGEST_REPLY
    try:
        # Built apart from the client, which is shared, and would add the cookies that it was sent.
        request = httpx.Request(method, _address(url), headers=headers, **content)
        request.extensions["timeout"] = timeout.as_dict()
        async with (
            asyncio.timeout(seconds),
            aclosing(
                await http.send(request, stream=True, follow_redirects=follow_redirects)
            ) as response,
        ):
            if response.status_code in read_body_of:
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > largest:
                        size = f"{largest >> 20} MiB" if largest >> 20 else f"{largest >> 10} KiB"
                        raise failure(TooLarge, f"sent over {size}")
    except (httpx.InvalidURL, httpx.UnsupportedProtocol):
        why = "has no usable address: one starts with https:// or http://"
        raise failure(Unsendable, why) from None
    except httpx.PoolTimeout:
        raise failure(PoolFull, "was not asked, as no connection was free") from None
    except _NEVER_SENT as error:
        trust = " (its certificate is not trusted)" if "CERTIFICATE" in str(error) else ""
        raise failure(NeverSent, f"could not be reached{trust}") from None
    except (TimeoutError, httpx.TimeoutException):
        within = f"within {seconds:g} s" if seconds else "in time"
        raise failure(NoReply, f"did not answer {within}") from None
    except (httpx.HTTPError, OSError, ValueError) as error:
        raise failure(NoReply, f"broke off ({type(error).__name__})") from None
    return HttpReply(response.status_code, response.headers, bytes(body))


def json_in(body: bytes) -> Any:
    """Parse a JSON reply, or return None for anything else, such as a proxy's error page."""
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def reason_in(reply: object, token: str = "") -> str:
    """Return the `message` in which Kubernetes, Argo CD and GitHub explain a failure."""
    said = reply.get("message") if isinstance(reply, dict) else None
    return one_line(str(said or "no reason given"), 240, [token])


def shared_client(
    mounts: Mapping[str, httpx.AsyncBaseTransport] | None = None,
) -> httpx.AsyncClient:
    """Return the client for a bot's requests. `mounts` routes some addresses another way."""
    return httpx.AsyncClient(transport=_OnFirstUse(), mounts=mounts)


def _address(url: str) -> httpx.URL:
    with suppress(ValueError):
        address = httpx.URL(url)
        if address.host and 0 <= (address.port or 0) <= 65535:
            return address
    raise httpx.InvalidURL("no host, or no such port")


class _OnFirstUse(httpx.AsyncBaseTransport):
    """A transport that loads TLS on its first request, since most commands send none.

    It holds a whole client because only a client reads the proxy variables.
    """

    def __init__(self) -> None:
        self._client: httpx.AsyncClient | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        self._client = self._client or httpx.AsyncClient()
        return await self._client.send(request, stream=True)

    async def aclose(self) -> None:
        if self._client:
            await self._client.aclose()
