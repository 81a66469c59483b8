"""What a launch really got, with real llama-server on Mesa's software Vulkan device.

That device always claims to be empty. So a script tells `--fit` to leave more of it free while
another model is loaded, which is what that model's memory would do to a real card.
"""

import json

import pytest

from launcher.backends import devices
from launcher.llama.load_log import LoadLog
from launcher.system.environment import environment_with
from tests.conftest import EXTRA_BUILD
from tests.serving.test_vulkan import DRIVER, VISIBLE
from tests.support.harness import run
from tests.support.scripted_gguf import write_scripted_gguf

pytestmark = pytest.mark.timeout(400)
SCRIPT = """#!/bin/sh
case "$*" in *--port*) ;; *) exec {server} "$@";; esac
if kill -0 "$(cat {folder}/other.pid)"; then set -- "$@" -fitt {margin}; fi 2>/dev/null
case "$*" in *"--alias other"*) echo $$ > {folder}/other.pid;; esac
exec {server} "$@"
"""
# Here the device passes for a card of its own, whose driver frees some memory only after a while.
SLOW_DRIVER = """#!/bin/sh
case "$*" in --list-devices) {server} "$@" | sed s/llvmpipe/Card/; exit;; esac
case "$*" in *"--alias m"*) mkdir {folder}/tried && set -- "$@" -fitt {margin};; esac
exec {server} "$@"
"""
# Build 10470 begins with such a line, at a level that shows nothing of the load.
MISLEADING = """#!/bin/sh
echo 'common_params_print_info: verbosity = 3' >&2
exec {server} "$@"
"""
FLAGS = "--no-warmup -fa off -np 1 -ub 32 -b 32"


@pytest.fixture
def box(launch, each_recent_server, needs, tmp_path):
    """The model has 7 layers, and its whole context of 262,144 tokens takes 97 MiB."""
    needs(DRIVER, "mesa-vulkan-drivers")
    server = each_recent_server
    if server in EXTRA_BUILD.values() and not devices.ask(server, environment_with(VISIBLE)).gpus:
        pytest.skip("the extra build has no Vulkan")

    def start(margin, router="memory", flags="", text=SCRIPT, **others_keys):
        (script := tmp_path / "llama-server").write_text(
            text.format(server=server, folder=tmp_path, margin=margin)
        )
        script.chmod(0o755)
        write_scripted_gguf(model := tmp_path / "m.gguf", ["Hello"], sliding_window=128)
        models = {
            "m": {"model": str(model), "flags": f"{FLAGS} {flags}"},
            "other": {"model": str(model), "flags": f"{FLAGS} -c 256", **others_keys},
        }
        together = {"groups": {"all": {"members": [*models], "swap": False}}}
        routing = {"routing": {"router": {"use": "memory"}}} if router == "memory" else together
        backends = {"vulkan": {"binary": str(script), "env": VISIBLE}}
        launcher = launch(
            {
                "backend": "vulkan",
                "backends": backends,
                "models": models,
                "promptCache": False,
                **routing,
            }
        )
        for name in ("other", "m"):
            assert launcher.post("/models/load", {"model": name}).status == 200, launcher.log
        launcher.got = {it["id"]: it for it in launcher.get("/api/status").json["models"]}["m"]
        return launcher

    return start


@pytest.mark.parametrize(
    ("flags", "loss"), [("", "its context is"), ("-c 262144", "layers run on")]
)
def test_a_model_that_another_has_crowded_out_evicts_it_and_starts_again(box, flags, loss):
    launcher = box(margin=1980, flags=flags)
    assert loss in launcher.log.partition("m: makes room and starts again")[2].partition("\n")[0]
    assert launcher.running() == {"m": "ready"}
    assert [launcher.got[it] for it in ("context", "layers", "loss")] == [
        262144,
        {"Vulkan0": 7},
        "",
    ]


@pytest.mark.parametrize("keys", [{"pinned": True}, {"router": "group"}], ids=str)
def test_a_loss_that_no_eviction_may_avoid_is_shown(box, keys):
    launcher = box(margin=2046, **keys)
    got = launcher.got
    assert (launcher.running().keys(), launcher.log.count(" m: starting")) == ({"m", "other"}, 1)
    assert (got["context"], sum(got["layers"].values()), got["layers"]["CPU"] > 0) == (
        4096,
        7,
        True,
    )
    words = f"its context is 4,096 of 262,144 tokens and {got['layers']['CPU']} of its 7 layers run"
    shown = run("ps", "-url", launcher.url).stdout
    assert [words in it for it in (got["loss"], launcher.log, shown)] == [True] * 3
    assert launcher.get("/logs/history/m").text.count("model buffer size") <= 2


