"""The context that is chosen and reported, against what real servers then have."""

import re
import subprocess

import gguf as reference
import pytest

from launcher.library import sizing
from launcher.library.sizing import Room
from launcher.llama import gguf, kv_cache
from launcher.quantities import GIB, MIB
from tests.support.harness import free_port
from tests.support.scripted_gguf import write_scripted_gguf


def shape(architecture, layers, heads, width, **more):
    numbers = {"block_count": layers, "attention.head_count_kv": heads, "attention.head_count": 32}
    numbers |= {f"attention.{it}_length": width for it in ("key", "value")}
    numbers |= {name.replace("__", "."): value for name, value in more.items()}
    fields = {f"{architecture}.{name}": value for name, value in numbers.items()}
    return kv_cache.of({"general.architecture": architecture, **fields})


GPT_OSS = shape("gpt-oss", 24, 8, 64, attention__sliding_window=128)
QWEN_35 = shape("qwen35", 64, 4, 256, full_attention_interval=4)
DENSE = shape("llama", 32, 8, 128)
GEMMA_4 = shape(
    *("gemma4", 60, ([16] * 5 + [4]) * 10, 512),
    attention__sliding_window=1024,
    attention__sliding_window_pattern=([True] * 5 + [False]) * 10,
    attention__key_length_swa=256,
    attention__value_length_swa=256,
)


@pytest.mark.parametrize(
    ("cache", "trained", "weights", "ram", "gpus", "context"),
    [
        (GPT_OSS, 131072, 11.3, 64, [24], 131072),
        (GPT_OSS, 131072, 11.3, 64, [16], 77824),
        (GPT_OSS, 131072, 11.3, 64, [8], 53248),  # The weights spill, whatever the context.
        (QWEN_35, 262144, 16, 64, [24], 81920),
        (QWEN_35, 262144, 16, 128, [], 262144),
        (GEMMA_4, 262144, 17, 64, [48], 262144),  # Whole windows would allow only 28,672.
        (DENSE, 131072, 4.6, 16, [], 36864),
        (DENSE, 131072, 4.6, 32, [8], 32768),
        (DENSE, 131072, 4.6, 8, [], 8192),
        (DENSE, 131072, 40, 8, [], 4096),
        (DENSE, 2048, 1, 64, [24], 2048),
    ],
)
def test_the_context_follows_the_model_and_the_memory(cache, trained, weights, ram, gpus, context):
    room = Room.of(ram * GIB, [it * GIB for it in gpus])
    assert sizing.choose_context(trained, int(weights * GIB), cache, room) == context


@pytest.mark.parametrize("attention", [{}, {"sliding_window": 128}, {"hybrid": True}])
@pytest.mark.parametrize("flags", ["", "--swa-full -fa on -ctk q8_0 -ctv q8_0"])
def test_the_caches_size_is_what_the_server_allocates(each_server, tmp_path, attention, flags):
    write_scripted_gguf(model := tmp_path / "m.gguf", ["Hello"], **attention)
    command = [each_server, "-m", model, "-c", "65536", "-v", "--port", str(free_port())]
    with subprocess.Popen([*command, *flags.split()], stderr=subprocess.PIPE, text=True) as server:
        log = ""
        while not re.search("listening on .*\n(.*\n)*.*(slot|idle)|all slots are idle", log):
            log += server.stderr.readline() or pytest.fail(log)
        server.kill()
    allocated = sum(map(float, re.findall(r"KV buffer size = +([\d.]+) MiB", log)))
    ours = kv_cache.of(gguf.metadata(model), flags.split()).size(65536, "--swa-full" in flags)
    assert ours / MIB == pytest.approx(allocated, rel=0.02)


@pytest.mark.parametrize(
    "keys",
    [
        {"context": "auto", "flags": "-np 2"},
        {"context": 5000},
        {"flags": "-c 10000 -np 3"},
        {"flags": "-c 8192 -np 2 -kvu"},
        {"flags": "-c 300000"},
        {"flags": "-np 4"},
        {"env": ["LLAMA_ARG_CTX_SIZE=2048"]},
    ],
    ids=str,
)
async def test_the_context_before_a_load_is_the_one_after(serve, scripted, each_server, keys):
    backend = {"backend": "cpu", "backends": {"cpu": {"binary": each_server}}, "promptCache": False}
    launcher = await serve(backend | {"models": {"m": {"model": scripted("Hi."), **keys}}})
    (listed,) = (await launcher.get("/v1/models")).json["data"]
    props = (await launcher.get("/upstream/m/props")).json
    assert listed["context_length"] == props["default_generation_settings"]["n_ctx"]


def test_the_size_of_each_type_of_tensor_is_ggmls():
    sizes = {
        it.value: size * 256 // block for it, (block, size) in reference.GGML_QUANT_SIZES.items()
    }
    assert gguf._BYTES_IN_256.items() <= sizes.items()
