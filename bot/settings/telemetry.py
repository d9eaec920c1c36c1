"""The `telemetry` and `logs` sections of the settings: where metrics and logs are read."""

import glob
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

import httpx
from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from graph.records.base import Record
from graph.records.signals import METRICS, NamedSeries
from graph.records.time import Clock, Duration
from integrations.kubernetes.client import ClusterOptions, KubernetesClient
from integrations.logs.elasticsearch import Elasticsearch, ElasticsearchSettings
from integrations.logs.files import LogFiles
from integrations.logs.interface import LogSource
from integrations.logs.loki import Loki
from integrations.logs.pods import LoggedCluster, PodLogs
from integrations.prometheus import Prometheus, PrometheusEndpoint
from integrations.telemetry.presets import PRESETS
from integrations.telemetry.scope import OwnQuery, ReadPlan

_BACKLOG = re.compile(r"(?:^|_)(?:lag|backlog|queued|unacked|queue_?(?:depth|length|size))(?:_|$)")
_NO_QUEUE = re.compile("replica|loop|clock")
_POOL = re.compile(r"(?:^|_)pool(?:_|$)|connections_(?:used|in_use)")
_ROOM_LEFT = re.compile(r"(?:^|_)(?:idle|free|available|size|max)(?:_|$)")


def _label(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("a label's name has only letters, digits and _")
    return name


Label = Annotated[str, AfterValidator(_label)]
Match = Mapping[Label, str]


def _by_name(presets: object) -> object:
    """Accept a name, a list of names, or names with label matchers of their own."""
    presets = [presets] if isinstance(presets, str) else presets
    if isinstance(presets, list | tuple) and all(isinstance(name, str) for name in presets):
        return {name: {} for name in presets}
    return {k: v or {} for k, v in presets.items()} if isinstance(presets, dict) else presets


class CustomQuery(Record):
    query: str = Field(min_length=1)
    label: Label = "service"
    """The label of the result that names the service."""
    service: str | None = None
    """The one service that the whole result is about, in place of `label`."""
    unit: str = Field(default="", max_length=30)
    bad: Literal["high", "low"] = "high"
    means: Literal["backlog", "pool"] | None = None
    """By default told from the name, such as `consumer_lag`, `queue_depth` or `pool_in_use`."""
    limit: float | None = Field(default=None, allow_inf_nan=False)
    """The value at which it is exhausted."""

    @property
    def described(self) -> list[str]:
        """Which of the settings for a named series it gives."""
        return sorted(self.model_fields_set & NamedSeries.model_fields.keys())

    def named(self, name: str) -> NamedSeries:
        means, words = self.means, re.sub(r"\W+", "_", name.lower())
        if "means" not in self.model_fields_set and self.bad == "high":
            if _BACKLOG.search(words) and not _NO_QUEUE.search(words):
                means = "backlog"
            elif _POOL.search(words) and not _ROOM_LEFT.search(words):
                means = "pool"
        return NamedSeries(unit=self.unit, bad=self.bad, means=means, limit=self.limit)


class PrometheusSettings(PrometheusEndpoint):
    presets: Annotated[Mapping[str, Match], BeforeValidator(_by_name)] = {n: {} for n in PRESETS}
    match: Match = Field(default_factory=dict)
    """Narrows every preset, such as to one cluster. Values are regular expressions."""
    queries: Mapping[str, CustomQuery] = {}
    """By one of the usual metrics' names, or by any other."""
    scrape_interval: Duration | None = Field(default=None, ge=timedelta(seconds=1))

    @field_validator("presets")
    @classmethod
    def _are_known(cls, presets: Mapping[str, Match]) -> Mapping[str, Match]:
        if unknown := [name for name in presets if name not in PRESETS]:
            raise ValueError(
                f"no preset is called {unknown[0]!r}: choose from {', '.join(PRESETS)}"
            )
        return presets

    @field_validator("queries")
    @classmethod
    def _are_well_named(cls, queries: Mapping[str, CustomQuery]) -> Mapping[str, CustomQuery]:
        for name, one in queries.items():
            if not re.fullmatch(r"\w[\w .-]{0,59}", name):
                raise ValueError(f"{name[:60]!r} is no name: use up to 60 letters, digits and _")
            if name in METRICS and one.described:
                raise ValueError(
                    f"{name} has a fixed unit and meaning: drop `{one.described[0]}`, or rename it"
                )
            near = get_close_matches(name, METRICS, n=1, cutoff=0.88)
            if near and name not in METRICS and not one.described:
                raise ValueError(
                    f"did you mean {near[0]} by {name}? For a series of your own, give its unit"
                )
        return queries

    @property
    def plan(self) -> ReadPlan:
        queries = [
            OwnQuery(
                name,
                one.query,
                one.label,
                one.service,
                None if name in METRICS else one.named(name),
            )
            for name, one in self.queries.items()
        ]
        presets = {name: {**self.match, **own} for name, own in self.presets.items()}
        return ReadPlan(presets, queries, self.match, self.scrape_interval)


class TelemetrySettings(Record):
    prometheus: PrometheusSettings | None = None
    patience: Duration = Field(default=timedelta(seconds=10), gt=timedelta(0))
    """How long a ranking waits for each source. The first card never does."""


type Globs = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]


class LokiSettings(PrometheusEndpoint):
    label: Label = "service_name"
    """The stream label that holds a service's name or alias."""
    match: Match = Field(default_factory=dict)


class LogSettings(Record):
    loki: LokiSettings | None = None
    elasticsearch: ElasticsearchSettings | None = None
    """Or OpenSearch."""
    kubernetes: bool = True
    """Read pods' logs in the clusters that `sources` names."""
    files: Mapping[str, Globs] = Field(default_factory=dict)
    """By service, or by a pattern of names. In a path, `{service}` stands for the name."""
    timezone: ZoneInfo | None = None
    """For the times in those files that name no zone. UTC if unset."""

    def files_from(self, folder: Path) -> dict[str, list[str]]:
        """Return the files, with relative paths taken from the folder of the settings file."""
        base = Path(glob.escape(str(folder)))
        return {
            service: [str(base / Path(place).expanduser()) for place in places]
            for service, places in self.files.items()
        }

    def open(
        self,
        http: httpx.AsyncClient,
        environ: Mapping[str, str],
        clock: Clock,
        folder: Path,
        environments: Sequence[str],
        clusters: Sequence[Record] = (),
    ) -> list[LogSource]:
        """Build the sources, of which the first to have a service's lines counts. Raises BadInput.

        `clusters` are the options of the `kubernetes` sources.
        """
        sources: list[LogSource] = []
        if self.files:
            sources.append(LogFiles(self.files, self.timezone, environments))
        if loki := self.loki:
            client = Prometheus(loki, http, environ, "logs.loki")
            sources.append(Loki(client, clock, loki.label, loki.match, environments))
        if self.elasticsearch:
            sources.append(Elasticsearch(self.elasticsearch, http, environ, clock, environments))
        logged = [
            LoggedCluster(
                partial(KubernetesClient, one.relative_to(folder), environ, clock, "sources"),
                getattr(one, "namespaces", ()),
            )
            for one in clusters
            if self.kubernetes and isinstance(one, ClusterOptions)
        ]
        return [*sources, PodLogs(logged, clock, environments)] if logged else sources
