"""Runs the embedded server, and stops it once nobody holds the users' lock.

This is a process of its own, so that the server also stops when its last user is killed. It is
started as a script and imports only the standard library, which keeps it small and quick.
"""

import fcntl
import subprocess
import sys
from pathlib import Path


def keep(users_lock: Path, server_lock: int, command: list[str]) -> None:
    with users_lock.open("a") as users, subprocess.Popen(command, pass_fds=[server_lock]) as server:
        while True:
            try:
                server.wait(timeout=0.2)
                return
            except subprocess.TimeoutExpired:
                pass
            try:
                # Holding this makes a new user wait until the server has stopped.
                fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            server.terminate()
            try:
                server.wait(timeout=30)
            except subprocess.TimeoutExpired:
                server.kill()
            return


if __name__ == "__main__":
    keep(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
