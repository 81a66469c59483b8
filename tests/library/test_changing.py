"""`list`, `show`, `set`, `rm` and `run`, and Ollama's SDK, against a running launcher."""

import contextlib
import hashlib
import json
import os
import pty
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ollama
import pytest

from tests.support.harness import COMMAND, ENDLESS, eventually, finish


@pytest.fixture
def folder(tmp_path, scripted):
    (folder := tmp_path / "snapshots/found").mkdir(parents=True)
    shutil.move(scripted("Found."), folder / "near-Q8_0.gguf")
    return folder


def test_list_and_show_know_a_model_before_any_load(box, hub, folder, llama):
    launcher = box(modelDirs=[str(folder)], models={"mine": llama("Mine.")})
    launcher.pull()
    rows = [line.split() for line in launcher.command("list").stdout.splitlines()]
    assert rows[1:] == [
        ["mine", "chat", "62.3K", "-", "0.2", "MiB", "16384", "yes", "-"],
        ["near-Q8_0", "chat", "62.3K", "Q8_0", "0.2", "MiB", "262144", "yes", "-"],
        ["tiny", "chat", "62.3K", "Q4_K_M", "0.2", "MiB", "262144", "yes", "-"],
    ]
    listed = json.loads(launcher.command("list", "-json").stdout)["models"]
    assert [it["origin"] for it in listed] == ["config", "found", "pulled"]
    shown = launcher.command("show", "tiny").stdout
    assert all(it in shown for it in ("262144 (auto)", "org/tiny-GGUF:Q4_K_M", "--jinja -c 262144"))
    assert "did you mean tiny" in launcher.command("show", "tinny").stderr
    assert launcher.running() == {}


def test_set_changes_a_model_and_no_other(box, folder):
    launcher = box(modelDirs=[str(folder)], routing={"router": {"use": "memory"}})
    launcher.pull()
    assert [launcher.chat(it).status for it in ("tiny", "near-Q8_0")] == [200, 200]
    changes = "context=8k", "flags=--temp 0.50 -np 2", "ttl=600", "aliases=a, b-*", "backend=cpu"
    assert launcher.command("set", "near-Q8_0", *changes).returncode == 0
    eventually(lambda: launcher.running() == {"tiny": "ready"})
    assert launcher.chat("b-1").said[1] == "Found."
    props = launcher.get("/upstream/a/props").json
    assert (props["default_generation_settings"]["n_ctx"], props["total_slots"]) == (8192, 2)
    launcher.stop()
    launcher = box(modelDirs=[str(folder)])
    shown = launcher.edit("a", context="", aliases="").json
    assert (shown["ttl"], shown["aliases"], shown["origin"]) == (600, [], "edited")
    assert shown["settings"] == {"context": "auto", "flags": "--temp 0.50 -np 2", "backend": "cpu"}


def test_a_change_that_is_wrong_or_unsafe_is_refused_and_nothing_is_written(box, tmp_path, llama):
    launcher = box(models={"mine": llama("Mine.", aliases=["taken"])})
    launcher.pull()
    file = tmp_path / "STATE/llama-launcher/models/tiny.yaml"
    before = file.read_text(), launcher.shown("tiny")
    unsafe = (
        *("--log-file /tmp/x", "--log_file /tmp/x", "--slot-save-path /tmp", "--tools all", "-ag"),
        *("--path /", "--media-path /", "-lcd x", "--rpc a:1", "-hfd a/b", "-mu http://a", "-m x"),
        *("--models-dir /", "--temp --log-file x", "--log-file=x", "--a-flag-of-next-year x"),
    )
    for change, cause in (
        *(({"flags": it}, "write no file and run no program") for it in unsafe),
        ({"flags": {"log-file": "x"}}, "write no file"),
        ({"flags": ["--temp", "1", ["--log-file", "x"]]}, "write no file"),
        ({"flags": "--chat-template-file /etc/passwd"}, "only name a .jinja file"),
        ({"flags": "--chat-template ${env.HF_TOKEN}"}, "macros and variables"),
        *(({key: "x"}, "cannot be set") for key in ("cmd", "env", "model", "hf", "cmdStop")),
        ({"contxt": 1}, "did you mean context?"),
        ({"flags": "--ctx-sise 1"}, "Did you mean --ctx-size?"),
        ({"flags": ["-r", "x --slot-save-path /tmp"]}, "looks like a flag"),
        *(({"flags": it}, "llama-server refuses") for it in ("hello", "--temp abc", "-c abc")),
        ({"flags": "-ctk q9_9"}, "cannot be q9_9"),
        ({"flags": "-c 512", "context": 1024}, "'context' already sets it"),
        ({"context": "lots"}, "expected auto, or at least 256"),
        ({"ttl": "5m"}, "expected a plain number"),
        ({"ttl": 1e999}, ""),
        ({"backend": "/bin/sh"}, "unknown backend"),
        ({"backend": "rocm"}, "no rocm device"),
        ({"aliases": "taken"}, "'taken' is already in use"),
        ({"aliases": {"a": 1}}, "expected a list"),
    ):
        answer = launcher.edit("tiny", **change)
        assert (answer.status, cause in answer.error) == (400, True), (change, answer.text)
    assert (file.read_text(), launcher.shown("tiny")) == before


