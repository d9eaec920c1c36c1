"""Datadog's webhook, with the template in docs/alerts.md. "No data" is not a failure."""

import re

from graph.records.places import is_production
from integrations.alerts.raw_alert import RawAlert, stamp_at
from integrations.webhooks import Delivery, required_at, text_at

_WHERE = "Datadog body"
_SEVERITY = {"triggered": "critical", "warn": "warning", "recovered": "warning"}
_PREFIXES = re.compile(r"^(?:\[(?:P\d|(?:Re-)?(?:Triggered|Warn|Recovered)[^\]]*)\] ?)+")
_STATE = re.compile(r"\[(?:Re-)?(Triggered|Warn|No [Dd]ata)")
_WORKLOADS = {"kube_deployment": "deployment", "kube_stateful_set": "statefulset"}


def recognises(body: object) -> bool:
    return bool(text_at(body, "alert_transition"))


def read(body: object, delivery: Delivery) -> list[RawAlert]:
    said = text_at(body, "alert_transition").lower()
    transition = said.removeprefix("re-")
    if said == "renotify":  # Only the title says of which state it reminds.
        state = _STATE.search(text_at(body, "title"))
        transition = state[1].lower() if state else "warn"
    if transition not in _SEVERITY:
        return []
    scope = text_at(body, "scopes")
    # The last value of a key counts: the scope's, or production if the tags name several places.
    tags = sorted(text_at(body, "tags").split(","), key=is_production)
    pairs = [tag.strip().partition(":") for tag in (*tags, *scope.split(","))]
    labels = {_WORKLOADS.get(key, key): value for key, colon, value in pairs if colon}
    minor = text_at(body, "severity") in ("P3", "P4", "P5")
    at = stamp_at(body, "date")
    return [
        RawAlert(
            source="datadog",
            name=_PREFIXES.sub("", text_at(body, "title")),
            labels={**labels, "severity": "warning" if minor else _SEVERITY[transition]},
            resolved=transition == "recovered",
            fingerprint=f"{required_at(body, 'monitor_id', where=_WHERE)} {scope}".strip(),
            started_at=at,
            ended_at=at,
            description=text_at(body, "body").replace("%%%", ""),
            urls=(text_at(body, "url"),),
            transition=True,
            repeat=said.startswith(("re-", "renotify")),
        )
    ]
