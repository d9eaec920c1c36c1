import asyncio
from datetime import timedelta

from bot.work.worker import LEASE, MOST_FAILURES, Worker
from graph.queries import tasks
from graph.records.work import Task
from tests.world import Clock

JOB = Task(kind="job", subject="one")


async def test_a_task_asked_for_many_times_runs_once_and_is_pruned(store):
    runs = []

    async def job(subject):
        runs.append(subject)

    for _ in range(3):
        await tasks.enqueue(store, JOB)
    await Worker(store, Clock(), {"job": job}).drain()

    assert runs == ["one"]
    assert await store.read("MATCH (t:Task) RETURN t.key") == []


async def test_a_task_asked_for_while_it_runs_runs_again(store):
    runs = []

    async def job(subject):
        runs.append(subject)
        if len(runs) == 1:
            await tasks.enqueue(store, JOB)

    await tasks.enqueue(store, JOB)
    await Worker(store, Clock(), {"job": job}).drain()

    assert len(runs) == 2


async def test_one_claimer_wins_and_a_dead_ones_task_is_taken_over(store):
    now = Clock()()
    await tasks.enqueue(store, JOB)
    claims = await asyncio.gather(
        *(tasks.claim(store, ["job"], now, now + LEASE, 5) for _ in range(20))
    )
    [first] = [claim for found in claims for claim in found]

    later = now + LEASE * 2
    [second] = await tasks.claim(store, ["job"], later, later + LEASE, 5)
    await tasks.release(store, first, None)

    assert not await tasks.renew(store, first, later + LEASE)
    assert await tasks.renew(store, second, later + LEASE)


async def test_a_failing_task_backs_off_and_ends_visibly_without_its_secret(store):
    clock, runs = Clock(), []

    async def job(subject):
        runs.append(subject)
        raise ValueError("no: password=hunter22")

    worker = Worker(store, clock, {"job": job})
    await tasks.enqueue(store, JOB)
    await worker.drain()
    assert len(runs) == 1
    for _ in range(MOST_FAILURES + 3):
        clock.ahead += timedelta(minutes=10)
        await worker.drain()

    assert len(runs) == MOST_FAILURES
    assert await tasks.failing(store) == {"job:one": "ValueError: no: password=[redacted]"}
