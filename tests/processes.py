"""The real `firstcause` program, run as a user runs it."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

PROGRAM = str(Path(sys.executable).with_name("firstcause"))
_THEIRS = ("FIRSTCAUSE_", "SLACK_", "DISCORD_", "ANTHROPIC_")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(found, seconds=20):
    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := found():
                return result
        except httpx.TransportError:
            pass
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


class Program:
    def __init__(self, folder, **environ):
        self.folder = folder
        self.environ = {k: v for k, v in os.environ.items() if not k.startswith(_THEIRS)} | environ

    def run(self, *arguments, timeout=90, **environ):
        return subprocess.run(
            [PROGRAM, *map(str, arguments)],
            cwd=self.folder,
            env=self.environ | environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    def json(self, *arguments):
        done = self.run(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    @contextmanager
    def serving(self, **environ):
        """Yields an HTTP client for it, with the process as `client.process`."""
        address = f"127.0.0.1:{free_port()}"
        with (self.folder / "serve.log").open("a") as log:
            process = subprocess.Popen(
                [PROGRAM, "serve"],
                cwd=self.folder,
                env=self.environ | {"FIRSTCAUSE_LISTEN": address} | environ,
                stderr=log,
            )
        try:
            with httpx.Client(base_url=f"http://{address}", timeout=30) as client:
                client.process = process
                eventually(lambda: process.poll() is not None or client.get("/healthz"), 60)
                assert process.poll() is None, (self.folder / "serve.log").read_text()
                yield client
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()
