"""Measures how much RAM the launcher and its servers may use, and how much a server holds."""

import contextlib
import re
from pathlib import Path
from typing import NamedTuple

import psutil

from launcher.system import process_tree


class Pool(NamedTuple):
    total: int
    free: int


class Held(NamedTuple):
    resident: int
    mapped: int  # This part maps files, which the kernel counts as free.


def read() -> Pool:
    memory = psutil.virtual_memory()
    pools = [Pool(memory.total, memory.available), *limits(Path("/"))]
    return Pool(min(it.total for it in pools), min(it.free for it in pools))


def limits(root: Path) -> list[Pool]:
    """Returns the cgroup v2 limits, such as a container's or a unit's MemoryMax."""
    found = []
    with contextlib.suppress(OSError, StopIteration):
        lines = (root / "proc/self/cgroup").read_text().splitlines()
        own = Path(next(line[4:] for line in lines if line.startswith("0::/")))
        for group in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / group
            with contextlib.suppress(OSError, ValueError):  # A group with no limit says "max".
                limit = int((folder / "memory.max").read_text())
                stat = (folder / "memory.stat").read_text()
                used = sum(map(int, re.findall(r"^(?:anon|shmem) (\d+)", stat, re.MULTILINE)))
                found.append(Pool(limit, max(limit - used, 0)))
    return found


def held_under(root_pid: int) -> Held:
    """Adds up the memory of a process's descendants."""
    resident = mapped = 0
    for process in process_tree.descendants(root_pid):
        with contextlib.suppress(psutil.Error):
            memory = process.memory_info()
            resident += memory.rss
            mapped += getattr(memory, "shared", 0)
    return Held(resident, mapped)
