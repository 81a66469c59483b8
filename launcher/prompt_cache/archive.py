"""Holds the part of the prompt cache that outlives each launch."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from launcher.activity.metrics import Metrics
from launcher.config.schema import PromptCache
from launcher.prompt_cache.files import Files
from launcher.prompt_cache.misses import RecentPrompts
from launcher.prompt_cache.speeds import Speeds

T = TypeVar("T")
log = logging.getLogger(__name__)


class Archive:
    """One thread makes every change to the files, which keeps the changes in order."""

    def __init__(self, settings: PromptCache, root: Path, metrics: Metrics) -> None:
        self.configure(settings, root)
        self.metrics = metrics
        self.recent = RecentPrompts()
        self.speeds: dict[str, Speeds] = {}  # Each command has its own.
        self._thread = ThreadPoolExecutor(1, "prompts")

    def configure(self, settings: PromptCache, root: Path) -> None:
        self.settings, self.files = settings, Files(root, settings.max_size)

    def do(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        return asyncio.get_running_loop().run_in_executor(self._thread, work)

    def do_later(self, model: str, work: Callable[[], object]) -> "asyncio.Future[None]":
        def guarded() -> None:
            try:
                work()
            except OSError as error:
                log.warning("%s: cannot keep its prompt cache: %s", model, error)

        return self.do(guarded)

    async def close(self) -> None:
        await asyncio.to_thread(self._thread.shutdown)
