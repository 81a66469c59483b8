"""`bench` on real builds, with Mesa's software Vulkan device beside the CPU."""

import contextlib
import json
import subprocess
from pathlib import Path

import psutil
import pytest

from launcher.cli import bench_room
from launcher.cli.remote import LauncherClient
from launcher.errors import LauncherError
from launcher.host import gpus
from launcher.host.gpus import Gpu
from tests.support.harness import COMMAND, ENDLESS, eventually, run, standin
from tests.support.releases import wrapper

DRIVER = next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"), None)
VISIBLE = [f"VK_ICD_FILENAMES={DRIVER}", "GGML_VK_VISIBLE_DEVICES=0"]
FLAGS = "-c 512 -np 1 -t 1 -fa off -ub 1 --no-warmup"  # One token at a time needs few shaders.


def bench(launcher, *arguments):
    return run("bench", *arguments, "-config", launcher.config_file, "-url", launcher.url, "-force")


@pytest.mark.timeout(400)
def test_vulkan_is_compared_with_the_cpu_and_the_faster_is_kept(
    launch, installed, scripted, builds, needs, tmp_path
):
    needs(DRIVER, "mesa-vulkan-drivers")
    (folder := tmp_path / "STATE/llama-launcher/models").mkdir(parents=True)
    (folder / "m.yaml").write_text(f"model: {scripted('Hi.')}\nflags: {FLAGS}")
    backends = {"vulkan": {"binary": builds[9222], "env": VISIBLE}, "cpu": {"binary": builds[7880]}}
    launcher = launch({"backends": backends, "models": {"other": standin("other")}})
    launcher.chat("other")
    done = bench(launcher, "m", "-context", 128, "-apply", "-json")
    report = json.loads(done.stdout)
    rows = {it["backend"]: it for it in report["backends"]}
    assert {name: it["devices"] for name, it in rows.items()} == {"vulkan": ["Vulkan0"], "cpu": []}
    for row in rows.values():
        assert [it["context"] for it in row["speeds"]] == [32, 128], row["error"]
        assert all(it["prefill"] > 0 < it["generation"] for it in row["speeds"])
    assert report["fastest"] == min(rows, key=lambda name: rows[name]["turn_seconds"])
    assert launcher.get("/api/library/m").json["settings"]["backend"] == report["fastest"]
    assert ("Unloading other" in done.stderr, launcher.running()) == (True, {"other": "ready"})
    assert [*(tmp_path / "tmp").iterdir()] == []


def test_a_model_of_the_config_is_told_its_line_and_a_failure_is_only_a_row(
    launch, installed, scripted, server, tmp_path
):
    (broken := tmp_path / "broken").write_text("#!/bin/sh\necho out of luck; exit 1")
    broken.chmod(0o755)
    backends = {"cpu": {"binary": server}, "broken": {"binary": str(broken), "kind": "cpu"}}
    models = {"m": {"model": scripted("Hi."), "flags": FLAGS}, "other": standin("other")}
    models["endless"] = {"model": scripted("Hi."), "flags": "-c 200000 -np 1 -t 1"}
    launcher = launch({"backend": "cpu", "backends": backends, "models": models})
    text = launcher.config_file.read_text()
    done = bench(launcher, "m", "-apply")
    place = f"{launcher.config_file}:{text.splitlines().index('  m:') + 1}"
    for words in ("Generation at 432", "out of luck", f"set 'backend: cpu' at {place}"):
        assert words in done.stdout
    assert (done.returncode, launcher.config_file.read_text()) == (0, text)

    assert bench(launcher, "m", "-backends", "broken").returncode == 1
    assert "does not run llama-server" in bench(launcher, "other").stderr
    with contextlib.closing(launcher.begin_chat("endless", stream=True, **ENDLESS)) as link:
        stream = link.getresponse()
        assert "endless is answering a request" in bench(launcher, "m").stderr
        assert b"error" not in stream.read(1000)


def test_a_cmds_variables_count_as_its_flags(installed, scripted, server, tmp_path):
    variables = {"MODEL": scripted("Hi."), "API_PREFIX": "/x", "N_PARALLEL": 4, "CTX_SIZE": 2048}
    model = {"cmd": f"{server} --port ${{PORT}} -t 1"}
    model["env"] = [f"LLAMA_ARG_{name}={value}" for name, value in variables.items()]
    config = {"backends": {"cpu": {"binary": server}}, "models": {"m": model}}
    (tmp_path / "CONFIG/llama-launcher/config.yaml").write_text(json.dumps(config))
    done = run("bench", "m", "-force", "-context", 400)
    assert (done.returncode, "Generation at 400" in done.stdout) == (0, True), done.stderr
    unknown = run("bench", "m", "-backends", "vulcan").stderr
    assert "there is no kind or build called 'vulcan'; did you mean vulkan?" in unknown


def test_whatever_else_takes_the_gpu_stops_the_measurement(launch, monkeypatch):
    launcher = launch({"models": {"other": standin("other")}})
    room = bench_room.Room(LauncherClient(launcher.url))
    monkeypatch.setattr(bench_room, "_SETTLING", 0)
    monkeypatch.setattr(gpus, "read", lambda: [Gpu("amd", "RX", memory_used=7, memory_total=8)])
    with pytest.raises(LauncherError, match="88% of its memory"), room.cleared(force=False):
        pass
    with room.cleared(force=True):
        room.require_undisturbed()
        launcher.chat("other")
        launcher.get("/unload")
        with pytest.raises(LauncherError, match="loaded a model meanwhile"):
            room.require_undisturbed()


def test_a_bench_that_is_ended_leaves_no_process_and_no_file(installed, scripted, server, tmp_path):
    hang = f'case "$*" in *--port*) touch {tmp_path}/started; exec sleep 600;; esac'
    (binary := tmp_path / "llama-server").write_bytes(wrapper(server, hang))
    binary.chmod(0o755)
    config = {"backends": {"cpu": {"binary": str(binary)}}, "models": {"m": {"model": scripted()}}}
    (tmp_path / "CONFIG/llama-launcher/config.yaml").write_text(json.dumps(config))
    with subprocess.Popen([*COMMAND, "bench", "m", "-force"]) as process:
        eventually((tmp_path / "started").exists)
        children = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
    assert (process.returncode, psutil.wait_procs(children, 20)[1]) == (143, [])
    assert [*(tmp_path / "tmp").iterdir()] == []
