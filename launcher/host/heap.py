"""Gives the launcher's own freed memory back, since the models have better use for it.

A failed request can leave its body in a cycle, which the collector counts as a few small objects.
And glibc keeps what is freed for as long as anything lies above it in the heap.
"""

import asyncio
import ctypes
import gc
from collections.abc import Callable

INTERVAL = 10
_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None)


def share_among_threads() -> None:
    """Before any thread starts. Each would get a heap of its own, whose top no trim gives back."""
    if hasattr(_libc, "malloc_trim"):
        _libc.mallopt(_M_ARENA_MAX, 1)


async def keep_tidy(bodies_released: Callable[[], int]) -> None:
    """An idle launcher is left alone. Modules are frozen, so a collection takes milliseconds."""
    tidied_after = bodies_released()
    while True:
        await asyncio.sleep(INTERVAL)
        if (released := bodies_released()) != tidied_after:
            tidied_after = released
            gc.collect()
            if hasattr(_libc, "malloc_trim"):
                _libc.malloc_trim(0)
