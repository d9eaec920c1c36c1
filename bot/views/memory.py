"""The past as the console shows it: incidents to search, and trends by calendar day."""

from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

from bot.reports.digest import gather_digests
from bot.tenant import Tenant
from bot.views.catalogue import ResultPage
from bot.views.incident import IncidentView
from graph.queries import incidents
from graph.queries.overview import search_incidents
from graph.records.base import Record
from graph.records.digest import Digest


class PastIncident(Record):
    incident: IncidentView
    lesson: str | None


async def find_incidents(
    tenant: Tenant, text: str, limit: int, offset: int
) -> ResultPage[PastIncident]:
    """Find incidents by id, title, cause or lesson. With no text, list the resolved ones."""
    catalogue = await tenant.catalogue()
    total, page = await search_incidents(tenant.store, text.split(), limit, offset)
    found = [
        PastIncident(incident=IncidentView.of(state, catalogue), lesson=lesson)
        for incident, lesson in page
        if (state := await incidents.load_state(tenant.store, incident))
    ]
    return ResultPage(total=total, items=tuple(found))


async def calendar_digest(
    tenant: Tenant, platforms: frozenset[str], days: int, zone: ZoneInfo
) -> Digest:
    """Return the digest of so many whole days in a zone, of which today is the last."""
    # Times of one zone subtract by the wall clock, so periods start at midnight all year.
    end = datetime.combine(tenant.clock().astimezone(zone).date() + timedelta(1), time(), zone)
    [digest] = await gather_digests(tenant, platforms, end - timedelta(days), end, [None])
    return digest
