"""Samples the machine's load at an interval, and remembers the last hour."""

import asyncio
import contextlib
import logging
import time
from collections import deque
from dataclasses import dataclass

import psutil

from launcher.config.schema import Performance
from launcher.host import gpus

KEPT_SECONDS = 3600
log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class LoadSample:
    time: float
    cpu_percent: list[float]  # Each core has an entry.
    memory_total: int
    memory_used: int
    memory_free: int
    swap_total: int
    swap_used: int
    load: tuple[float, float, float]
    network: dict[str, tuple[int, int]]  # Each interface has bytes received and sent.
    gpus: list[gpus.Gpu]


class Monitor:
    def __init__(self) -> None:
        self._samples: deque[LoadSample] = deque()
        self._task: asyncio.Task[None] | None = None
        self._has_tried = asyncio.Event()

    def configure(self, settings: Performance) -> None:
        self.close()
        if not settings.disabled:
            self._task = asyncio.create_task(self._keep_sampling(settings.every))

    def close(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = None

    async def samples(self) -> list[LoadSample] | None:
        """Returns the samples, oldest first, or None if sampling is off."""
        if self._task is None:
            return None
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._has_tried.wait(), 5)
        return list(self._samples)

    async def _keep_sampling(self, every: float) -> None:
        while True:
            try:
                # psutil keeps its last reading for each thread, so this one must always ask.
                busy = psutil.cpu_percent(percpu=True)
                self._samples.append(await asyncio.to_thread(self._sample, busy))
            except (OSError, psutil.Error) as error:
                log.debug("cannot read the machine's load: %s", error)
            self._has_tried.set()
            while self._samples and self._samples[0].time < time.time() - KEPT_SECONDS:
                self._samples.popleft()
            await asyncio.sleep(every)

    def _sample(self, cpu_percent: list[float]) -> LoadSample:
        memory, swap = psutil.virtual_memory(), psutil.swap_memory()
        counters = psutil.net_io_counters(pernic=True).items()
        return LoadSample(
            time.time(),
            cpu_percent,
            *(memory.total, memory.total - memory.available, memory.available),
            *(swap.total, swap.used),
            psutil.getloadavg(),
            {name: (it.bytes_recv, it.bytes_sent) for name, it in counters},
            gpus.read(),
        )
