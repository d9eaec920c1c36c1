"""Opening, reading, changing, merging and splitting incidents."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime

from graph.queries.alerts import FIRST, invalidate_sample, sample
from graph.queries.changes import about
from graph.queries.tasks import FOLLOW, SUPERSEDE, follow_parameters, transition_parameters
from graph.records.incidents import MOST_HINTS, Event, Incident, IncidentState, Investigation
from graph.records.proposals import Proposal
from graph.records.services import Target
from graph.records.signals import Alert
from graph.records.work import CardPlacement, Task, Transition
from graph.store.connection import Rows, Store
from graph.store.properties import Properties, decode, encode_fields

# With `alerts` null, it may hold too many to read at every turn.
_STATE = f"""
    WITH i, CASE WHEN outdegree(i, 'HAS') <= {FIRST} THEN i END AS small
    OPTIONAL MATCH (small)-[:HAS]->(a:Alert) WITH i, small, collect(properties(a)) AS alerts
    WITH i, CASE WHEN small IS NOT NULL THEN alerts END AS alerts
    OPTIONAL MATCH (i)-[:HAS]->(p:Proposal) WITH i, alerts, collect(properties(p)) AS proposals
    OPTIONAL MATCH (i)-[:HAS]->(v:Investigation) WHERE v.id = i.investigation
    RETURN properties(i), alerts, proposals, properties(v) ORDER BY i.number DESC
"""

# Grouping has matched these alerts to services. One that resolved meanwhile stays resolved.
_TAKE_ALERTS = f"""
    {invalidate_sample("i")}
    WITH i UNWIND $alerts AS row
    MERGE (a:Alert {{id: row.id}}) ON CREATE SET a += row, a.received_at = row.started_at
    SET a.stage = NULL, a.set_aside = NULL, a.service = row.service
    MERGE (i)-[:HAS]->(a)
    WITH i, a MATCH (s:Service {{name: a.service}}) MERGE (a)-[:ON]->(s)
"""


_SPLIT = f"""
    WITH i MATCH (parent:Incident {{id: $parent}})
    SET parent.pinned = true, parent.rechecks = parent.rechecks + 1
    {invalidate_sample("parent")}
    WITH i, parent OPTIONAL MATCH (parent)-[:HAS]->(stale:Proposal {{state: 'proposed'}})
    SET stale.state = 'superseded', stale.outcome = 'the incident was split'
    WITH DISTINCT i, parent
    MATCH (parent)-[held:HAS]->(moved:Alert) WHERE moved.service IN $services
    CREATE (i)-[:HAS]->(moved) DELETE held
