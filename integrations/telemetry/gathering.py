"""Reading every telemetry source at once, and naming those that were slow or down."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from graph.records.services import Service
from graph.records.signals import Metrics
from graph.records.time import spoken
from integrations.telemetry.interface import Telemetry, TelemetryDown


@dataclass(frozen=True)
class Readings:
    series: Mapping[str, Metrics] = field(default_factory=dict)
    gaps: tuple[str, ...] = ()

    @property
    def newest(self) -> datetime | None:
        times = [one.t[-1] for metrics in self.series.values() for one in metrics.values() if one.t]
        return datetime.fromtimestamp(max(times), UTC) if times else None


async def gather(
    sources: Sequence[Telemetry],
    services: Sequence[Service],
    start: datetime,
    end: datetime,
    patience: timedelta,
) -> Readings:
    """Where two sources have the same metric of a service, the earlier source wins."""

    async def read(source: Telemetry) -> Readings:
        try:
            async with asyncio.timeout(patience.total_seconds()):
                return Readings(await source.read(services, start, end))
        except TimeoutError:
            return Readings(gaps=(f"{source.name} did not answer within {spoken(patience)}",))
        except TelemetryDown as down:
            return Readings(gaps=(f"{source.name} is down: {down}",))

    parts = await asyncio.gather(*map(read, sources))
    series: dict[str, Metrics] = {}
    for part in parts:
        for name, metrics in part.series.items():
            series[name] = {**metrics, **series.get(name, {})}
    return Readings(series, tuple(gap for part in parts for gap in part.gaps))
