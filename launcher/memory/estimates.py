"""Estimates the memory of a model that has never been loaded. Every function blocks.

The build's own estimator is asked first. If it gives no sizes, the estimate is the size of the
weights plus a KV cache that is computed from the GGUF header, spread over the devices in use.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from launcher.backends import tools
from launcher.host import ram
from launcher.llama import arguments, detection, gguf, kv_cache
from launcher.memory.pools import HOST, Pools
from launcher.process.command import Command
from launcher.quantities import MIB

PROCESS_OVERHEAD = 64 * MIB
DRIVER_OVERHEAD = 256 * MIB  # The driver takes this on each GPU.
_COMPUTE_BUFFERS = 256 * MIB
FIT_MARGIN = 1024 * MIB  # With less to spare, llama-server moves layers to the CPU.
# llama-fit-params refuses the server's own flags, so it is given only these.
_SIZING_FLAGS = (
    *("-m", "--model", "-c", "--ctx-size", "-b", "--batch-size", "-ub", "--ubatch-size"),
    *("-ngl", "--gpu-layers", "--n-gpu-layers", "-dev", "--device", "-sm", "--split-mode"),
    *("-ts", "--tensor-split", "-mg", "--main-gpu", "-ot", "--override-tensor"),
    *("-ncmoe", "--n-cpu-moe", "-ctk", "--cache-type-k", "-ctv", "--cache-type-v"),
    *("-fa", "--flash-attn", "-np", "--parallel", "-ncffn", "--n-cpu-ffn"),
)
_SIZING_SWITCHES = ("--swa-full", "-nkvo", "--no-kv-offload", "-cmoe", "--cpu-moe", "--no-mmap")
# The columns are the device, the model, the context and the compute buffers.
_FIT_ROW = re.compile(r"^(\S+) (\d+) (\d+) (\d+) *$", re.MULTILINE)


def estimate(command: Command, pools: Pools) -> dict[str, int] | None:
    """Returns the bytes for each pool, or None if the command names no weights that can be read."""
    server = detection.invocation(command.argv)
    own, binary = (server.flags, command.find(server.program)) if server else ((), None)
    weights = [path for path in arguments.weights(command.argv) if path.is_file()]
    if not weights or any(arguments.values(own, "-hf", "-hfr", "--hf-repo")):
        return None
    pool_of = pools.of_devices(command)
    words, room = own or arguments.words(command.argv), pools.read()
    amounts: Counter[str] = Counter()
    if server and binary:
        for device, size in _ask_estimator(
            server.estimator(binary), own, replace(command, env=(*command.env, *server.variables))
        ):
            amounts[pool_of.get(device, HOST)] += size
    if amounts:  # The estimator leaves out a projector and a draft model.
        unplaced = sum(path.stat().st_size for path in weights[len(arguments.shards(weights[0])) :])
    else:
        try:
            context = _context_bytes(gguf.metadata(weights[0]), words)
        except (gguf.GgufError, OSError):
            return None
        unplaced = sum(path.stat().st_size for path in weights) + context + _COMPUTE_BUFFERS
    amounts.update(pools.spread(unplaced, command, room))
    for pool in amounts.keys() & room.keys() - {HOST}:
        amounts[pool] += DRIVER_OVERHEAD
        if pool not in pools.within_host:  # llama-server puts the excess in RAM.
            amounts[HOST] += max(amounts[pool] - room[pool].total, 0)
    amounts[HOST] += PROCESS_OVERHEAD
    return dict(pools.with_host(amounts))


def free_beside(command: Command, pools: Pools, root_pid: int) -> int:
    """Returns the bytes that a loaded model could still add, in the memory that it uses."""
    used, room = pools.used_by(command), pools.read()
    # The kernel counts mapped weights as free.
    in_ram = room[HOST].free - FIT_MARGIN - ram.held_under(root_pid).mapped
    on_gpus = sum(room[it].free - FIT_MARGIN for it in used if it in room)
    return min(in_ram, on_gpus) if {HOST, *pools.within_host} & {*used} else on_gpus


def _ask_estimator(
    estimator: Sequence[str], flags: Sequence[str], command: Command
) -> list[tuple[str, int]]:
    """Returns each device with its bytes, or nothing if the estimator is missing or fails."""
    argv = [*estimator, "-fitp", "on"]
    for flag in _SIZING_FLAGS:
        argv += [word for value in arguments.values(flags, flag) for word in (flag, value)]
    argv += [switch for switch in _SIZING_SWITCHES if switch in flags]
    result = tools.run(argv, command.environment())
    rows = [] if result.failure else _FIT_ROW.findall(result.stdout)
    return [(device, sum(map(int, sizes)) * MIB) for device, *sizes in rows]


def _context_bytes(fields: Mapping[str, Any], words: Sequence[str]) -> int:
    """Counts whole windows, since the prompt cache may add --swa-full."""
    trained = int(gguf.model_number(fields, "context_length"))
    tokens = arguments.number(words, "-c", "--ctx-size") or trained
    return kv_cache.of(fields, words).size(tokens, has_full_window=True)