def test_a_model_of_the_config_is_left_to_its_file(box, llama):
    launcher = box(models={"mine": llama("Mine.")})
    text = launcher.config_file.read_text()
    line = text.splitlines().index("  mine:") + 1
    for command in (("set", "mine", "ttl=1"), ("rm", "mine", "-yes")):
        done = launcher.command(*command)
        assert (done.returncode, f"{launcher.config_file}:{line}" in done.stderr) == (1, True)
    assert launcher.config_file.read_text() == text


def test_a_library_file_that_is_wrong_stops_only_its_own_model(box, tmp_path, scripted):
    (folder := tmp_path / "STATE/llama-launcher/models").mkdir(parents=True)
    texts = {"torn": "hf: [", "later": "format: 2\nhf: a/b", "lost": "hf: a/b\nbackend: gone"}
    for name, text in (texts | {"good": f"model: {scripted('Good.')}", "mine": "hf: a/b"}).items():
        (folder / f"{name}.yaml").write_text(text)
    launcher = box(models={"mine": {"model": scripted("Mine.")}})
    assert [launcher.chat(it).said[1] for it in launcher.library()] == ["Good.", "Mine."]
    for cause in ("torn.yaml:", "from a later release", "unknown backend", "already in use"):
        assert cause in launcher.log
    assert launcher.edit("lost", backend="").status == 200
    assert launcher.remove("mine").status == 200
    assert "Fix or delete that file" in launcher.remove("later").error
    assert list(launcher.library()) == ["good", "lost", "mine"]


def test_rm_says_what_it_frees_and_asks_first(box, hub):
    launcher = box()
    launcher.pull()
    refused = launcher.command("rm", "tiny", input="n\n")
    assert "Removing tiny frees 0.2 MiB.\n  deletes /" in refused.stderr
    assert (refused.returncode, list(launcher.library())) == (1, ["tiny"])
    assert (
        launcher.command("rm", "tiny", input="y\n").stdout == "Removed tiny, and freed 0.2 MiB.\n"
    )
    assert (launcher.library(), list(hub.cache.glob("models--*"))) == ({}, [])


def test_a_model_that_is_answering_finishes_before_its_files_go(box, hub):
    launcher = box()
    path = Path(launcher.pull().last["model"]["path"])
    assert launcher.chat("tiny").status == 200
    (server,) = (it for it in launcher.tree() if it.name() == "llama-server")
    link = launcher.begin_chat("tiny", stream=True, max_tokens=3000, **ENDLESS)
    with ThreadPoolExecutor() as pool:
        stream = link.getresponse()
        server.suspend()
        removing = pool.submit(launcher.remove, "tiny")
        eventually(lambda: not launcher.library())
        assert (launcher.chat("tiny").status, path.exists(), removing.done()) == (404, True, False)
        server.resume()
        _, text, _, finish_reason = finish(stream).said
        assert (len(text), finish_reason) == (3000, "length")
        assert removing.result().json["freed_bytes"] >= len(hub.weights)
    assert (path.exists(), launcher.running()) == (False, {})


@pytest.mark.parametrize(
    "user", ["a copy", "a cmd", "a container", "-hf", "a link", "another revision", "it was there"]
)
def test_rm_keeps_a_file_that_is_not_ours_alone(box, hub, user, folder, server):
    repository = hub.cache / "models--org--tiny-GGUF"
    blob = repository / "blobs" / hashlib.sha256(hub.weights).hexdigest()
    if user == "it was there":
        blob.parent.mkdir(parents=True)
        blob.write_bytes(hub.weights)
    launcher = box(modelDirs=[str(folder)])
    path = launcher.pull().last["model"]["path"]
    commands = {
        "a cmd": f"{server} -m {blob}",
        "a container": "docker run image -m /models/tiny-Q4_K_M.gguf",
        "-hf": f"{server} -hf org/tiny-GGUF:Q4_K_M",
    }
    if user in commands:
        launcher.reload({"models": {"mine": {"cmd": f"{commands[user]} --port ${{PORT}}"}}})
    elif user == "a copy":
        assert launcher.post("/api/copy", {"source": "tiny", "destination": "twin"}).status == 200
    elif user == "a link":
        (folder / "linked.gguf").symlink_to(path)
    elif user == "another revision":
        (repository / "snapshots/other").mkdir()
        (repository / "snapshots/other/tiny-Q4_K_M.gguf").symlink_to(blob)
    if user == "a link":
        eventually(
            lambda: launcher.request("DELETE", "/api/library/tiny?dry_run").json["files"][0]["kept"]
        )
    removed = launcher.remove("tiny").json
    assert (removed["freed_bytes"], bool(removed["files"][0]["kept"])) == (0, True)
    assert ("tiny" in launcher.library(), Path(path).read_bytes()) == (False, hub.weights)
    if user == "a copy":
        assert launcher.remove("twin").json["freed_bytes"] == len(hub.weights)


