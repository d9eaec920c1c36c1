"""Naming an incident after its alerts."""

from collections.abc import Sequence

from graph.ranking.reach import Reach
from graph.records.catalogue import Catalogue
from graph.records.signals import Alert
from graph.records.text import count, listed, shorten

LONGEST = 200


def title_for(alerts: Sequence[Alert], catalogue: Catalogue) -> str:
    """The symptom nearest to users: "frontend errors at 48%"."""
    names = sorted({alert.service for alert in alerts if alert.service})
    reach = Reach(catalogue.topology, names if len(names) > 1 else ())

    def nearness(alert: Alert) -> tuple[object, ...]:
        service = catalogue.services.get(alert.service or "")
        return (
            not (service and service.user_facing),
            ("critical", "warning", "info").index(alert.severity),
            service is None,
            reach.mask(alert.service or "").bit_count(),
            alert.started_at,
            alert.id,
        )

    alert = min(alerts, key=nearness)
    words = " ".join((alert.summary or alert.name).split())
    if alert.service and alert.service.casefold() not in words.casefold():
        words = f"{alert.service} {words}" if words[:1].islower() else f"{alert.service}: {words}"
    return shorten(words, LONGEST)


def describe_alerts(alerts: Sequence[Alert]) -> str:
    """ "3 alerts: HighErrorRate on frontend, …"."""
    names = dict.fromkeys(
        shorten(alert.name, 80) + (f" on {alert.service}" if alert.service else "")
        for alert in alerts
    )
    return f"{count(len(alerts), 'alert')}: {listed(list(names), 4)}"
