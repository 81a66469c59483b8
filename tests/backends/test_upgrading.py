"""Installing, upgrading, rolling back and removing, through the real command and real builds."""

import contextlib
import json
import platform

import pytest
import yaml

from launcher.backends import builds, lineup, records
from launcher.backends.inspector import Inspector
from launcher.backends.selection import BackendSelector
from tests.support.conversations import user
from tests.support.harness import ENDLESS, ROOT, eventually, run
from tests.support.releases import LLAMA_CPP, tar, wrapper


def backend(*arguments, **env):
    return run("backend", *arguments, env=env)


def auto():
    return BackendSelector(builds.discover(None), {}, Inspector()).choose("auto").build


@pytest.fixture
def archive(tmp_path, server):
    """Packs a script that runs a real build, after a line that may break it."""

    def write(number, before=""):
        file = tmp_path / f"llama-b{number}-bin-ubuntu-x64.tar.gz"
        file.write_bytes(tar((f"llama-b{number}/llama-server", wrapper(server, before))))
        return file

    return write


@pytest.fixture
def made_up(installed):
    """Installs a script that lists some devices, in the layout of the earlier releases."""

    def write(name, *devices):
        (binary := installed / name / "bin/llama-server").parent.mkdir(parents=True)
        lines = (f"echo '  {it}: A card (8000 MiB, 8000 MiB free)'" for it in devices)
        binary.write_text("\n".join(["#!/bin/sh", *lines]))
        binary.chmod(0o755)
        (installed / name / ".installed").touch()
        return binary

    return write


@pytest.mark.timeout(600)
def test_a_serving_launcher_is_upgraded_and_rolled_back(launch, installed, scripted, builds):
    def install(number):
        done = backend("install", "cpu", "-build", number, XDG_CACHE_HOME=str(ROOT / ".cache"))
        assert done.stdout == f"{installed}/cpu-{number}/bin/llama-server\n", done.stderr
        return done.stderr

    def runs_on(name):
        eventually(lambda: f"/{name}/" in launcher.get("/api/library/m").json["command"])
        assert launcher.chat("m").said[1] == "Hi."
        return f"/{name}/" in launcher.get("/running").json["running"][0]["cmd"]

    assert install(7880).count("ok      build cpu-7880") == 4
    model = {"model": scripted("Hi."), "flags": "--jinja -c 200000 -np 1 -t 1"}
    launcher = launch({"backend": "cpu", "models": {"m": model}})
    assert runs_on("cpu-7880")
    with contextlib.closing(launcher.begin_chat("m", stream=True, **ENDLESS)) as link:
        stream = link.getresponse()
        install(9222)
        eventually(lambda: "the builds have changed" in launcher.log)
        refused = backend("remove", "cpu-7880")
        assert (refused.returncode, "(llama-server) runs from it" in refused.stderr) == (1, True)
        assert "/cpu-7880/" in launcher.get("/running").json["running"][0]["cmd"]
        assert b"error" not in stream.read(10_000)
    assert runs_on("cpu-9222")

    assert backend("use", "cpu-7880").stdout.endswith("cpu-7880/bin/llama-server\n")
    assert runs_on("cpu-7880")
    assert install(9222) == ""  # A script that repeats itself does not undo the roll-back.
    assert backend("remove", "cpu-9222").returncode == 0
    assert [it.name for it in installed.glob("cpu-*")] == ["cpu-7880"]
    assert runs_on("cpu-7880")


@pytest.mark.timeout(600)
def test_saved_prompts_survive_another_install_of_their_package(
    launch, installed, scripted, builds, tmp_path
):
    """conda-forge's cpu and vulkan builds are one package. A second folder stands for that."""

    def install(**env):
        done = backend("install", "cpu", "-build", 9222, XDG_CACHE_HOME=str(ROOT / ".cache"), **env)
        assert done.returncode == 0, done.stderr

    def reused():
        timings = launcher.chat("m", messages=[user("word " * 300)]).json["timings"]
        assert launcher.get("/unload").status == 200
        return timings["cache_n"]

    install()
    model = {"model": scripted("Hi."), "flags": "--jinja -c 4096 -t 1"}
    launcher = launch({"backend": "cpu", "models": {"m": model}})
    assert reused() == 0
    install(XDG_DATA_HOME=str(tmp_path / "other"))
    assert reused() > 1500
    assert backend("remove", "cpu-9222", XDG_DATA_HOME=str(tmp_path / "other")).returncode == 0
    assert reused() > 1500


