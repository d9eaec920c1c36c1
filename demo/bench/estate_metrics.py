"""A real Prometheus that holds what kube-prometheus would have scraped from a made-up system."""

import asyncio
import re
import shutil
import socket
import subprocess
import zlib
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache
from itertools import accumulate
from pathlib import Path

import httpx

from demo.bench.fleet import first_result_within

SERIES_A_SERVICE = 30
SCRAPE_SECONDS = 60
NORMAL_SECONDS, SLOW_SECONDS = 0.02, 1.5
_SERVICES_A_NODE = 50
_BUCKETS = ("0.01", "0.025", "0.1", "0.5", "1", "2.5", "+Inf")
_REQUESTS_A_SCRAPE = 20 * SCRAPE_SECONDS
_MIB = 2**20
_STATE = 'job="kube-state-metrics",instance="10.244.0.7:8443"'

type _Row = tuple[str, Sequence[float]]
"""A series' name with its labels, and its values."""


def missing_program() -> str | None:
    """Return the first of Prometheus's programs that is not on PATH."""
    return next((name for name in ("prometheus", "promtool") if not shutil.which(name)), None)


def write_metrics(
    path: Path, times: Mapping[str, Sequence[int]], slow: Collection[str], slow_from: int
) -> None:
    """Write each service's series at its `times`, and those of the nodes, as OpenMetrics text."""

    @cache
    def tails(at: Sequence[int], values: Sequence[float]) -> list[str]:
        return ["", *(f" {value} {time}\n" for time, value in zip(at, values, strict=True))]

    nodes: dict[int, Sequence[int]] = {}
    with path.open("w") as output:
        for number, (name, at) in enumerate(times.items()):
            node = number % (len(times) // _SERVICES_A_NODE or 1)
            nodes[node] = max(nodes.get(node, at), at, key=len)
            latency = [
                SLOW_SECONDS if name in slow and t > slow_from else NORMAL_SECONDS for t in at
            ]
            for head, values in _service(name, node, tuple(latency)):
                output.write(head.join(tails(at, values)))
        for node, at in nodes.items():
            for head, values in _node(node, len(at)):
                output.write(head.join(tails(at, values)))
        output.write("# EOF\n")


def backfill(metrics: Path) -> None:
    """Add the file's samples to the `tsdb` folder beside it, and delete it."""
    # promtool reads its whole input again for each block, so one block is asked for.
    command = ["promtool", "tsdb", "create-blocks-from", "--max-block-duration=1458h", "--quiet"]
    command += ["openmetrics", str(metrics), str(metrics.with_name("tsdb"))]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    metrics.unlink()


@asynccontextmanager
async def prometheus_with(metrics: Path, http: httpx.AsyncClient) -> AsyncIterator[str]:
    """Backfill a Prometheus from the file, which is then deleted, and yield its address."""
    folder = metrics.parent
    await asyncio.to_thread(backfill, metrics)
    (folder / "prometheus.yml").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"

    async def ready() -> bool:
        with suppress(httpx.TransportError):
            return (await http.get(f"http://{address}/-/ready")).is_success
        return False

    options = ["--storage.tsdb.path=tsdb", f"--web.listen-address={address}", "--log.level=error"]
    # Nothing is deleted, and no compaction runs beside what is being timed.
    options += ["--storage.tsdb.retention.time=1y", "--storage.tsdb.max-block-duration=2h"]
    process = await asyncio.create_subprocess_exec("prometheus", *options, cwd=folder)
    try:
        if not await first_result_within(60, ready):
            raise RuntimeError("Prometheus did not start")
        yield f"http://{address}"
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def served(url: str, http: httpx.AsyncClient) -> tuple[int, int]:
    """Return how many API requests Prometheus has answered so far, and with how many bytes."""
    page = (await http.get(f"{url}/metrics")).text

    def total(part: str) -> int:
        line = rf'^prometheus_http_response_size_bytes_{part}{{handler="/api/.*}} (\S+)$'
        return round(sum(map(float, re.findall(line, page, re.MULTILINE))))

    return total("count"), total("sum")


def _flat(value: float, samples: int) -> tuple[float, ...]:
    return (value,) * samples


def _rising(step: float, samples: int) -> tuple[float, ...]:
    return tuple(step * (scrape + 1) for scrape in range(samples))


@cache
def _histogram(latency: tuple[float, ...]) -> dict[str, tuple[float, ...]]:
    """Return the running totals of each bucket, and of the sum."""
    added = {le: [seconds <= float(le) for seconds in latency] for le in _BUCKETS}
    return {
        part: tuple(accumulate(_REQUESTS_A_SCRAPE * share for share in shares))
        for part, shares in {**added, "sum": latency}.items()
    }


def _service(name: str, node: int, latency: tuple[float, ...]) -> Iterator[_Row]:
    """Give a one-pod Deployment's own series, and kube-state-metrics' and cAdvisor's."""
    samples, totals = len(latency), _histogram(latency)
    replicaset, uid = f"{name}-7c9d8b5f64", f"{zlib.crc32(name.encode()):08x}"
    pod = f'namespace="shop",pod="{replicaset}-x2lqw"'
    container, on = f'{pod},container="app"', f'node="node-{node}"'
    image = f'image="registry.example/{name}:1.0"'

    own = f'job="{name}",service="{name}",instance="{uid}:8080",{container}'
    yield f"up{{{own}}}", _flat(1, samples)
    yield f'http_requests_total{{{own},code="200"}}', _rising(_REQUESTS_A_SCRAPE - 1, samples)
    yield f'http_requests_total{{{own},code="500"}}', _rising(1, samples)
    for le in _BUCKETS:
        yield f'http_request_duration_seconds_bucket{{{own},le="{le}"}}', totals[le]
    yield f"http_request_duration_seconds_sum{{{own}}}", totals["sum"]
    yield f"http_request_duration_seconds_count{{{own}}}", totals["+Inf"]

    deployment = f'namespace="shop",deployment="{name}"'
    owned = f'namespace="shop",replicaset="{replicaset}"'
    creator = f'created_by_kind="ReplicaSet",created_by_name="{replicaset}"'
    limit = f"{container},{on},resource="
    for metric, labels, value in (
        ("deployment_spec_replicas", deployment, 1),
        ("deployment_status_replicas_available", deployment, 1),
        ("replicaset_owner", f'{owned},owner_kind="Deployment",owner_name="{name}"', 1),
        ("replicaset_created", owned, 1_700_000_000),
        ("pod_info", f'{pod},uid="{uid}",{on},{creator}', 1),
        ("pod_owner", f'{pod},owner_kind="ReplicaSet",owner_name="{replicaset}"', 1),
        ("pod_status_ready", f'{pod},condition="true"', 1),
        ("pod_container_info", f"{container},{image}", 1),
        ("pod_container_status_ready", container, 1),
        ("pod_container_status_restarts_total", container, 0),
        ("pod_container_resource_limits", f'{limit}"cpu",unit="core"', 1),
        ("pod_container_resource_limits", f'{limit}"memory",unit="byte"', 1024 * _MIB),
    ):
        yield f"kube_{metric}{{{_STATE},{labels}}}", _flat(value, samples)

    kubelet = f'job="kubelet",metrics_path="/metrics/cadvisor",{on}'
    cgroup = f'{kubelet},{container},{image},id="/kubepods/pod{uid}/app"'
    for labels in (cgroup, f'{kubelet},{pod},id="/kubepods/pod{uid}"'):
        yield f"container_cpu_usage_seconds_total{{{labels}}}", _rising(12, samples)
        yield f"container_memory_working_set_bytes{{{labels}}}", _flat(300 * _MIB, samples)
    yield f"container_cpu_cfs_periods_total{{{cgroup}}}", _rising(600, samples)
    yield f"container_cpu_cfs_throttled_periods_total{{{cgroup}}}", _rising(1, samples)


def _node(node: int, samples: int) -> Iterator[_Row]:
    name = f"node-{node}"
    state, own = f'{_STATE},node="{name}"', f'job="node-exporter",instance="{name}"'
    root = f'{own},device="/dev/sda1",fstype="ext4",mountpoint="/"'
    for head, value in (
        (f"kube_node_info{{{state}}}", 1),
        (f'kube_node_status_condition{{{state},condition="Ready",status="true"}}', 1),
        (f"up{{{own}}}", 1),
        (f'node_uname_info{{{own},nodename="{name}"}}', 1),
        (f"node_memory_MemTotal_bytes{{{own}}}", 65_536 * _MIB),
        (f"node_memory_MemAvailable_bytes{{{own}}}", 40_000 * _MIB),
        (f"node_filesystem_size_bytes{{{root}}}", 10**11),
        (f"node_filesystem_avail_bytes{{{root}}}", 6 * 10**10),
    ):
        yield head, _flat(value, samples)
    yield f'node_cpu_seconds_total{{{own},cpu="0",mode="idle"}}', _rising(40, samples)
