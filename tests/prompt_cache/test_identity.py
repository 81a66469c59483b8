"""What goes into a key, for forms of flags and files that no one build of llama-server takes."""

import os
import time
from pathlib import Path

import psutil
import pytest

from launcher.process.server import ServerProcess
from launcher.prompt_cache.identity import Loaded, identify
from launcher.prompt_cache.lookups import PathSnapshot, walk


@pytest.fixture
def key(tmp_path):
    (tmp_path / "m.gguf").touch()

    def of(*flags, model="m.gguf", has_projector=False, root=Path("/"), **variables):
        environment = {"XDG_CONFIG_HOME": str(tmp_path), **variables}
        argv = ["llama-server", *flags]
        process = ServerProcess(psutil.Process(), argv, environment, root, tmp_path, [])
        return identify(Loaded(process, "build", model, has_projector), PathSnapshot(2**63)).key

    return of


@pytest.mark.parametrize(
    "flags",
    [
        "--lora {}",
        "--lora m.gguf,{}",
        "--lora_scaled {}:0.5",
        "--lora-scaled {} 0.5",
        "--control-vector-scaled m.gguf:1,{}:-0.5",
    ],
)
def test_a_rewritten_adapter_changes_the_key(key, tmp_path, flags):
    (adapter := tmp_path / "an adapter").write_text("a")
    words = [word.format(adapter.name) for word in flags.split()]
    before = key(*words)
    adapter.write_text("longer")
    assert key(*words) != before


@pytest.mark.parametrize(
    ("name", "flags", "variables"),
    [
        ("eyes", ["-mm", "gone", "-mm", "eyes"], {}),
        ("eyes", [], {"LLAMA_ARG_MMPROJ": "eyes"}),
        ("mmproj-downloaded.gguf", [], {}),
    ],
)
def test_a_projector_must_be_found_and_unchanged(key, tmp_path, name, flags, variables):
    with pytest.raises(OSError, match=r"eyes|projector"):
        key(*flags, has_projector=True, **variables)
    (tmp_path / name).write_text("a")
    before = key(*flags, has_projector=True, **variables)
    (tmp_path / name).write_text("longer")
    assert key(*flags, has_projector=True, **variables) != before


def test_every_shard_counts(key, tmp_path):
    first, second = (tmp_path / f"m-0000{it}-of-00002.gguf" for it in (1, 2))
    first.touch()
    second.touch()
    before = key(model=first.name)
    second.write_text("a")
    assert key(model=first.name) != before


def test_every_value_of_a_flag_counts(key):
    assert key("--lora-scaled", "m.gguf", "0.5") != key("--lora-scaled", "m.gguf", "1")
    assert key("-ctk", "q8_0", "--temp", "1") == key("-ctk", "q8_0") != key("-ctk", "f16")


def test_the_file_of_default_flags_counts_and_so_do_the_adapters_in_it(key, tmp_path):
    keys = {key()}
    (tmp_path / "llama.cpp").mkdir()
    (tmp_path / "llama.cpp/config.ini").write_text("[*]\nlora = adapter ; a comment")
    for text in ("a", "longer"):
        (tmp_path / "adapter").write_text(text)
        keys.add(key())
    assert len(keys) == 3


def test_an_absolute_link_is_followed_within_the_servers_root(key, tmp_path):
    (tmp_path / "link").symlink_to("/m.gguf")
    before = key(model="/link", root=tmp_path)
    (tmp_path / "m.gguf").write_text("a")
    assert key(model="/link", root=tmp_path) != before


def test_a_descriptor_of_the_launchers_is_not_taken_for_the_servers(key, tmp_path):
    with (tmp_path / "m.gguf").open() as file, pytest.raises(OSError, match="cannot follow"):
        key(model=f"/dev/fd/{file.fileno()}")


def test_a_folder_that_may_have_been_swapped_is_trusted_only_if_it_was_seen_before(tmp_path):
    (folder := tmp_path / "models").mkdir()
    seen, unseen = PathSnapshot.take([str(folder)]), PathSnapshot(folder.stat().st_ctime_ns)
    (tmp_path / "log").touch()
    (folder / "download").touch()
    *_, step = walk(str(folder))
    assert (seen.still_holds(step), unseen.still_holds(step)) == (True, False)


def test_a_change_is_seen_even_if_the_file_servers_clock_is_behind(tmp_path):
    (file := tmp_path / "m.gguf").touch()
    snapshot = PathSnapshot(time.time_ns() + 10**12, PathSnapshot.take([str(file)]).seen)
    assert all(map(snapshot.still_holds, walk(str(file))))
    os.truncate(file, 1)
    assert not all(map(snapshot.still_holds, walk(str(file))))
