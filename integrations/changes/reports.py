"""From what a forge or a controller says took effect to the record that is safe to keep."""

from datetime import datetime
from typing import Literal

from graph.records.base import digest
from graph.records.places import Location
from graph.records.services import Target
from graph.records.signals import Change
from integrations.kubernetes.versions import is_moving
from integrations.webhooks import safe_text, safe_url

_UNSAID = Location()


def reported_change(
    source: str,
    kind: Literal["deploy", "config", "merge"],
    name: str,
    *,
    key: str,
    at: datetime,
    version: str = "",
    ref: str = "",
    summary: str = "",
    author: str = "",
    url: str = "",
    place: Location = _UNSAID,
    applied_by: str = "",
    failed: bool = False,
) -> Change:
    """Build a change. `key` is the same in every report of it: a merge is told as a push too."""
    return Change(
        id=digest(source, kind, name, key),
        kind=kind,
        target=Target(kind="service", name=safe_text(name, 200)),
        at=at,
        after=safe_text(version, 300) or None,
        ref=None if is_moving(ref) or ref == version else safe_text(ref, 300),
        summary=safe_text(summary.partition("\n")[0], 200),
        author=safe_text(author, 200) or None,
        url=safe_url(url),
        environment=safe_text(place.environment, 100) or None,
        cluster=safe_text(place.cluster, 100) or None,
        namespace=safe_text(place.namespace, 100) or None,
        region=safe_text(place.region, 100) or None,
        rehearsal=place.rehearsal,
        applied_by=safe_text(applied_by, 200) or None,
        failed=failed,
        source=source,
    )
