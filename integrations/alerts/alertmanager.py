"""Prometheus Alertmanager's webhook."""

from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, model_validator

from graph.records.base import digest
from graph.records.signals import Unlisted
from graph.records.time import parse_instant
from integrations.alerts.raw_alert import NO_DATA, RawAlert
from integrations.parsing import as_text, validate
from integrations.webhooks import Delivery, part_at, text_at

# Why Grafana changed an alert's state, where it was not the rule's condition.
_NO_RECOVERY = {
    "MissingSeries": NO_DATA,
    "NoData": NO_DATA,
    "Error": "its query failed, which is no recovery",
    "Paused": "its rule was paused",
    "RuleDeleted": "its rule was deleted",
    "Updated": "its rule was edited",
}


def _time(value: object) -> datetime | None:
    # Go writes a time that is not set as year 1.
    with suppress(ValueError):  # No alert is refused for its time.
        return None if str(value).startswith("0001-01-01") else parse_instant(value)
    return None


def _scalar(value: object) -> object:
    return value if isinstance(value, dict | list) else as_text(value)


def _lowered(value: object) -> object:
    return (value.strip().lower() or None) if isinstance(value, str) else value


_Time = Annotated[datetime | None, BeforeValidator(_time)]
_Text = Annotated[str, BeforeValidator(_scalar)]
_Status = Annotated[Literal["firing", "resolved"] | None, BeforeValidator(_lowered)]


class _Part(BaseModel):
    """A part of the body. Unknown keys are ignored, because each release adds some."""

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: object) -> object:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return data


class _Entry(_Part):
    labels: dict[str, _Text]
    annotations: dict[str, _Text] = {}
    status: _Status = None
    fingerprint: _Text = ""
    starts_at: _Time = Field(None, alias="startsAt")
    ends_at: _Time = Field(None, alias="endsAt")
    generator_url: str = Field("", alias="generatorURL")
    panel_url: str = Field("", alias="panelURL")
    dashboard_url: str = Field("", alias="dashboardURL")


class _Body(_Part):
    alerts: list[object]
    status: _Status = None
    group_key: _Text = Field("", alias="groupKey")
    common_annotations: dict[str, _Text] = Field({}, alias="commonAnnotations")


class _Entries(_Part):
    alerts: list[_Entry]


def recognises(body: object) -> bool:
    return isinstance(body, dict) and "alerts" in body


def read(body: object, delivery: Delivery, source: str = "alertmanager") -> list[RawAlert]:
    group = validate(_Body, body, f"{source.capitalize()} body")
    key = digest(source, group.group_key) if group.group_key else ""
    feed = key and digest(key, text_at(body, "receiver"), text_at(body, "externalURL"))
    entries = _entries(group.alerts, f"{source.capitalize()} body")
    found = [_notice(entry, group, key, source, delivery.received_at) for entry, _ in entries]
    others = _others(body, resolved=group.status == "resolved" and all(a.resolved for a in found))
    return [
        _as_grafana_means(replace(alert, feed=feed, others=others, caveat=caveat), entry)
        for alert, (entry, caveat) in zip(found, entries, strict=True)
    ]


def _entries(given: list[object], where: str) -> list[tuple[_Entry, str | None]]:
    """Read each alert, with what was wrong with it. Raises BadInput if none is sound.

    Alertmanager never retries a refusal, so one bad alert must not cost the others.
    """
    entries, sound = [], False
    for one in given:
        try:
            entry, sound = _Entry.model_validate(one), True
            start = text_at(one, "startsAt")
            unreadable = start and not entry.starts_at and not start.startswith("0001-01-01")
            caveat = "its startsAt is not a time, so timed at its arrival" if unreadable else None
        except ValidationError as error:
            bad = {str(problem["loc"][0]) for problem in error.errors() if problem["loc"]}
            if not isinstance(one, dict) or not isinstance(labels := part_at(one, "labels"), dict):
                continue
            kept = {name: value for name, value in one.items() if name not in bad}
            entry = _Entry.model_validate(
                kept | {"labels": {k: text_at(labels, k) for k in labels}}
            )
            caveat = f"part of it could not be read ({', '.join(sorted(bad))})"
        entries.append((entry, caveat))
    if not sound:
        validate(_Entries, {"alerts": given}, where)
    return entries


def _others(body: object, *, resolved: bool) -> Unlisted | None:
    """Tell what a body implies for its group's other alerts. `status` covers only those listed."""
    if text_at(body, "notification_reason") == "all alerts resolved":
        return "ended"
    if text_at(body, "truncatedAlerts") not in ("", "0"):
        return "cut_off" if resolved else None
    return "ended" if resolved else "left_out"


def _as_grafana_means(alert: RawAlert, entry: _Entry) -> RawAlert:
    """Tell the monitor's own trouble from the service's, though both have the rule's name."""
    reasons = entry.annotations.get("grafana_state_reason", "").replace(",", " ").split()
    if alert.resolved:
        return replace(alert, stale=next(filter(None, map(_NO_RECOVERY.get, reasons)), None))
    if reasons == ["Error"]:
        return replace(alert, inert=True)
    if reasons == ["NoData"]:  # A dead service sends no data either, so it is not dropped.
        labels = {**alert.labels, "severity": "warning"}
        return replace(alert, labels=labels, summary=f"{alert.name} has no data")
    return alert


def _notice(entry: _Entry, group: _Body, key: str, source: str, now: datetime) -> RawAlert:
    notes = ChainMap(entry.annotations, group.common_annotations)
    has_ended = entry.ends_at is not None and entry.ends_at <= now
    return RawAlert(
        source=source,
        name=entry.labels.get("alertname", ""),
        labels=entry.labels,
        # A group is "firing" while any one of its alerts is, so its status counts last.
        resolved=(entry.status or ("resolved" if has_ended else group.status)) == "resolved",
        fingerprint=entry.fingerprint,
        started_at=entry.starts_at,
        ended_at=entry.ends_at,
        summary=_first(notes, "summary", "title"),
        description=_first(notes, "description", "message"),
        urls=(entry.generator_url, entry.panel_url, entry.dashboard_url),
        dashboard_urls=(
            entry.panel_url,
            entry.dashboard_url,
            _first(notes, "dashboard_url", "dashboard", "grafana_url"),
        ),
        runbook_url=_first(notes, "runbook_url", "runbook"),
        group=key,
    )


def _first(notes: Mapping[str, str], *keys: str) -> str:
    return next(filter(None, map(notes.get, keys)), "")
