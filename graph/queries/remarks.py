"""What was said in incidents' channels and threads.

A remark names its incident and has no edge from it, so talk slows no query about the incident.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from graph.queries.tasks import ENQUEUE, task_parameters
from graph.records.remarks import Remark
from graph.records.work import Transition
from graph.store.connection import Store
from graph.store.properties import decode, encode_fields

MOST_READ = 500

_VISIBLE = """MATCH (i:Incident {id: $id}) WITH i
    MATCH (i)<-[:MERGED_INTO*0..]-(part:Incident) WITH part.id AS part
    MATCH (r:Remark {incident: part})
    WITH r WHERE r.channel = $channel OR NOT (r.private OR $guest)"""


async def remarks_of(
    store: Store,
    incident: str,
    *,
    channel: str = "",
    guest: bool = False,
    most: int = MOST_READ,
    skip: int = 0,
) -> list[Remark]:
    """Return the newest remarks of an incident and of those merged into it, oldest first.

    `channel` is where they will be shown. What was said in a private channel is given only for
    that channel, and a `guest` gets nothing from any other. `skip` pages back in time.
    """
    found = await store.collected(
        Remark,
        f"""{_VISIBLE} WITH r ORDER BY r.at DESC, id(r) DESC SKIP $skip LIMIT $most
            RETURN collect(properties(r))""",
        id=incident,
        channel=channel,
        guest=guest,
        most=most,
        skip=skip,
    )
    return found[::-1]


async def count_remarks(
    store: Store, incident: str, *, channel: str = "", guest: bool = False
) -> int:
    """Count all that `remarks_of` could return."""
    [[number]] = await store.read(
        f"{_VISIBLE} RETURN count(r)", id=incident, channel=channel, guest=guest
    )
    return int(number)


async def load(store: Store, remark: str) -> Remark | None:
    rows = await store.read("MATCH (r:Remark {id: $id}) RETURN properties(r)", id=remark)
    return decode(Remark, rows[0][0]) if rows else None


async def add(store: Store, remark: Remark) -> bool:
    """Store a remark, and return whether it is new. One that was deleted never comes back."""
    return bool(
        await store.write(
            f"""OPTIONAL MATCH (gone:Seen {{id: $deleted}}) OPTIONAL MATCH (old:Remark {{id: $id}})
               WITH gone, old WHERE gone IS NULL AND old IS NULL
               CREATE (r:Remark) SET r = $remark {ENQUEUE} RETURN 1""",
            id=remark.id,
            remark=remark,
            tasks=await _afterwards(store, remark),
            deleted=f"deleted:{remark.id}",
        )
    )


async def update(store: Store, remark: str, values: Mapping[str, object]) -> None:
    await store.write(
        f"MATCH (r:Remark {{id: $id}}) SET r += $values {ENQUEUE}",
        tasks=await _afterwards(store, await load(store, remark)),
        id=remark,
        values=encode_fields(Remark, values),
    )


async def delete(store: Store, remark: str, now: datetime) -> None:
    """Delete a remark, and note that, since the message may yet be delivered again."""
    await store.write(
        f"""MERGE (gone:Seen {{id: $deleted}}) SET gone.at = $now {ENQUEUE}
            WITH gone MATCH (r:Remark {{id: $id}}) DELETE r""",
        tasks=await _afterwards(store, await load(store, remark)),
        id=remark,
        deleted=f"deleted:{remark}",
        now=now,
    )


async def _afterwards(store: Store, remark: Remark | None) -> list[dict[str, Any]]:
    """Return the tasks that bring a postmortem in line with a remark, if there is one yet."""
    if not remark:
        return []
    rows = await store.read(
        """MATCH (part:Incident {id: $id}) WITH part
           MATCH (part)-[:MERGED_INTO*0..]->(i:Incident) WHERE i.status = 'resolved' RETURN i.id""",
        id=remark.incident,
    )
    changed = Transition.TALK_CHANGED_AFTERWARDS
    return task_parameters([task for [ended] in rows for task in store.after(changed, ended)])
