"""Firstcause's own change body, for CI jobs and scripts."""

import json
from datetime import datetime
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, JsonValue, StringConstraints

from graph.records.base import BadInput, Record, digest
from graph.records.services import Target
from graph.records.signals import Change
from graph.records.time import parse_instant
from graph.text import REDACTED, mentions_a_secret, names_a_secret
from integrations.parsing import decode, unknown_key, validate
from integrations.webhooks import Delivery, safe_text, safe_url

_WHERE = "change body"
_SWITCH = {"true": "on", "on": "on", "false": "off", "off": "off"}
_VALUE_KEYS = ("version", "previous", "from", "to")
_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


def _time(value: object) -> datetime | None:
    # An unset variable in a CI script leaves an empty string.
    return None if value is None or value == "" else parse_instant(value)


class _Body(Record):
    kind: Literal["deploy", "flag", "config"]
    at: Annotated[datetime | None, BeforeValidator(_time)] = None
    author: str | None = None
    url: str | None = None
    environment: str | None = None
    cluster: str | None = None
    namespace: str | None = None
    region: str | None = None
    summary: str | None = None


class _Deploy(_Body):
    service: _Name
    version: str | None = None
    previous: str | None = None


class _Config(_Deploy):
    before: JsonValue = Field(None, alias="from")
    to: JsonValue = None


class _Flag(_Body):
    flag: _Name
    before: JsonValue = Field(None, alias="from")
    to: JsonValue = None


_KINDS: dict[str, type[_Deploy | _Flag]] = {"deploy": _Deploy, "flag": _Flag, "config": _Config}


def recognises(body: object) -> bool:
    """Accept any object, so that a mistake in one is named and not called an unknown sender."""
    return isinstance(body, dict)


def read(body: object, delivery: Delivery) -> list[Change]:
    assert isinstance(body, dict)
    if isinstance(kind := body.get("kind"), str):
        body = body | {"kind": kind.strip().lower()}
    report = validate(_model_for(body), _as_spelt(body, delivery), _WHERE)
    if isinstance(report, _Flag):
        target = Target(kind="flag", name=safe_text(report.flag, 200))
        before, after = (_flag_value(report.flag, value) for value in (report.before, report.to))
    else:
        target = Target(kind="service", name=safe_text(report.service, 200))
        before, after = _text(report.previous), _text(report.version)
    if isinstance(report, _Config):
        before, after = before or _text(report.before), after or _text(report.to)
        if mentions_a_secret(report.summary or ""):
            before, after = before and REDACTED, after and REDACTED
    change = Change(
        id="",
        kind=report.kind,
        target=target,
        at=report.at or delivery.received_at,
        before=before,
        after=after,
        summary=safe_text(report.summary or "", 500),
        author=_text(report.author),
        url=safe_url(report.url),
        environment=_text(report.environment),
        cluster=_text(report.cluster),
        namespace=_text(report.namespace),
        region=_text(report.region),
    )
    return [change.model_copy(update={"id": digest(change.model_dump(exclude_defaults=True))})]


def _model_for(body: dict[str, object]) -> type[_Deploy | _Flag]:
    kind = body.get("kind")
    if isinstance(kind, str) and kind in _KINDS:
        return _KINDS[kind]
    known = {f.alias or name for model in _KINDS.values() for name, f in model.model_fields.items()}
    fault = f"{_WHERE}: kind: should be 'deploy', 'flag' or 'config'"
    if stray := next((key for key in body if key not in known), None):
        fault += f"\n{_WHERE}: {safe_text(stray, 60)}: {unknown_key(stray, known)}"
    raise BadInput(fault)


def _as_spelt(body: dict[str, object], delivery: Delivery) -> dict[str, object]:
    """Read again any value that became a float: version 1.10 is not version 1.1."""
    keys = [key for key in _VALUE_KEYS if isinstance(body.get(key), float)]
    if not keys:
        return body
    spelt = json.loads(decode(delivery.body, _WHERE), parse_float=str, parse_constant=str)
    return body | {key: spelt[key] for key in keys}


def _flag_value(flag: str, value: JsonValue) -> str | None:
    text = _text(value)
    if text is None:
        return None
    return _SWITCH.get(text.lower(), REDACTED if names_a_secret(flag) else text)


def _text(value: JsonValue) -> str | None:
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    return safe_text(text, 300) or None
