"""Pulls from a stand-in hub, through the real huggingface_hub."""

import contextlib
import json
import os
import resource
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
import psutil
import pytest
import yaml

from tests.support.harness import eventually
from tests.support.headers import header
from tests.support.hub import Repository


def stored(hub):
    return sorted(it.stat().st_size for it in hub.cache.glob("*/blobs/*"))


def hold_half_way(hub):
    reached, release = threading.Event(), threading.Event()
    hub.before_piece = lambda share: share < 0.5 or reached.set() or release.wait(60)
    return reached, release


def test_a_pulled_model_is_served_at_once_and_after_a_restart(box, hub, tmp_path):
    launcher = box()
    done = launcher.command("pull", "https://huggingface.co/org/tiny-GGUF/tree/main")
    assert "Q4_K_M (0.2 MiB) is the only one there" in done.stderr, done.stderr
    assert "tiny-Q4_K_M.gguf: 100%" in done.stderr
    assert done.stdout.startswith("tiny is pulled, with a context of 262144.")
    for name in ("tiny", "org/tiny-GGUF", "hf.co/org/tiny-GGUF:q4_k_m"):
        assert launcher.chat(name).said[1] == "Pulled."
    written = yaml.safe_load((tmp_path / "STATE/llama-launcher/models/tiny.yaml").read_text())
    assert written == {"format": 1, "hf": "org/tiny-GGUF:Q4_K_M", "kind": "chat", "context": "auto"}
    # The library's own reader agrees that this is its cache.
    cached = huggingface_hub.try_to_load_from_cache("org/tiny-GGUF", "tiny-Q4_K_M.gguf", hub.cache)
    assert (cached, huggingface_hub.scan_cache_dir(hub.cache).warnings) == (
        launcher.shown("tiny")["path"],
        [],
    )
    launcher.stop()
    hub.status = 500
    again = box()
    assert again.library()["tiny"]["last_used"]
    assert again.chat("tiny").said[1] == "Pulled."


def test_all_shards_and_the_projector_come_and_nothing_else(box, hub, tmp_path):
    def bytes_of(name, *arguments, **numbers):
        return header(tmp_path / name, *arguments, **numbers).read_bytes()

    wanted = {f"Q8_0/eye-Q8_0-0000{n}-of-00002.gguf": bytes_of("a", block_count=n) for n in (1, 2)}
    wanted["mmproj-F16.gguf"] = bytes_of("b", "clip")
    others = dict.fromkeys(("eye-Q4_0.gguf", "mmproj-F32.gguf", "mtp-eye-Q8_0.gguf"), hub.weights)
    hub.repositories["org/eye-GGUF"] = Repository(wanted | others)
    launcher = box()
    model = launcher.pull("org/eye-GGUF:Q8_0").last["model"]
    assert {name for name, _ in hub.reads} == wanted.keys()
    assert (model["name"], model["vision"]) == ("eye-Q8_0", True)
    assert model["disk_bytes"] == sum(map(len, wanted.values()))
    assert "eye-Q8_0-00001-of-00002.gguf --mmproj /" in model["command"]


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_a_connection_that_breaks_is_taken_up_again(box, hub, takes_ranges):
    hub.takes_ranges = takes_ranges
    hub.before_piece = lambda share: share < 0.5 or len(hub.reads) > 1
    launcher = box()
    assert launcher.pull().last["status"] == "success"
    (_, first), (_, second) = hub.reads
    assert (first, second > len(hub.weights) * 0.4) == (0, takes_ranges)
    assert launcher.chat("tiny").said[1] == "Pulled."


