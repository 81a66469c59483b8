"""Handles the activity file on disk, with the files that SQLite keeps beside it."""

import contextlib
import itertools
import os
import sqlite3
from pathlib import Path

from launcher.activity.store import Store, check_format
from launcher.storage.database import SIDECARS, DamagedError, make_private_folder

# SQLite's complaint about a garbled schema quotes it, and Python then fails to decode that.
ERRORS = (OSError, sqlite3.Error, UnicodeDecodeError)


class ActivityFile:
    """Watches an open file, since SQLite goes on writing to one that was deleted or replaced."""

    def __init__(self, path: Path, lock_wait: float) -> None:
        """Raises one of ERRORS."""
        self._path, self._real = path, _real(path)
        self._wal = Path(f"{self._real}-wal")
        make_private_folder(self._real.parent)
        if path.exists() and not path.is_file():
            raise OSError("it is a directory or a device")
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        if self._wal.exists():
            self._check_without_writing(lock_wait)
        self._inode = _stamp(path)[:2]
        self.store = Store(path, lock_wait)
        self._wal_inode = _stamp(self._wal)[:2]
        self.checkpoint()

    def checkpoint(self) -> None:
        self.store.checkpoint()
        self._stamp = _stamp(self._path)

    def has_moved(self) -> bool:
        return _stamp(self._path)[:2] != self._inode

    def has_changed(self) -> bool:
        """Tells whether something else has touched the file since the last checkpoint."""
        return self.has_moved() or _stamp(self._path) != self._stamp

    def close(self) -> None:
        with contextlib.suppress(OSError):
            # A log that stayed behind would be applied to the next file of this name.
            is_ours = _stamp(self._wal)[:2] == self._wal_inode
            if is_ours and _stamp(self._real)[:2] != self._inode:
                if self._wal.stat().st_size:
                    move_aside(self._real, SIDECARS)
                for suffix in ("-wal", "-shm"):
                    Path(f"{self._real}{suffix}").unlink(missing_ok=True)
        self.store.close()

    def _check_without_writing(self, lock_wait: float) -> None:
        """A writable connection would merge or delete the log even of a file that it refuses."""
        if self._wal.stat().st_size and not self._real.stat().st_size:
            raise DamagedError("only its write-ahead log is left")
        uri = f"{self._real.as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(uri, timeout=lock_wait, uri=True)) as db:
            check_format(db)


def move_aside(path: Path, suffixes: tuple[str, ...] = ("", *SIDECARS)) -> str:
    """Returns the new name, which no earlier file has. The sidecars follow, so it still opens."""
    real = _real(path)
    names = (f"{real}.damaged-{number}" for number in itertools.count(1))
    aside = next(it for it in names if not any(os.path.lexists(it + s) for s in ("", *SIDECARS)))
    for suffix in suffixes:
        with contextlib.suppress(FileNotFoundError):
            Path(f"{real}{suffix}").rename(aside + suffix)
    return aside


def _real(path: Path) -> Path:
    """SQLite puts its sidecars beside a link's target. Path.resolve would raise at a loop."""
    return Path(os.path.realpath(path))


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        stat = path.stat()
    except OSError:
        return ()
    return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns
