import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.harness import COMMAND, Client, eventually, free_port, run
from tests.support.headers import header


@pytest.fixture
def home(tmp_path, server):
    """The environment of a user who has nothing but llama-server on the PATH."""
    cleared = ("LLAMA_CACHE", "HF_HOME", "HF_HUB_CACHE", "XDG_CONFIG_DIRS")
    cleared += tuple(f"XDG_{kind}_HOME" for kind in ("CONFIG", "CACHE", "DATA", "STATE"))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/llama-server").symlink_to(server)
    env = {"HOME": str(tmp_path), "PATH": f"{tmp_path}/bin:/usr/bin:/bin"}
    return dict.fromkeys(cleared, "") | env


def models_served(home, *arguments):
    """Returns each model's flags, as `check` shows them once `init` has run."""
    done = run("init", *arguments, env=home)
    assert done.returncode == 0, done.stderr
    checked = run("check", "-json", env=home)
    assert checked.returncode == 0, checked.stderr
    models = json.loads(checked.stdout)["models"]
    ours = r" --alias \S+| --device \S+| --slot-save-path .*"
    return {k: re.sub(ours, "", " ".join(v["argv"][6:])) for k, v in models.items()}, done.stderr


def test_init_and_then_serve_answers_a_chat_with_no_editing(home, scripted, tmp_path):
    (folder := tmp_path / "my mod\xe8les #1").mkdir()
    shutil.move(scripted("Hello there."), folder / "tiny: 1.0.gguf")
    assert "llama-launcher serve\n" in run("init", folder, env=home).stdout
    client = Client(free_port())
    serve = [*COMMAND, "serve", "-listen", f"127.0.0.1:{client.port}"]
    with subprocess.Popen(serve, env=os.environ | home, stdout=subprocess.PIPE) as process:
        try:
            eventually(client.is_up)
            assert client.chat("tiny: 1.0").said[1] == "Hello there."
        finally:
            process.terminate()
        log = process.stdout.read().decode()
    assert ("tiny: 1.0: takes" in log, "WARN" in log) == (True, False), log


def test_shards_kinds_and_projectors_are_told_from_their_headers(home, tmp_path):
    at = tmp_path / "models"
    for name in (
        "big-00001-of-00002",
        "big-00002-of-00002",
        "cut-00001-of-00003",
        "end-00002-of-00002",
    ):
        header(at / f"{name}.gguf", context_length=131072)
    header(at / "vectors.gguf", "qwen3", pooling_type=3, context_length=512)
    header(at / "unpooled.gguf", "bert")
    header(at / "judge.gguf", "qwen3", pooling_type=4)
    header(at / "lora.gguf", kind="adapter")
    header(at / "sees-Q4_K_M.gguf")
    named = header(at / "mmproj-sees-f16.gguf", "clip")
    for quant in ("Q8_0", "UD-Q4_K_XL"):
        header(at / f"repo/eye-{quant}.gguf", embedding_length=8)
    header(at / "repo/draft.gguf", embedding_length=4)
    unnamed = header(at / "repo/mmproj-F16.gguf", "clip", vision__projection_dim=8)
    header(at / "mmproj-model-f16.gguf", "clip")  # which could be for any there
    header(at / "flux1.gguf", "flux")
    header(at / "qat/gemma-3-4b-it-q4_0.gguf")
    sized = header(at / "qat/mmproj-model-f16-4B.gguf", "clip")
    header(at / "FooVL-7B.i1-Q4_K_M.gguf")
    dotted = header(at / "Foo-VL-7B.mmproj-f16.gguf", "clip")
    (at / "page.gguf").write_text("<html>")
    (at / "loop").symlink_to(at)

    models, complaints = models_served(home, at)
    chat = "--jinja -c 32768"
    assert models == {
        "big": f"{at}/big-00001-of-00002.gguf --jinja -c 131072",
        "draft": f"{at}/repo/draft.gguf {chat}",
        **{
            it: f"{at}/repo/{it}.gguf --mmproj {unnamed} {chat}"
            for it in ("eye-Q8_0", "eye-UD-Q4_K_XL")
        },
        "sees-Q4_K_M": f"{at}/sees-Q4_K_M.gguf --mmproj {named} {chat}",
        "gemma-3-4b-it-q4_0": f"{at}/qat/gemma-3-4b-it-q4_0.gguf --mmproj {sized} {chat}",
        "FooVL-7B.i1-Q4_K_M": f"{at}/FooVL-7B.i1-Q4_K_M.gguf --mmproj {dotted} {chat}",
        "judge": f"{at}/judge.gguf --rerank -c 2048 -b 2048 -ub 2048",
        "unpooled": f"{at}/unpooled.gguf --embeddings --pooling mean -c 2048 -b 2048 -ub 2048",
        "vectors": f"{at}/vectors.gguf --embeddings -c 512 -b 512 -ub 512",
    }
    for words in (
        "lacks cut-00002",
        "lacks its first shard",
        "not a model that",
        "not a GGUF",
        "fits no one model",
    ):
        assert words in complaints


