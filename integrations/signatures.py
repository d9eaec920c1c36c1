"""Checking that a webhook was signed with its sender's own secret."""

import hmac
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from integrations.webhooks import Delivery

type Hook = Literal["alerts", "changes"]

GRAFANA_TIMESTAMP = "x-grafana-alerting-timestamp"
FRESH_SECONDS = 300


@dataclass(frozen=True)
class Scheme:
    hook: Hook
    """The only hook that this sender's secret opens."""
    header: str
    prefix: str = ""
    is_token: bool = False
    """The header holds the secret itself, and no signature."""


SCHEMES: Mapping[str, Scheme] = {
    "grafana": Scheme("alerts", "x-grafana-alerting-signature"),
    "pagerduty": Scheme("alerts", "x-pagerduty-signature", "v1="),
    "sentry": Scheme("alerts", "sentry-hook-signature"),
    "github": Scheme("changes", "x-hub-signature-256", "sha256="),
    "gitlab": Scheme("changes", "x-gitlab-token", is_token=True),
    "flux": Scheme("changes", "x-signature", "sha256="),
}


def verify(delivery: Delivery, hook: Hook, secrets: Mapping[str, str]) -> bool | None:
    """None if it carries no signature for which there is a secret."""
    verdicts = [
        _holds(delivery, sender, secret)
        for sender, secret in secrets.items()
        if SCHEMES[sender].hook == hook and SCHEMES[sender].header in delivery.headers
    ]
    return any(verdicts) if verdicts else None


def _holds(delivery: Delivery, sender: str, secret: str) -> bool:
    scheme, signed = SCHEMES[sender], delivery.body
    given = delivery.headers[scheme.header]
    if scheme.is_token:
        return hmac.compare_digest(given.encode(), secret.encode())
    if sender == "grafana" and (stamp := delivery.headers.get(GRAFANA_TIMESTAMP)):
        digits = stamp.isascii() and stamp.isdigit() and len(stamp) < 13
        if not digits or abs(delivery.received_at.timestamp() - int(stamp)) > FRESH_SECONDS:
            return False
        signed = f"{stamp}:".encode() + signed
    wanted = scheme.prefix + hmac.new(secret.encode(), signed, "sha256").hexdigest()
    # PagerDuty lists several while a secret is being rotated.
    return any(
        hmac.compare_digest(one.strip().encode(), wanted.encode()) for one in given.split(",")
    )
