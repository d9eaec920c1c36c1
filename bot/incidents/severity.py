"""How bad an incident is."""

from collections.abc import Iterable, Sequence

from graph.records.catalogue import Catalogue
from graph.records.signals import Alert

_WIDESPREAD = 5
"""Services with critical alerts, from which a failure that users see counts as an outage."""


def severity_of(alerts: Iterable[Alert], catalogue: Catalogue) -> int:
    """From 1 (worst) to 4. Resolved alerts still count, so recovery does not lower it."""
    real = [alert for alert in alerts if not alert.inert]
    critical = [alert.service for alert in real if alert.severity == "critical"]
    warning = [alert.service for alert in real if alert.severity == "warning"]
    fronts = {name for name, service in catalogue.services.items() if service.user_facing}

    def may_reach_users(services: Sequence[str | None]) -> bool:
        known = [name for name in services if name is not None and name in catalogue.services]
        # Reach that cannot be worked out is not the same as no reach.
        if services and (not fronts or len(known) < len(services)):
            return True
        return not fronts.isdisjoint(catalogue.topology.above(*known))

    failing = {name for name in critical if name is not None}
    failing_fronts = len(failing & fronts)
    if failing_fronts >= max(2, len(fronts) / 2) or (
        failing_fronts and len(failing) >= _WIDESPREAD
    ):
        return 1
    if may_reach_users(critical):
        return 2
    return 3 if critical or may_reach_users(warning) else 4