def test_the_size_that_is_remembered_is_not_the_shrunken_one(box, tmp_path):
    launcher = box(margin=2046, pinned=True)
    stored = [json.loads(it.read_text()) for it in tmp_path.glob("CACHE/*/footprints/*")]
    assert max(it["amounts"]["host"] for it in stored) > launcher.got["measured_bytes"]["host"] + (
        97 << 20
    )


def test_under_any_router_it_starts_again_if_the_memory_has_come_free(box):
    launcher = box(margin=1980, router="group", text=SLOW_DRIVER)
    assert "m: starts again, now that there is room: its context is" in launcher.log
    assert (launcher.got["context"], launcher.running().keys()) == (262144, {"m", "other"})


def test_layers_that_the_user_has_put_on_the_cpu_are_no_loss(box):
    launcher = box(margin=0, flags="-c 512 -ngl 3")
    assert (launcher.got["layers"], launcher.got["loss"]) == ({"Vulkan0": 3, "CPU": 4}, "")
    assert launcher.post("/v1/completions", {"model": "m", "prompt": "Private"}).status == 200
    assert "Private" not in launcher.get("/logs/history/m").text


def test_a_line_that_only_looks_like_the_loaders_does_not_hide_the_layers(box):
    launcher = box(margin=0, flags="-c 512 -ngl 3", text=MISLEADING)
    assert launcher.got["layers"] == {"Vulkan0": 3, "CPU": 4}


@pytest.mark.parametrize(("flags", "is_lost"), [("-ngl 99", True), ("", False), ("-ngl 0", False)])
def test_a_cmd_that_asks_a_cpu_build_for_a_gpu_is_told(launch, llama, each_server, flags, is_lost):
    launcher = launch({"models": {"a": llama("Hi.", binary=each_server, flags=flags)}})
    assert launcher.chat("a").said[1] == "Hi."
    (got,) = launcher.get("/api/status").json["models"]
    words = "it runs on the CPU, although -ngl 99 asks for a GPU"
    assert (got["layers"], got["loss"] == words, words in launcher.log) == (
        {"CPU": 2},
        is_lost,
        is_lost,
    )


def test_a_model_on_the_cpu_evicts_nothing_for_lack_of_gpu_memory(launch, scripted, server):
    """There --fit goes by the whole of the RAM, so no eviction could change what it does."""
    flags = {"m": "-lv 4 -fitt 9999999", "other": "-c 256"}
    launcher = launch(
        {
            "backend": "cpu",
            "backends": {"cpu": {"binary": server}},
            "routing": {"router": {"use": "memory"}},
            "models": {name: {"model": scripted("Hi."), "flags": it} for name, it in flags.items()},
        }
    )
    assert [launcher.chat(name).status for name in ("other", "m")] == [200, 200]
    losses = {it["id"]: it["loss"] for it in launcher.get("/api/status").json["models"]}
    assert losses == {
        "other": "",
        "m": "its context is 4,096 of 262,144 tokens, for lack of memory",
    }


def test_experts_in_ram_two_cards_and_a_draft_model_are_read_from_the_log():
    log = LoadLog()
    for line in (
        "I load_tensors: offloaded 37/37 layers to GPU",
        "I load_tensors:        CUDA0 model buffer size =     0.00 MiB",
        "I fit_impl: projected to use 66000 MiB of device memory vs. 47000 MiB of free",
        "I fit_impl: cannot meet free memory targets on all devices, need to use 21048 MiB less",
        "I fit_impl:   - CUDA0 (NVIDIA GeForce RTX 4090): 13 layers ( 1 overflowing),  22900 MiB",
        "I fit_impl:   - CUDA1 (NVIDIA GeForce RTX 3090): 24 layers (11 overflowing),  22800 MiB",
        "I load_tensors: offloaded 37/37 layers to GPU",
        "I load_tensors:   CPU_Mapped model buffer size = 19000.10 MiB",
        "I load_tensors:        CUDA0 model buffer size = 21000.00 MiB",
        "I load_tensors:        CUDA1 model buffer size = 21500.00 MiB",
        "I load_tensors: offloaded 3/3 layers to GPU",
        "I load_tensors:        CUDA0 model buffer size =   600.00 MiB",
    ):
        log.feed(line)
    assert (log.layers, log.fitted, log.split_layers) == (37, {"CUDA0": 13, "CUDA1": 24}, 12)
    assert (log.gpu_weights, log.missing >> 20) == ({"CUDA0": 21000, "CUDA1": 21500}, 21048)
