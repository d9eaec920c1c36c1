"""The `rotas` section of the settings: how calendars and PagerDuty are kept fresh."""

from datetime import timedelta
from typing import Self

from pydantic import Field, model_validator

from graph.records.base import Record
from graph.records.time import Duration
from integrations.pagerduty import PagerDutySettings


class RotaSettings(Record):
    every: Duration = Field(default=timedelta(minutes=5), ge=timedelta(seconds=1))
    deadline: Duration = Field(
        default=timedelta(seconds=2), gt=timedelta(0), le=timedelta(seconds=30)
    )
    """How long a click waits for a rota."""
    keep_for: Duration = Field(default=timedelta(hours=1), le=timedelta(days=7))
    """How long after they were fetched shifts still count."""
    pagerduty: PagerDutySettings = PagerDutySettings()

    @model_validator(mode="after")
    def _outlasts_the_schedule(self) -> Self:
        if self.keep_for <= self.every:
            raise ValueError("keep_for must be longer than every, or shifts lapse between reads")
        return self
