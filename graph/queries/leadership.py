"""The leader's lease. It runs on the store's clock, so replicas' clocks need not agree."""

from datetime import timedelta

from graph.store.connection import Store


async def hold(store: Store, replica: str, length: timedelta) -> bool:
    """Take the lease if it is free, or renew it if it is ours."""
    return bool(
        await store.write(
            """MATCH (m:Meta)
               WHERE m.leader IS NULL OR m.leader = $replica OR m.leader_lease < timestamp()
               SET m.leader = $replica, m.leader_lease = timestamp() + $length RETURN 1""",
            replica=replica,
            length=length // timedelta(milliseconds=1),
        )
    )


async def resign(store: Store, replica: str) -> None:
    await store.write("MATCH (m:Meta {leader: $replica}) SET m.leader = NULL", replica=replica)


async def vacate(store: Store) -> None:
    """End the lease of a leader that is known to be dead."""
    await store.write("MATCH (m:Meta) SET m.leader = NULL")


async def is_led(store: Store) -> bool:
    """Whether some `serve` is running on this graph."""
    query = "MATCH (m:Meta) WHERE m.leader IS NOT NULL AND m.leader_lease >= timestamp() RETURN 1"
    return bool(await store.read(query))