"""


async def create(
    store: Store,
    draft: Mapping[str, object],
    alerts: Sequence[Alert],
    event: Event,
    *,
    split_from: str | None = None,
    room: CardPlacement | None = None,
) -> str:
    """Open an incident with the next number. `room` says where a person opened it.

    With `split_from`, every alert on these alerts' services moves here from that incident.
    """
    while True:
        [[number]] = await store.read("MATCH (m:Meta) RETURN m.incidents + 1")
        incident = Incident.model_validate({**draft, "id": f"INC-{number}", "number": number})
        tasks = store.after(Transition.ALERTS_GROUPED, incident.id)
        if split_from:
            tasks += [
                *store.after(Transition.ALERTS_GROUPED, split_from),
                *store.after(Transition.INCIDENT_CHANGED, split_from),
            ]
        await store.write(
            f"""MATCH (m:Meta) WHERE m.incidents = $incident.number - 1
                SET m.incidents = $incident.number
                CREATE (i:Incident) SET i = $incident, i.revision = 0, i.token = $token
                FOREACH (placement IN $placements | CREATE (i)-[:HAS]->(r:Room) SET r = placement)
                {FOLLOW}
                {_SPLIT if split_from else _TAKE_ALERTS}""",
            incident=incident,
            token=event.id,
            placements=[room.model_copy(update={"incident": incident.id})] if room else [],
            alerts=alerts,
            parent=split_from,
            services=sorted({alert.service for alert in alerts if alert.service}),
            # There is nothing to show before its first ranking.
            **follow_parameters(store, incident.id, [event], tasks, show=False),
        )
        # Someone else may have taken the number between the two queries.
        if await store.read(
            "MATCH (i:Incident {id: $id}) WHERE i.token = $token RETURN 1",
            id=incident.id,
            token=event.id,
        ):
            return incident.id


async def add_alerts(store: Store, incident: str, alerts: Sequence[Alert], event: Event) -> None:
    """Add alerts to an incident. If it has just been closed, they stay new."""
    await store.write(
        f"""MATCH (i:Incident {{id: $id}}) WHERE i.status = 'open'
            SET i.quiet_since = NULL {FOLLOW} {_TAKE_ALERTS}""",
        id=incident,
        alerts=alerts,
        **transition_parameters(store, incident, event, Transition.ALERTS_GROUPED),
    )


async def merge(store: Store, absorbed: str, into: str, event: Event) -> bool:
    """Move one open incident's alerts and proposals to another. Waiting fixes are superseded.

    The survivor keeps the worse severity and the earlier start, and gains the other's responders,
    its hints, and the roles that it has not filled.
    """
    tasks = [
        *store.after(Transition.ALERTS_GROUPED, into),
        *store.after(Transition.RESPONSE_CHANGED, into),
        *store.after(Transition.INCIDENT_CHANGED, absorbed),
    ]
    while True:
        read = await store.read(
            """MATCH (i:Incident {id: $into}), (old:Incident {id: $absorbed})
               WHERE i.status = 'open' AND old.status = 'open' AND i <> old
               RETURN properties(i), properties(old)""",
            into=into,
            absorbed=absorbed,
        )
        if not read:
            return False
        [[survivor, old]] = read
        if await _merge(store, survivor, old, event, tasks):
            return True


def _combined(survivor: Incident, old: Incident) -> dict[str, object]:
    """Return the survivor's fields once another incident is merged into it."""
    pair = (survivor, old)
    worst = min(pair, key=lambda one: one.severity)
    leading = survivor if survivor.lead else old
    first = min(pair, key=lambda one: (not one.acknowledged_at, one.acknowledged_at))
    filled = {role.name for role in survivor.roles}
    values: dict[str, object] = {
        name: tuple(dict.fromkeys((*getattr(survivor, name), *getattr(old, name))))
        for name in ("told", "summoned")
    }
    if old.titled_by and not survivor.titled_by:
        values |= {"title": old.title, "titled_by": old.titled_by}
    if not old.mitigated_at:
        values |= dict.fromkeys(("mitigated_at", "mitigated_by", "mitigation"))
    return values | {
        "opened_at": min(one.opened_at for one in pair),
        "severity": worst.severity,
        "severity_by": worst.severity_by,
        "lead": leading.lead,
        "lead_term": leading.lead_term,
        "update_due": leading.update_due,
        "acknowledged_at": first.acknowledged_at,
        "acknowledged_by": first.acknowledged_by,
        "responders": tuple(dict.fromkeys((*survivor.on_it, *old.on_it))),
        "roles": (*survivor.roles, *(role for role in old.roles if role.name not in filled)),
        "hints": tuple(dict.fromkeys((*old.hints, *survivor.hints)))[-MOST_HINTS:],
        "rechecks": survivor.rechecks + 1,
        "quiet_since": None,
    }


