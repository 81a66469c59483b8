"""The memory router in a real launcher: on this machine's RAM, and on a stand-in's GPU."""

import os
import re
import sys

import pytest

from tests.support.harness import ROOT, eventually, standin


def by_memory(models, **settings):
    router = {"use": "memory", "settings": {"memory": settings}}
    return {"models": models, "routing": {"router": router}, "linger": 0}


def loaded_after(launcher, names):
    for name in names:
        assert (answer := launcher.chat(name)).status == 200, answer.text
    return "".join(launcher.running())


def mib(launcher, words):
    return int(re.search(rf"{words} (\d+) MiB of host", launcher.log)[1])


def test_any_command_is_measured_in_real_ram_and_remembered(launch):
    models = {name: standin(name, "--holds", "200") for name in "abc"}
    launcher = launch(config := by_memory(models, limits={"host": "500MiB"}))
    assert loaded_after(launcher, "abc") == "c"  # nothing is known of them, so each runs alone
    assert 200 < mib(launcher, "a: takes") < 250
    assert loaded_after(launcher, "a") == "ac"
    launcher.stop()
    assert loaded_after(launch(config), "ab") == "ab"


def test_what_a_model_has_grown_to_is_remembered(launch):
    models = {"a": standin("a", "--holds", "200"), "g": standin("g", "--grows", "300")}
    launcher = launch(config := by_memory(models, limits={"host": "500MiB"}))
    assert loaded_after(launcher, "aga") == "a"
    assert mib(launcher, "g: takes") < 50
    assert loaded_after(launcher, "g") == "g"
    launcher.stop()
    assert loaded_after(launch(config), "ag") == "g"


def test_growth_is_seen_in_a_model_that_is_unloaded(launch):
    models = {"a": standin("a", "--holds", "200"), "g": standin("g", "--grows", "300")}
    launcher = launch(by_memory(models, limits={"host": "500MiB"}))
    loaded_after(launcher, "g")
    launcher.get("/unload")
    assert loaded_after(launcher, "ag") == "g"


def test_real_llama_servers_are_estimated_and_share_ram_at_once(launch, llama, each_server):
    launcher = launch(by_memory({name: llama("Hi.", binary=each_server) for name in "ab"}))
    assert loaded_after(launcher, "ab") == "ab"
    assert 10 < mib(launcher, "a: takes") < mib(launcher, "a: should take")


@pytest.fixture
def gpu(tmp_path):
    (tmp_path / "gpu").mkdir()
    return tmp_path / "gpu"


@pytest.fixture
def on_gpu(tmp_path, gpu, scripted):
    script = tmp_path / "llama-server"
    script.write_text(
        f'#!/bin/sh\nexec {sys.executable} -S {ROOT}/tests/support/gpu_standin.py {gpu} "$@"'
    )
    script.chmod(0o755)

    def entry(takes, looks=None, flags="", **keys):
        """`looks` is the size of its file, which has no data behind it."""
        os.truncate(file := scripted("Hi."), ((looks or takes) - 500) << 20)
        command = f"{script} -m {file} -c 512 --port ${{PORT}} --takes {takes} {flags}"
        return {"cmd": command, **keys}

    return entry


def test_as_many_as_fit_stay_and_the_next_waits_until_the_memory_is_free(launch, on_gpu):
    launcher = launch(by_memory({"a": on_gpu(4000), "b": on_gpu(4000), "big": on_gpu(8000)}))
    assert loaded_after(launcher, "ab") == "ab"
    assert loaded_after(launcher, ["big"]) == "big"
    assert "out of memory" not in launcher.log
    assert "big: takes 8000 MiB of SYCL0" in launcher.log


def test_a_busy_or_a_pinned_model_is_not_the_one_to_go(launch, on_gpu):
    models = {"p": on_gpu(2800, pinned=True), **{name: on_gpu(2800) for name in "abc"}}
    launcher = launch(by_memory(models))
    assert loaded_after(launcher, "pab") == "abp"
    for busy, wanted, after in (("a", "c", "acp"), ("c", "b", "bcp")):
        stream = launcher.begin_chat(busy, stream=True, chunks=999, pause=0.1).getresponse()
        assert loaded_after(launcher, wanted) == after
        stream.close()
        eventually(lambda: not launcher.in_flight())


def test_what_another_program_holds_is_left_to_it(launch, on_gpu, gpu):
    launcher = launch(by_memory({"a": on_gpu(3000), "b": on_gpu(3000)}))
    assert loaded_after(launcher, "a") == "a"
    (gpu / "a game").write_text("5000")
    assert loaded_after(launcher, "a") == "a"
    assert loaded_after(launcher, "b") == "b"
    assert "out of memory" not in launcher.log


def test_a_measurement_replaces_the_estimate(launch, on_gpu):
    launcher = launch(by_memory({"a": on_gpu(2000), "b": on_gpu(2000, looks=8500)}))
    assert [loaded_after(launcher, name) for name in "aba"] == ["a", "b", "ab"]


def test_after_running_out_of_memory_it_evicts_more_and_tries_once_again(launch, on_gpu):
    models = {
        "a": on_gpu(4000),
        "spiky": on_gpu(2000, flags="--peak 7000"),
        "hopeless": on_gpu(11000, looks=2000),
    }
    launcher = launch(by_memory(models))
    for _ in range(2):  # and it does not make the same mistake twice
        launcher.get("/unload")
        assert loaded_after(launcher, ["a", "spiky"]) == "spiky"
    assert launcher.log.count("spiky: stopping: it ran out of memory") == 1

    assert "spiky: takes 2000 MiB" in launcher.log

    assert "out of memory" in launcher.chat("hopeless").error
    assert launcher.log.count("hopeless: starting") == 2


def test_any_other_failure_evicts_no_more(launch, on_gpu):
    bad = on_gpu(2000, flags="--peak 'failed to mlock: Cannot allocate memory'")
    launcher = launch(by_memory({"a": on_gpu(2000), "bad": bad}, limits={"CUDA0": 1}))
    launcher.chat("a")
    assert "Cannot allocate" in launcher.chat("bad").error
    assert launcher.log.count("there is no pool CUDA0") == 1
    assert (launcher.running()["a"], launcher.log.count("bad: starting")) == ("ready", 1)
