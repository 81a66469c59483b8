"""Tells a server that has hung from one that is only slow.

A long prefill sends nothing, so silence alone proves nothing. When a server falls silent, the
detector polls its health endpoint and watches its processes' CPU time and disk reads. The server
is hung if the poll stays unanswered for the whole timeout, while it sends nothing and does no work.

The timeout is multiplied where a healthy server could look the same. Another kind of server may
answer nothing while it waits on its GPU. llama-server answers /health from a thread of its own, so
its main loop is polled through /slots, which may have to wait for a whole batch.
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

BUSY_TIMEOUT_FACTOR = 10
BATCH_TIMEOUT_FACTOR = 60
_SLOTS = "/slots"
_CHECKS_PER_TIMEOUT = 4
_WORKING_CPU_SHARE = 0.005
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
    timeout: Callable[[], float]  # It gives seconds, or 0 for never, and a reload may change it.
    _overdue: set[str] = field(default_factory=set)  # Polls of these paths are unanswered.

    async def until_hung(self) -> str:
        """Waits until the server hangs, and returns a description of the symptom."""
        is_visible = await asyncio.to_thread(self._is_its_work_visible)
        # A restart would not reach an external server, and a hidden one may only be slow.
        if self.spec.external_server or not (is_visible or self.llama):
            await asyncio.Event().wait()
        paths = [self.spec.check_endpoint or "/", *([_SLOTS] if self.llama else [])]
        watchers = [asyncio.create_task(self._keep_polling(it, is_visible)) for it in paths]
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
        return self.timeout() / _CHECKS_PER_TIMEOUT or 10

    async def _keep_polling(self, path: str, is_visible: bool) -> str:
        # Any other request to an idle server might wake it, or fill its log.
        polls_when_idle = self.llama and path != _SLOTS
        while True:
            received = self.client.received
            await asyncio.sleep(self._step)
            is_due = self.client.received == received and (polls_when_idle or self.client.running)
            if not (is_due and self.timeout()):
                continue
            if seconds := await self._unanswered_for(path, is_visible):
                return f"its server stopped answering: {path} had no reply for {seconds:g} s"

    async def _unanswered_for(self, path: str, is_visible: bool) -> float:
        """Returns 0 if the server answers. Only one poll is open, as each holds a thread."""
        poll, quiet = asyncio.create_task(self._poll(path)), 0.0
        try:
            work = await asyncio.to_thread(_work_under, self.root_pid)
            while timeout := self.timeout():
                received, before, step = self.client.received, work, self._step
                if (await asyncio.wait([poll], timeout=step))[0]:
                    break
                self._overdue.add(path)
                work = await asyncio.to_thread(_work_under, self.root_pid)
                has_worked = (
                    work.cpu_seconds - before.cpu_seconds > _WORKING_CPU_SHARE * step
                    or work.bytes_read > before.bytes_read
                )
                if path == _SLOTS:
                    # Work counts only if /health is late too, as all threads may be taken.
                    has_worked &= self._overdue != {_SLOTS}
                    timeout *= BATCH_TIMEOUT_FACTOR
                elif not work.is_suspended and self._may_be_busy(is_visible):
                    timeout *= BUSY_TIMEOUT_FACTOR
                is_excused = has_worked or self.client.waits_for_a_client
                quiet = 0 if is_excused or self.client.received != received else quiet + step
                if quiet >= timeout:
                    return quiet
            return 0
        finally:
            self._overdue.discard(path)
            poll.cancel()

    def _may_be_busy(self, is_visible: bool) -> bool:
        """Tells whether the server could be working although its processes look idle."""
        return not self.llama or (not is_visible and self.client.running > 0)

    async def _poll(self, path: str) -> None:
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
        with contextlib.suppress(psutil.Error, AttributeError):  # macOS counts no I/O.
            is_suspended |= process.status() == psutil.STATUS_STOPPED
            cpu_seconds += sum(process.cpu_times()[:4])
            bytes_read += process.io_counters().read_bytes
    return _ResourceUse(cpu_seconds, bytes_read, is_suspended)
