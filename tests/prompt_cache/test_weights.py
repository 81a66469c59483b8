"""A saved prompt goes back only to the weights that made it, on a real llama-server."""

import hashlib
import json
import os
import shutil
import zlib
from pathlib import Path
from urllib.parse import urlsplit

import gguf
import numpy as np
import pytest

from tests.support import hub as stand_in
from tests.support.conversations import user
from tests.support.harness import Client, eventually, finish
from tests.support.scripted_gguf import WIDTH

LONG = [user("word " * 100)]
CACHE = {"promptCache": {"minTokens": 100}}


class Weights:
    """The server loads `path`. The other weights have the same size and mtime."""

    def __init__(self, root, scripted):
        self.root, self.path = root, root / "current/model.gguf"
        for folder, word in (("old", "Old"), ("new", "New")):
            (root / folder).mkdir()
            os.utime(Path(scripted(word)).rename(root / folder / "model.gguf"), (1, 1))
        (root / "current").symlink_to("old")

    def rename(self):
        (self.root / "new/model.gguf").replace(self.path)

    def overwrite(self):
        shutil.copy2(self.root / "new/model.gguf", self.path)

    def relink(self, target="new"):
        (self.root / "current").unlink()
        (self.root / "current").symlink_to(target)

    def swap_folders(self):
        (self.root / "old").rename(self.root / "aside")
        (self.root / "new").rename(self.root / "old")


REPLACEMENTS = [Weights.rename, Weights.overwrite, Weights.relink, Weights.swap_folders]


@pytest.fixture
def weights(box, tmp_path, scripted):
    weights = Weights(tmp_path, scripted)
    box.model = str(weights.path)
    return weights


@pytest.fixture
def wrap(box, tmp_path, server):
    """Puts a script in the place of the binary. Its flags come last, and so they win."""

    def write(prelude=":", flags="", binary=server):
        script = tmp_path / "wrapper"
        lines = ["#!/bin/sh", '[ "$1" = --list-devices ] && exit', prelude]
        script.write_text("\n".join([*lines, f'{binary} "$@" {flags}\n']))
        script.chmod(0o755)
        box.binary = str(script)

    return write


def ask(box):
    """Returns which weights answered, and whether they reused a prompt. It then unloads them."""
    reply = box.launcher.chat("a", messages=LONG)
    box.launcher.get("/unload")
    return reply.said[1], reply.json["timings"]["cache_n"] > 0


def has_server_up(launcher):
    rows = launcher.get("/running").json["running"]
    return any(Client(urlsplit(row["proxy"]).port).is_up() for row in rows)


@pytest.mark.parametrize("replace", REPLACEMENTS)
def test_a_replacement_with_the_same_size_and_mtime_is_noticed(box, weights, replace):
    box.start(**CACHE)
    assert [ask(box), ask(box)] == [("Old", False), ("Old", True)]
    replace(weights)
    assert [ask(box), ask(box)] == [("New", False), ("New", True)]
    assert box.launcher.log.count("cannot use 1 of its saved prompts") == 1


@pytest.mark.parametrize("is_hidden", [False, True])
@pytest.mark.parametrize("replace", REPLACEMENTS)
def test_weights_replaced_during_the_load_get_nothing_saved(
    box, weights, wrap, scripted, tmp_path, replace, is_hidden
):
    if is_hidden:
        wrap(f"cd {tmp_path}; name=current", "-m $name/model.gguf")
        box.model = scripted("Unused")
    (static := tmp_path / "static").mkdir()
    launcher = box.start(f"--no-mmap --path {static}", {"checkEndpoint": "/ready"}, **CACHE)
    waiting = launcher.begin_chat("a", messages=LONG)
    eventually(lambda: has_server_up(launcher))
    replace(weights)
    (static / "ready").touch()
    assert finish(waiting.getresponse()).said[1] == "Old"
    launcher.get("/unload")
    assert [ask(box), ask(box)] == [("New", False), ("New", True)]
    assert launcher.log.count("may have changed during the load") == 1


def test_a_relative_name_is_looked_up_in_the_servers_directory(box, weights, wrap, each_server):
    wrap(f"cd {weights.path.parent}", "-m model.gguf", each_server)
    box.start(**CACHE)
    assert [ask(box), ask(box)] == [("Old", False), ("Old", True)]
    weights.rename()
    assert ask(box) == ("New", False)


def test_weights_that_a_sleeping_server_woke_up_to_are_not_saved_as_the_old(box, weights):
    launcher = box.start("--sleep-idle-seconds 1", **CACHE)
    launcher.chat("a")
    eventually(lambda: launcher.get("/upstream/a/props").json["is_sleeping"])
    weights.relink()
    assert ask(box) == ("New", False)
    weights.relink("old")
    assert ask(box) == ("Old", False)


