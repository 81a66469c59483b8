"""Tells whether a path has led to the same bytes since some moment, without reading them.

The server may have closed and unmapped its weights, so only the file system can tell. Every write,
rename and new link sets a ctime, and unlike an mtime, no tool can set that back. Every function
blocks.
"""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from launcher.system import paths

_MAX_LINKS = 40
_SECOND = 10**9


@dataclass(frozen=True)
class PathStep:
    """Describes one directory entry on the way to a file."""

    parent: os.stat_result
    name: str
    entry: os.stat_result

    @property
    def place(self) -> tuple[int, int, str]:
        return self.parent.st_dev, self.parent.st_ino, self.name


def walk(name: str, root: Path = Path("/"), cwd: Path = Path()) -> Iterator[PathStep]:
    """Looks a path up as the kernel does for a process with that root and working directory."""
    folder = str(root if name.startswith("/") else cwd)
    parent, parts, links = Path(folder).stat(), name.split("/"), 0
    while parts:
        if (part := parts.pop(0)) in ("", "."):
            continue
        path = f"{folder}/{part}"
        entry = os.lstat(path)
        yield PathStep(parent, part, entry)
        if not stat.S_ISLNK(entry.st_mode):
            folder, parent = path, entry
            continue
        # Under /proc/self, where /dev/fd leads too, we would find our files and not the server's.
        if (links := links + 1) > _MAX_LINKS or path.endswith("/proc/self"):
            raise OSError(errno.ELOOP, "cannot follow its links", name)
        target = str(Path(path).readlink())
        parts[:0] = target.split("/")
        if target.startswith("/"):
            folder, parent = str(root), root.stat()


@dataclass(frozen=True)
class PathSnapshot:
    """Holds a time and the entries that were seen then, which can be compared without a clock."""

    time_ns: int
    seen: Mapping[tuple[int, int, str], os.stat_result] = field(default_factory=dict)

    @classmethod
    def take(cls, names: Iterable[str]) -> "PathSnapshot":
        now, seen = time.time_ns(), {}
        for name in names:
            with contextlib.suppress(OSError, ValueError):
                for step in walk(name):
                    seen[step.place] = step.entry
        return cls(now, seen)

    def is_after(self, change: os.stat_result) -> bool:
        rounding = 0 if change.st_ctime_ns % _SECOND else 2 * _SECOND  # Some keep whole seconds.
        return change.st_ctime_ns + rounding < self.time_ns

    def still_holds(self, step: PathStep, trusts_busy_folders: bool = False) -> bool:
        now, before = step.entry, self.seen.get(step.place)
        if before and paths.version(before) == paths.version(now):
            return True
        if not stat.S_ISDIR(now.st_mode):
            return not before and self.is_after(now)
        if before and not os.path.samestat(before, now):
            return False
        # To put a folder in place changes both it and its parent, but so do new files in both.
        if self.is_after(now) or self.is_after(step.parent):
            return True
        was_moved_last = now.st_ctime_ns != now.st_mtime_ns
        return not was_moved_last and (bool(before) or trusts_busy_folders)
