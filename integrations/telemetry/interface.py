"""What every source of measurements offers."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Protocol

from graph.records.services import Service
from graph.records.signals import Metrics


class TelemetryDown(Exception):
    """The source could not be read. The message is fit for a card, so it holds no secret."""


class Incomplete(Exception):
    """Some or all of the source could not be read. Each gap names it, and is fit for a card."""

    def __init__(self, series: Mapping[str, Metrics], gaps: Sequence[str]) -> None:
        super().__init__("; ".join(gaps))
        self.series, self.gaps = series, tuple(gaps)


class Telemetry(Protocol):
    @property
    def name(self) -> str: ...

    async def read(
        self, services: Sequence[Service], start: datetime, end: datetime
    ) -> Mapping[str, Metrics]:
        """Series by service name. A service without data is left out.

        Raises TelemetryDown or Incomplete.
        """
