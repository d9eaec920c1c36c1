"""The real `firstcause` program, in a process of its own.

Loading it takes ten times as long as most commands do. So each command starts as a user starts it
once in a test run, which shows that it imports what it needs, and after that as a fork of a
process that has loaded the product. Forks share a hash seed, which would hide a result that changes
from process to process, so a test that repeats a command word for word starts it afresh.
"""

import json
import multiprocessing
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from multiprocessing.connection import wait
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

PROGRAM = str(Path(sys.executable).with_name("firstcause"))
_THEIRS = ("FIRSTCAUSE_", "SLACK_", "DISCORD_", "ANTHROPIC_")
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ")
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.preloaded"])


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


class Fork:
    """A fork that runs the entry point, with as much of `Popen` as tests use."""

    _reaping = threading.Lock()  # An exit status can be read once, and each start looks for them.

    def __init__(self, *launch):
        self._process = _FORKS.Process(target=_run_entry_point, args=launch)
        self.terminate, self.kill = self._process.terminate, self._process.kill
        with self._reaping:
            self._process.start()

    def poll(self):
        with self._reaping:
            return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        if self.poll() is None and not wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(PROGRAM, timeout)
        return self.poll()


def _run_entry_point(command, folder, environ, out, err):
    from bot.__main__ import main

    for path, stream in ((out, sys.stdout), (err, sys.stderr)):
        with path.open("a") as file:
            os.dup2(file.fileno(), stream.fileno())
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environ)
    sys.argv = command
    main()


class Program:
    started = None
    """A folder that the run's workers share, with a file for each command that has started."""

    def __init__(self, folder, **environ):
        self.folder = folder
        self.environ = {k: v for k, v in os.environ.items() if not k.startswith(_THEIRS)} | environ
        self._commands = []

    def run(self, *arguments, timeout=90, **environ):
        command = [PROGRAM, *map(str, arguments)]
        with TemporaryDirectory() as folder:
            out, err = Path(folder, "out"), Path(folder, "err")
            process = self._start(command, environ, out, err)
            try:
                code = process.wait(timeout)
            finally:
                process.kill()
            return subprocess.CompletedProcess(command, code, out.read_text(), err.read_text())

    def json(self, *arguments):
        done = self.run(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    @contextmanager
    def serving(self, **environ):
        """Yields an HTTP client for it, with the process as `client.process`."""
        address = f"127.0.0.1:{free_port()}"
        environ, log = {"FIRSTCAUSE_LISTEN": address} | environ, self.folder / "serve.log"
        process = self._start([PROGRAM, "serve"], environ, Path(os.devnull), log)
        try:
            with httpx.Client(base_url=f"http://{address}", timeout=30) as client:
                client.process = process
                eventually(lambda: process.poll() is not None or client.get("/healthz"), 60)
                assert process.poll() is None, log.read_text()
                yield client
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()

    def _start(self, command, environ, out, err):
        environ = self.environ | environ
        changed = {name for name, _ in environ.items() ^ os.environ.items()}
        afresh = command in self._commands or any(n.startswith(_READ_AT_START) for n in changed)
        self._commands.append(command)
        with out.open("a") as stdout, err.open("a") as stderr:
            if not afresh and self._has_started(command):
                return Fork(command, self.folder, environ, out, err)
            streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
            return subprocess.Popen(command, cwd=self.folder, env=environ, **streams)

    def _has_started(self, command):
        """Tell whether this run has started the command before, and note that it has now."""
        if not self.started:
            return False
        name = next((word for word in command[1:] if word.isalpha()), "none")
        seen = (mark := self.started / f"started-{name}").exists()
        mark.touch()
        return seen