def test_an_older_build_starts_although_a_newer_one_has_just_left_its_port(launch, llama, builds):
    launcher = launch({"models": {"m": llama("New.")}})
    assert launcher.chat("m").said[1] == "New."
    launcher.reload({"models": {"m": llama("Old.", binary=builds[7880])}})
    assert launcher.chat("m").said[1] == "Old."


@pytest.mark.skipif(platform.machine() != "x86_64", reason="SYCL is published only for x64")
def test_a_published_build_without_its_device_is_checked_on_the_cpu(
    installed, github, archive, tmp_path
):
    name = "llama-b10470-bin-ubuntu-sycl-fp16-x64.tar.gz"
    github.publish(LLAMA_CPP, "b10470", name, archive(10470).read_bytes())
    done = backend("install", "sycl")
    assert (done.returncode, done.stdout) == (0, f"{installed}/sycl-10470/bin/llama-server\n")
    for words in ("checksum is right", "shows no sycl device", "restoring a prompt works"):
        assert words in done.stderr
    assert "already installed" in backend("install", "sycl").stderr
    assert github.starts == [0]
    assert [*(tmp_path / "tmp").iterdir(), *tmp_path.glob("CACHE/*/prompts")] == []


@pytest.mark.parametrize(
    ("before", "cause"),
    [
        ("echo 'libx.so: cannot open' >&2; exit 127", "it does not start"),
        ('case "$*" in *.gguf*) echo Illegal instruction; exit 1;; esac', "Illegal instruction"),
        ('case "$*" in *.gguf*) set -- "$@" -r "<tool_call>";; esac', "tool call"),
    ],
    ids=["start", "load", "call"],
)
def test_auto_stays_on_the_old_build_if_the_new_one_cannot_serve(made_up, archive, before, cause):
    made_up("cpu-9000")
    done = backend("install", "cpu", "-from", archive(10000, before))
    assert (done.returncode, done.stdout, auto()) == (1, "", "cpu-9000")
    assert cause in done.stderr
    assert cause in records.mark_of("cpu-10000").failure


@pytest.mark.parametrize(("config", "status"), [("models: {}", 1), ("backend: cpu", 0)])
def test_a_build_is_also_checked_on_another_device_that_it_would_be_used_for(
    made_up, archive, tmp_path, config, status
):
    """conda-forge's CPU and CUDA builds have Vulkan too."""
    made_up("cpu-9000", "Vulkan0")
    (tmp_path / "CONFIG/llama-launcher/config.yaml").write_text(config)
    listing = "--list-devices) echo '  Vulkan0: A card (8000 MiB, 8000 MiB free)'; exit;;"
    broken = f'case "$*" in {listing} *Vulkan0*) echo DeviceLost; exit 1;; esac'
    done = backend("install", "cpu", "-from", archive(10000, broken))
    assert (done.returncode, auto()) == (status, "cpu-9000" if status else "cpu-10000")
    assert ("it does not answer on Vulkan0" in done.stderr) == bool(status)


def test_a_build_that_only_loses_saved_prompts_takes_over_with_a_warning(made_up, archive):
    made_up("cpu-9000")
    done = backend("install", "cpu", "-from", archive(10000, 'set -- "$@" --no-cache-prompt'))
    assert (done.returncode, auto()) == (0, "cpu-10000")
    assert "warning build cpu-10000: saving and restoring a prompt fails" in done.stderr


def test_a_build_that_lacks_a_flag_of_the_config_waits_until_that_is_mended(
    installed, archive, builds, scripted, tmp_path
):
    installed.mkdir(parents=True)
    (installed / "cpu-7880").symlink_to(ROOT / ".cache/data/llama-launcher/backends/cpu-7880")
    config = tmp_path / "CONFIG/llama-launcher/config.yaml"
    model = {"model": scripted("Hi."), "flags": "--draft-max 4"}
    config.write_text(yaml.safe_dump({"models": {"m": model}}))
    done = backend("install", "cpu", "-from", file := archive(10000))
    assert (done.returncode, auto()) == (1, "cpu-7880")
    assert "model m: it no longer has --draft-max" in done.stderr
    assert "failed its self-check: model m" in backend("list").stdout

    config.write_text(config.read_text().replace("--draft-max", "--spec-draft-n-max"))
    assert "takes every flag" in backend("install", "cpu", "-from", file).stderr
    assert auto() == "cpu-10000"


