"""Where alerts are firing."""

from graph.store.connection import Store


async def alerting_services(store: Store, most: int) -> list[str]:
    """The last to begin comes first."""
    rows = await store.read(
        """MATCH (a:Alert {status: 'firing'}) WITH a.service AS name, max(a.started_at) AS at
           WHERE name IS NOT NULL RETURN name ORDER BY at DESC, name LIMIT $most""",
        most=most,
    )
    return [name for [name] in rows]
