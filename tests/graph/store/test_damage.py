import asyncio
import os
import shutil
import signal

import pytest

from graph.store.connection import open_store
from graph.store.damage import NOTICE, restoring
from graph.store.errors import StoreDown
from graph.store.keeper import LENGTHS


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


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-5])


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
        ("*.incr.aof", cut_short),
        ("*.incr.aof", empty),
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


async def count(folder, label="X"):
    async with open_store(folder, None, "t") as store:
        [[found]] = await store.read(f"MATCH (x:{label}) RETURN count(x)")
    return found


@pytest.mark.parametrize("noted", [True, False], ids=["with lengths", "as 0.1.0 left it"])
async def test_a_deleted_folder_is_no_new_store_until_someone_says_so(sound, tmp_path, noted):
    folder = shutil.copytree(sound, tmp_path / "copy")
    if not noted:
        (folder / LENGTHS).unlink()
    shutil.rmtree(folder / "appendonlydir")
    (snapshot := folder / "snapshots/firstcause-t/1.backup").parent.mkdir(parents=True)
    snapshot.touch()
    for _ in range(2):
        with pytest.raises(StoreDown, match=f"(?s)appendonlydir is gone.*restore {snapshot}"):
            await count(folder)
    (folder / NOTICE).unlink()
    assert await count(folder) == 0


async def test_a_cut_log_can_be_accepted_as_the_notice_says(sound, tmp_path):
    folder = shutil.copytree(sound, tmp_path / "copy")
    cut_short(next(folder.glob("appendonlydir/*.incr.aof")))
    with pytest.raises(StoreDown, match="cut short, from"):
        await count(folder)
    next(folder.glob("damaged-*/appendonlydir")).rename(folder / "appendonlydir")
    (folder / NOTICE).unlink()
    assert await count(folder) == 600


async def test_a_write_torn_by_a_kill_is_dropped_and_the_store_starts_by_itself(sound, tmp_path):
    folder = shutil.copytree(sound, tmp_path / "copy")
    (folder / LENGTHS).unlink()  # As 0.1.0 left it.
    async with open_store(folder, None, "t") as store:
        await store.write("CREATE (:Acknowledged)")
        with next(folder.glob("appendonlydir/*.incr.aof")).open("ab") as log:
            log.write(b"*3\r\n$12\r\nGRAPH.EFFECT\r\n$12\r\nfirstc")
        os.kill(int((folder / "server.pid").read_text()), signal.SIGKILL)
    assert [await count(folder, "Acknowledged") for _ in range(2)] == [1, 1]


@pytest.mark.parametrize("trace", ["snapshots/firstcause-t/1.backup", "archive/t/alerts.jsonl.gz"])
async def test_a_folder_with_only_a_trace_of_its_store_is_no_new_one(tmp_path, trace):
    (tmp_path / trace).parent.mkdir(parents=True)
    (tmp_path / trace).touch()
    with pytest.raises(StoreDown, match=r"(?s)files are gone.*restore FILE.*To start empty"):
        await count(tmp_path)


async def test_snapshots_copied_to_a_new_folder_can_be_restored_at_once(tmp_path):
    (snapshot := tmp_path / "snapshots/firstcause-t/1.backup").parent.mkdir(parents=True)
    snapshot.touch()
    async with restoring(tmp_path, "t"):
        assert await count(tmp_path) == 0
