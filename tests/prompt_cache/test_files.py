import os
import shutil

import pytest

from launcher.prompt_cache import files
from launcher.prompt_cache.files import Files, Label, SlotFile


@pytest.fixture
def store(tmp_path):
    store = Files(tmp_path, max_size=300)
    store.prepare()
    return store


def keep(store, model, time):
    written = files.fresh_name(files.exchange_in(store.root))
    written.write_bytes(os.urandom(100))
    file = SlotFile(store.new_path(model, "key"), 100, time)
    store.keep(written, file, Label(model, b"owner", b"", 0, is_exact=True))
    return file


def held(store):
    return "".join(model * len(store.of(model)) for model in "abcd")


def test_the_oldest_go_first_within_max_size(store):
    for time, model in enumerate("bacd"):
        keep(store, model, time)
    assert held(store) == "acd"


@pytest.mark.parametrize("suffix", [".slot", ".label"])
def test_any_changed_or_missing_byte_is_noticed(store, suffix):
    file = keep(store, "a", 1)
    path = file.path.with_suffix(suffix)
    whole = path.read_bytes()
    assert file.is_intact()
    for at, byte in enumerate(whole):
        for damaged in (whole[:at], whole[:at] + bytes([byte ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            assert not file.is_intact()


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