def test_a_model_that_is_downloaded_keeps_its_prompts_from_the_first_launch(box, each_server):
    box.binary = each_server
    with stand_in.serving() as hub:
        hub.repositories["org/repo"] = stand_in.Repository({"m.gguf": Path(box.model).read_bytes()})
        env = [f"HF_ENDPOINT={hub.url}", f"LLAMA_CACHE={box.folder.parents[1]}/hf"]
        config = box.config(keys={"hf": "org/repo", "env": env}, **CACHE)
        del config["models"]["a"]["model"]
        box.launcher = box.launch(config)
        assert [ask(box)[1] for _ in range(2)] == [False, True]


def write_adapter(path, flag, value):
    writer = gguf.GGUFWriter(path, "llama" if flag == "--lora" else "controlvector")
    if flag == "--lora":
        writer.add_type("adapter")
        writer.add_string("adapter.type", "lora")
        for name, shape in (("a", (1, WIDTH)), ("b", (WIDTH, 1))):
            writer.add_tensor(f"blk.0.attn_k.weight.lora_{name}", np.full(shape, value, np.float32))
    else:
        writer.add_tensor("direction.1", np.full(WIDTH, value, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize("flag", ["--lora", "--control-vector"])
def test_an_adapter_that_only_the_wrapper_names_counts(box, wrap, tmp_path, flag):
    write_adapter(tmp_path / "adapter", flag, 1)
    wrap(f"cd {tmp_path}", f"{flag} adapter")
    box.start(**CACHE)
    assert [ask(box)[1], ask(box)[1]] == [False, True]
    write_adapter(tmp_path / "adapter", flag, 2)
    assert not ask(box)[1]


@pytest.mark.own_verdicts
def test_the_environment_behind_a_wrapper_counts_for_prompts_and_verdicts(box, wrap, tmp_path):
    (settings := tmp_path / "settings").write_text("")
    wrap(f". {settings}")
    launcher = box.start(**CACHE)
    assert [ask(box)[1], ask(box)[1]] == [False, True]
    settings.write_text("export LLAMA_ARG_ROPE_FREQ_BASE=5000 LLAMA_ARG_THINK=none")
    assert (ask(box)[1], launcher.log.count("its template needs")) == (False, 2)


@pytest.mark.own_verdicts
def test_so_does_the_binary_whatever_its_name(box, wrap, tmp_path, server):
    (tmp_path / "bin").mkdir()
    (tmp_path / "lib").symlink_to(Path(server).parents[1] / "lib")
    wrap(binary=shutil.copy2(server, tmp_path / "bin/engine"))
    launcher = box.start(**CACHE)
    assert [ask(box)[1], ask(box)[1]] == [False, True]
    shutil.copy2(server, tmp_path / "bin/engine")
    assert (ask(box)[1], launcher.log.count("its template needs")) == (False, 2)


def save_in_format_1(box, talks):
    """Spells out the layout and the key that released versions wrote."""
    launcher = box.start(**CACHE)
    for messages in talks:
        box.reused(messages)
    props = launcher.get("/upstream/a/props").json
    launcher.stop()
    stamps = [
        f"{it} {it.stat().st_size} {it.stat().st_mtime_ns}" if it.exists() else str(it)
        for it in map(Path, sorted([box.binary, props["model_path"]]))
    ]
    deciding = json.dumps([props["build_info"], [], [], stamps], separators=(",", ":"))
    key = hashlib.sha256(deciding.encode()).hexdigest()[:24]
    for number, file in enumerate(box.files()):
        folder = box.folder / "v1" / file.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        file.rename(folder / f"{key}-{number}-{zlib.crc32(file.read_bytes()):08x}.slot")
    shutil.rmtree(box.folder / "v2")


@pytest.mark.parametrize("is_relative", [False, True])
def test_format_1_is_restored_to_unchanged_weights(box, weights, wrap, is_relative):
    if is_relative:
        wrap(f"cd {weights.path.parent}", "-m model.gguf")
    save_in_format_1(box, [LONG, other := [user("different " * 50)]])
    (weights.root / "old/notes").touch()
    box.start(**CACHE)
    assert ask(box) == ("Old", True)
    assert box.reused(other) > 0.95  # It has outlived the saving of the first under a new key.
    assert [file.parents[1].name for file in box.files()] == ["v2", "v2"]


@pytest.mark.parametrize("is_relative", [False, True])
@pytest.mark.parametrize("replace", REPLACEMENTS)
def test_format_1_is_not_restored_to_replaced_weights(box, weights, wrap, replace, is_relative):
    if is_relative:
        wrap(f"cd {weights.path.parent}", "-m model.gguf")
    save_in_format_1(box, [LONG])
    replace(weights)
    box.start(**CACHE)
    assert ask(box) == ("New", False)


def test_nor_if_its_key_cannot_tell_where_the_wrapper_went(box, weights, wrap):
    (choice := weights.root / "choice").write_text("old")
    wrap(f"cd {weights.root}/$(cat {choice})", "-m model.gguf")
    save_in_format_1(box, [LONG])
    choice.write_text("new")
    box.start(**CACHE)
    assert ask(box) == ("New", False)
