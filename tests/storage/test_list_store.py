"""The store's file, and what happens when it cannot be used."""

import asyncio
import contextlib
import hashlib
import math
import shutil
import sqlite3
import threading

import pytest

from launcher.storage import database, list_store
from launcher.storage.database import Limits
from launcher.storage.list_store import Client, ListStore, NotDeletedError
from launcher.storage.list_tables import ListTables

ME = Client(b"weak-password", is_guest=False)
LIMITS = Limits(1 << 20, math.inf)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state/history/lists.sqlite"


@pytest.fixture
async def opened(path):
    async with contextlib.AsyncExitStack() as stack:

        def open_store():
            store = ListStore(path, memory_size=2 << 20)
            store.configure(LIMITS, uses_file=True)
            stack.push_async_callback(store.close)
            return store

        yield open_store


async def written(path, **lists):
    store = ListStore(path, memory_size=1 << 20)
    store.configure(LIMITS, uses_file=True)
    await store.put(ME, lists)
    await store.close()


def run_sql(path, script):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def warnings(caplog):
    return [it.getMessage() for it in caplog.records if it.levelname == "WARNING"]


async def test_two_stores_share_a_private_file_that_holds_no_key(opened, path, caplog, monkeypatch):
    monkeypatch.setattr(database, "_LOCK_WAIT", 60)  # A busy machine must not look like trouble.
    monkeypatch.setattr(list_store, "SHORT_WAIT", 60)
    one, two = opened(), opened()
    await one.put(ME, {"a": ["'); DROP TABLE names; --", "\ud83d"]})
    await asyncio.gather(*((one, two)[n % 2].put(ME, {str(n): [n]}) for n in range(20)))
    names = [str(n) for n in range(20)]
    assert await one.fetch(ME, names) == {it: [int(it)] for it in names}
    assert await two.fetch(ME, ["a"]) == {"a": ["'); DROP TABLE names; --", "\ud83d"]}
    await two.delete(ME, ["a"])
    assert (await one.fetch(ME, ["a"]), warnings(caplog)) == ({}, [])

    await one.put(ME, {"b": [1]})
    files = list(path.parent.iterdir())
    assert [it.stat().st_mode & 0o777 for it in files] == [0o600] * 3
    assert [it.stat().st_mode & 0o777 for it in path.parents[:2]] == [0o700] * 2
    on_disk = b"".join(it.read_bytes() for it in files)
    assert ME.key not in on_disk and hashlib.sha256(ME.key).digest()[:16] not in on_disk


async def test_a_key_has_another_hash_in_each_file(tmp_path):
    owners = set()
    for name in "ab":
        await written(tmp_path / name, a=[1])
        with contextlib.closing(sqlite3.connect(tmp_path / name)) as db:
            owners.update(db.execute("SELECT owner FROM shares"))
    assert len(owners) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b"not a database" * 100),
        lambda path: path.write_bytes(path.read_bytes()[:5000]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"SECOND", b"SECONT")),
        lambda path: run_sql(path, "DELETE FROM links WHERE id = 2"),
        lambda path: run_sql(path, "DROP TABLE shares"),
    ],
    ids=["replaced", "cut short", "one letter", "a lost link", "a lost table"],
)
async def test_a_damaged_file_is_set_aside(opened, path, caplog, damage):
    await written(path, a=["FIRST", "SECOND", "THIRD"])
    damage(path)
    store = opened()
    assert await store.fetch(ME, ["a"]) == {}
    await store.put(ME, {"b": [1]})
    assert await opened().fetch(ME, ["b"]) == {"b": [1]}
    (warning,) = warnings(caplog)
    assert "lists.sqlite.damaged" in warning and path.with_suffix(".sqlite.damaged").exists()


@pytest.mark.parametrize("script", ["PRAGMA user_version = 2", "CREATE TABLE theirs (a)"])
async def test_a_file_that_is_not_ours_is_left_alone(opened, path, caplog, script):
    path.parent.mkdir(parents=True)
    run_sql(path, script)
    before, store = path.read_bytes(), opened()
    for name in "ab":
        await store.put(ME, {name: [1]})
    await store.delete(ME, ["b"])
    assert await store.fetch(ME, ["a", "b"]) == {"a": [1]}
    assert (path.read_bytes(), len(warnings(caplog))) == (before, 1)


async def test_a_folder_that_cannot_be_made_leaves_memory(opened, path, caplog):
    path.parents[1].write_text("a file")
    store = opened()
    for name in "ab":
        await store.put(ME, {name: [1]})
    assert await store.fetch(ME, ["a", "b"]) == {"a": [1], "b": [1]}
    assert len(warnings(caplog)) == 1


async def test_a_deleted_folder_is_made_again(opened, path):
    store = opened()
    await store.put(ME, {"a": [1]})
    shutil.rmtree(path.parent)
    await store.put(ME, {"b": [2]})
    assert await opened().fetch(ME, ["a", "b"]) == {"b": [2]}


async def test_a_locked_file_is_read_but_claims_no_deletion(opened, path, monkeypatch):
    monkeypatch.setattr(database, "_LOCK_WAIT", 0.01)
    store = opened()
    await store.put(ME, {"a": [1]})
    with contextlib.closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        await store.put(ME, {"b": [2]})
        with pytest.raises(NotDeletedError):
            await store.delete(ME, ["a"])
        assert await store.fetch(ME, ["a", "b"]) == {"a": [1], "b": [2]}


async def test_a_stuck_disk_is_not_waited_for(opened, monkeypatch, caplog):
    store, freed, put = opened(), threading.Event(), ListTables.put
    await store.put(ME, {"before": [0]})

    def sticking(*arguments):
        if "file" in threading.current_thread().name:
            freed.wait()
        put(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(ListTables, "put", sticking)
        patch.setattr(list_store, "SHORT_WAIT", 0.01)
        try:
            await store.put(ME, {"a": [1]})
            patch.setattr(list_store, "SHORT_WAIT", None)  # Another wait would now never end.
            async with asyncio.timeout(30):
                await store.put(ME, {"b": [2]})
                found = await store.fetch(ME, ["a", "b", "c"], is_needed=False)
        finally:
            freed.set()
    assert (found, len(warnings(caplog))) == ({"a": [1], "b": [2]}, 1)


async def test_what_is_too_large_for_the_file_is_kept_in_memory_or_reported(opened, caplog):
    store = opened()
    await store.put(ME, {"large": ["x" * 1_500_000]})
    await store.put(ME, {"huge": ["x" * 3_000_000]})
    assert list(await store.fetch(ME, ["large", "huge"])) == ["large"]
    assert warnings(caplog) == ["stored lists: one is too large for its key's share"]


async def test_a_later_list_of_one_name_wins_over_one_in_memory(opened):
    store = opened()
    await store.put(ME, {"a": ["old"]}, may_write=False)
    await store.put(ME, {"a": ["new"]})
    assert await store.fetch(ME, ["a"]) == {"a": ["new"]}
