"""Questions about all incidents or all services at once, which the console asks."""

from collections.abc import Sequence

from graph.store.connection import Store


async def search_incidents(
    store: Store, words: Sequence[str], limit: int, offset: int
) -> tuple[int, list[tuple[str, str | None]]]:
    """Count the incidents that hold every word, and return a page of their ids and lessons.

    A word is in the title, cause or lesson, or is the whole id or number. An incident named that
    way comes first, and only then is a merged one found. With no words, all resolved ones are.
    """
    [[total, page]] = await store.read(
        """MATCH (i:Incident) WHERE size($words) > 0 OR i.status = 'resolved'
           OPTIONAL MATCH (i)-[:HAS]->(p:Postmortem)
           WITH i, p.lesson AS lesson,
               [toLower(i.id), toString(i.number), '#' + toString(i.number)] AS ids,
               toLower(i.title + ' ' + coalesce(i.cause, '') + ' ' + coalesce(i.cause_note, '')
                   + ' ' + coalesce(p.lesson, '')) AS text
           WITH i, lesson, any(word IN $words WHERE word IN ids) AS named,
               all(word IN $words WHERE word IN ids OR text CONTAINS word) AS found
           WHERE found AND (named OR i.status <> 'merged')
           WITH i, lesson, named ORDER BY named DESC, i.number DESC
           WITH collect([i.id, lesson]) AS hits RETURN size(hits), hits[$start..$end]""",
        words=[word.lower() for word in words],
        start=offset,
        end=offset + limit,
    )
    return total, [(incident, lesson) for incident, lesson in page]


async def firing_by_service(store: Store) -> dict[str, tuple[str, str | None]]:
    """Return each alerting service's newest alert and open incident, the last to begin first."""
    [[rows]] = await store.read(
        """MATCH (a:Alert {status: 'firing'}) WHERE a.service IS NOT NULL AND a.severity <> 'info'
           OPTIONAL MATCH (i:Incident)-[:HAS]->(a) WITH a, i ORDER BY a.started_at DESC
           WITH a.service AS service, max(a.started_at) AS at, head(collect(a.name)) AS name,
               head(collect(CASE i.status WHEN 'open' THEN i.id END)) AS incident
           ORDER BY at DESC, service RETURN collect([service, name, incident])"""
    )
    return {service: (name, incident) for service, name, incident in rows}
