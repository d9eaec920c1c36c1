import asyncio
import shutil

import pytest

from graph.store.connection import open_store
from graph.store.errors import StoreDown


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """A store with an image, and a log of later writes."""

    async def make(folder):
        async with open_store(folder, None, "t") as store:
            await store.write("UNWIND range(1, 600) AS n CREATE (:X {p: $p})", p="x" * 1000)
        async with open_store(folder, None, "t") as store:
            await store.write("MATCH (x:X) WITH x LIMIT 1 SET x.p = 'later'")
        return folder

    return asyncio.run(make(tmp_path_factory.mktemp("sound")))


def first_line(path):
    path.write_text(path.read_text().splitlines()[0] + "\n")


def for_another_graph(path):
    path.write_bytes(path.read_bytes().replace(b"firstcause-t", b"firstcause-u"))


def empty(path):
    path.write_bytes(b"")


def remove(path):
    path.unlink()


@pytest.mark.parametrize(
    ("file", "spoil"),
    [
        ("*.manifest", remove),
        ("*.manifest", first_line),
        ("*.base.rdb", remove),
        ("*.base.rdb", empty),
        ("*.incr.aof", remove),
        ("*.incr.aof", for_another_graph),
    ],
)
async def test_it_never_starts_without_part_of_its_data(sound, tmp_path, file, spoil):
    folder = shutil.copytree(sound, tmp_path / "copy")
    spoil(next(folder.glob(f"appendonlydir/{file}")))
    files = {path.name: path.read_bytes() for path in folder.glob("appendonlydir/*")}

    with pytest.raises(StoreDown, match="firstcause restore FILE"):
        async with open_store(folder, None, "t"):
            pass

    assert {p.name: p.read_bytes() for p in folder.glob("damaged-*/appendonlydir/*")} == files