def test_rm_deletes_no_found_file_and_breaks_no_config(box, folder, server):
    launcher = box(modelDirs=[str(folder)])
    assert "delete it yourself" in launcher.remove("near-Q8_0").error
    launcher.edit("near-Q8_0", ttl=5)
    assert launcher.remove("near-Q8_0").json["freed_bytes"] == 0
    assert launcher.shown("near-Q8_0")["ttl"] == 0
    launcher.edit("near-Q8_0", ttl=5)
    (folder / "near-Q8_0.gguf").unlink()
    eventually(lambda: not launcher.library())
    launcher.pull()
    assert launcher.edit("tiny", flags="--no-mmproj").json["context"] == 262144
    launcher.reload({"backends": {"cpu": {"binary": server}}, "defaultModel": "tiny"})
    assert "defaultModel: no model 'tiny'" in launcher.remove("tiny").error
    assert launcher.chat("anything").said[1] == "Pulled."


def test_run_answers_once_with_what_is_piped_in(box):
    launcher = box()
    launcher.pull()
    assert launcher.command("run", "tiny", "Sum it up.", input="Long text.").stdout == "Pulled.\n"
    assert "Sum it up.\n\nLong text." in launcher.prompt("tiny")
    reply = json.loads(launcher.command("run", "tiny", "-json", "Hi").stdout)
    assert reply["choices"][0]["message"]["content"] == "Pulled."
    for arguments, cause in ((["tiny"], "nothing to ask"), (["tinny", "Hi"], "did you mean tiny")):
        done = launcher.command("run", *arguments)
        assert (done.returncode, cause in done.stderr) == (1, True)


def test_run_chats_in_a_terminal(box):
    launcher = box()
    launcher.pull()
    ours, theirs = pty.openpty()
    command = [*COMMAND, "run", "tiny", "-url", launcher.url]

    def until_prompt():
        shown = b""
        while not shown.endswith(b">>> "):
            shown += os.read(ours, 1000)
        return shown.decode()

    def say(line):
        os.write(ours, f"{line}\n".encode())
        return until_prompt()

    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as chat:
        with contextlib.ExitStack() as stack:
            stack.callback(chat.kill)
            until_prompt()
            assert ["Pulled." in say(it) for it in ("First.", "Second.")] == [True, True]
            assert all(it in launcher.prompt("tiny") for it in ("First.", "Pulled.", "Second."))
            say("/clear")
            say("Third.")
            assert "First." not in launcher.prompt("tiny")
            os.write(ours, b"\x04")
            assert chat.wait(20) == 0
        os.close(ours)
        os.close(theirs)


def test_ollamas_sdk_pulls_shows_copies_and_deletes(box, hub):
    launcher, name = box(), "hf.co/org/tiny-GGUF:Q4_K_M"
    client = ollama.Client(launcher.url)
    *_, progress, last = client.pull(name, stream=True)
    assert (progress.completed, progress.total, last.status) == (*[len(hub.weights)] * 2, "success")
    assert client.pull(name).status == "success"
    (listed,), shown = client.list().models, client.show(name)
    assert (listed.model, listed.size, listed.details) == (name, len(hub.weights), shown.details)
    details = shown.details.family, shown.details.parameter_size, shown.details.quantization_level
    assert details == ("llama", "62.3K", "Q4_K_M")
    assert (shown.modelinfo["llama.context_length"], "tools" in shown.template) == (262144, True)
    assert launcher.running() == {}
    assert client.copy(name, "twin:latest").status == "success"
    assert client.delete(name).status == "success"
    assert client.chat("twin", [{"role": "user", "content": "Hi"}]).message.content == "Pulled."
    assert client.delete("twin:latest").status == "success"
    assert (client.list().models, list(hub.cache.glob("models--*"))) == ([], [])
    for refused, status in ((client.delete, 404), (client.pull, 404)):
        with pytest.raises(ollama.ResponseError) as error:
            refused("hf.co/org/absent")
        assert (error.value.status_code, "org/absent" in error.value.error) == (status, True)
