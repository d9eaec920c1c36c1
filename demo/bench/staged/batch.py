"""Writes a generator's cases to files, and scores `diagnose` on them."""

import gzip
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from demo.bench.stock.batch import made, rerank
from demo.bench.stock.scoring import StagedTruth, StockFigures

type StagedCase = tuple[StagedTruth, dict[str, Any]]
"""The truth, and a case file's other keys."""


def measure(
    stage: Callable[[int], Iterable[StagedCase]], seed: int, keep: Path | None
) -> StockFigures:
    """Stage, diagnose and score a batch. Raises BadInput."""
    with TemporaryDirectory(prefix="firstcause-staged-") as work:
        write_cases(made((keep or Path(work)) / f"seed-{seed}"), stage(seed))
        return rerank(keep or Path(work), seed)


def write_cases(folder: Path, cases: Iterable[StagedCase]) -> None:
    """Write each case with its likeliest truth, and `truths.jsonl` with every right answer."""
    lines = []
    for truth, case in cases:
        fixes = [{"playbook": playbook, "target": target} for playbook, target in truth.fixes]
        first = {"service": truth.places, "mechanism": truth.mechanisms, "fix": fixes}
        told = {key: next(iter(options), None) for key, options in first.items()}
        told |= {"fault": truth.story.partition(";")[0], "story": truth.story}
        text = json.dumps({"id": truth.id, **case, "truth": told}, separators=(",", ":"))
        (folder / f"{truth.id}.json.gz").write_bytes(gzip.compress(text.encode(), 3, mtime=0))
        lines.append(f"{truth.model_dump_json()}\n")
    (folder / "truths.jsonl").write_text("".join(sorted(lines)))