def test_a_choice_holds_until_a_later_install_moves_on(made_up):
    def chosen():
        selector = BackendSelector(builds.discover(None), {}, Inspector())
        return [selector.choose(it).build for it in ("auto", "rocm", "vulkan")]

    def install(name, device, by_number=False):
        made_up(name, device)
        lineup.admission(name, "0" * 64, by_number).carry_out()

    for name, device in (("rocm-10767", "ROCm0"), ("vulkan-1", "Vulkan0"), ("vulkan-3", "Vulkan0")):
        made_up(name, device)
    assert chosen() == ["rocm-10767", "rocm-10767", "vulkan-3"]
    backend("use", "vulkan-1")
    install("vulkan-2", "Vulkan0", by_number=True)
    assert chosen() == ["vulkan-1", "rocm-10767", "vulkan-1"]
    install("vulkan-4", "Vulkan0")
    assert chosen() == ["vulkan-4", "rocm-10767", "vulkan-4"]
    install("rocm-1250", "ROCm0")  # Lemonade has a count of its own.
    assert chosen() == ["rocm-1250", "rocm-1250", "vulkan-4"]


def test_use_takes_any_listed_build_that_has_its_device(made_up, installed, tmp_path, monkeypatch):
    made_up("cuda-2", "CUDA0")
    made_up("cuda-1")
    own = made_up("cuda-0", "CUDA0").parent.rename(tmp_path / "own")
    monkeypatch.setenv("PATH", f"{own}:/usr/bin:/bin")
    for name, cause in (("cuda-1", "has no cuda device"), ("cuda2", "did you mean cuda-2?")):
        assert (cause in backend("use", name).stderr, auto()) == (True, "cuda-2")
    assert (backend("use", "PATH").returncode, auto()) == (0, "PATH")
    choices = {"format": 1, "builds": {"cuda": "PATH", "auto": "PATH"}}
    assert json.loads((installed / "choices.json").read_text()) == choices
    (own / "llama-server").write_text("#!/bin/sh\n")  # It loses its GPU.
    assert auto() == "cuda-2"
    (installed / "choices.json").write_text("{")
    assert auto() == "cuda-2"


def test_a_named_build_is_not_removed_and_a_missing_one_fails_only_its_model(
    launch, installed, server, scripted, tmp_path
):
    for name in ("cpu-1", "cpu-2"):
        (binary := installed / name / "bin/llama-server").parent.mkdir(parents=True)
        binary.write_bytes(wrapper(server))
        binary.chmod(0o755)
        (installed / name / ".installed").touch()
    (folder := tmp_path / "STATE/llama-launcher/models").mkdir(parents=True)
    (folder / "edited.yaml").write_text(f"model: {scripted('Edited.')}\ncontext: 512")
    models = {"lost": {"model": scripted("Hi."), "backend": "cpu-3"}}
    models["own"] = {"cmd": f"{binary} --port ${{PORT}}"}
    launcher = launch({"backend": "cpu-2", "models": models})
    assert "the build cpu-3 is not installed" in launcher.chat("lost").error
    assert "not installed" in run("set", "edited", "backend=cpu-3", "-url", launcher.url).stderr
    assert "/cpu-1/" in run("set", "edited", "backend=cpu-1", "-url", launcher.url).stdout
    assert launcher.chat("edited").said[1] == "Edited."
    assert "runs on the CPU" not in launcher.log

    refused = backend("remove", "cpu-2", "-config", launcher.config_file).stderr
    assert ("it is the backend at" in refused, "own names it" in refused) == (True, True)
    assert "edited names it" in backend("remove", "cpu-1").stderr
    as_a_service = backend("remove", "cpu-1", "-url", launcher.url, XDG_STATE_HOME=str(binary))
    assert "edited names it" in as_a_service.stderr
    assert "no build called" in backend("remove", "../backends").stderr
    assert sorted(builds.marks()) == ["cpu-1", "cpu-2"]
