import gc
import os
from functools import cache
from pathlib import Path
from uuid import uuid4

import httpx
import pytest
import structlog
from redis import Redis

from bot.app.workflow import FOLLOW_UPS
from graph.store.connection import open_store
from graph.store.embedded import EmbeddedServer
from tests.processes import Program


def pytest_configure():
    gc.disable()  # Until all is loaded.
    # Drawing one logged traceback with its locals, as structlog does by default, takes a second.
    renderer = structlog.dev.ConsoleRenderer.get_active()
    renderer.exception_formatter = structlog.dev.plain_traceback
    share_default_tls_context()


def share_default_tls_context():
    """Read the public authorities once, where every httpx client would take 40 ms over it."""
    create = httpx.create_ssl_context

    @cache
    def default(trust_env, *_authorities):
        return create(trust_env=trust_env)

    def shared(verify=True, cert=None, trust_env=True):
        if verify is True and not cert:
            return default(trust_env, os.getenv("SSL_CERT_FILE"), os.getenv("SSL_CERT_DIR"))
        return create(verify, cert, trust_env)

    httpx._transports.default.create_ssl_context = shared


def pytest_collection_modifyitems(items):
    """Start with the files that allow themselves the most time, so that none is left to the end."""
    longest = {}
    for item in items:
        if mark := item.get_closest_marker("timeout"):
            longest[item.path] = max(longest.get(item.path, 0), mark.args[0])
    items.sort(key=lambda item: -longest.get(item.path, 0))


def pytest_collection_finish():
    """As the program does, spare the collector all that has been loaded."""
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()


@pytest.fixture(scope="session", autouse=True)
def _note_program_starts(tmp_path_factory, worker_id):
    own = tmp_path_factory.getbasetemp()
    Program.started = own if worker_id == "master" else own.parent


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "samples").is_dir():
        pytest.skip("the public samples are not in ../shared")
    return folder


@pytest.fixture(scope="session")
def data_folder(tmp_path_factory):
    """One embedded server for the whole run. Each test takes a graph of its own on it."""
    server = EmbeddedServer(tmp_path_factory.mktemp("store"))
    server.join()
    with Redis(unix_socket_path=str(server.socket)) as client:
        client.config_set("appendonly", "no")  # Tests of durability start servers of their own.
    yield server.folder
    server.leave()


@pytest.fixture
async def store(data_folder):
    async with open_store(data_folder, None, uuid4().hex, FOLLOW_UPS) as opened:
        yield opened


@pytest.fixture
async def world(tmp_path, data_folder):
    """Not yet open: call `await world.open(SlackStage(), setting=...)`."""
    from tests.world import World

    made = World(tmp_path, data_folder)
    yield made
    await made.close()