async def _merge(
    store: Store, survivor: Properties, old: Properties, event: Event, tasks: Sequence[Task]
) -> bool:
    """Merge two incidents, unless either has changed since it was read."""
    values = _combined(decode(Incident, survivor), decode(Incident, old))
    rows = await store.write(
        f"""MATCH (i:Incident {{id: $into}}), (old:Incident {{id: $absorbed}})
            WHERE i.status = 'open' AND old.status = 'open'
                AND [i.revision, old.revision] = $revisions
            SET old.status = 'merged', old.merged_into = i.id, old.resolved_at = $now,
                old.revision = old.revision + 1, i += $values
            CREATE (old)-[:MERGED_INTO]->(i)
            {invalidate_sample("i")} {invalidate_sample("old")}
            {FOLLOW}
            WITH i, old OPTIONAL MATCH (old)-[held:HAS]->(x) WHERE x:Alert OR x:Proposal
            FOREACH (_ IN CASE WHEN x IS NULL THEN [] ELSE [1] END | CREATE (i)-[:HAS]->(x))
            FOREACH (_ IN CASE WHEN x:Proposal THEN [1] ELSE [] END | SET x.incident = i.id)
            DELETE held WITH DISTINCT i
            {SUPERSEDE}
            RETURN count(i)""",
        into=survivor["id"],
        absorbed=old["id"],
        revisions=[survivor["revision"], old["revision"]],
        values=encode_fields(Incident, values),
        now=event.at,
        superseded="the incident was merged",
        **follow_parameters(store, survivor["id"], [event], tasks),
    )
    return bool(rows[0][0])


async def update(
    store: Store,
    incident: str,
    values: Mapping[str, object],
    events: Sequence[Event] = (),
    tasks: Sequence[Task] = (),
    *,
    status: str | None = "open",
) -> bool:
    """Set fields of an incident, if it has this status. With None, whatever its status."""
    rows = await store.write(
        f"""MATCH (i:Incident {{id: $id}}) WHERE $status IS NULL OR i.status = $status
            SET i += $values {FOLLOW} RETURN 1""",
        id=incident,
        status=status,
        values=encode_fields(Incident, values),
        **follow_parameters(store, incident, events, tasks),
    )
    return bool(rows)


async def revise(
    store: Store,
    incident: str,
    change: Callable[[Incident], Mapping[str, object] | None],
    events: Sequence[Event],
    tasks: Sequence[Task] = (),
) -> bool:
    """Set the fields that `change` works out from the incident, and lose nobody else's write.

    If it returns None, nothing is written and the result is False.
    """
    while True:
        [[stored]] = await store.read(
            "MATCH (i:Incident {id: $id}) RETURN properties(i)", id=incident
        )
        if (values := change(decode(Incident, stored))) is None:
            return False
        if await store.write(
            f"""MATCH (i:Incident {{id: $id}}) WHERE i.revision = $revision
                SET i += $values {FOLLOW} RETURN 1""",
            id=incident,
            revision=stored["revision"],
            values=encode_fields(Incident, values),
            **follow_parameters(store, incident, events, tasks),
        ):
            return True


async def recheck(
    store: Store, incident: str, event: Event, *, out: str | None = None, back: str | None = None
) -> bool:
    """Ask for a new ranking, with one more service ruled `out`, or one brought `back`."""
    rows = await store.write(
        f"""MATCH (i:Incident {{id: $id}}) WHERE i.status = 'open'
            SET i.rechecks = i.rechecks + 1,
                i.ruled_out = [name IN i.ruled_out WHERE NOT name IN $named] + $out
            {FOLLOW} RETURN 1""",
        id=incident,
        named=[name for name in (out, back) if name],
        out=[out] if out else [],
        **transition_parameters(store, incident, event, Transition.ALERTS_GROUPED),
    )
    return bool(rows)


