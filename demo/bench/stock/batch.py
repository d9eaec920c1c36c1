"""Backfills a real Prometheus with a batch of incidents, and runs `diagnose` on each."""

import io
import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import httpx
import typer

from bot.adapters.cli.shell import warn
from bot.main import build_cli
from demo.bench.stock.cluster import COARSE, HOUR, SampleTopology
from demo.bench.stock.exporters import write_metrics
from demo.bench.stock.faults import AFTER, BLOCK, StagedIncident, stage
from demo.bench.stock.scoring import GivenAnswer, StagedTruth, StockFigures, mark, tally
from graph.records.base import BadInput, digest
from graph.store.embedded import EmbeddedServer
from integrations.parsing import parse_json, read_text, validate

START_SECONDS = 120
_GENERATOR = ("cluster", "dialects", "exporters", "faults", "openmetrics", "traffic")


def measure(folder: Path, seed: int, incidents: int, keep: Path | None = None) -> StockFigures:
    """Generate, diagnose and score a batch. Raises BadInput."""
    if missing := [name for name in ("prometheus", "promtool") if not shutil.which(name)]:
        raise BadInput(f"{missing[0]} is not on PATH. Install Prometheus, which includes promtool.")
    places = sorted(path for path in folder.glob("[!.]*") if path.is_dir())
    if not places:
        raise BadInput(f"{folder}: not a folder with a subfolder for each topology")
    with ExitStack() as stack:
        work = Path(stack.enter_context(TemporaryDirectory(prefix="firstcause-stock-")))
        cases = made(keep / f"seed-{seed}") if keep else None
        with socket.create_server(("127.0.0.1", 0)) as spare:
            address = f"127.0.0.1:{spare.getsockname()[1]}"
        settings = {place.name: _settings(stack, work / place.name, address) for place in places}
        topologies = [_import(place, settings[place.name]) for place in places]
        if not any(topology.edges for topology in topologies):
            raise BadInput(f"{folder}: no topology in it has a dependency")
        sources = [Path(__file__).with_name(f"{name}.py").read_text() for name in _GENERATOR]
        tsdb = made((keep or work) / f"tsdb-{seed}-{digest(sources, topologies)[:8]}")
        truths = []
        for number in range(incidents):
            incident = stage(topologies, seed, number)
            _backfill(incident, tsdb, work)
            for change in incident.changes:
                _firstcause("change", *change, settings[incident.topology])
            truths.append((incident.truth, settings[incident.topology]))
            _progress("Backfilled", number + 1, incidents)
        stack.enter_context(_prometheus(tsdb, address, work))
        marks = []
        for truth, config in truths:
            arguments = [f"--service={truth.service}", f"--at={truth.at}", f"--after={AFTER}s"]
            if cases:
                (saved := cases / f"{truth.id}.json.gz").unlink(missing_ok=True)
                arguments.append(f"--save={saved}")
            marks.append(mark(truth, _diagnose(*arguments, config)))
            _progress("Diagnosed", len(marks), incidents)
        if cases:
            lines = (f"{truth.model_dump_json()}\n" for truth, _ in truths)
            (cases / "truths.jsonl").write_text("".join(lines))
    return tally(seed, marks)


def rerank(keep: Path, seed: int) -> StockFigures:
    """Score the cases that `measure` kept, without Prometheus. Raises BadInput."""
    path = keep / f"seed-{seed}" / "truths.jsonl"
    lines = enumerate(read_text(path).splitlines(), 1)
    truths = [
        validate(StagedTruth, parse_json(line, f"{path}:{n}"), f"{path}:{n}") for n, line in lines
    ]
    if not truths:
        raise BadInput(f"{path}: is empty. Run the batch again, with --keep.")
    answers = [_diagnose(str(path.with_name(f"{truth.id}.json.gz"))) for truth in truths]
    return tally(seed, list(map(mark, truths, answers)))


def made(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"{folder}: cannot be made: {error.strerror}") from None
    return folder


def _progress(verb: str, done: int, total: int) -> None:
    if done % 10 == 0:
        warn(f"{verb} {done} of {total}…")