@pytest.mark.parametrize("cut", ["the client leaves", "the launcher is killed", "the hub fails"])
def test_a_pull_that_is_cut_serves_nothing_and_is_resumed(box, hub, cut):
    launcher, (reached, release) = box(), hold_half_way(hub)
    if cut == "the hub fails":
        hub.before_piece = lambda share: share < 0.5
        assert "stopped at 0.1 MiB of 0.2 MiB; pull again" in launcher.pull().last["error"]
    else:
        with contextlib.closing(launcher.send("POST", "/api/library", {"model": "org/tiny-GGUF"})):
            assert reached.wait(30)
            eventually(lambda: sum(stored(hub)) > len(hub.weights) * 0.4)
            (worker,) = (it for it in launcher.tree() if "hub.worker" in " ".join(it.cmdline()))
            if cut == "the launcher is killed":
                launcher.process.kill()
                launcher = box()
        eventually(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    assert launcher.library() == {}
    release.set()
    hub.before_piece = lambda _: None
    assert launcher.pull().last["status"] == "success"
    assert hub.reads[-1][1] > len(hub.weights) * 0.4
    assert launcher.chat("tiny").said[1] == "Pulled."


@pytest.mark.parametrize("spoil", [lambda it: it[:-1] + b"?", lambda it: b"?" + it[1:]])
def test_a_file_with_a_wrong_checksum_is_neither_served_nor_kept(box, hub, spoil):
    launcher, hub.spoil = box(), spoil
    done = launcher.command("pull", "org/tiny-GGUF")
    assert (done.returncode, "tiny-Q4_K_M.gguf arrived with a wrong checksum" in done.stderr) == (
        1,
        True,
    )
    assert (launcher.library(), stored(hub)) == ({}, [])
    hub.spoil = lambda it: it
    assert launcher.pull().last["status"] == "success"


def test_disk_space_is_checked_before_a_byte_is_fetched(box, hub, tmp_path):
    too_much = shutil.disk_usage(tmp_path).total + 1
    hub.repositories["org/tiny-GGUF"].claimed_sizes["tiny-Q4_K_M.gguf"] = too_much
    error = box().pull("org/tiny-GGUF:Q4_K_M").last["error"]
    assert (error.startswith("this needs"), f"{hub.cache} has" in error, hub.reads) == (
        True,
        True,
        [],
    )


def test_a_disk_that_fills_up_during_a_pull_is_named_and_the_pull_resumes(box, hub):
    hub.cache.mkdir(parents=True)
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=80m", "none", hub.cache])
    if mount.returncode:
        pytest.skip("needs the right to mount a small disk")
    try:

        def fill(share):
            if 0.5 <= share < 0.55:
                eventually(lambda: sum(stored(hub)) > len(hub.weights) * 0.4)
                with contextlib.suppress(OSError):
                    (hub.cache / "filler").write_bytes(bytes(80 << 20))

        launcher, hub.before_piece = box(), fill
        assert f"the disk of {hub.cache} is full" in launcher.pull().last["error"]
        (hub.cache / "filler").unlink()
        hub.before_piece = lambda _: None
        assert (launcher.pull().last["status"], hub.reads[-1][1] > 0) == ("success", True)
    finally:
        subprocess.run(["umount", "--lazy", hub.cache], check=True)


def test_a_write_that_fails_is_named(box, hub):
    launcher = box()
    psutil.Process(launcher.process.pid).rlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    assert f"cannot write to {hub.cache}: File too large" in launcher.pull().last["error"]


def test_each_refusal_names_its_cause(box, hub):
    files = {"m-Q8_0.gguf": hub.weights}
    hub.repositories |= {
        "org/gated": Repository(files, token="hf_right"),
        "org/private": Repository(files, token="hf_right", is_private=True),
        "org/weights": Repository({"model.safetensors": hub.weights}),
        "org/zoo": Repository({"cat-Q8_0.gguf": hub.weights, "dog-Q8_0.gguf": hub.weights}),
        "org/page": Repository({"m.gguf": b"<html>"}),
        "org/escape": Repository({"../../../m.gguf": hub.weights}),
    }
    launcher = box()
    for source, token, status, cause in (
        ("org/gated", "", 200, f"accept its terms at {hub.url}/org/gated, and set HF_TOKEN"),
        ("org/gated", "hf_wrong", 200, "check that HF_TOKEN may read it"),
        ("org/private", "", 404, "does not exist. If it is private, set HF_TOKEN"),
        ("org/absent", "hf_right", 404, "org/absent does not exist"),
        ("org/tiny-GGUF:Q9", "", 404, "has no Q9, only Q4_K_M"),
        ("org/tiny-GGUF@v2", "", 404, "has no revision v2"),
        ("org/weights", "", 404, "has no GGUF model"),
        ("org/escape", "", 404, "has no GGUF model"),
        ("org/zoo:Q8_0", "", 400, "cat-Q8_0.gguf, dog-Q8_0.gguf. Name one, as in org/zoo:cat"),
        ("org/page", "", 200, "m.gguf is not a GGUF file"),
        ("llama3", "", 400, "write USER/REPO[:QUANT]"),
    ):
        answer = launcher.pull(source, token=token, endpoint=hub.url)
        assert (answer.status, cause in json.dumps(answer.last)) == (status, True), answer.text
    hub.status = 401
    assert "HF_TOKEN" in launcher.pull().error
    hub.status = 503
    assert f"{hub.url} failed: HTTP 503" in launcher.pull().error
    assert (launcher.library(), stored(hub)) == ({}, [])


def test_the_users_token_reaches_the_hub_and_nothing_else(box, hub):
    hub.repositories["org/tiny-GGUF"].token = token = "hf_theUsersOwnToken"
    launcher = box()
    elsewhere = launcher.command(
        "pull", "org/tiny-GGUF", env={"HF_TOKEN": token, "HF_ENDPOINT": "http://127.0.0.1:1"}
    )
    assert ("another HF_ENDPOINT" in elsewhere.stderr, hub.reads) == (True, [])
    assert launcher.command("pull", "org/tiny-GGUF", env={"HF_TOKEN": token}).returncode == 0
    assert (hub.tokens_at_the_cdn, token in launcher.log) == ([None], False)


def test_a_token_for_hugging_face_does_not_go_to_the_launchers_mirror(box, hub):
    hub.repositories["org/tiny-GGUF"].token = "hf_theUsersOwnToken"
    done = box().command(
        "pull", "org/tiny-GGUF", env={"HF_TOKEN": "hf_theUsersOwnToken", "HF_ENDPOINT": ""}
    )
    assert ("is gated" in done.stderr, hub.reads) == (True, [])


def test_with_the_cache_under_model_dirs_a_pull_does_not_find_itself(box, hub, tmp_path):
    hub.repositories["org/tiny-GGUF"].files["mmproj-F16.gguf"] = header(
        tmp_path / "p", "clip"
    ).read_bytes()
    launcher, beside = box(modelDirs=[str(hub.cache)]), hub.cache / "beside.gguf"

    def once_a_scan_has_seen_the_weights(_):
        if len(hub.reads) == 2 and not beside.exists():
            header(beside)
            eventually(lambda: "beside" in launcher.library())
            seen.extend(launcher.library())

    seen, hub.before_piece = [], once_a_scan_has_seen_the_weights
    assert launcher.pull("org/tiny-GGUF:Q4_K_M").last["status"] == "success"
    assert (seen, list(launcher.library())) == (["beside"], ["beside", "tiny-Q4_K_M"])


def test_what_a_pull_that_was_given_up_has_left_can_be_removed(box, hub):
    hub.repositories["org/tiny-GGUF"].files["mmproj-F16.gguf"] = hub.weights + b"more"
    hub.before_piece = lambda share: len(hub.reads) == 1 or share < 0.5
    launcher = box()
    assert "pull again to resume" in launcher.pull().last["error"]
    os.utime(next(hub.cache.glob("*/blobs/*.incomplete")), (0, 0))
    assert len(launcher.remove("org/tiny-GGUF").json["files"]) == 2
    assert stored(hub) == []


@pytest.mark.parametrize("second_name", ["", "other"])
def test_two_pulls_at_once_download_the_file_once(box, hub, second_name):
    launcher, (reached, release) = box(), hold_half_way(hub)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(launcher.pull)
        assert reached.wait(30)
        body = {"model": "org/tiny-GGUF", "name": second_name}
        with contextlib.closing(launcher.send("POST", "/api/library", body)) as link:
            lines = map(json.loads, link.getresponse())
            assert next(it for it in lines if it.get("completed"))["completed"] < len(hub.weights)
            release.set()
            assert [first.result().last["status"], [*lines][-1]["status"]] == ["success"] * 2
    assert (len(hub.reads), launcher.library().keys()) == (1, {"tiny", second_name or "tiny"})


@pytest.mark.parametrize("is_revoked", [True, False])
def test_a_pull_in_the_background_ends_with_its_key(box, hub, is_revoked):
    def job():
        return launcher.get("/api/pulls", {"x-api-key": "the-owner"}).json["pulls"][0]

    launcher, (reached, release) = box(apiKeys=["the-owner", "a-guest"]), hold_half_way(hub)
    launcher.post("/api/pulls", {"model": "org/tiny-GGUF"}, {"x-api-key": "a-guest"})
    assert reached.wait(30)
    config = yaml.safe_load(launcher.config_file.read_text())
    launcher.reload(config | {"apiKeys": ["the-owner", "another" if is_revoked else "a-guest"]})
    release.set()
    eventually(lambda: job()["error"] or job()["model"])
    ended = job()["model"], job()["error"].partition(":")[0]
    assert ended == (("", "unauthorized") if is_revoked else ("tiny", ""))


def test_a_name_that_is_taken_is_never_overwritten(box, hub, scripted):
    hub.repositories["them/tiny-GGUF"] = Repository(
        {"tiny-Q8_0.gguf": Path(scripted("Theirs.")).read_bytes()}
    )
    launcher = box(models={"mine": {"model": scripted("Mine.")}})
    launcher.pull()
    for name in ("mine", "tiny"):
        assert launcher.pull("them/tiny-GGUF", name=name).status == 409
    for name in ("../up", "a b", "claude-*", "${env.HOME}", "x:latest", "a/" * 70 + "a"):
        assert launcher.pull("them/tiny-GGUF", name=name).status == 400
    assert launcher.pull("them/tiny-GGUF").last["model"]["name"] == "them-tiny"
    said = [launcher.chat(it).said[1] for it in ("mine", "tiny", "them-tiny")]
    assert said == ["Mine.", "Pulled.", "Theirs."]


def test_pulling_again_updates_the_weights_and_keeps_the_settings(box, hub, scripted):
    launcher, files = box(), hub.repositories["org/tiny-GGUF"].files
    path = launcher.pull().last["model"]["path"]
    launcher.edit("tiny", context=4096)
    assert launcher.chat("tiny").said[1] == "Pulled."
    files["README.md"] = b"Another commit"
    assert (launcher.pull().last["model"]["path"], len(hub.reads)) == (path, 1)
    assert launcher.running() == {"tiny": "ready"}
    files["tiny-Q4_K_M.gguf"] = b"A bad upload" * 100
    assert "is not a GGUF file" in launcher.pull("tiny").last["error"]
    assert (launcher.chat("tiny").said[1], stored(hub)) == ("Pulled.", [len(hub.weights)])
    files["tiny-Q4_K_M.gguf"] = newer = Path(scripted("Much", " newer.")).read_bytes()
    assert launcher.pull("tiny").last["model"]["context"] == 4096
    assert (launcher.chat("tiny").said[1], stored(hub)) == ("Much newer.", [len(newer)])
