"""Pools, estimates and the policy. The device readings are written in the drivers' formats."""

from pathlib import Path

import pytest

from launcher.host import ram
from launcher.llama import gguf
from launcher.memory import estimates
from launcher.memory.pools import Pools
from launcher.process.command import Command
from launcher.scheduler.policies.capacity import Tenant
from launcher.scheduler.policies.memory import MemoryPolicy, eviction_cost

GIB = 1 << 30


def test_a_cgroups_limit_counts_and_its_page_cache_does_not(tmp_path):
    for name, text in {
        "proc/self/cgroup": "0::/system.slice/ours.service\n",
        "sys/fs/cgroup/system.slice/ours.service/memory.max": "max\n",
        "sys/fs/cgroup/system.slice/memory.max": "1000\n",
        "sys/fs/cgroup/system.slice/memory.stat": "anon 100\nfile 800\nshmem 50\nanon_thp 7\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert ram.limits(tmp_path) == [(1000, 850)]


@pytest.mark.parametrize("number", [9222, 7880])  # whose llama-fit-params prints no sizes
def test_both_estimates_grow_with_the_context_as_its_cache_does(scripted, builds, number):
    def estimate(flags):
        argv = builds[number], "-m", scripted("Hi."), "--jinja", *flags.split()
        return estimates.estimate(Command(argv), Pools())["host"] >> 20

    # One layer and one head of 64: 256 bytes a token. llama-fit-params adds compute buffers.
    growth = estimate("-c 262144") - estimate("-c 131072")
    assert growth > 32 if number == 9222 else growth == 32
    assert estimate("-c 262144 -fa on -ctk q8_0 -ctv q8_0") < estimate("-c 262144 -fa on")


def test_a_gguf_header_is_read_and_a_cut_one_is_refused(scripted):
    file = Path(scripted("Hi."))
    fields = gguf.metadata(file)
    assert (fields["llama.block_count"], "tokenizer.ggml.tokens" in fields) == (1, False)
    data = file.read_bytes()
    for size in (0, 3, 10, 30, 1000, 4000):
        file.write_bytes(data[:size])
        with pytest.raises(gguf.GgufError):
            gguf.metadata(file)


def test_the_one_to_go_is_the_longest_idle_unless_it_is_much_slower_to_load():
    def victims(**load_and_idle):
        tenants = {k: Tenant({"gpu0": 4}, eviction_cost(*v)) for k, v in load_and_idle.items()}
        policy = MemoryPolicy({"gpu0": 8}, tenants | {"new": Tenant({"gpu0": 4})}, pinned=set())
        return policy("new", tenants.keys())

    assert victims(a=(5, 10), b=(5, 300)) == {"b"}
    assert victims(a=(1, 10), b=(60, 300)) == {"a"}
    assert victims(a=(1, None), b=(60, 0)) == {"b"}


def test_only_a_model_that_frees_the_pool_in_need_is_evicted():
    tenants = {"cpu": Tenant({"host": 9}), **dict.fromkeys("ab", Tenant({"host": 1, "gpu0": 6}, 9))}
    assert MemoryPolicy({"host": 20, "gpu0": 8}, tenants, set())("a", {"cpu", "b"}) == {"b"}
