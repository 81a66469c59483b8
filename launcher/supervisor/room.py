"""Admits requests by the room that is left in a context that all slots share."""

import asyncio
import contextlib
from collections.abc import AsyncIterator


class Room:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._reserved = 0
        self._line = asyncio.Lock()  # Small requests must not overtake a large one for ever.
        self._freed = asyncio.Event()

    @property
    def spare(self) -> int:
        return self.capacity - self._reserved

    @contextlib.asynccontextmanager
    async def reserved(self, tokens: int) -> AsyncIterator[None]:
        """Waits for that many tokens, or for the whole context if they would never fit."""
        tokens = min(tokens, self.capacity)
        async with self._line:
            while tokens > self.spare:
                self._freed.clear()
                await self._freed.wait()
            self._reserved += tokens
        try:
            yield
        finally:
            self._reserved -= tokens
            self._freed.set()
