"""Sharing, eviction and deletion, on SQLite itself."""

import contextlib
import math
import random
import re
import sqlite3
import time

import pytest

from launcher.storage.database import Limits
from launcher.storage.list_file import ListFile
from launcher.storage.list_tables import MOST_GUEST_SHARES, ListTables, NoRoomError, Owner

LIMITS = Limits(1 << 20, math.inf)
ANN, BOB = Owner(b"ann", is_guest=False), Owner(b"bob", is_guest=False)


@pytest.fixture
def tables():
    return ListTables.in_memory()


@pytest.fixture
def db(tables):
    with contextlib.closing(tables.db):
        yield tables.db


def fill(tables, owner, count, size=20_000):
    names = [str(number) for number in range(count)]
    for name in names:
        tables.put(owner, {name: [name.ljust(size)]}, LIMITS)
    return names


def kept(tables, owner, names, limits=LIMITS):
    found = tables.fetch(owner, names, limits)
    return [name for name in names if name in found]


def test_a_value_is_stored_once_wherever_it_stands_and_only_for_its_owner(tables):
    photo = "p" * 600_000
    lists = {str(turn): [*range(turn), photo, "end"] for turn in range(20)}
    for name, values in lists.items():
        tables.put(ANN, {name: values}, LIMITS)
    assert tables.fetch(ANN, list(lists), LIMITS) == lists
    assert kept(tables, BOB, list(lists)) == []
    assert not tables.delete(BOB, "0")


def test_a_busy_key_evicts_its_own_oldest(tables):
    quiet, busy = fill(tables, ANN, 10), fill(tables, BOB, 100)
    assert kept(tables, ANN, quiet) == quiet
    left = kept(tables, BOB, busy)
    assert 30 < len(left) < 42 and left == busy[-len(left) :]


def test_a_newcomer_gets_half_from_a_key_that_had_it_all(tables):
    first, second = fill(tables, ANN, 60), fill(tables, BOB, 60)
    counts = len(kept(tables, ANN, first)), len(kept(tables, BOB, second))
    assert min(counts) > 20 and max(counts) - min(counts) <= 1


@pytest.mark.parametrize("size", [900_000, 2_000_000])
def test_what_cannot_fit_evicts_nothing(tables, size):
    names = fill(tables, ANN, 10)
    fill(tables, BOB, 10)
    with pytest.raises(NoRoomError):
        tables.put(BOB, {"large": ["x" * size]}, LIMITS)
    assert kept(tables, ANN, names) == kept(tables, BOB, [*names, "large"]) == names


@pytest.mark.parametrize(("are_guests", "left"), [(True, 2), (False, 0)])
def test_invented_keys_cannot_shrink_a_share_without_end(tables, are_guests, left):
    victim = Owner(b"victim", are_guests)
    names = fill(tables, victim, 2, size=1_000_000 // (MOST_GUEST_SHARES + 1) // 3)
    for number in range(300):
        fill(tables, Owner(b"%d" % number, are_guests), 1, size=5000)
    assert len(kept(tables, victim, names)) == left
    assert kept(tables, Owner(b"299", are_guests), ["0"]) == ["0"]
    assert kept(tables, Owner(b"another", are_guests), ["0"]) == []


def test_age_counts_from_the_last_use(tables, db, monkeypatch):
    limits, start = Limits(1 << 20, age=1000), time.time()
    names = fill(tables, ANN, 2)
    monkeypatch.setattr(time, "time", lambda: start + 900)
    assert kept(tables, ANN, ["0"], limits) == ["0"]
    tables.prune(limits)
    monkeypatch.setattr(time, "time", lambda: start + 1100)
    assert kept(tables, ANN, names, limits) == ["0"]
    tables.prune(limits)
    assert db.execute("SELECT count(*) FROM pieces").fetchone() == (1,)


def test_lists_come_back_whole_and_what_was_dropped_leaves_no_trace(tmp_path):
    file, draw, lists = ListFile(tmp_path / "lists"), random.Random(1), {}

    def churn(tables):
        for number in range(1500):
            owner = draw.choice([ANN, BOB])
            others = [name for name, (whose, _) in lists.items() if whose == owner][-50:]
            earlier = lists[draw.choice(others)][1] if others and draw.random() < 0.6 else []
            values = [*earlier, f"<{number:04}>" * draw.choice([2, 10, 50, 900])]
            tables.put(owner, {str(number): values}, LIMITS)
            lists[str(number)] = owner, values
            if others and draw.random() < 0.4:
                tables.delete(owner, gone := draw.choice(others))
                assert kept(tables, owner, [gone]) == []
                del lists[gone]
        return tables.fetch(ANN, list(lists), LIMITS) | tables.fetch(BOB, list(lists), LIMITS)

    found = file.use(churn, creates=True)
    assert 50 < len(found) < len(lists)
    assert all(values == lists[name][1] for name, values in found.items())
    file.wipe_log()
    on_disk = b"".join(it.read_bytes() for it in tmp_path.iterdir()).decode("latin-1")
    assert set(re.findall(r"<\d{4}>", on_disk)) == {it[:6] for v in found.values() for it in v}
    assert file.path.stat().st_size <= LIMITS.size

    while file.tidy(Limits(0, math.inf)):
        pass
    file.close()
    with contextlib.closing(sqlite3.connect(file.path)) as db:
        for table in ("shares", "entries", "names", "links", "pieces"):
            assert db.execute(f"SELECT count(*) FROM {table}").fetchone() == (0,)


def test_no_stray_copy_of_a_small_value_outlives_it(tables, db):
    """SQLite leaves such copies when it moves rows between pages, as random deletions make it."""
    draw, names = random.Random(1), []
    for number in range(2000):
        names.append(name := f"<{number:04}>")
        tables.put(ANN, {name: [name * draw.choice([3, 10, 30, 60])]}, Limits(1 << 30, math.inf))
        if len(names) > 300:
            tables.delete(ANN, names.pop(draw.randrange(len(names))))
    assert set(re.findall(r"<\d{4}>", db.serialize().decode("latin-1"))) == set(names)
