"""What a digest reads, and the mark that says how far digests have been sent."""

from collections.abc import Sequence
from datetime import datetime

from graph.queries.chat import POST, post_parameters
from graph.records.digest import Episode, NoisyAlert
from graph.records.incidents import Incident
from graph.records.proposals import Proposal
from graph.records.work import Message
from graph.store.connection import Store
from graph.store.properties import decode, instant


async def sent_until(store: Store, now: datetime) -> datetime:
    """Return where the next digest begins. The first call starts the count."""
    [[until]] = await store.write(
        "MATCH (m:Meta) SET m.digested = coalesce(m.digested, $now) RETURN m.digested", now=now
    )
    return instant(until)


async def send(store: Store, start: datetime, end: datetime, messages: Sequence[Message]) -> None:
    """Mark a period as sent and queue its messages, unless someone else has done so."""
    await store.write(
        f"MATCH (m:Meta) WHERE m.digested = $start SET m.digested = $end {POST}",
        start=start,
        end=end,
        **post_parameters(messages),
    )


async def episodes(store: Store, start: datetime, end: datetime) -> list[Episode]:
    """Return the incidents that were open at some time in between, oldest first."""
    [[rows]] = await store.read(
        """MATCH (i:Incident) WHERE i.status <> 'merged' AND i.opened_at <= $end
               AND (i.resolved_at IS NULL OR i.resolved_at > $start)
           OPTIONAL MATCH (i)-[:HAS]->(a:Alert) WITH i, collect(DISTINCT a.service) AS services
           OPTIONAL MATCH (i)-[:HAS]->(p:Proposal)
           WHERE p.decided_at IS NOT NULL AND p.state <> 'rejected'
           WITH i, services, collect(properties(p)) AS fixes
           OPTIONAL MATCH (i)-[:HAS]->(m:Memory) OPTIONAL MATCH (i)-[:HAS]->(w:Postmortem)
           WITH i, services, fixes, m.mechanism AS mechanism, w ORDER BY i.number
           RETURN collect([properties(i), services, fixes, mechanism, w.lesson, w.lesson_at])""",
        start=start,
        end=end,
    )
    return [
        Episode(
            incident=decode(Incident, incident),
            services=services,
            fixes=tuple(decode(Proposal, p) for p in sorted(fixes, key=lambda p: p["decided_at"])),
            mechanism=mechanism,
            lesson=lesson,
            lesson_at=instant(lesson_at) if lesson_at else None,
        )
        for incident, services, fixes, mechanism, lesson, lesson_at in rows
    ]


async def firings(store: Store, start: datetime, end: datetime) -> list[NoisyAlert]:
    """Count each alert's firings, noisiest first, but for the filtered and the not yet matched."""
    [[rows]] = await store.read(
        """MATCH (a:Alert) WHERE a.received_at > $start AND a.received_at <= $end
               AND a.source <> 'person' AND coalesce(a.set_aside, '') <> 'filtered'
               AND coalesce(a.stage, '') <> 'new'
           WITH a.name AS name, a.service AS service, count(a) AS firings
           ORDER BY firings DESC, name, service RETURN collect([name, service, firings])""",
        start=start,
        end=end,
    )
    return [
        NoisyAlert(alert=name, service=service, firings=number) for name, service, number in rows
    ]
