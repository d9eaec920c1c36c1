"""What arrives from outside while things run: alerts, changes and measurements."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal

from pydantic import Field

from graph.records.base import Record
from graph.records.services import Target
from graph.records.time import Instant

type AlertSeverity = Literal["critical", "warning", "info"]
type Unlisted = Literal["left_out", "ended", "cut_off"]


class Alert(Record):
    """One firing of one alert, from its start to its resolution."""

    id: str
    """The same for every delivery about this firing, so repeats are harmless."""
    fingerprint: str
    """The same for every firing of this alert."""
    sender_id: str | None = None
    """Its sender's own id for it, where one id may fire in several places."""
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
    dashboard_url: str | None = None
    runbook_url: str | None = None
    group: str = ""
    """The sender's own grouping. It keeps alerts together that name no known service."""
    environment: str | None = None
    transition: bool = False
    """Its sender reports changes of state, so only the fingerprint ties its messages together."""
    inert: bool = False
    """A heartbeat or a test. It opens nothing."""
    fresh: bool = False
    """Its sender never repeats itself, so a later time is another firing."""
    repeat: bool = False
    """Its sender says that this is a reminder of a firing, and no new one."""
    start_stamp: Instant | None = None
    end_stamp: Instant | None = None
    """The times as the sender gave them, right or wrong."""
    last_seen: Instant | None = None
    """For a resolution with no time, the latest occurrence that its sender knew of."""
    feed: str = ""
    """Names the series of messages that each list all of one group's alerts."""
    others: Unlisted | None = None
    """What its message implied for the alerts of that group that it did not list."""
    stale: str | None = None
    """Why its status is in doubt, in words: its sender never said that it had recovered."""
    caveat: str | None = None
    """What was wrong with the message, in words, such as a time that cannot be true."""
    maybe_rehearsal: bool = False
    """Its namespace may be staging's or a real one, so it is shown and matched to no service."""
    service: str | None = None
    """Filled in by grouping, from the labels."""
    alike: int | None = None
    """In a sample of a storm, how many more alerts this one stands for. It is never stored."""


def distinct(firings: Iterable[Alert]) -> list[Alert]:
    """Return each alert once, however often it fired: as it stands now, since its first start."""
    found: dict[tuple[str, str, str | None], Alert] = {}
    for firing in sorted(firings, key=lambda alert: (alert.started_at, alert.id)):
        key = (firing.fingerprint, firing.name, firing.service)
        if not (earlier := found.get(key)):
            found[key] = firing
        elif firing.status == "firing" or earlier.status == "resolved":
            found[key] = firing.model_copy(update={"started_at": earlier.started_at})
    return list(found.values())


def stale_among(firings: Iterable[Alert]) -> list[Alert]:
    """Return the alerts that are stale in their firing now, or else in the last to end."""
    in_order = sorted(firings, key=lambda a: (a.status == "firing", a.ended_at or a.started_at))
    return [alert for alert in {a.fingerprint: a for a in in_order}.values() if alert.stale]


def tally(alerts: Iterable[Alert]) -> int:
    """Count the different alerts, including those that a sample leaves out."""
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
    ref: str | None = None
    """The tag that was deployed, where `after` is its commit."""
    summary: str = ""
    author: str | None = None
    url: str | None = None
    environment: str | None = None
    cluster: str | None = None
    namespace: str | None = None
    region: str | None = None
    rehearsal: bool = False
    """Its sender says that the environment is a preview or the like, whatever its name."""
    applied_by: str | None = None
    """The GitOps object that changed the target. It names the service if the target does not."""
    failed: bool = False
    """Its pipeline failed, which does not take back what it had already put live."""
    source: str = "webhook"
    proposal: str | None = None
    """Set when the change is the bot's own fix."""

    def __str__(self) -> str:
        """Say what happened, without the service's name, as in "v1.2.1 deployed"."""
        if self.kind == "flag":
            if self.after in ("on", "off"):
                return f"{self.target} turned {self.after}"
            return f"{self.target} set to {self.after}" if self.after else f"{self.target} changed"
        if self.kind == "deploy":
            # A commit reads as people write it: by its first seven digits.
            version = re.sub(r"^([0-9a-f]{7})[0-9a-f]{33}$", r"\1", self.after or "")
            if re.fullmatch(r"\d+(\.\d+)?", version):  # Alone, it would read as a count.
                version = f"version {version}"
            said = f"{version} deployed" if self.after else "deployed"
            return said + (" (reported as failed)" if self.failed else "")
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
- `cpu` and `cpu_limit` (cores, over all replicas), `cpu_throttled` (0 to 1, of its CPU periods)
- `memory` and `memory_limit` (MiB, of the replica that uses most)
- `replicas_wanted`, `replicas_available`, `endpoints` (ready addresses behind its Service)
- `restarts` and `oom_kills` (running totals over all its pods, which only their rises give meaning)
- how many of its pods are `crash_looping`, `image_pull_failing`, `config_missing`,
  `unschedulable`, or running but `unready`; `create_failing` (1 while its pods are refused)
- `disk_used` (0 to 1, of its fullest volume)

A node has `up`, `ready` (1 or 0), `pressure` (how many pressure conditions hold), and `cpu_used`,
`memory_used` and `disk_used` (0 to 1). Any other name needs a `NamedSeries`.
"""

METRICS = frozenset(
    {
        *("requests", "error_rate", "up", "latency", "latency_p50", "latency_p90", "latency_p99"),
        *("latency_client", "latency_outbound", "cpu", "cpu_limit", "cpu_throttled", "memory"),
        *("memory_limit", "replicas_wanted", "replicas_available", "endpoints", "restarts"),
        *("oom_kills", "crash_looping", "image_pull_failing", "config_missing", "unschedulable"),
        *("unready", "create_failing", "disk_used", "ready", "pressure", "cpu_used", "memory_used"),
    }
)
"""The names that `Metrics` describes."""


class NamedSeries(Record):
    """How to read a series that a user named, such as a queue's depth or orders a minute."""

    unit: str = ""
    bad: Literal["high", "low"] = "high"
    means: Literal["backlog", "pool"] | None = None
    """Work that waits for a queue's consumers, or the use of a pool, lock or connection limit."""
    limit: float | None = None
    """The value at which it is exhausted."""


class Health(Record):
    """A service's health at one sample. `idle` (no traffic) and `unknown` are never healthy."""

    state: Literal["healthy", "sick", "idle", "unknown"]
    detail: str = ""
    """In words: "errors 0% → 48%", "latency 15 ms → 1.9 s", "not answering"."""
    at: Instant | None = None
    """The time of the sample that was judged."""


class HealthLimits(Record):
    """The limits past which a service is sick, even with no history to compare it with."""

    error_rate: float = Field(default=0.05, gt=0, le=1)
    latency_seconds: float = Field(default=1.0, gt=0)