def _settings(stack: ExitStack, folder: Path, address: str) -> str:
    """Write settings that give only Prometheus's address, and return the option that names them."""
    path = made(folder) / "firstcause.yaml"
    path.write_text(json.dumps({"telemetry": {"prometheus": {"url": f"http://{address}"}}}))
    store = EmbeddedServer(folder / ".firstcause")  # Held open, or each command would start it.
    stack.callback(store.leave)
    store.join()
    return f"--config={path}"


@cache
def _command() -> Any:
    return typer.main.get_command(build_cli())


def _firstcause(*arguments: str) -> Any:
    """Run one of the program's commands in this process, and return its JSON. Raises BadInput."""
    output, errors = io.StringIO(), io.StringIO()
    # The user's own variables would win over the settings, and point at their real store.
    environ = {k: v for k, v in os.environ.items() if not k.upper().startswith("FIRSTCAUSE_")}
    with (
        patch.dict(os.environ, environ, clear=True),
        redirect_stdout(output),
        redirect_stderr(errors),
    ):
        status = _command()([*arguments, "--json"], prog_name="firstcause", standalone_mode=False)
    if status:
        raise BadInput(errors.getvalue().strip().removeprefix("firstcause: "))
    return json.loads(output.getvalue())


def _import(place: Path, config: str) -> SampleTopology:
    _firstcause("import", str(place.absolute()), config)
    graph = _firstcause("topology", config)
    kinds = {one["name"]: one["kind"] for one in graph["services"]}
    kinds = {
        name: kind for name, kind in kinds.items() if kind in ("service", "datastore", "queue")
    }
    edges = [
        (edge["from"], edge["to"], edge["kind"])
        for edge in graph["edges"]
        if edge["kind"] != "telemetry" and edge["from"] in kinds and edge["to"] in kinds
    ]
    return SampleTopology(place.name, dict(sorted(kinds.items())), sorted(edges))


def _diagnose(*arguments: str) -> GivenAnswer:
    try:
        said = _firstcause("diagnose", *arguments)
    except Exception as error:  # A crash is one miss, and must not cost the rest of the batch.
        return GivenAnswer(failure=f"{type(error).__name__}: {error}")
    first, fix = (said["suspects"] or [{}])[0], said["fix"]
    return GivenAnswer(
        verdict=said["verdict"],
        place=first.get("service"),
        mechanism=first.get("mechanism"),
        strength=first.get("strength"),
        headline=first.get("headline"),
        fix=(fix["playbook"], fix["target"]) if fix else None,
    )


def _backfill(incident: StagedIncident, tsdb: Path, work: Path) -> None:
    """Add the incident's block, unless an earlier run did."""
    if (done := tsdb / f"{incident.truth.id}.done").exists():
        return
    text, blocks = work / "metrics.txt", work / "blocks"
    with text.open("w") as output:
        write_metrics(output, incident.namespaces)
    # promtool reads its whole input again for each block, so the blocks are long.
    command = ["promtool", "tsdb", "create-blocks-from", f"--max-block-duration={BLOCK // HOUR}h"]
    _run([*command, "--quiet", "openmetrics", str(text), str(blocks)])
    for block in blocks.iterdir():
        shutil.move(block, tsdb)
    done.touch()


def _run(command: Sequence[str]) -> None:
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    if ran.returncode:
        raise BadInput(f"{command[0]} failed: {ran.stderr.strip()}")


@contextmanager
def _prometheus(tsdb: Path, address: str, work: Path) -> Iterator[None]:
    (config := work / "prometheus.yml").write_text("{}")
    command = [
        "prometheus",
        f"--config.file={config}",
        f"--storage.tsdb.path={tsdb}",
        "--storage.tsdb.retention.time=100y",
        f"--web.listen-address={address}",
        # A backfill has no staleness markers, so an ended series lingers for this long.
        f"--query.lookback-delta={COARSE + 5}s",
    ]
    with (log := work / "prometheus.log").open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _is_ready(address):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BadInput(f"Prometheus did not start: {log.read_text()[-500:]}")
            time.sleep(0.1)
        yield
    finally:
        process.kill()
        process.wait()


def _is_ready(address: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"http://{address}/-/ready", trust_env=False).is_success
    return False
