"""Sentry: issues, issue alerts, metric alerts, and the legacy webhook."""

import re

from integrations.alerts.raw_alert import RawAlert, stamp_at
from integrations.webhooks import Delivery, part_at, required_at, text_at

_WHERE = "Sentry body"
_PROJECT = re.compile(r"/api/0/projects/[^/]+/([^/]+)/")
_ISSUE_ENDS = {"created": False, "unresolved": False, "resolved": True, "archived": True}
_METRIC_ENDS = {"critical": False, "warning": False, "resolved": True}


def recognises(body: object) -> bool:
    legacy = text_at(body, "project_slug") and part_at(body, "event")
    return bool(legacy or (text_at(body, "action") and text_at(body, "installation", "uuid")))


def read(body: object, delivery: Delivery) -> list[RawAlert]:
    action = text_at(body, "action").replace("ignored", "archived")
    if (issue := part_at(body, "data", "issue")) and action in _ISSUE_ENDS:
        return [_issue(issue, action, delivery)]
    if (alert := part_at(body, "data", "metric_alert")) and action in _METRIC_ENDS:
        return [_metric(alert, part_at(body, "data"), action)]
    if (event := part_at(body, "data", "event")) and action == "triggered":
        issue_id = required_at(event, "issue_id", where=_WHERE)
        return [_event(event, issue_id, _project(event), text_at(event, "web_url"))]
    if event := part_at(body, "event"):
        issue_id = required_at(body, "id", where=_WHERE)
        return [_event(event, issue_id, text_at(body, "project_slug"), text_at(body, "url"))]
    return []


def _issue(issue: object, action: str, delivery: Delivery) -> RawAlert:
    return RawAlert(
        source="sentry",
        name=text_at(issue, "title"),
        labels={"service": text_at(issue, "project", "slug"), "severity": _severity(issue)},
        resolved=_ISSUE_ENDS[action],
        fingerprint=required_at(issue, "id", where=_WHERE),
        started_at=stamp_at(issue, "lastSeen" if action == "unresolved" else "firstSeen"),
        last_seen=stamp_at(issue, "lastSeen") if _ISSUE_ENDS[action] else None,
        description=text_at(issue, "culprit"),
        urls=(text_at(issue, "web_url"), text_at(issue, "permalink")),
        transition=True,
    )


def _metric(alert: object, data: object, action: str) -> RawAlert:
    projects = part_at(alert, "projects")
    only = projects[0] if isinstance(projects, list) and len(projects) == 1 else ""
    environment = text_at(alert, "alert_rule", "environment")
    return RawAlert(
        source="sentry",
        name=text_at(alert, "title"),
        labels={"service": text_at(only), "severity": action, "environment": environment},
        resolved=_METRIC_ENDS[action],
        fingerprint=required_at(alert, "id", where=_WHERE),
        started_at=stamp_at(alert, "date_started"),
        summary=text_at(data, "description_text"),
        urls=(text_at(data, "web_url"),),
        transition=True,
    )


def _event(event: object, issue_id: str, project: str, url: str) -> RawAlert:
    """Read an error event, leaving out the user and the request that it holds."""
    pairs = part_at(event, "tags")
    pairs = (
        [p for p in pairs if isinstance(p, list) and len(p) == 2] if isinstance(pairs, list) else []
    )
    tags = {text_at(key): text_at(value) for key, value in pairs}
    environment = text_at(event, "environment") or tags.get("environment", "")
    service = tags.get("service") or project
    return RawAlert(
        source="sentry",
        name=text_at(event, "title"),
        labels={"service": service, "severity": _severity(event), "environment": environment},
        fingerprint=issue_id,
        started_at=stamp_at(event, "timestamp"),
        description=text_at(event, "culprit"),
        urls=(url,),
        transition=True,
    )


def _project(event: object) -> str:
    """Return the project's slug, which an issue alert gives only in the event's address."""
    found = _PROJECT.search(text_at(event, "url"))
    return found[1] if found else ""


def _severity(item: object) -> str:
    """Choose a severity. Nearly every issue has the level `error`, so that is no emergency."""
    level = text_at(item, "level")
    return {"fatal": "critical", "error": "warning"}.get(level, level)
