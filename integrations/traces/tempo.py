"""Traces from Grafana Tempo: a TraceQL search for their ids, then a request for each."""

import asyncio
import json
import math
from datetime import datetime
from functools import partial
from http import HTTPStatus
from typing import Any

from integrations.http import RequestFailed, TooLarge
from integrations.importers.otlp import hex_id
from integrations.traces.store import ReadBudget, StoredSpan, StoredTrace, TraceClient

_NAMES_SECONDS = 2 * 3600
_KINDS = {1: "internal", 2: "server", 3: "client", 4: "producer", 5: "consumer"}


class Tempo:
    name = "Tempo"
    traces_a_search = 4

    def __init__(self, client: TraceClient) -> None:
        self._client, self.link = client, client.endpoint.link

    async def service_names(self, now: datetime) -> list[str]:
        end = math.ceil(now.timestamp())
        return await self._client.get(
            "/api/v2/search/tag/resource.service.name/values",
            {"start": end - _NAMES_SECONDS, "end": end},
            lambda reply: [str(one["value"]) for one in reply.get("tagValues") or ()],
            ReadBudget(),
        )

    async def search(
        self, service: str, start: float, end: float, limit: int, budget: ReadBudget
    ) -> list[StoredTrace]:
        wanted = {**self._client.endpoint.match, "service.name": service}
        terms = (f"resource.{_key(key)} = {_quoted(value)}" for key, value in wanted.items())
        query: dict[str, str | int] = {"q": f"{{ {' && '.join(terms)} }}", "limit": limit}
        query |= {"start": math.floor(start), "end": math.ceil(end), "spss": 1}
        ids = await self._client.get("/api/search", query, _ids, budget)
        fetches = (self._trace(one, budget) for one in ids[:limit])
        found = []
        for trace in await asyncio.gather(*fetches, return_exceptions=True):
            if isinstance(trace, BaseException):
                raise trace
            found += [trace] if trace else []
        return found

    async def _trace(self, trace: str, budget: ReadBudget) -> StoredTrace | None:
        try:
            return await self._client.get(
                f"/api/traces/{trace}", {}, partial(_whole, trace), budget
            )
        except RequestFailed as error:
            if error.status == HTTPStatus.NOT_FOUND or isinstance(error, TooLarge):
                return None
            raise


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _key(name: str) -> str:
    return name if name.replace(".", "_").isidentifier() else _quoted(name)


def _ids(reply: Any) -> list[str]:
    # Tempo leaves out leading zeros. Only a number can come to stand in the next address.
    return [f"{int(one['traceID'], 16):032x}" for one in reply.get("traces") or ()]


def _whole(trace: str, reply: Any) -> StoredTrace:
    spans = []
    for batch in reply.get("batches") or reply.get("resourceSpans") or ():
        resource = _attributes(batch.get("resource") or {})
        for scope in batch.get("scopeSpans") or batch.get("instrumentationLibrarySpans") or ():
            for span in scope.get("spans") or ():
                start, kind = int(span["startTimeUnixNano"]), span.get("kind", "")
                spans.append(
                    StoredSpan(
                        id=hex_id(span["spanId"]),
                        parent=hex_id(span.get("parentSpanId", "")) or None,
                        operation=str(span.get("name", "")),
                        start=start / 1e9,
                        duration=(int(span.get("endTimeUnixNano", start)) - start) / 1e9,
                        kind=_KINDS.get(kind) or str(kind).removeprefix("SPAN_KIND_").lower(),
                        failed=(span.get("status") or {}).get("code") in (2, "STATUS_CODE_ERROR"),
                        attributes=_attributes(span),
                        resource=resource,
                    )
                )
    return StoredTrace(trace, spans)


def _attributes(holder: Any) -> dict[str, Any]:
    return {
        one["key"]: value
        for one in holder.get("attributes") or ()
        for value in (one.get("value") or {}).values()
    }
