"""Traces from Jaeger's query service."""

import json
from datetime import datetime
from typing import Any

from integrations.traces.store import ReadBudget, StoredSpan, StoredTrace, TraceClient


class Jaeger:
    name = "Jaeger"
    traces_a_search = 10

    def __init__(self, client: TraceClient) -> None:
        self._client = client
        host = client.endpoint.url.host or ""
        # A name that only the cluster can resolve would be a dead link on the card.
        internal = ".svc." in f"{host}." or ("." not in host and host != "localhost")
        self.link = client.endpoint.link or (None if internal else client.url + "/trace/{trace}")

    async def service_names(self, now: datetime) -> list[str]:
        return await self._client.get(
            "/api/services", {}, lambda reply: list(map(str, reply["data"] or ())), ReadBudget()
        )

    async def search(
        self, service: str, start: float, end: float, limit: int, budget: ReadBudget
    ) -> list[StoredTrace]:
        params: dict[str, str | int] = {"service": service, "limit": limit}
        params |= {"start": round(start * 1e6), "end": round(end * 1e6)}
        if match := self._client.endpoint.match:
            params["tags"] = json.dumps(dict(match))
        return await self._client.get(
            "/api/traces", params, lambda reply: list(map(_trace, reply["data"] or ())), budget
        )


def _trace(trace: Any) -> StoredTrace:
    resources = {
        key: {**_tags(process), "service.name": process["serviceName"]}
        for key, process in trace["processes"].items()
    }
    spans = []
    for span in trace["spans"]:
        tags = _tags(span)
        kind = str(tags.get("span.kind", ""))
        # FOLLOWS_FROM is also how a link is stored, which only for a consumer means its parent.
        parents = sorted(
            (one["refType"], str(one["spanID"]))
            for one in span.get("references") or ()
            if one["traceID"] == span["traceID"]
            if one["refType"] == "CHILD_OF" or kind == "consumer"
        )
        failed = tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR"
        spans.append(
            StoredSpan(
                id=str(span["spanID"]),
                parent=parents[0][1] if parents else None,
                operation=str(span["operationName"]),
                start=span["startTime"] / 1e6,
                duration=span["duration"] / 1e6,
                kind=kind,
                failed=failed,
                attributes=tags,
                resource=resources[span["processID"]],
            )
        )
    # Jaeger leaves out leading zeros, which the ids in logs have.
    return StoredTrace(str(trace["traceID"]).zfill(32), spans)


def _tags(holder: Any) -> dict[str, Any]:
    return {tag["key"]: tag.get("value") for tag in holder.get("tags") or ()}
