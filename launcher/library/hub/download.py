"""Runs a download's worker, and passes on what it reports."""

import asyncio
import contextlib
import logging
import os
import sys
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from launcher.errors import ApiError
from launcher.library.hub.orders import Chosen, Done, Event, Failed, Order, Progress
from launcher.library.hub.records import LocalFiles
from launcher.library.hub.references import HUB
from launcher.system.environment import environment_with

# From this folder, the worker imports the same copy of the package as the launcher did.
_ROOT = Path(__file__).parents[3]
_LOG_EVERY = 5
Listener = Callable[[Chosen | Progress], Awaitable[None]]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Download:
    order: Order
    env: Mapping[str, str] = field(default_factory=dict, repr=False)  # It may hold a token.

    @property
    def endpoint(self) -> str:
        names = "MODEL_ENDPOINT", "HF_ENDPOINT"  # The first is llama.cpp's name for it.
        given = (variables.get(name) for variables in (self.env, os.environ) for name in names)
        return next(filter(None, given), HUB).rstrip("/")

    async def run(self, name: str, listen: Listener) -> LocalFiles:
        """Raises ApiError. Cancelling it ends the worker, and leaves a file that can be resumed."""
        worker, meter = await self._start(), _Meter(name)
        assert worker.stdin and worker.stdout and worker.stderr
        complaints = asyncio.create_task(worker.stderr.read())
        try:
            worker.stdin.write(msgspec.json.encode(self.order) + b"\n")
            async for line in worker.stdout:
                match event := msgspec.json.decode(line, type=Event):
                    case Done(weights, projector):
                        return LocalFiles(Path(weights), Path(projector) if projector else None)
                    case Failed(status, code, message):
                        raise ApiError(status, code, message)
                    case _:
                        meter.note(event)
                        await listen(event)
            last_line = (await complaints).decode(errors="replace").strip().rpartition("\n")[2]
            raise ApiError(502, "bad_gateway", f"the download broke off: {last_line[:300]}")
        finally:
            complaints.cancel()
            worker.stdin.close()
            with contextlib.suppress(ProcessLookupError):
                worker.kill()
            await worker.wait()

    async def _start(self) -> asyncio.subprocess.Process:
        environment, pipe = {**environment_with(()), **self.env}, asyncio.subprocess.PIPE
        environment["HF_ENDPOINT"] = self.endpoint
        for name in ("LLAMA_CACHE", "HF_HUB_CACHE", "HF_HOME"):
            if environment.get(name):
                environment[name] = str(Path(environment[name]).expanduser().absolute())
        try:
            return await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "launcher.library.hub.worker"),
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                cwd=_ROOT,
                env=environment,
                start_new_session=True,  # Ctrl-C is for the launcher, which drains first.
            )
        except OSError as error:
            raise ApiError(503, "unavailable", f"cannot start a download: {error}") from error


class _Meter:
    """Logs a download's progress and speed now and then."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._total = 0
        self._sizes: dict[str, int] = {}
        self._logged: tuple[float, int] | None = None

    def note(self, event: Chosen | Progress) -> None:
        if isinstance(event, Chosen):
            self._total = event.size
            log.info("%s: fetching %s, %.1f MB", self._name, event.reference, event.size / 1e6)
            return
        self._sizes[event.file] = event.completed
        now, size = time.monotonic(), sum(self._sizes.values())
        then, before = self._logged = self._logged or (now, size)
        if now >= then + _LOG_EVERY:
            figures = size / 1e6, self._total / 1e6, (size - before) / (now - then) / 1e6
            log.info("%s: downloading: %.1f of %.1f MB, %.1f MB/s", self._name, *figures)
            self._logged = now, size
