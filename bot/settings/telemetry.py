"""The `telemetry` section of the settings: which Prometheus to read, and what to ask it."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from graph.records.base import Record
from graph.records.time import Duration
from integrations.prometheus import Endpoint
from integrations.telemetry.presets import PRESETS, Preset, Producer, Query

type Metric = Literal[
    "requests",
    "error_rate",
    "up",
    "latency",
    "latency_p50",
    "latency_p90",
    "latency_p99",
    "latency_client",
    "latency_outbound",
    "cpu",
    "memory",
]


def _label(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("a label's name has only letters, digits and _")
    return name


Label = Annotated[str, AfterValidator(_label)]
Match = Mapping[Label, str]


def _by_name(presets: object) -> object:
    """A name, a list of names, or names with label matchers of their own."""
    presets = [presets] if isinstance(presets, str) else presets
    if isinstance(presets, list | tuple) and all(isinstance(name, str) for name in presets):
        return {name: {} for name in presets}
    return {k: v or {} for k, v in presets.items()} if isinstance(presets, dict) else presets


class CustomQuery(Record):
    query: str = Field(min_length=1)
    label: Label = "service"
    """The label of the result that names the service."""


class PrometheusSettings(Endpoint):
    presets: Annotated[Mapping[str, Match], BeforeValidator(_by_name)] = {n: {} for n in PRESETS}
    match: Match = Field(default_factory=dict)
    """Narrows every preset, such as to one cluster. Values are regular expressions."""
    queries: Mapping[Metric, CustomQuery] = {}
    scrape_interval: Duration | None = Field(default=None, ge=timedelta(seconds=1))

    @field_validator("presets")
    @classmethod
    def _are_known(cls, presets: Mapping[str, Match]) -> Mapping[str, Match]:
        if unknown := [name for name in presets if name not in PRESETS]:
            raise ValueError(
                f"no preset is called {unknown[0]!r}: choose from {', '.join(PRESETS)}"
            )
        return presets

    @property
    def producers(self) -> list[Producer]:
        """Custom queries come first, so that they override a preset's."""
        custom = [
            Producer("custom", Preset({metric: Query(one.query, (one.label,))}, ()), self.match)
            for metric, one in self.queries.items()
        ]
        return custom + [
            Producer(name, PRESETS[name], {**self.match, **own})
            for name, own in self.presets.items()
        ]


class TelemetrySettings(Record):
    prometheus: PrometheusSettings | None = None
    patience: Duration = Field(default=timedelta(seconds=10), gt=timedelta(0))
    """How long a ranking waits for each source. The first card never does."""
