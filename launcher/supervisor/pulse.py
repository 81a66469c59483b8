"""Tells a server that has hung from one that is only slow.

A long prefill sends nothing, so silence alone proves nothing. A server is hung if it also leaves a
question unanswered while its processes do no work. Where that may be innocent, it gets longer.
"""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import aiohttp
import psutil

from launcher.catalog.entries import LaunchSpec
from launcher.links import Links
from launcher.llama.client import LlamaClient
from launcher.process import ports

ONE_THING_AT_A_TIME = 10  # times the time-out, for a server that may be waiting on its GPU
ONE_BATCH = 60  # times the time-out, for llama-server's main loop however hard it works
_LOOKS = 4  # in each time-out
_AT_WORK = 0.005  # of one core
_NO_TIMEOUT = aiohttp.ClientTimeout()


class _Work(NamedTuple):
    cpu_seconds: float = 0
    bytes_read: int = 0
    is_suspended: bool = False


@dataclass(frozen=True)
class Pulse:
    session: aiohttp.ClientSession
    spec: LaunchSpec
    links: Links
    llama: LlamaClient | None
    root_pid: int
    timeout: Callable[[], float]  # seconds, or 0 for never. A reload may change it

    async def until_hung(self) -> str:
        """Returns how that showed."""
        is_visible = not (self.spec.external_server or ports.delegates(self.spec.command))
        questions = [self.spec.check_endpoint or "/"] if is_visible or self.llama else []
        # /health is answered by a thread of its own; only /slots tells of the main loop.
        questions += ["/slots"] if self.llama else []
        if self.spec.external_server or not questions:  # a restart would not reach it
            await asyncio.Event().wait()
        watchers = [asyncio.create_task(self._keep_asking(path)) for path in questions]
        try:
            return await next(asyncio.as_completed(watchers))
        finally:
            for watcher in watchers:
                watcher.cancel()

    @property
    def _step(self) -> float:
        return self.timeout() / _LOOKS or 10

    async def _keep_asking(self, path: str) -> str:
        # Any other question to an idle server might wake it, or fill its log.
        is_free = self.llama and path != "/slots"
        while True:
            heard = self.links.heard
            await asyncio.sleep(self._step)
            is_due = self.links.heard == heard and (is_free or self.links.awaits_a_reply)
            if is_due and self.timeout() and (seconds := await self._unanswered_for(path)):
                return f"its server stopped answering: {path} had no reply for {seconds:g} s"

    async def _unanswered_for(self, path: str) -> float:
        """0 once it has answered. One question at a time, as each holds one of its threads."""
        asking, quiet = asyncio.create_task(self._ask(path)), 0.0
        try:
            work = await asyncio.to_thread(_work_under, self.root_pid)
            while timeout := self.timeout():
                heard, before, step = self.links.heard, work, self._step
                if (await asyncio.wait([asking], timeout=step))[0]:
                    break
                work = await asyncio.to_thread(_work_under, self.root_pid)
                has_worked = (
                    work.cpu_seconds - before.cpu_seconds > _AT_WORK * step
                    or work.bytes_read > before.bytes_read
                )
                if path == "/slots":
                    has_worked, timeout = False, timeout * ONE_BATCH
                elif not (self.llama or work.is_suspended):
                    timeout *= ONE_THING_AT_A_TIME
                quiet = 0 if has_worked or self.links.heard != heard else quiet + step
                if quiet >= timeout:
                    return quiet
            return 0
        finally:
            asking.cancel()

    async def _ask(self, path: str) -> None:
        """Any status is an answer. So is a refused connection, which requests deal with."""
        with contextlib.suppress(aiohttp.ClientError, OSError):
            first = await self._get(path)
            # Later builds answer in the middle of a batch, so with them only a change counts.
            while b'"n_prompt_tokens_processed"' in first and b'"is_processing":true' in first:
                await asyncio.sleep(self._step)
                if await self._get(path) != first:
                    break

    async def _get(self, path: str) -> bytes:
        if self.llama is None:
            async with self.session.get(self.links.url(path), allow_redirects=False):
                return b""
        async with self.llama.request("GET", path, timeout=_NO_TIMEOUT) as response:
            return await response.read()


def _work_under(root_pid: int) -> _Work:
    cpu_seconds, bytes_read, is_suspended = 0.0, 0, False
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(root_pid).children(recursive=True):
            with contextlib.suppress(psutil.Error, AttributeError):  # macOS counts no I/O
                is_suspended |= process.status() == psutil.STATUS_STOPPED
                cpu_seconds += sum(process.cpu_times()[:4])
                bytes_read += process.io_counters().read_bytes
    return _Work(cpu_seconds, bytes_read, is_suspended)
