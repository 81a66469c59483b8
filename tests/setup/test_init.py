import os
import shutil
import subprocess
from pathlib import Path

import gguf
import pytest
import yaml

from tests.support.harness import COMMAND, Client, eventually, free_port, run


@pytest.fixture
def home(tmp_path, server):
    """The environment of a user who has nothing but llama-server on the PATH."""
    cleared = ("LLAMA_CACHE", "HF_HOME", "HF_HUB_CACHE", "XDG_CONFIG_DIRS")
    cleared += tuple(f"XDG_{kind}_HOME" for kind in ("CONFIG", "CACHE", "DATA", "STATE"))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/llama-server").symlink_to(server)
    env = {"HOME": str(tmp_path), "PATH": f"{tmp_path}/bin:/usr/bin:/bin"}
    return dict.fromkeys(cleared, "") | env


def header(path, architecture="llama", kind=None, **numbers):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, architecture)
    if kind:
        writer.add_type(kind)
    for key, value in numbers.items():
        writer.add_uint32(f"{architecture}.{key.replace('__', '.')}", value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def models_written(home, *arguments):
    done = run("init", *arguments, env=home)
    assert done.returncode == 0, done.stderr
    text = Path(home["HOME"], ".config/llama-launcher/config.yaml").read_text()
    assert run("check", env=home).returncode == 0
    return yaml.safe_load(text)["models"], done.stderr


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

    models, complaints = models_written(home, at)
    flags = {name: model["flags"] for name, model in models.items()}
    assert models["big"]["model"] == str(at / "big-00001-of-00002.gguf")
    seeing = ["--jinja", "-c", "32768", "--mmproj"]
    assert flags == {
        **dict.fromkeys(("big", "draft"), "--jinja -c 32768"),
        **{name: [*seeing, str(unnamed)] for name in ("eye-Q8_0", "eye-UD-Q4_K_XL")},
        "sees-Q4_K_M": [*seeing, str(named)],
        "gemma-3-4b-it-q4_0": [*seeing, str(sized)],
        "FooVL-7B.i1-Q4_K_M": [*seeing, str(dotted)],
        "judge": "--rerank -c 2048 -b 2048 -ub 2048",
        "unpooled": "--embeddings -c 2048 -b 2048 -ub 2048 --pooling mean",
        "vectors": "--embeddings -c 512 -b 512 -ub 512",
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
    assert list(models_written(home, tmp_path / "models")[0]) == ["big"]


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
    assert list(models_written(home)[0]) == ["1.10", "org-same", "studio-same"]


def test_it_overwrites_nothing_and_writes_nothing_useless(home, tmp_path):
    file = tmp_path / "c.yaml"
    assert "run 'llama-launcher init'" in run("serve", env=home).stderr
    for folder, cause in (
        (tmp_path / "bin", "found no model"),
        (tmp_path / "absent", "does not exist"),
    ):
        done = run("init", folder, "-config", file, env=home)
        assert (done.returncode, cause in done.stderr, file.exists()) == (1, True, False)
    header(tmp_path / "m.gguf")
    file.write_text("mine")
    assert (run("init", tmp_path, "-config", file, env=home).returncode, file.read_text()) == (
        1,
        "mine",
    )


def test_a_file_that_is_cut_short_is_written_with_a_warning(home, scripted):
    file = Path(scripted("Hi."))
    file.write_bytes(file.read_bytes()[:-100])
    models, said = models_written(home, file)
    assert (list(models), f"{file} is cut short" in said) == ([file.stem], True)
