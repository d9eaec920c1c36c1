"""The `traces` section of the settings: where spans are read."""

from typing import Self

from pydantic import model_validator

from graph.records.base import Record
from integrations.traces.store import TraceEndpoint


class TraceSettings(Record):
    enabled: bool = True
    jaeger: TraceEndpoint | None = None
    """By default, that of the first source of type `jaeger`."""
    tempo: TraceEndpoint | None = None

    @model_validator(mode="after")
    def _has_one_store(self) -> Self:
        if self.jaeger and self.tempo:
            raise ValueError("give either jaeger or tempo")
        return self
