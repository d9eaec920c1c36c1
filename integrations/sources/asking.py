"""Asking a source's server over HTTP, and saying what to do when it refuses."""

import asyncio
from collections.abc import Mapping
from typing import Any

from integrations.exchanges import NoReply, exchange, json_in
from integrations.sources.interface import Run, SourceFailed

SECONDS = 30
_ADVICE = {
    401: "check its credentials",
    403: "check what its credentials may read, and its rate limit",
    404: "check the address, and what its credentials may read",
    429: "its rate limit was reached; make `every` longer",
}


async def get_json(
    run: Run,
    server: str,
    url: str,
    params: Mapping[str, str | int] | None = None,
    headers: Mapping[str, str] | None = None,
) -> Any:
    """`server` names it in errors. Raises SourceFailed."""
    try:
        reply = await exchange(
            run.http, "GET", url, seconds=SECONDS, params=params, headers=headers
        )
    except NoReply as error:
        raise SourceFailed(f"{server} {error}") from None
    if (status := reply.status) != 200:
        advice = "give the address that it redirects to" if status < 400 else None
        advice = advice or _ADVICE.get(status, "it will be asked again")
        raise SourceFailed(f"{server} answered {status}: {advice}")
    if (found := await asyncio.to_thread(json_in, reply.body)) is None:
        raise SourceFailed(f"{server} sent a reply that is not JSON: check `url`")
    return found
