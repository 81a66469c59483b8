"""Gives the launcher's own freed memory back, since the models have better use for it.

A failed request can leave its body in a cycle, which the collector counts as a few small objects.
And glibc keeps what is freed for as long as anything lies above it in the heap.
"""

import asyncio
import ctypes
import gc
from collections.abc import Callable

INTERVAL = 10


async def keep_tidy(bodies_released: Callable[[], int]) -> None:
    """An idle launcher is left alone. Modules are frozen, so a collection takes milliseconds."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    tidied_after = bodies_released()
    while True:
        await asyncio.sleep(INTERVAL)
        if (released := bodies_released()) != tidied_after:
            tidied_after = released
            gc.collect()
            if trim:
                trim(0)
