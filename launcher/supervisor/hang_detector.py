"""Tells a server that has hung from one that is only slow.

A long prefill sends nothing, so silence alone proves nothing. A server is hung if it also leaves a
question unanswered while its processes do no work. Where that may be innocent, it gets longer.
"""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import aiohttp
import psutil

from launcher.catalog.entries import LaunchSpec
from launcher.llama.client import LlamaClient
from launcher.process import ports
from launcher.system import process_tree
from launcher.system.http_client import ServerClient

ONE_THING_AT_A_TIME = 10  # times the time-out, for a server that may be waiting on its GPU
ONE_BATCH = 60  # times the time-out, for llama-server's main loop however hard it works
_SLOTS = "/slots"
_LOOKS = 4  # in each time-out
_AT_WORK = 0.005  # of one core
_NO_TIMEOUT = aiohttp.ClientTimeout()


class _ResourceUse(NamedTuple):
    cpu_seconds: float = 0
    bytes_read: int = 0
    is_suspended: bool = False


@dataclass(frozen=True)
class HangDetector:
    session: aiohttp.ClientSession
    spec: LaunchSpec
    client: ServerClient
    llama: LlamaClient | None
    root_pid: int
    timeout: Callable[[], float]  # seconds, or 0 for never. A reload may change it
    _overdue: set[str] = field(default_factory=set)  # the paths that have kept us waiting

    async def until_hung(self) -> str:
        """Returns how that showed."""
        is_visible = await asyncio.to_thread(self._is_its_work_visible)
        # A restart would not reach the one, and the other cannot be told from a slow server.
        if self.spec.external_server or not (is_visible or self.llama):
            await asyncio.Event().wait()
        # /health is answered by a thread of its own; only /slots tells of the main loop.
        questions = [self.spec.check_endpoint or "/", *([_SLOTS] if self.llama else [])]
        watchers = [asyncio.create_task(self._keep_asking(it, is_visible)) for it in questions]
        try:
            return await next(asyncio.as_completed(watchers))
        finally:
            for watcher in watchers:
                watcher.cancel()

    def _is_its_work_visible(self) -> bool:
        url = self.client.url("/")
        listener = ports.find_listener(self.root_pid, url.port or 0)
        is_here = bool(listener.address) or ports.is_local(url.host or "")
        return is_here and not (listener.may_be_elsewhere or ports.delegates(self.spec.command))

    @property
    def _step(self) -> float:
        return self.timeout() / _LOOKS or 10

    async def _keep_asking(self, path: str, is_visible: bool) -> str:
        # Any other question to an idle server might wake it, or fill its log.
        is_free = self.llama and path != _SLOTS
        while True:
            heard = self.client.heard
            await asyncio.sleep(self._step)
            is_due = self.client.heard == heard and (is_free or self.client.running)
            if not (is_due and self.timeout()):
                continue
            if seconds := await self._unanswered_for(path, is_visible):
                return f"its server stopped answering: {path} had no reply for {seconds:g} s"

    async def _unanswered_for(self, path: str, is_visible: bool) -> float:
        """0 once it has answered. One question at a time, as each holds one of its threads."""
        asking, quiet = asyncio.create_task(self._ask(path)), 0.0
        try:
            work = await asyncio.to_thread(_work_under, self.root_pid)
            while timeout := self.timeout():
                heard, before, step = self.client.heard, work, self._step
                if (await asyncio.wait([asking], timeout=step))[0]:
                    break
                self._overdue.add(path)
                work = await asyncio.to_thread(_work_under, self.root_pid)
                has_worked = (
                    work.cpu_seconds - before.cpu_seconds > _AT_WORK * step
                    or work.bytes_read > before.bytes_read
                )
                if path == _SLOTS:
                    # Work excuses it only if older builds' few threads may all be taken.
                    has_worked &= self._overdue != {_SLOTS}
                    timeout *= ONE_BATCH
                elif not work.is_suspended and self._may_be_busy(is_visible):
                    timeout *= ONE_THING_AT_A_TIME
                is_excused = has_worked or self.client.waits_for_a_client
                quiet = 0 if is_excused or self.client.heard != heard else quiet + step
                if quiet >= timeout:
                    return quiet
            return 0
        finally:
            self._overdue.discard(path)
            asking.cancel()

    def _may_be_busy(self, is_visible: bool) -> bool:
        """With no work to show for it."""
        return not self.llama or (not is_visible and self.client.running > 0)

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
            async with self.session.get(self.client.url(path), allow_redirects=False):
                return b""
        async with self.llama.request("GET", path, timeout=_NO_TIMEOUT) as response:
            return await response.read()


def _work_under(root_pid: int) -> _ResourceUse:
    cpu_seconds, bytes_read, is_suspended = 0.0, 0, False
    for process in process_tree.descendants(root_pid):
        with contextlib.suppress(psutil.Error, AttributeError):  # macOS counts no I/O
            is_suspended |= process.status() == psutil.STATUS_STOPPED
            cpu_seconds += sum(process.cpu_times()[:4])
            bytes_read += process.io_counters().read_bytes
    return _ResourceUse(cpu_seconds, bytes_read, is_suspended)
