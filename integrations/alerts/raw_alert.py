"""From what any sender says about an alert to the record that is safe to keep."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from graph.records.base import BadInput, digest
from graph.records.signals import Alert, AlertSeverity, Unlisted
from graph.records.stamps import believed
from graph.text import REDACTED, names_a_secret, without
from integrations.webhooks import safe_text, safe_url, time_at

NO_DATA = "its data stopped, which is no recovery"
_MOST_LABELS = 100
_SEVERITY_LABELS = ("severity", "priority", "level", "urgency")
_ENVIRONMENT_LABELS = (
    "environment",
    "env",
    "deployment_environment_name",
    "deployment_environment",
)
_CRITICAL = re.compile(
    r"crit(ical)?|page|paging|fatal|emerg(ency)?|disaster|urgent|high(est)?|major|err(or)?"
    r"|(p|s|sev)?[012]"
)
_INFO = re.compile(r"info(rmation(al)?)?|none|notice|debug|low(est)?|ok|(p|s|sev)?[45]")
_INERT = re.compile(
    r"watchdog|deadmans?(switch|snitch)|infoinhibitor|heartbeat|alwaysfiring"
    r"|test(alert|notification)?|prometheusalertmanagere2edeadmanswitch"
    # Grafana's notices that a query failed. They also arrive by way of Alertmanager.
    r"|datasource(nodata|error)"
    # AWS makes these alarms to drive autoscaling, and one of each pair fires whenever it is quiet.
    r"|targettracking\w+alarm(high|low)\w*"
)


@dataclass(frozen=True, kw_only=True)
class RawAlert:
    """One alert in its sender's words: not yet redacted or bounded."""

    source: str
    name: str
    labels: Mapping[str, str]
    resolved: bool = False
    fingerprint: str = ""
    started_at: datetime | None = None
    ended_at: datetime | None = None
    summary: str = ""
    description: str = ""
    urls: tuple[str, ...] = ()
    """Links to the alert, best first."""
    dashboard_urls: tuple[str, ...] = ()
    runbook_url: str = ""
    group: str = ""
    """A digest of the sender's key, which may quote secret labels and is only ever compared."""
    transition: bool = False
    """See `Alert` for this field and the rest."""
    fresh: bool = False
    repeat: bool = False
    sender_id: str = ""
    last_seen: datetime | None = None
    inert: bool = False
    feed: str = ""
    others: Unlisted | None = None
    stale: str | None = None
    caveat: str | None = None

    def to_alert(self, received_at: datetime) -> Alert:
        # A value of a few characters would be found inside ordinary words.
        secrets = [v for k, v in self.labels.items() if names_a_secret(k) and len(v) > 5]
        del secrets[_MOST_LABELS:]

        def text(value: str, limit: int) -> str:
            return safe_text(without(value, secrets), limit)

        def link(*urls: str) -> str | None:
            kept = filter(None, map(safe_url, urls))
            return next((url for url in kept if not any(s in url for s in secrets)), None)

        # Past the bound, short names stay: they are the ones that tell the service.
        labels = {
            safe_text(key, 100): REDACTED if names_a_secret(key) else text(self.labels[key], 500)
            for key in sorted(sorted(self.labels, key=len)[:_MOST_LABELS])
            if self.labels[key]
        }
        summary = text(self.summary, 500)
        # The id is made only of what a repeat and the resolution also carry. The labels stand
        # in for a missing fingerprint. A missing start is left out, not replaced by the time of
        # arrival, so all firings of such an alert share one id.
        fingerprint = safe_text(self.fingerprint, 200) or digest(self.name, dict(self.labels))
        started_at = _believable(self.started_at, received_at)
        end_stamp = _believable(self.ended_at, received_at) if self.resolved else None
        ended_at = min(end_stamp or received_at, received_at) if self.resolved else None
        began, wrong_clock = believed(started_at or ended_at, received_at)
        environment = _label(labels, _ENVIRONMENT_LABELS)
        return Alert(
            id=digest(fingerprint, started_at or (received_at if self.transition else None)),
            fingerprint=fingerprint,
            sender_id=safe_text(self.sender_id, 200) or None,
            source=self.source,
            name=text(self.name, 200) or _fallback_name(summary, labels),
            status="resolved" if self.resolved else "firing",
            severity=_severity(_label(labels, _SEVERITY_LABELS) or ""),
            started_at=began,
            ended_at=ended_at,
            labels=labels,
            summary=summary,
            description=text(self.description, 2000),
            url=link(*self.urls),
            dashboard_url=link(*self.dashboard_urls),
            runbook_url=link(self.runbook_url),
            group=self.group,
            environment=environment,
            transition=self.transition,
            inert=self.inert or bool(_INERT.fullmatch(_letters(self.name))),
            fresh=self.fresh,
            repeat=self.repeat,
            start_stamp=started_at,
            end_stamp=end_stamp,
            last_seen=_believable(self.last_seen, received_at),
            # Two clusters' senders may be set up alike, down to their own addresses.
            feed=self.feed and digest(self.feed, environment, labels.get("cluster")),
            others=self.others,
            stale=self.stale,
            caveat=wrong_clock or self.caveat,
        )


def stamp_at(body: object, *path: str) -> datetime | None:
    """Read a time, or give None if it is unreadable: no alert is refused for its time."""
    try:
        return time_at(body, *path, where="alert body")
    except BadInput:
        return None


def _believable(at: datetime | None, now: datetime) -> datetime | None:
    """Drop a time that means "not set", which senders write as year 1, 1601, 1970 or 9999."""
    return at if at and 1970 < at.year <= now.year + 50 else None


def _fallback_name(summary: str, labels: Mapping[str, str]) -> str:
    subject = _label(labels, ("service", "app", "job", "instance"))
    return safe_text(summary or (f"Alert on {subject}" if subject else "Unnamed alert"), 200)


def _severity(word: str) -> AlertSeverity:
    if _CRITICAL.fullmatch(_letters(word)):
        return "critical"
    return "info" if _INFO.fullmatch(_letters(word)) else "warning"


def _label(labels: Mapping[str, str], keys: Iterable[str]) -> str | None:
    lowered = {key.lower().replace(".", "_"): value for key, value in labels.items()}
    return next(filter(None, map(lowered.get, keys)), None)


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())
