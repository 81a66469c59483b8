import os
import shutil

import pytest

from launcher.prompt_cache import files
from launcher.prompt_cache.files import Files


@pytest.fixture
def store(tmp_path):
    store = Files(tmp_path, max_size=300)
    store.prepare()
    return store


def keep(store, model, time, key="aa", number=0):
    written = files.fresh_name(files.exchange_in(store.root))
    written.write_bytes(os.urandom(100))
    store.keep(model, key, number, written, time)


def held(store):
    return "".join(model * len(store.of(model)) for model in "abcd")


def test_the_oldest_go_first_within_max_size(store):
    for time, model in enumerate("bacd"):
        keep(store, model, time)
    assert held(store) == "acd"


def test_a_file_replaces_its_number_and_every_other_key(store):
    for time, number in enumerate([0, 1, 0]):
        keep(store, "a", time, number=number)
    assert [(it.number, it.time) for it in store.of("a")] == [(0, 2), (1, 1)]
    keep(store, "a", 3, key="bb")
    assert [it.key for it in store.of("a")] == ["bb"]


def test_the_oldest_make_room_on_a_full_disk_unless_that_is_hopeless(store, monkeypatch):
    for time, model in enumerate("abc"):
        keep(store, model, time)
    nearly_full = shutil.disk_usage(store.root)._replace(total=2000, free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: nearly_full)
    assert (store.make_room(301), held(store)) == (False, "abc")
    assert (store.make_room(150, older_than=1), held(store)) == (False, "abc")
    assert (store.make_room(150), held(store)) == (True, "c")


def test_what_a_killed_launcher_left_is_cleared_away(store):
    old, recent = (files.fresh_name(files.exchange_in(store.root)) for _ in range(2))
    old.touch()
    recent.touch()
    os.utime(old, (1, 1))
    store.prepare()
    assert (old.exists(), recent.exists()) == (False, True)