async def close(
    store: Store,
    incident: Incident,
    event: Event,
    *,
    cause: str | None = None,
    note: str | None = None,
    blamed: str | None = None,
    cause_due: datetime | None = None,
    only_if_quiet: bool = False,
) -> bool:
    """Resolve an incident, or correct a resolved one's cause. `blamed` is a change's id."""
    values = {
        "status": "resolved",
        "resolved_at": incident.resolved_at or event.at,
        "resolved_by": event.by if incident.status == "open" else incident.resolved_by,
        "cause": cause,
        "cause_note": note,
        "cause_due": cause_due,
        "advice": None,
    }
    rows = await store.write(
        f"""MATCH (i:Incident {{id: $id}}) WHERE i.status = $status
            OPTIONAL MATCH (i)-[:HAS]->(a:Alert {{status: 'firing'}}) WITH i, count(a) AS firing
            WHERE firing = 0 OR NOT $only_if_quiet
            SET i += $values {FOLLOW} {SUPERSEDE}
            WITH DISTINCT i OPTIONAL MATCH (i)-[earlier:CAUSED_BY|RESOLVED_BY]->() DELETE earlier
            WITH DISTINCT i
            OPTIONAL MATCH (s:Service {{name: $cause}}) OPTIONAL MATCH (c:Change {{id: $blamed}})
            FOREACH (x IN [one IN [s, c] WHERE one IS NOT NULL] | CREATE (i)-[:CAUSED_BY]->(x))
            RETURN 1""",
        id=incident.id,
        status=incident.status,
        only_if_quiet=only_if_quiet,
        values=encode_fields(Incident, values),
        cause=cause or "",
        blamed=blamed or "",
        superseded="the incident was resolved",
        **transition_parameters(store, incident.id, event, Transition.POSTMORTEM_DUE),
    )
    return bool(rows)


async def reopen(store: Store, incident: str, event: Event) -> bool:
    rows = await store.write(
        f"""MATCH (i:Incident {{id: $id}}) WHERE i.status = 'resolved'
            SET i.status = 'open', i.resolved_at = NULL, i.resolved_by = NULL, i.cause = NULL,
                i.cause_note = NULL, i.rechecks = i.rechecks + 1,
                i.mitigated_at = NULL, i.mitigated_by = NULL, i.mitigation = NULL,
                i.quiet_since = CASE WHEN i.quiet_since IS NOT NULL THEN $now END
            {FOLLOW}
            WITH i OPTIONAL MATCH (i)-[earlier:CAUSED_BY|RESOLVED_BY]->() DELETE earlier
            WITH DISTINCT i OPTIONAL MATCH (i)-[:HAS]->(memory:Memory) DETACH DELETE memory
            RETURN 1""",
        id=incident,
        now=event.at,
        **transition_parameters(store, incident, event, Transition.REOPENED),
    )
    return bool(rows)


async def surviving(store: Store, incident: str) -> Incident:
    """Return an incident or, if it was merged, the one that it ended up in."""
    [found] = await store.records(
        Incident,
        """MATCH (part:Incident {id: $id}) WITH part MATCH (part)-[:MERGED_INTO*0..]->(i:Incident)
           WITH i WHERE i.merged_into IS NULL RETURN properties(i)""",
        id=incident,
    )
    return found


async def load_state(store: Store, incident: str) -> IncidentState | None:
    rows = await store.read(f"MATCH (i:Incident {{id: $id}}) {_STATE}", id=incident)
    return (await _decode_states(store, rows))[0] if rows else None


async def load_state_holding(store: Store, proposal: str) -> IncidentState | None:
    rows = await store.read(
        f"MATCH (x:Proposal {{id: $id}}) WITH x MATCH (i:Incident)-[:HAS]->(x) WITH i {_STATE}",
        id=proposal,
    )
    return (await _decode_states(store, rows))[0] if rows else None


async def load_states(
    store: Store, statuses: Sequence[str], *, limit: int = 5000, offset: int = 0
) -> list[IncidentState]:
    """Return the incidents with these statuses, newest first."""
    rows = await store.read(
        f"""MATCH (i:Incident) WHERE i.status IN $statuses
            WITH i ORDER BY i.number DESC SKIP $offset LIMIT $limit {_STATE}""",
        statuses=statuses,
        limit=limit,
        offset=offset,
    )
    return await _decode_states(store, rows)


