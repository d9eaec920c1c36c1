"""Runs and their steps, the tokens that they spent, and which models are cooling down."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from graph.queries.chat import sync
from graph.queries.tasks import ENQUEUE, task_parameters
from graph.records.runs import TOKENS, Cooldown, Run, Step
from graph.records.work import Message, Task
from graph.store.connection import Store
from graph.store.properties import decode, encode_fields, instant

_KEYS = {
    **dict.fromkeys(("service", "flag", "team"), "name"),
    **dict.fromkeys(("person", "change", "incident", "document", "proposal"), "id"),
}


async def begin(store: Store, run: Run, tasks: Sequence[Task] = ()) -> Run:
    """Store a run with the tasks that carry it on. If its id is stored, that run is returned."""
    [[row]] = await store.write(
        f"""MERGE (r:Run {{id: $run.id}}) ON CREATE SET r += $run {ENQUEUE}
            WITH r OPTIONAL MATCH (i:Incident {{id: $incident}})
            FOREACH (_ IN CASE WHEN i IS NULL THEN [] ELSE [1] END | MERGE (i)-[:HAS]->(r))
            RETURN properties(r)""",
        run=run,
        incident=run.incident or "",
        tasks=task_parameters(tasks),
    )
    return decode(Run, row)


async def run(store: Store, run_id: str) -> Run | None:
    rows = await store.read("MATCH (r:Run {id: $id}) RETURN properties(r)", id=run_id)
    return decode(Run, rows[0][0]) if rows else None


async def update(store: Store, run_id: str, values: Mapping[str, object]) -> None:
    await store.write(
        "MATCH (r:Run {id: $id}) SET r += $values", id=run_id, values=encode_fields(Run, values)
    )


async def end(
    store: Store,
    run_id: str,
    now: datetime,
    values: Mapping[str, object],
    message: Message | None = None,
) -> None:
    """End a run and queue its message. Only the first call does anything."""
    await store.write(
        f"""MATCH (r:Run {{id: $id}}) WHERE r.ended_at IS NULL
            SET r += $values, r.ended_at = $now
            WITH r MATCH (m:Meta) SET m.letters = m.letters + 1
            FOREACH (message IN $messages |
                CREATE (x:Message) SET x = message, x.position = m.letters - 1)
            {ENQUEUE}
            WITH r MATCH (r)-[:HAS]->(s:Step) WHERE s.number = 0 SET s.setup = NULL""",
        id=run_id,
        now=now,
        values=encode_fields(Run, values),
        messages=[message] if message else [],
        tasks=task_parameters([sync(message.platform, message.lane)] if message else []),
    )


async def add_step(store: Store, step: Step) -> Step:
    """Store a step and return it, or the one that someone else stored under its number."""
    named: dict[str, list[str]] = {}
    for kind, _, name in (node.partition(":") for node in step.touched):
        if kind in _KEYS:
            named.setdefault(kind, []).append(name)
    touching = "".join(
        f"""WITH DISTINCT s, first UNWIND $named.{kind} AS name
            OPTIONAL MATCH (n:{kind.title()} {{{_KEYS[kind]}: name}})
            FOREACH (_ IN CASE WHEN first AND n IS NOT NULL THEN [1] ELSE [] END |
                CREATE (s)-[:TOUCHED]->(n)) """
        for kind in named
    )
    [[row]] = await store.write(
        f"""MATCH (r:Run {{id: $step.run}}) MERGE (s:Step {{id: $id}})
            WITH r, s, s.run IS NULL AS first
            FOREACH (_ IN CASE WHEN first THEN [1] ELSE [] END |
                SET s += $step CREATE (r)-[:HAS]->(s))
            {touching}
            WITH DISTINCT s RETURN properties(s)""",
        id=f"{step.run}:{step.number}",
        step=step,
        named=named,
    )
    return decode(Step, row)


async def blank_steps_from(store: Store, run_id: str, tool: str) -> None:
    """Drop the text of a tool's first call and of every later step, which may repeat it."""
    await store.write(
        """MATCH (r:Run {id: $id})-[:HAS]->(s:Step {tool: $tool}) WITH r, min(s.number) AS first
           MATCH (r)-[:HAS]->(s:Step) WHERE s.number >= first
           SET s.content = '', s.summary = NULL, s.arguments = NULL""",
        id=run_id,
        tool=tool,
    )


async def steps(store: Store, run_id: str) -> list[Step]:
    return await store.records(
        Step,
        "MATCH (:Run {id: $id})-[:HAS]->(s:Step) RETURN properties(s) ORDER BY s.number",
        id=run_id,
    )


async def answered_at(
    store: Store, place: Run, since: datetime, most: int, *, same_asker: bool
) -> list[Run]:
    """Return the last questions that were answered where this one was asked, oldest first."""
    rows = await store.read(
        """MATCH (r:Run {channel: $channel})
           WHERE r.platform = $platform AND coalesce(r.thread, '') = $thread AND r.id <> $id
               AND r.ended_at >= $since AND (r.asker = $asker OR NOT $same_asker)
           RETURN properties(r) ORDER BY r.began_at DESC LIMIT $most""",
        id=place.id,
        platform=place.platform,
        channel=place.channel,
        thread=place.thread or "",
        asker=place.asker,
        same_asker=same_asker,
        since=since,
        most=most,
    )
    return [decode(Run, row) for [row] in reversed(rows)]


async def digs(store: Store, incident: str) -> list[Run]:
    """Return an incident's second opinions, oldest first."""
    return await store.records(
        Run,
        """MATCH (:Incident {id: $id})-[:HAS]->(r:Run) WHERE r.kind = 'dig'
           RETURN properties(r) ORDER BY r.began_at""",
        id=incident,
    )


async def tokens_since(store: Store, since: datetime) -> int:
    total = " + ".join(f"s.{name}" for name in TOKENS)
    [[spent]] = await store.read(
        f"MATCH (s:Step) WHERE s.at >= $since RETURN sum({total})", since=since
    )
    return int(spent or 0)


async def cooldowns(store: Store) -> dict[str, Cooldown]:
    """Return the cooldowns by endpoint, including those that have run out."""
    rows = await store.read("MATCH (c:Cooldown) RETURN properties(c)")
    return {row["endpoint"]: decode(Cooldown, row) for [row] in rows}


async def start_cooldown(store: Store, cooldown: Cooldown) -> None:
    await store.write("MERGE (c:Cooldown {endpoint: $c.endpoint}) SET c += $c", c=cooldown)


async def end_cooldown(store: Store, endpoint: str) -> None:
    await store.write("MATCH (c:Cooldown {endpoint: $endpoint}) DELETE c", endpoint=endpoint)


async def asked_since(store: Store, platform: str, asker: str, since: datetime) -> list[datetime]:
    """Return when each of a person's questions was asked, oldest first."""
    rows = await store.read(
        """MATCH (r:Run {asker: $asker}) WHERE r.platform = $platform AND r.began_at > $since
           RETURN r.began_at ORDER BY r.began_at""",
        asker=asker,
        platform=platform,
        since=since,
    )
    return [instant(at) for [at] in rows]
