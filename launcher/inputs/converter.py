"""Runs the worker for a file, and remembers the result, since a conversation sends it again."""

import asyncio
import contextlib
import hashlib
import logging
import os
import signal
import sys
from pathlib import Path
from typing import cast
from weakref import WeakValueDictionary

from launcher.chat import codec
from launcher.errors import ApiError
from launcher.inputs import limits
from launcher.inputs.results import Conversion, Task
from launcher.storage.per_key_store import PerKeyStore

# From this folder, the worker imports the same copy of the package as the launcher did.
_ROOT = Path(__file__).parents[2]
_INHERITED = ("HOME", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE")

log = logging.getLogger(__name__)


class Converter:
    def __init__(self) -> None:
        self._cache = PerKeyStore(limits.CACHE_BYTES)
        self._workers = asyncio.Semaphore(limits.WORKERS)
        self._under_way = WeakValueDictionary[tuple[bytes, str], asyncio.Lock]()

    async def convert(self, owner: bytes, task: Task, data: str) -> Conversion:
        """Takes base64. A failure is remembered too, so that the next turn's prompt is the same."""
        if len(data) // 4 * 3 > limits.LARGEST_FILE:
            return {"failure": f"it is larger than {limits.LARGEST_FILE >> 20} MiB"}
        name = f"{task} {await asyncio.to_thread(_digest, data)}"
        async with self._under_way.setdefault((owner, name), asyncio.Lock()):
            conversion: Conversion | None = self._cache.get(owner, name)
            if conversion is None:
                async with self._workers:
                    conversion = await _run_worker(task, data)
                log.debug("converted a file (%s): %s", task, conversion.get("failure", "done"))
                self._cache.put(owner, {name: conversion})
        return conversion


def _digest(data: str) -> str:
    return hashlib.sha256(data.encode(errors="replace")).hexdigest()


async def _run_worker(task: Task, data: str) -> Conversion:
    worker = await _start_worker(task)
    try:
        async with asyncio.timeout(limits.WORKER_SECONDS):
            output, complaint = await worker.communicate(data.encode(errors="replace"))
    except TimeoutError:
        return {"failure": f"reading it takes over {limits.WORKER_SECONDS} s"}
    finally:
        if worker.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                worker.kill()
            await worker.wait()
    if worker.returncode == -signal.SIGXCPU:
        return {"failure": f"reading it takes over {limits.WORKER_CPU_SECONDS} s"}
    if worker.returncode == 0 and (conversion := codec.loads_object(output)):
        return cast(Conversion, conversion)
    last_line = complaint.decode(errors="replace").strip().rpartition("\n")[2][:200]
    log.warning("a file's converter ended with status %s: %s", worker.returncode, last_line)
    return {"failure": "its reader crashed, so it is damaged or needs too much memory"}


async def _start_worker(task: Task) -> asyncio.subprocess.Process:
    """The worker reads untrusted bytes, so it gets no variable that could hold a secret."""
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    environment["MALLOC_ARENA_MAX"] = "1"  # An arena for each thread would use up its memory limit.
    pipe = asyncio.subprocess.PIPE
    try:
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "launcher.inputs.worker", task.value),
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            cwd=_ROOT,
            env=environment,
            start_new_session=True,  # Ctrl-C is for the launcher, which drains first.
        )
    except OSError as error:
        raise ApiError(503, "unavailable", f"cannot start a file's converter: {error}") from error
