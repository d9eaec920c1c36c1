"""What arrives from outside while things run: alerts, changes and measurements."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal

from pydantic import Field

from graph.records.base import Record
from graph.records.services import Target
from graph.records.time import Instant

type AlertSeverity = Literal["critical", "warning", "info"]


class Alert(Record):
    """One firing of one alert, from its start to its resolution."""

    id: str
    """The same for every delivery about this firing, so repeats are harmless."""
    fingerprint: str
    """The same for every firing of this alert."""
    source: str
    name: str
    status: Literal["firing", "resolved"] = "firing"
    severity: AlertSeverity = "warning"
    started_at: Instant
    ended_at: Instant | None = None
    labels: Mapping[str, str] = Field(default_factory=dict)
    summary: str = ""
    description: str = ""
    url: str | None = None
    runbook_url: str | None = None
    group: str = ""
    """The sender's own grouping. It keeps alerts together that name no known service."""
    environment: str | None = None
    transition: bool = False
    """Its sender reports changes of state, so only the fingerprint ties its messages together."""
    inert: bool = False
    """A heartbeat or a test. It opens nothing."""
    service: str | None = None
    """Filled in by grouping, from the labels."""
    alike: int | None = None
    """In a sample of a storm, how many more alerts this one stands for. It is never stored."""


def distinct(firings: Iterable[Alert]) -> list[Alert]:
    """Each alert once, however often it fired: as it stands now, since its first start."""
    found: dict[tuple[str, str, str | None], Alert] = {}
    for firing in sorted(firings, key=lambda alert: (alert.started_at, alert.id)):
        key = (firing.fingerprint, firing.name, firing.service)
        if not (earlier := found.get(key)):
            found[key] = firing
        elif firing.status == "firing" or earlier.status == "resolved":
            found[key] = firing.model_copy(update={"started_at": earlier.started_at})
    return list(found.values())


def tally(alerts: Iterable[Alert]) -> int:
    """How many different alerts these are, with those that a sample leaves out."""
    given = list(alerts)
    different = {(alert.fingerprint, alert.name, alert.service) for alert in given}
    return len(different) + sum(alert.alike or 0 for alert in given)


class Change(Record):
    id: str
    kind: Literal["deploy", "flag", "config", "merge", "restart", "scale"]
    target: Target
    at: Instant
    before: str | None = None
    """The version or flag value that it replaced. Boolean flags read `on` and `off`."""
    after: str | None = None
    summary: str = ""
    author: str | None = None
    url: str | None = None
    environment: str | None = None
    source: str = "webhook"
    proposal: str | None = None
    """Set when the change is the bot's own fix."""

    def __str__(self) -> str:
        """What happened, without the service's name: "v1.2.1 deployed"."""
        if self.kind == "flag":
            if self.after in ("on", "off"):
                return f"{self.target} turned {self.after}"
            return f"{self.target} set to {self.after}" if self.after else f"{self.target} changed"
        if self.kind == "deploy":
            # A commit reads as people write it: by its first seven digits.
            version = re.sub(r"^([0-9a-f]{7})[0-9a-f]{33}$", r"\1", self.after or "")
            return f"{version} deployed" if self.after else "deployed"
        if self.kind == "scale":
            return f"scaled to {self.after}" if self.after else "scaled"
        done = {"config": "config changed", "merge": "change merged", "restart": "restarted"}
        return done[self.kind] + (f" ({self.summary})" if self.summary else "")


class Series(Record):
    """Samples of one metric, oldest first: Unix seconds, and values with None for no data."""

    t: tuple[float, ...] = ()
    v: tuple[float | None, ...] = ()


type Metrics = Mapping[str, Series]
"""One service's series, by metric:

- `requests` (per second), `error_rate` (0 to 1), `up` (1 or 0, from a scrape or a probe)
- `latency` (mean), `latency_p50`, `latency_p90`, `latency_p99`, all in seconds
- `latency_client` (calls to it, timed by its callers), `latency_outbound` (calls that it makes)
- `cpu` (cores), `memory` (MiB)
"""


class Health(Record):
    """`idle` (no traffic) and `unknown` (no data) are never health."""

    state: Literal["healthy", "sick", "idle", "unknown"]
    detail: str = ""
    """In words: "errors 0% → 48%", "latency 15 ms → 1.9 s", "not answering"."""
    at: Instant | None = None
    """The time of the sample that was judged."""


class HealthLimits(Record):
    """Past these a service is sick even with no history to compare it with."""

    error_rate: float = Field(default=0.05, gt=0, le=1)
    latency_seconds: float = Field(default=1.0, gt=0)
