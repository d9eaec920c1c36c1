"""How often recall finds an earlier incident with the same fault, and how long it takes."""

import asyncio
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Group
from rich.table import Table

from bot.memory.recall import Situation, read_situation, search, situation_of, worth_citing
from bot.memory.remembering import memory_of
from demo.bench.incidents import Episode, episodes
from graph.queries import memory as queries
from graph.records.base import Record
from graph.records.memory import Memory
from graph.store.connection import Store, open_store

OURS, TEXT_ONLY = "Firstcause", "text only"
_TIMED = 200


class Finding(Record):
    method: str
    recall_at_1: float
    recall_at_3: float
    """The share of repeats with an earlier incident of the same fault among the first three."""
    same_service_at_3: float
    """The same, but any earlier incident that the same service caused counts."""
    other_cause_first: float
    """The share whose first result had another service as its cause."""


class MemoryFigures(Record):
    incidents: int
    repeats: int
    """Incidents whose fault had happened before. Each is asked of those before it."""
    first_suspect_right: float
    findings: tuple[Finding, ...]
    timed_at: int
    median_ms: float
    p95_ms: float


def measure(incidents: int = 1000, timed_at: int = 10_000, seed: int = 1) -> MemoryFigures:
    """On a store of its own, and without embeddings."""
    history = list(episodes(incidents, seed))

    async def work(folder: Path) -> MemoryFigures:
        async with open_store(folder, None, "bench") as store:
            repeats, findings = await _replay(store, history)
            times = await _time(store, history, timed_at)
        right = [e.fault[0] in [s.service for s in e.dossier.suspects[:1]] for e in history]
        return MemoryFigures(
            incidents=incidents,
            repeats=repeats,
            first_suspect_right=statistics.fmean(right),
            findings=findings,
            timed_at=max(timed_at, incidents),
            median_ms=round(statistics.median(times), 1),
            p95_ms=round(statistics.quantiles(times, n=20)[-1], 1),
        )

    with TemporaryDirectory() as folder:
        return asyncio.run(work(Path(folder)))


def render(figures: MemoryFigures) -> Group:
    headings = ("Recall at 1", "Recall at 3", "Same service at 3", "Another cause first")
    table = Table("Method", *headings, title="Memory")
    for row in figures.findings:
        shares = (row.recall_at_1, row.recall_at_3, row.same_service_at_3, row.other_cause_first)
        table.add_row(row.method, *(f"{share:.3f}" for share in shares))
    return Group(
        table,
        f"{figures.repeats:,} repeats among {figures.incidents:,} generated incidents. The "
        f"ranker's first suspect was right in {figures.first_suspect_right:.0%} of all. "
        "Recall counts only the same service broken in the same way. Its target at 3 is 0.95.",
        f"One recall among {figures.timed_at:,}, without embeddings: median "
        f"{figures.median_ms} ms, 95th percentile {figures.p95_ms} ms. The target is 50 ms.",
    )


async def _replay(store: Store, history: Sequence[Episode]) -> tuple[int, tuple[Finding, ...]]:
    """Both methods are asked in the same words, which include the first suspect's name."""
    faults: dict[str, tuple[str, str]] = {}
    asked: list[tuple[str, str]] = []
    answers: defaultdict[str, list[list[tuple[str, str]]]] = defaultdict(list)
    for episode in history:
        if episode.fault in faults.values():
            situation = situation_of(episode.dossier, episode.dossier.suspects, episode.versions)
            ours = [memory for memory, _ in await search(store, situation, None)]
            plain = [memory for memory, _ in await search(store, Situation(situation.text), None)]
            asked.append(episode.fault)
            for method, found in ((OURS, ours), (TEXT_ONLY, plain)):
                answers[method].append([faults[memory.incident] for memory in found[:3]])
        faults[episode.dossier.id] = episode.fault
        await queries.keep(store, _memories([episode]))
    return len(asked), tuple(_finding(method, asked, found) for method, found in answers.items())


def _finding(
    method: str, asked: Sequence[tuple[str, str]], found: Sequence[Sequence[tuple[str, str]]]
) -> Finding:
    pairs = list(zip(asked, found, strict=True))
    return Finding(
        method=method,
        recall_at_1=statistics.fmean(fault in some[:1] for fault, some in pairs),
        recall_at_3=statistics.fmean(fault in some for fault, some in pairs),
        same_service_at_3=statistics.fmean(
            any(each[0] == fault[0] for each in some) for fault, some in pairs
        ),
        other_cause_first=statistics.fmean(
            any(first[0] != fault[0] for first in some[:1]) for fault, some in pairs
        ),
    )


async def _time(store: Store, history: Sequence[Episode], size: int) -> list[float]:
    """All that a card waits for. The store is filled up with copies under new ids."""
    numbers = range(len(history) + 1, size + 1)
    copies = [
        memory.model_copy(update={"incident": f"INC-{number}"})
        for number, memory in zip(numbers, cycle(_memories(history)))
    ]
    await queries.keep(store, copies)
    times = []
    for episode in history[-_TIMED:]:
        start = time.perf_counter()
        situation = await read_situation(store, episode.dossier, episode.dossier.suspects)
        found = await search(store, situation, None)
        worth_citing([memory for memory, _ in found], situation, settled=False)
        times.append((time.perf_counter() - start) * 1000)
    return times


def _memories(history: Sequence[Episode]) -> list[Memory]:
    return [m for e in history if (m := memory_of(e.dossier, None, e.versions))]
