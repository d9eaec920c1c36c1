"""Logs from Elasticsearch or OpenSearch, as Elastic's shippers, Fluent Bit or OTel store them."""

import asyncio
import base64
import json
from collections.abc import Mapping, Sequence
from datetime import UTC, timedelta
from typing import Any, Self
from urllib.parse import quote

import httpx
from pydantic import Field, model_validator

from graph.records.base import Record
from graph.records.time import Clock, Duration
from graph.text import one_line
from integrations.credentials import secret_from
from integrations.http import JsonObject, RequestFailed, ServerUrl, json_in, send_request
from integrations.logs.interface import TROUBLE_WORDS, LogLine, names_of
from integrations.logs.plain import time_in
from integrations.logs.stores import LogSearch, LogStore, StoredLine
from integrations.logs.structured import flattened, read_fields

_RESOURCES = ("resource.attributes.", "resource.", "Resource.")


def _otel(*attributes: str) -> list[str]:
    return [prefix + attribute for attribute in attributes for prefix in _RESOURCES]


_SERVICE_FIELDS = (
    *("service.name", "serviceName", *_otel("service.name", "k8s.deployment.name")),
    *("kubernetes.deployment.name", "kubernetes.statefulset.name"),
    *("kubernetes.labels.app_kubernetes_io/name", "kubernetes.labels.app.kubernetes.io/name"),
    *("kubernetes.labels.app", "kubernetes.container.name", "kubernetes.container_name"),
)
_PLACE_FIELDS = {
    "namespace": (
        *("kubernetes.namespace", "kubernetes.namespace_name", "orchestrator.namespace"),
        *_otel("k8s.namespace.name"),
    ),
    "cluster": ("orchestrator.cluster.name", "cluster", "cluster_name", *_otel("k8s.cluster.name")),
    "environment": (
        *("service.environment", "environment", "env"),
        *_otel("deployment.environment.name", "deployment.environment"),
    ),
}
_WRITER_FIELDS = (
    *("kubernetes.pod.name", "kubernetes.pod_name", "host.name", "log.file.path"),
    *("kubernetes.container.name", "kubernetes.container_name", *_otel("k8s.pod.name")),
)
_LEVEL_FIELDS = ("log.level", "level", "severity", "severity.text", "severityText", "severity_text")
_TEXT_FIELDS = ("message", "log", "msg", "body", "body.text", "Body")
_TROUBLE_TERMS = " ".join((*TROUBLE_WORDS, "error", "warning", "critical", "failed"))
_TROUBLE_LEVELS = (
    *("40", "50", "60"),
    *(
        spelling
        for level in ("warn", "warning", "error", "fatal", "critical")
        for spelling in (level, level.upper(), level.title())
    ),
)
_ADVICE = {401: "check its credentials", 403: "grant `read` on the index", 404: "check `url`"}


class ElasticsearchSettings(Record):
    """A server in the settings. Secrets are named by their environment variables."""

    url: ServerUrl
    index: str = Field(
        default="logs-*,filebeat-*,logstash-*,fluent*,ss4o_logs-*,otel-*",
        pattern=r"^\.?[^\s/.][^\s/]*$",
    )
    field: str | None = None
    """The field that holds a service's name or alias. By default, the usual ones."""
    time_field: str = "@timestamp"
    match: Mapping[str, str] = Field(default_factory=dict)
    """Fields, and the exact value that each must have."""
    username: str | None = None
    password_env: str | None = None
    api_key_env: str | None = None
    token_env: str | None = None
    timeout: Duration = Field(default=timedelta(seconds=30), gt=timedelta(0))

    @model_validator(mode="after")
    def _signs_in_one_way(self) -> Self:
        ways = list(filter(None, (self.username, self.api_key_env, self.token_env)))
        if len(ways) > 1 or bool(self.username) != bool(self.password_env):
            raise ValueError("give api_key_env, or token_env, or both username and password_env")
        return self


