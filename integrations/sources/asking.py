"""Asking a source's server over HTTP, with bounds on time and size."""

import asyncio
import json
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import httpx
from pydantic import AfterValidator, HttpUrl

from integrations.sources.interface import Run, SourceFailed

LARGEST_REPLY = 64 * 2**20
SECONDS = 30
_ADVICE = {
    401: "check its credentials",
    403: "check what its credentials may read, and its rate limit",
    404: "check the address, and what its credentials may read",
    429: "its rate limit was reached; make `every` longer",
}


def _plain(url: HttpUrl) -> HttpUrl:
    if url.username or url.password or url.query:
        raise ValueError("give the address alone; use token_env to sign in")
    return url


ServerUrl = Annotated[HttpUrl, AfterValidator(_plain)]


class Reply(NamedTuple):
    status: int
    headers: httpx.Headers
    body: bytes


async def get(
    run: Run,
    server: str,
    url: str,
    params: Mapping[str, str | int] | None = None,
    headers: Mapping[str, str] | None = None,
) -> Reply:
    """A reply with status 200 or 304. `server` names it in errors. Raises SourceFailed."""
    body = bytearray()
    # Errors are named by their type alone, since their text can quote the request.
    try:
        async with (
            asyncio.timeout(SECONDS),
            run.http.stream(
                "GET", url, params=params, headers=headers, timeout=SECONDS, follow_redirects=False
            ) as response,
        ):
            if (status := response.status_code) not in (200, 304):
                advice = "give the address that it redirects to" if status < 400 else None
                advice = advice or _ADVICE.get(status, "it will be asked again")
                raise SourceFailed(f"{server} answered {status}: {advice}")
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > LARGEST_REPLY:
                    raise SourceFailed(f"{server} sent over {LARGEST_REPLY // 2**20} MiB")
    except (TimeoutError, httpx.TimeoutException):
        raise SourceFailed(f"{server} did not answer within {SECONDS} s") from None
    except httpx.HTTPError as error:
        trust = ": its certificate is not trusted" if "CERTIFICATE" in str(error) else ""
        raise SourceFailed(
            f"{server} could not be reached ({type(error).__name__}){trust}"
        ) from None
    return Reply(status, response.headers, bytes(body))


async def get_json(
    run: Run,
    server: str,
    url: str,
    params: Mapping[str, str | int] | None = None,
    headers: Mapping[str, str] | None = None,
) -> Any:
    reply = await get(run, server, url, params, headers)
    try:
        return await asyncio.to_thread(json.loads, reply.body)
    except (ValueError, RecursionError):
        raise SourceFailed(f"{server} sent a reply that is not JSON: check `url`") from None
