"""Real servers on loopback ports, started and stopped by the test that needs them."""

import shutil
import subprocess
from contextlib import contextmanager

import httpx
import pytest

from tests.processes import eventually


def binary(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    return found or pytest.fail(f"{names[0]} is not installed: run `make test-live`")


@contextmanager
def server(command, log, ready_url=None, **options):
    with log.open("w") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
    try:
        if ready_url:
            eventually(lambda: process.poll() is not None or httpx.get(ready_url).is_success, 60)
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        process.kill()
        process.wait()


def prometheus(folder, port, config):
    (folder / "prometheus.yml").write_text(config)
    command = [
        binary("prometheus"),
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'tsdb'}",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    return server(command, folder / "prometheus.log", f"http://127.0.0.1:{port}/-/ready")


def alertmanager(folder, port, config):
    (folder / "alertmanager.yml").write_text(config)
    command = [
        binary("prometheus-alertmanager", "alertmanager"),
        f"--config.file={folder / 'alertmanager.yml'}",
        f"--storage.path={folder / 'alertmanager'}",
        f"--web.listen-address=127.0.0.1:{port}",
        "--cluster.listen-address=",
    ]
    return server(command, folder / "alertmanager.log", f"http://127.0.0.1:{port}/-/ready")
