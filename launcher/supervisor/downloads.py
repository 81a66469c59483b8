"""Sees a `cmd` download its own weights, which llama-server reports only to a terminal."""

import asyncio
import contextlib
import logging
import re
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from launcher.system import process_tree

POLL = 1
REPORT_EVERY = 5
_DOWNLOAD = re.compile(r"\.(downloadInProgress|incomplete|partial|part|gguf|safetensors)$")
log = logging.getLogger(__name__)


async def watch(model: str, root_pid: int, on_progress: Callable[[int], None]) -> None:
    """Calls back with the bytes so far, each time that there are more. Runs until cancelled."""
    sizes: dict[str, int] = {}
    reported_at, reported = time.monotonic(), None
    while True:
        await asyncio.sleep(POLL)
        before = sum(sizes.values())
        sizes |= await asyncio.to_thread(_being_written, root_pid)
        total, now = sum(sizes.values()), time.monotonic()
        if total == before:
            continue
        on_progress(total)
        if reported is None or now >= reported_at + REPORT_EVERY:
            # The first figure may include what an earlier try left.
            speed = ""
            if reported is not None:
                speed = f", {(total - reported) / (now - reported_at) / 1e6:.1f} MB/s"
            log.info("%s: downloading: %.1f MB so far%s", model, total / 1e6, speed)
            reported_at, reported = now, total


def _being_written(root_pid: int) -> dict[str, int]:
    sizes = {}
    for process in process_tree.descendants(root_pid):
        with contextlib.suppress(psutil.Error, OSError):
            for file in process.open_files():
                if _DOWNLOAD.search(file.path) and getattr(file, "mode", "w") != "r":
                    sizes[file.path] = Path(file.path).stat().st_size
    return sizes
