"""The traversal behind a click: Account → Person → ON_CALL_FOR → Team → OWNS → target."""

from datetime import datetime
from typing import Any

from graph.queries.catalogue import alive
from graph.queries.rotas import on_rota
from graph.queries.tasks import FOLLOW, GENERAL_LANE, follow_parameters
from graph.records.incidents import Event
from graph.records.people import Account, Ownership, RotaStatus, Shift, Team, staffed
from graph.records.proposals import AuthorityFacts, Freeze, Handover, Rota
from graph.records.services import Target
from graph.records.work import Transition
from graph.store.connection import Store
from graph.store.properties import decode

# From a team, to its shifts and handovers, its people's accounts, and everyone who claims those.
_ROTA = f"""
    OPTIONAL MATCH (team)<-[shift:ON_CALL_FOR]-(holder:Person) WHERE {on_rota("shift", "holder")}
        AND coalesce(shift.start, $now) <= $now AND coalesce(shift.end, $now + 1) > $now
    WITH team, collect(properties(shift)) AS shifts
    OPTIONAL MATCH (team)<-[handover:COVERS]-(:Person) WHERE handover.until > $now
    WITH team, shifts, collect(properties(handover)) AS handovers
    OPTIONAL MATCH (team)<-[tie:ON_CALL_FOR|MEMBER_OF]-(person:Person)
        WHERE {on_rota("tie", "person")}
    WITH DISTINCT team, shifts, handovers, person
    OPTIONAL MATCH (person)<-[own:IS]-(account:Account) WHERE {alive("own")}
    WITH DISTINCT team, shifts, handovers, account
    OPTIONAL MATCH (account)-[claim:IS]->(:Person) WHERE {alive("claim")}
    WITH team, shifts, handovers, collect(properties(claim)) AS claims
    OPTIONAL MATCH (team)<-[:READ_FOR]-(reading:Reading)
    RETURN properties(team), shifts, handovers, claims, collect(properties(reading))
"""


async def authority_facts(store: Store, target: Target, now: datetime) -> AuthorityFacts:
    """Read a target's owners, and the rotas of that team and the next, all from one epoch."""
    while True:
        epoch, generation, _ = await _meta(store)
        rows = await store.read(
            f"""MATCH (target:{target.kind.title()} {{name: $name}})<-[owns:OWNS]-(team:Team)
                WHERE {alive("owns")} RETURN team.name, owns.source ORDER BY team.name""",
            name=target.name,
            generation=generation,
        )
        owners = tuple(Ownership(team=team, target=target, source=source) for team, source in rows)
        found = await _rota(store, owners[0].team, generation, now) if len(owners) == 1 else None
        above = found.team.escalates_to if found else None
        escalation = await _rota(store, above, generation, now) if above else None
        if (await _meta(store))[0] == epoch:
            return AuthorityFacts(epoch=epoch, owners=owners, rota=found, escalation=escalation)


async def rota(store: Store, team: str, now: datetime) -> Rota | None:
    return await _rota(store, team, (await _meta(store))[1], now)


async def current_epoch(store: Store) -> int:
    return (await _meta(store))[0]


async def freeze(store: Store) -> Freeze | None:
    """Return the last freeze that was not lifted. It may have run out."""
    return (await _meta(store))[2]


async def set_freeze(store: Store, new: Freeze | None, event: Event) -> None:
    until = new.until if new else None
    # Cards say that changes are frozen, so they are shown again when the freeze runs out.
    thaw = store.after(Transition.SURROUNDINGS_CHANGED, until.isoformat(), until) if until else []
    await store.write(
        f"MATCH (i:Meta) SET i.freeze = $freeze, i.epoch = i.epoch + 1 {FOLLOW}",
        freeze=new.model_dump_json() if new else None,
        **follow_parameters(
            store, GENERAL_LANE, [event], [*store.after(Transition.SURROUNDINGS_CHANGED), *thaw]
        ),
    )


async def add_handover(store: Store, handover: Handover, event: Event) -> None:
    """Record a handover or take. It ends any earlier one by its giver, or for its incident."""
    subject = "(i:Incident {id: $handover.incident})" if handover.incident else "(i:Meta)"
    await store.write(
        f"""MATCH (m:Meta), (team:Team {{name: $handover.team}}),
                (person:Person {{id: $handover.person}})
            OPTIONAL MATCH (team)<-[earlier:COVERS]-()
            WHERE earlier.until > $now
                AND (earlier.giver = $handover.giver OR earlier.incident = $handover.incident)
            SET earlier.until = $now
            WITH DISTINCT m, team, person
            CREATE (person)-[new:COVERS]->(team) SET new = $handover, m.epoch = m.epoch + 1
            WITH m MATCH {subject} {FOLLOW}""",
        handover=handover,
        now=event.at,
        **follow_parameters(
            store,
            handover.incident or GENERAL_LANE,
            [event],
            store.after(Transition.SURROUNDINGS_CHANGED),
        ),
    )


async def _meta(store: Store) -> tuple[int, int, Freeze | None]:
    [[epoch, generation, frozen]] = await store.read(
        "MATCH (m:Meta) RETURN m.epoch, m.generation, m.freeze"
    )
    return epoch, generation, Freeze.model_validate_json(frozen) if frozen else None


async def _rota(store: Store, team: str, generation: int, now: datetime) -> Rota | None:
    rows: list[Any] = await store.read(
        f"MATCH (team:Team {{name: $name}}) WHERE {alive('team')} {_ROTA}",
        name=team,
        generation=generation,
        now=now,
    )
    if not rows:
        return None
    [[found, shifts, handovers, accounts, readings]] = rows
    known, counting = staffed(
        decode(Team, found),
        [decode(Shift, row) for row in shifts],
        [decode(RotaStatus, row) for row in readings],
        now,
    )
    return Rota(
        team=known,
        shifts=tuple(counting),
        covers=tuple(decode(Handover, row) for row in handovers),
        accounts=tuple(decode(Account, row) for row in accounts),
    )
