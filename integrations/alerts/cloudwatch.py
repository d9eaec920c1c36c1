"""CloudWatch alarms, sent through SNS. No address in a body is ever fetched."""

import re

from integrations.alerts.notice import Notice
from integrations.files import parse_json
from integrations.webhooks import Delivery, part_at, required_at, text_at, time_at

_WHERE = "SNS body: Message"
_CONFIRMATION = re.compile(r"https://sns\.[a-z0-9-]+\.amazonaws\.com(\.cn)?/\?[!-~]{1,2000}")
_NAMES_A_SERVICE = (
    "ServiceName",
    "Service",
    "FunctionName",
    "DBInstanceIdentifier",
    "DBClusterIdentifier",
    "CacheClusterId",
    "QueueName",
    "TableName",
    "ApiName",
)


def recognises(body: object) -> bool:
    through_sns = text_at(body, "Type") and text_at(body, "TopicArn")
    return bool(through_sns or text_at(body, "NewStateValue"))  # The second is raw delivery.


def confirmation_url(body: object) -> str | None:
    """The address that a person must open to confirm a subscription, if it is really AWS's."""
    url = text_at(body, "SubscribeURL")
    asks = text_at(body, "Type") == "SubscriptionConfirmation"
    return url if asks and _CONFIRMATION.fullmatch(url) else None


def read(body: object, delivery: Delivery) -> list[Notice]:
    alarm = body
    if kind := text_at(body, "Type"):
        if kind != "Notification":
            return []
        alarm = parse_json(required_at(body, "Message", where="SNS body"), _WHERE)
    state = required_at(alarm, "NewStateValue", where=_WHERE)
    if state not in ("ALARM", "OK"):
        return []
    found = part_at(alarm, "Trigger", "Dimensions")
    labels = (
        {text_at(d, "name"): text_at(d, "value") for d in found} if isinstance(found, list) else {}
    )
    service = next(filter(None, map(labels.get, _NAMES_A_SERVICE)), "")
    name = required_at(alarm, "AlarmName", where=_WHERE)
    at = time_at(alarm, "StateChangeTime", where=_WHERE)
    return [
        Notice(
            source="cloudwatch",
            name=name,
            labels={**labels, "service": service, "severity": "critical"},
            resolved=state == "OK",
            fingerprint=text_at(alarm, "AlarmArn") or name,
            started_at=at,
            ended_at=at,
            description=f"{text_at(alarm, 'AlarmDescription')}\n{text_at(alarm, 'NewStateReason')}",
            transition=True,
        )
    ]