def test_a_draft_model_is_not_listed(home, tmp_path):
    for name in ("big", "mtp-big"):
        header(tmp_path / f"models/{name}.gguf")
    assert list(models_served(home, tmp_path / "models")[0]) == ["big"]


def test_the_usual_caches_are_searched_and_equal_names_are_told_apart(home, tmp_path):
    header(tmp_path / ".cache/llama.cpp/1.10.gguf")
    header(tmp_path / ".lmstudio/models/maker/studio/same.gguf")
    repository = tmp_path / ".cache/huggingface/hub/models--org--name"
    blob = header(repository / "blobs/0123")
    for revision in "ab":
        (snapshot := repository / "snapshots" / revision).mkdir(parents=True)
        (snapshot / "same.gguf").symlink_to(blob)
    header(repository / "snapshots/0-stale/same.gguf")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("b")
    assert list(models_served(home)[0]) == ["1.10", "org-same", "studio-same"]


def test_it_can_run_twice_and_overwrites_nothing(home, tmp_path):
    file, first, second = tmp_path / "c.yaml", tmp_path / "first", tmp_path / "second"
    done = run("init", first, "-config", file, env=home)
    assert (done.returncode, "does not exist" in done.stderr, file.exists()) == (1, True, False)
    first.mkdir()
    assert "found no model" in run("init", first, "-config", file, env=home).stderr
    written = file.read_text()
    assert yaml.safe_load(written)["modelDirs"] == [str(first)]
    for folder in (first, second):
        header(folder / "m.gguf")
    again = run("init", first, "-config", file, env=home)
    assert (again.returncode, again.stdout.startswith("m: chat\nKept")) == (0, True)
    other = run("init", second, "-config", file, env=home)
    assert (other.returncode, f'modelDirs: ["{first}", "{second}"]' in other.stderr) == (1, True)
    assert file.read_text() == written


def test_a_file_that_is_cut_short_is_skipped_with_the_reason(home, scripted):
    file = Path(scripted("Hi."))
    file.write_bytes(file.read_bytes()[:-100])
    models, said = models_served(home, file)
    assert (models, f"{file}': is cut short" in said) == ({}, True)


def test_with_no_config_and_no_build_serve_says_what_to_do(home, scripted, tmp_path, server):
    (tmp_path / "bin/llama-server").unlink()
    client, log = Client(free_port()), tmp_path / "log"
    serve = [*COMMAND, "serve", "-listen", f"127.0.0.1:{client.port}"]
    with (
        log.open("wb") as out,
        subprocess.Popen(serve, env=os.environ | home, stdout=out) as process,
    ):
        try:
            eventually(lambda: "llama-launcher launch" in log.read_text())
            assert all(
                f"llama-launcher {it} " in log.read_text() for it in ("backend install", "pull")
            )
            (tmp_path / "models").mkdir()
            shutil.move(scripted("Hello there."), tmp_path / "models/tiny.gguf")
            eventually(lambda: client.get("/v1/models").json["data"])
            assert "Run 'llama-launcher backend install " in client.chat("tiny").error
            (builds := tmp_path / ".local/share/llama-launcher/backends").mkdir(parents=True)
            (builds / "cpu-9222").symlink_to(Path(server).parents[1])
            assert eventually(lambda: client.chat("tiny").status == 200, within=10)
        finally:
            process.terminate()