async def timeline(store: Store, incident: str) -> list[Event]:
    """Return an incident's events and those of any merged into it, oldest first."""
    return await store.collected(
        Event,
        """MATCH (i:Incident {id: $id}) WITH i
           MATCH (i)<-[:MERGED_INTO*0..]-(part:Incident)-[:HAS]->(e:Event)
           WITH e, CASE WHEN part <> i THEN part.id END AS origin ORDER BY e.at, e.position
           RETURN collect(e {.*, origin: origin})""",
        id=incident,
    )


async def incident_ids(
    store: Store,
    statuses: Sequence[str],
    services: Sequence[str] | None = None,
    start: datetime | None = None,
) -> list[str]:
    """Return ids, newest first. Any `services` must have alerted, caused it or ranked first."""
    involving = """
        OPTIONAL MATCH (i)-[:HAS]->(a:Alert) WITH i, collect(DISTINCT a.service) AS alerting
        OPTIONAL MATCH (i)-[:HAS]->(v:Investigation)-[:FOUND]->(s:Suspect)
        WHERE v.id = i.investigation AND s.rank = 1
        WITH i, alerting + [coalesce(i.cause, s.service, '')] AS names
        WHERE any(name IN names WHERE name IN $services)"""
    rows = await store.read(
        f"""MATCH (i:Incident) WHERE i.status IN $statuses AND i.opened_at >= $start
            {"" if services is None else involving}
            WITH DISTINCT i ORDER BY i.number DESC RETURN collect(i.id)""",
        statuses=statuses,
        services=services,
        start=start or 0,
    )
    return list(rows[0][0])


async def caused_by(store: Store, targets: Sequence[Target], most: int) -> list[str]:
    """Return the incidents confirmed as caused by a target or a change to it, newest first."""
    rows = await store.read(
        """MATCH (i:Incident {status: 'resolved'}) OPTIONAL MATCH (i)-[:CAUSED_BY]->(c:Change)
           WITH i, c WHERE ('service:' + i.cause) IN $abouts OR c.about IN $abouts
           RETURN DISTINCT i.id, i.number ORDER BY i.number DESC LIMIT $most""",
        abouts=[about(target) for target in targets],
        most=most,
    )
    return [incident for incident, _ in rows]


async def fixers(
    store: Store, targets: Sequence[Target], start: datetime
) -> list[tuple[str, str, datetime]]:
    """Return who fixed one of these or confirmed it as a cause, with the incident and time."""
    [[applied]] = await store.read(
        "MATCH (p:Proposal) WHERE p.applied_at >= $start RETURN collect(properties(p))", start=start
    )
    [[closed]] = await store.read(
        """MATCH (i:Incident {status: 'resolved'})
           WHERE i.resolved_at >= $start AND i.cause IN $names RETURN collect(properties(i))""",
        start=start,
        names=[target.name for target in targets if target.kind == "service"],
    )
    return [
        (p.decided_by, p.incident, p.applied_at)
        for p in (decode(Proposal, row) for row in applied)
        if p.target in targets and p.decided_by and p.applied_at and p.state != "not_recovered"
    ] + [
        (i.resolved_by, i.id, i.resolved_at)
        for i in (decode(Incident, row) for row in closed)
        if i.resolved_by and i.resolved_at
    ]


async def _decode_states(store: Store, rows: Rows) -> list[IncidentState]:
    found = []
    for incident, held, proposals, investigation in rows:
        if held is None:
            alerts, sampled = await sample(store, incident["id"], incident.get("intake"))
        else:
            decoded = (decode(Alert, alert) for alert in held)
            alerts, sampled = tuple(sorted(decoded, key=lambda a: (a.started_at, a.id))), False
        in_order = sorted(proposals, key=lambda proposal: proposal["position"])
        found.append(
            IncidentState(
                incident=decode(Incident, incident),
                alerts=alerts,
                sampled=sampled,
                proposals=tuple(decode(Proposal, proposal) for proposal in in_order),
                investigation=decode(Investigation, investigation) if investigation else None,
            )
        )
        if len(found) % 10 == 0:
            await asyncio.sleep(0)  # Chat must be acknowledged while a long list is decoded.
    return found
