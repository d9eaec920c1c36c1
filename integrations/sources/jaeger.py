"""The calls that Jaeger has seen."""

import asyncio
from datetime import timedelta

from pydantic import Field

from graph.records.base import Record
from graph.records.time import Duration
from integrations.catalogues.jaeger import calls_in
from integrations.exchanges import ServerUrl
from integrations.sources.asking import get_json
from integrations.sources.interface import Fetched, Run, SourceType
from integrations.sources.sightings import KEEP, remembered


class Options(Record):
    url: ServerUrl
    token_env: str | None = None
    window: Duration = Field(default=timedelta(days=1), gt=timedelta(0))
    keep: Duration = KEEP


async def _fetch(options: Options, run: Run) -> Fetched:
    token = options.token_env and run.secret(options.token_env)
    reply = await get_json(
        run,
        "Jaeger",
        str(options.url).rstrip("/") + "/api/dependencies",
        {
            "endTs": int(run.clock().timestamp() * 1000),
            "lookback": options.window // timedelta(milliseconds=1),
        },
        {"Authorization": f"Bearer {token}"} if token else None,
    )
    calls = await asyncio.to_thread(calls_in, reply, "Jaeger's reply")
    return await asyncio.to_thread(remembered, run, "jaeger", calls, options.keep)


SOURCE = SourceType(Options, _fetch, every=timedelta(minutes=15))
