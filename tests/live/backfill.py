"""A real Prometheus that holds a made-up past, labelled as kube-prometheus labels things."""

import struct
import subprocess
from collections import defaultdict
from contextlib import contextmanager

import httpx

from tests.live.servers import binary, server
from tests.processes import free_port

NOW = 1_767_600_000  # 2026-01-05 08:00 UTC
MINUTE, HOUR, DAY, MIB = 60, 3600, 86_400, 2**20
STATE = {"job": "kube-state-metrics", "instance": "10.1.0.9:8443"}
KUBELET = {"job": "kubelet", "service": "kubelet", "metrics_path": "/metrics/cadvisor"}


class Past:
    """Times are seconds from `now`. A value is a number, or a function of the time."""

    def __init__(self, since=-3 * HOUR, every=30, now=NOW):
        self.since, self.every, self.now = since, every, now
        self._lines = defaultdict(list)

    def gauge(self, name, value, start=None, end=0, every=None, **labels):
        first = self.since if start is None else start
        every = every or self.every
        series = name + "{" + ",".join(f'{k}="{v}"' for k, v in labels.items()) + "}"
        for at in range(first + 7 % every, end + 1, every):
            if (now := value(at) if callable(value) else value) is not None:
                self._lines[name].append(f"{series} {now} {self.now + at}")

    def counter(self, name, rate, start=None, end=0, every=None, resets=(), **labels):
        count, every = 0, every or self.every

        def grown(at):
            nonlocal count
            count *= not any(at - every < reset <= at for reset in resets)
            count += every * (rate(at) if callable(rate) else rate)
            return count

        self.gauge(name, grown, start, end, every, **labels)

    def pod(self, pod, owner, image, start=None, end=0, *, namespace="shop", node="node-a", **more):
        """`more` may give kind, container, memory and limit in MiB, restarts, and dated."""
        when = {"start": start, "end": end, "namespace": namespace, "pod": pod}
        kind, container = more.get("kind", "ReplicaSet"), more.get("container", "app")
        self.gauge("kube_pod_owner", 1, owner_kind=kind, owner_name=owner, **when, **STATE)
        self.gauge("kube_pod_info", 1, node=node, **when, **STATE)
        if more.get("dated"):
            self.gauge("kube_pod_created", self.now + start, **when, **STATE)
        restarts, memory, limit = (
            more.get("restarts", 0),
            more.get("memory", 200),
            more.get("limit", 1024),
        )
        self.container(container, image, memory, limit, restarts, **when)

    def container(self, container, image, memory, limit, restarts=0, **when):
        own = {"container": container, **when}
        self.gauge("kube_pod_container_info", 1, image=image, image_spec=image, **own, **STATE)
        self.gauge("kube_pod_container_status_restarts_total", restarts, **own, **STATE)
        limits = "kube_pod_container_resource_limits"
        self.gauge(limits, limit * MIB, resource="memory", **own, **STATE)
        self.gauge(limits, 0.5, resource="cpu", **own, **STATE)
        used = (lambda at: memory(at) * MIB) if callable(memory) else memory * MIB
        self.gauge("container_memory_working_set_bytes", used, **own, **KUBELET)
        self.counter("container_cpu_usage_seconds_total", 0.1, **own, **KUBELET)

    def replica_set(self, name, created, namespace="shop"):
        own = {"replicaset": name, "namespace": namespace, "start": max(created, self.since)}
        owner = {"owner_kind": "Deployment", "owner_name": name.rpartition("-")[0]}
        self.gauge("kube_replicaset_created", self.now + created, **own, **STATE)
        self.gauge("kube_replicaset_owner", 1, **own, **owner, **STATE)

    @contextmanager
    def served(self, folder, config=""):
        text = "".join(f"{line}\n" for lines in self._lines.values() for line in lines)
        (folder / "past.txt").write_text(text + "# EOF\n")
        (folder / "prometheus.yml").write_text(config)
        create = ("tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=2000h")
        subprocess.run(
            [binary("promtool"), *create, folder / "past.txt", folder / "tsdb"],
            check=True,
            capture_output=True,
        )
        url = f"http://127.0.0.1:{(port := free_port())}"
        command = [
            binary("prometheus"),
            f"--config.file={folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={folder / 'tsdb'}",
            "--storage.tsdb.retention.time=100y",
            f"--web.listen-address=127.0.0.1:{port}",
            "--enable-feature=native-histograms",
            "--web.enable-remote-write-receiver",
        ]
        with server(command, folder / "prometheus.log", f"{url}/-/ready"):
            yield url


def push_histograms(url, labels, counts):
    """Send a native histogram by remote write, since promtool cannot backfill one.

    `counts` has the total by seconds from NOW. Every observation is 0.75, in the bucket (0.5, 1].
    """

    def varint(number):
        return (
            bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])
        )

    def field(number, value):
        if isinstance(value, bytes):
            return varint(number << 3 | 2) + varint(len(value)) + value
        if isinstance(value, float):
            return varint(number << 3 | 1) + struct.pack("<d", value)
        return varint(number << 3) + varint(value)

    series = b"".join(
        field(1, field(1, name.encode()) + field(2, labels[name].encode()))
        for name in sorted(labels)
    )
    for at, count in counts.items():
        bucket = field(11, field(2, 1)) + field(12, varint(2 * count))
        series += field(
            4, field(1, count) + field(3, 0.75 * count) + bucket + field(15, 1000 * (NOW + at))
        )
    body = field(1, series)
    # Snappy's format allows one literal for the whole body.
    packed = varint(len(body)) + bytes([61 << 2]) + struct.pack("<H", len(body) - 1) + body
    httpx.post(f"{url}/api/v1/write", content=packed).raise_for_status()
