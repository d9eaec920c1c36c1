"""Logs from Loki."""

import json
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from graph.records.time import Clock
from integrations.logs.interface import TROUBLE_PATTERN, TROUBLE_WORDS, LogLine, names_of
from integrations.logs.namesakes import DIMENSION_OF
from integrations.logs.plain import id_in, level_named
from integrations.logs.stores import LogSearch, LogStore, StoredLine
from integrations.prometheus import Prometheus
from integrations.telemetry.promql import matchers, matching, one_of

# Loki returns what it knows of one line among its stream's labels.
_OF_ONE_LINE = (
    *("level", "detected_level", "severity_text", "severity_number", "flags"),
    *("trace_id", "span_id", "observed_timestamp"),
)
_LEVEL_FILTER = "| " + " or ".join(
    matching(label, f"(?i)({'|'.join(TROUBLE_WORDS)}).*")
    for label in ("level", "severity_text", "detected_level")
)


class Loki(LogStore):
    """Reads a service's logs from the streams whose `label` is its name or an alias."""

    name = "Loki"

    def __init__(
        self,
        client: Prometheus,
        clock: Clock,
        label: str,
        match: Mapping[str, str],
        environments: Sequence[str] = (),
    ) -> None:
        super().__init__(clock, environments)
        self._client, self._label, self._match = client, label, match

    async def search(self, search: LogSearch) -> tuple[list[StoredLine], list[str]]:
        if not search.only_trouble:
            return await self._ask(search)
        # A level is in the line or beside it, and no one filter of LogQL looks at both.
        in_text, gaps = await self._ask(search, f"|~ {json.dumps(TROUBLE_PATTERN)}")
        beside, _ = await self._ask(search, f"!~ {json.dumps(TROUBLE_PATTERN)}", _LEVEL_FILTER)
        return sorted(in_text + beside, key=lambda one: one.at), gaps

    async def _ask(self, search: LogSearch, *filters: str) -> tuple[list[StoredLine], list[str]]:
        wanted = {**self._match, self._label: one_of(names_of(search.service))}
        # As filters, and not in the selector, they also apply to structured metadata.
        stages = [f"| {matching(k, one_of(v), '!~')}" for k, v in search.excluded.items()]
        fields = {
            "query": " ".join([f"{{{matchers(wanted)}}}", *filters, *stages]),
            "start": _nanoseconds(search.start),
            "end": _nanoseconds(search.end),
            "limit": str(search.limit),
            "direction": "forward" if search.oldest else "backward",
        }
        read = partial(_stored, settled=self._match)
        answer = await self._client.ask("GET", "/loki/api/v1/query_range", fields, read)
        return answer.rows, [f"Loki warns: {warning}" for warning in answer.warnings]


def _nanoseconds(at: datetime) -> str:
    return str(round(at.timestamp() * 1e6) * 1000)


def _stored(data: Any, settled: Collection[str]) -> list[StoredLine]:
    """Return every stream's lines, oldest first.

    The labels in `settled` were chosen in the settings, so they are not judged again.
    """
    found = []
    for stream in data["result"] or ():
        labels = stream["stream"]
        named = (labels.get(key, "") for key in ("level", "severity_text", "detected_level"))
        level = next(filter(None, map(level_named, named)), None)
        ids = id_in(labels.get("trace_id")), id_in(labels.get("span_id"))
        places = {k: labels[k] for k in DIMENSION_OF if labels.get(k) and k not in settled}
        writer = tuple(sorted(pair for pair in labels.items() if pair[0] not in _OF_ONE_LINE))
        error = ": ".join(filter(None, map(labels.get, ("exception_type", "exception_message"))))
        for stamp, text, *_ in stream["values"]:
            line = LogLine(f"{text}\n {error}" if error else text, None, level, *ids)
            at = datetime.fromtimestamp(int(stamp) / 1e9, UTC)
            found.append((int(stamp), StoredLine(at, line, writer, places)))
    return [one for _, one in sorted(found, key=lambda pair: pair[0])]
