"""Firstcause's own alert body, for scripts and for monitors that can fill in a template."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field, field_validator

from graph.records.base import Record, digest
from graph.records.places import place_named
from graph.records.time import Instant
from integrations.alerts.raw_alert import RawAlert
from integrations.parsing import validate
from integrations.webhooks import Delivery


class _Body(Record):
    name: str = ""
    service: str = ""
    status: Literal["firing", "resolved"] = "firing"
    severity: str = "warning"
    id: str = ""
    at: Instant | None = None
    summary: str = ""
    description: str = ""
    url: str = ""
    runbook_url: str = ""
    environment: str = ""
    labels: Mapping[str, str] = Field(default_factory=dict)

    @field_validator("status", mode="before")
    @classmethod
    def _in_any_case(cls, value: object) -> object:
        return value.strip().lower() if isinstance(value, str) else value


def recognises(body: object) -> bool:
    return isinstance(body, dict) and "kind" not in body and ("name" in body or "service" in body)


def read(body: object, delivery: Delivery) -> list[RawAlert]:
    alert = validate(_Body, body, "alert body")
    own = {"service": alert.service, "environment": alert.environment}
    labels = {**alert.labels, **{key: value for key, value in own.items() if value}}
    place = place_named(labels)
    placed_id = f"{digest(place)}:{alert.id}" if alert.id and place else alert.id
    return [
        RawAlert(
            source="plain",
            name=alert.name,
            labels={"severity": alert.severity, **labels},
            resolved=alert.status == "resolved",
            fingerprint=placed_id or digest(alert.name, labels),
            sender_id=alert.id,
            started_at=alert.at,
            ended_at=alert.at,
            summary=alert.summary,
            description=alert.description,
            urls=(alert.url,),
            runbook_url=alert.runbook_url,
            transition=True,
        )
    ]
