"""Backends are chosen through the real command, from scripts that print a device list."""

import json
import os

import pytest
import yaml

from tests.support.harness import STANDIN, run

CUDA = "CUDA0: NVIDIA GeForce RTX 3090 (24124 MiB, 23858 MiB free)"
VULKAN = "Vulkan0: AMD Radeon Graphics (RADV GFX1151) (98304 MiB, 98000 MiB free)"
BLAS = "BLAS: MKL (0 MiB, 0 MiB free)"


@pytest.fixture
def build(tmp_path):
    def write(name, *devices):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "devices").write_text("".join(f"  {line}\n" for line in devices))
        script = tmp_path / name / "llama-server"
        listing = f'[ "$1" = --list-devices ] && exec cat {tmp_path / name / "devices"}'
        script.write_text(f'#!/bin/sh\n{listing}\nexec {" ".join(STANDIN)} --port "$4"\n')
        script.chmod(0o755)
        return {"binary": str(script)}

    return write


@pytest.fixture
def check(tmp_path):
    def check(backends, path=os.defpath, **model):
        config = {"backends": backends, "models": {"m": {"hf": "a/b", **model}}}
        (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))
        env = {"PATH": path, "XDG_DATA_HOME": str(tmp_path)}
        done = run("check", "-config", tmp_path / "c.yaml", "--json", env=env)
        binary, *flags = json.loads(done.stdout)["models"]["m"]["argv"]
        device = flags[flags.index("--device") + 1] if "--device" in flags else None
        return done, (binary.split("/")[-2:][0], device)

    return check


def test_auto_takes_the_best_build_that_really_has_a_device(build, check):
    backends = {"cpu": build("cpu"), "cuda": build("cuda", BLAS), "vulkan": build("vk", VULKAN)}
    assert check(backends)[1] == ("vk", "Vulkan0")
    assert check(backends | {"cuda": build("cuda", CUDA)})[1] == ("cuda", "CUDA0")


def test_auto_says_so_when_it_falls_back_to_the_cpu(build, check):
    done, choice = check({"cuda": build("cuda"), "cpu": build("cpu", BLAS)})
    assert (done.returncode, choice) == (0, ("cpu", None))
    assert "runs on the CPU" in done.stderr


@pytest.mark.parametrize("name", ["rocm", "rocm-nightly"])
def test_a_chosen_backend_with_no_device_is_an_error(build, check, name):
    done, _ = check({name: build("rocm", BLAS, VULKAN)}, backend=name)
    assert done.returncode == 1
    assert f"models.m.backend: backend {name} has no rocm device" in done.stderr


def test_a_build_on_path_serves_any_kind_that_it_shows(build, check, tmp_path):
    build("path", CUDA, VULKAN)
    path = f"{tmp_path / 'path'}:{os.defpath}"
    assert check({}, path, backend="vulkan")[1] == ("path", "Vulkan0")
    assert check({}, path, backend="cpu")[1] == ("path", "none")
    assert check({}, path, backend="sycl")[0].returncode == 1


def test_devices_are_checked_and_passed_on(build, check):
    backends = {"mine": build("mine", CUDA, CUDA.replace("CUDA0", "CUDA1"))}
    assert check(backends, backend="mine", devices=["cuda1"])[1] == ("mine", "CUDA1")
    assert check(backends, backend="mine")[1] == ("mine", None)
    done, _ = check(backends, devices=["CUDA2"])
    assert "has no device CUDA2" in done.stderr
    assert "CUDA0, CUDA1" in done.stderr


def test_no_build_at_all_is_a_warning_with_a_hint(check):
    done, _ = check({}, backend="cuda")
    assert done.returncode == 0
    assert "llama-launcher backend install cuda" in done.stderr


def test_gpus_that_vanish_after_start_up_fail_the_start(build, launch):
    backends = {"cuda": build("cuda", CUDA, CUDA.replace("CUDA0", "CUDA1"))}
    launcher = launch({"backends": backends, "models": {"m": {"model": __file__}}})
    assert launcher.chat("m").status == 200
    launcher.get("/unload")
    build("cuda")
    assert "no cuda device any more" in launcher.chat("m").error


def test_a_reload_finds_a_device_that_has_appeared(build, launch):
    config = {
        "backend": "cuda",
        "backends": {"cuda": build("cuda")},
        "models": {"m": {"model": __file__}},
    }
    launcher = launch(config)
    assert "has no cuda device" in launcher.chat("m").error
    (launcher.config_file.parent / "cuda" / "devices").write_text(f"  {CUDA}\n")
    launcher.reload(config)
    assert launcher.chat("m").status == 200
