"""Gives the launcher's own freed memory back, since the models have better use for it.

A failed request can leave its body in a cycle, which the collector counts as a few small objects.
Also, glibc keeps what is freed for as long as anything lies above it in the heap.
"""

import asyncio
import ctypes
import gc
from collections.abc import Callable

INTERVAL = 10
_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None)


def share_among_threads() -> None:
    """Makes all threads use one heap, which can be trimmed. Call it before any thread starts."""
    if hasattr(_libc, "malloc_trim"):
        _libc.mallopt(_M_ARENA_MAX, 1)


async def keep_trimming(bodies_released: Callable[[], int]) -> None:
    """Trims the heap after requests. Modules are frozen, so a collection takes milliseconds."""
    trimmed_after = bodies_released()
    while True:
        await asyncio.sleep(INTERVAL)
        if (released := bodies_released()) != trimmed_after:
            trimmed_after = released
            gc.collect()
            if hasattr(_libc, "malloc_trim"):
                _libc.malloc_trim(0)
