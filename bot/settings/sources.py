"""The `sources` section of the settings: what is read again on a schedule, by name."""

from datetime import timedelta
from typing import Any, Self

from pydantic import ConfigDict, Field, model_validator

from graph.records.base import BadInput, Record, digest
from graph.records.text import listed, shorten
from graph.records.time import Duration
from integrations.files import validate
from integrations.sources.interface import SourceType


class SourceSettings(Record):
    """Its other keys are the options of its type."""

    model_config = ConfigDict(extra="allow")

    type: str
    every: Duration | None = Field(default=None, ge=timedelta(seconds=1))

    @model_validator(mode="after")
    def _can_work(self) -> Self:
        try:
            self.options()
        except BadInput as error:
            raise ValueError(str(error)) from None
        return self

    def _kind(self) -> SourceType[Any]:
        from integrations.sources.registry import TYPES  # It loads every importer.

        if self.type not in TYPES:
            known = listed(sorted(TYPES), most=20, last="or")
            raise ValueError(f"there is no source of type {shorten(self.type, 40)!r}: use {known}")
        return TYPES[self.type]

    def options(self) -> Record:
        options: Record = validate(self._kind().options, self.model_extra, f"type {self.type}")
        return options

    @property
    def interval(self) -> timedelta:
        return self.every or self._kind().every

    @property
    def mark(self) -> str:
        """Changes with the options, so that a cursor from one server is not used on another."""
        return digest(self.type, self.model_extra)