class Elasticsearch(LogStore):
    """Searches a server's indices. Raises BadInput if a variable is not set."""

    name = "Elasticsearch"

    def __init__(
        self,
        settings: ElasticsearchSettings,
        http: httpx.AsyncClient,
        environ: Mapping[str, str],
        clock: Clock,
        environments: Sequence[str] = (),
    ) -> None:
        super().__init__(clock, environments)
        self._settings, self._http = settings, http
        self._headers, self._secrets = {"Content-Type": "application/json"}, []
        ways = {"api_key_env": "ApiKey", "token_env": "Bearer", "password_env": "Basic"}
        for key, scheme in ways.items():
            if variable := getattr(settings, key):
                where, basic = f"logs.elasticsearch.{key}", scheme == "Basic"
                secret = sent = secret_from(environ, variable, where, in_header=not basic)
                if basic:
                    sent = base64.b64encode(f"{settings.username}:{secret}".encode()).decode()
                self._headers["Authorization"], self._secrets = f"{scheme} {sent}", [secret, sent]

    async def search(self, search: LogSearch) -> tuple[list[StoredLine], list[str]]:
        settings = self._settings
        status, _, body = await send_request(
            self._http,
            "POST",
            f"{str(settings.url).rstrip('/')}/{quote(settings.index, safe=',*:')}/_search",
            seconds=settings.timeout.total_seconds(),
            headers=self._headers,
            params={"ignore_unavailable": "true"},
            content=json.dumps(self._request(search)),
        )
        try:
            return await asyncio.to_thread(self._answer, search, status, json_in(body))
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
            raise RequestFailed("sent a reply that is no search result: check `url`") from None

    def _request(self, search: LogSearch) -> JsonObject:
        settings, names = self._settings, names_of(search.service)
        period = {"gte": search.start.isoformat(), "lt": search.end.isoformat()}
        filters = [
            {"range": {settings.time_field: period | {"format": "strict_date_optional_time"}}},
            _any_is([settings.field] if settings.field else _SERVICE_FIELDS, names),
            *(_any_is([field], [value]) for field, value in settings.match.items()),
        ]
        if search.only_trouble:
            either = [
                _words_in([*_LEVEL_FIELDS, *_TEXT_FIELDS], _TROUBLE_TERMS),
                # A keyword has one spelling, and `level` may be a number.
                *(_words_in(_LEVEL_FIELDS, level) for level in _TROUBLE_LEVELS),
                *({"exists": {"field": field}} for field in ("error.message", "stack_trace")),
            ]
            filters.append({"bool": {"should": either}})
        others = [_any_is(_PLACE_FIELDS[what], sorted(v)) for what, v in search.excluded.items()]
        order = {"order": "asc" if search.oldest else "desc", "unmapped_type": "date"}
        return {
            "size": search.limit,
            "track_total_hits": False,
            "sort": [{settings.time_field: order | {"numeric_type": "date_nanos"}}],
            "query": {"bool": {"filter": filters, "must_not": others}},
        }

    def _answer(
        self, search: LogSearch, status: int, reply: Any
    ) -> tuple[list[StoredLine], list[str]]:
        if status != 200:
            error = reply.get("error") if isinstance(reply, dict) else None
            said = (error.get("root_cause") or [error])[0] if isinstance(error, dict) else {}
            why = _ADVICE.get(status) or one_line(str(said.get("reason", "")), 160, self._secrets)
            raise RequestFailed(f"answered {status}" + (f": {why}" if why else ""), status)
        shards = reply["_shards"]
        if not shards["total"]:
            raise RequestFailed(f"has no index like {self._settings.index}: check `index`")
        partial = shards.get("failed") or reply.get("timed_out")
        hits = reply["hits"]["hits"]
        found = [self._stored(hit) for hit in (hits if search.oldest else reversed(hits))]
        return found, ["Elasticsearch searched only some of its shards"] if partial else []

    def _stored(self, hit: JsonObject) -> StoredLine:
        if not (at := time_in(hit["sort"][0])):
            raise ValueError("no time")
        fields = dict(flattened(hit["_source"]))
        places = {
            what: str(value)
            for what, names in _PLACE_FIELDS.items()
            if self._settings.match.keys().isdisjoint(names)
            if (value := next(filter(None, map(fields.get, names)), None))
        }
        writer = tuple(str(fields.get(name)) for name in _WRITER_FIELDS)
        line = read_fields(hit["_source"], UTC)
        # A shipper that parses nothing stores each line of a stack trace as it was written.
        raw = next(filter(None, map(fields.get, _TEXT_FIELDS)), None)
        if isinstance(raw, str) and fields.keys().isdisjoint(_LEVEL_FIELDS):
            line = LogLine(raw, None, line.level, line.trace, line.span)
        return StoredLine(at, line, writer, places)


def _any_is(fields: Sequence[str], values: Sequence[str]) -> JsonObject:
    """Match an exact value, in a keyword field or in the keyword beside a text field.

    A text field holds words: `cart` would match `cart-db` there, so it counts only where there is
    no keyword beside it.
    """
    either: list[JsonObject] = []
    for field in fields:
        exact = f"{field}.keyword"
        alone = {"filter": {"terms": {field: values}}, "must_not": {"exists": {"field": exact}}}
        either += [{"terms": {exact: values}}, {"bool": alone}]
    return {"bool": {"should": either, "minimum_should_match": 1}}


def _words_in(fields: Sequence[str], words: str) -> JsonObject:
    return {"multi_match": {"query": words, "fields": fields, "lenient": True}}
