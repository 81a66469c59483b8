"""Decides whether a model fits this machine, and how much context it can have here.

It goes by the memory that there is and not by what is free, so that the answer stays the same
while models come and go.
"""

import bisect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from launcher.llama.kv_cache import KvCache
from launcher.quantities import GIB

Fit = Literal["yes", "partly", "no"]  # One that partly fits has layers on the CPU, and is slower.
AGENT_CONTEXT = 32768  # Coding agents need this much, so it is worth some layers on the CPU.
_AMPLE_CONTEXT = 65536
_SMALLEST_CONTEXT = _STEP = 4096
# llama-server leaves 1 GiB free. The driver, the compute buffers and a desktop take the rest.
_KEPT_FREE_ON_A_GPU = 2.5 * GIB


@dataclass(frozen=True)
class Room:
    """Holds the bytes that a model's weights and context may take."""

    fast: int  # This is the GPUs' memory, or the RAM if the model runs there.
    spill: int = 0  # This is the RAM beside a GPU that has memory of its own.
    is_shared: bool = True  # The rest of the machine uses the fast memory too.

    @classmethod
    def of(cls, ram: int, gpus: list[int], gpus_share_ram: bool = False) -> "Room":
        usable_ram = ram - min(max(ram // 8, 2 * GIB), ram // 3)
        usable_gpus = sum(max(int(0.98 * it - _KEPT_FREE_ON_A_GPU), it // 2) for it in gpus)
        if not gpus:
            return cls(usable_ram)
        return cls(usable_gpus) if gpus_share_ram else cls(usable_gpus, usable_ram, False)

    def fit(self, size: int) -> Fit:
        return "yes" if size <= self.fast else "partly" if size <= self.fast + self.spill else "no"


def choose_context(trained: int, weights: int, cache: KvCache, room: Room, slots: int = 1) -> int:
    """Returns the context for one request. Each of `slots` has a context of its own."""
    trained = trained or AGENT_CONTEXT

    def most_in(budget: float, has_full_window: bool = False) -> int:
        return _largest(trained, lambda it: cache.size(it * slots, has_full_window) <= budget)

    left = room.fast - weights
    # A context is allocated whole at the load, so in RAM it leaves half for other things.
    budget = left / 2 if room.is_shared else left if left > 0 else room.fast / 4
    budget = min(budget, left + room.spill)
    # Some builds can restore a saved prompt only if the windows are kept whole.
    if (whole := most_in(budget, has_full_window=True)) >= min(trained, _AMPLE_CONTEXT):
        return whole
    least = min(AGENT_CONTEXT, most_in(left + room.spill))
    return max(most_in(budget), least, min(trained, _SMALLEST_CONTEXT))


def _largest(trained: int, fits: Callable[[int], bool]) -> int:
    if fits(trained):
        return trained
    steps = range(_STEP, trained, _STEP)
    return _STEP * bisect.bisect_left(steps, True, key=lambda it: not fits(it))
