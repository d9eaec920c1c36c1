"""One HTTP request to a server named in the settings, within bounds on time and size."""

import asyncio
from typing import Annotated, Any, NamedTuple

import httpx
from pydantic import AfterValidator, HttpUrl

LARGEST_REPLY = 64 * 2**20
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)


def _plain(url: HttpUrl) -> HttpUrl:
    if url.username or url.password or url.query:
        raise ValueError("give the address alone; use token_env to sign in")
    return url


ServerUrl = Annotated[HttpUrl, AfterValidator(_plain)]


class Reply(NamedTuple):
    status: int
    headers: httpx.Headers
    body: bytes

    @property
    def is_success(self) -> bool:
        return httpx.codes.is_success(self.status)


class NoReply(Exception):
    """The message follows the server's name on a card. It never quotes the request."""


class NeverSent(NoReply):
    """The server cannot have acted on it."""


class TooLarge(NoReply):
    pass


async def exchange(
    http: httpx.AsyncClient,
    method: str,
    url: str,
    *,
    seconds: float | None,
    follow_redirects: bool = False,
    **request: Any,
) -> Reply:
    """A reply of any status. `seconds` is None under a caller's own deadline. Raises NoReply."""
    # Connecting gives up first, so that it is told apart from a request left unanswered.
    connect = seconds and seconds / 2
    timeout = httpx.Timeout(None, connect=connect, pool=connect)
    body = bytearray()
    try:
        async with (
            asyncio.timeout(seconds),
            http.stream(
                method, url, timeout=timeout, follow_redirects=follow_redirects, **request
            ) as response,
        ):
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > LARGEST_REPLY:
                    raise TooLarge(f"sent over {LARGEST_REPLY // 2**20} MiB")
    except (httpx.InvalidURL, httpx.UnsupportedProtocol):
        raise NeverSent("has no usable address: one starts with https:// or http://") from None
    except _NEVER_SENT as error:
        trust = " (its certificate is not trusted)" if "CERTIFICATE" in str(error) else ""
        raise NeverSent(f"could not be reached{trust}") from None
    except (TimeoutError, httpx.TimeoutException):
        within = f"within {seconds:g} s" if seconds else "in time"
        raise NoReply(f"did not answer {within}") from None
    except (httpx.HTTPError, OSError, ValueError) as error:
        raise NoReply(f"broke off ({type(error).__name__})") from None
    return Reply(response.status_code, response.headers, bytes(body))
