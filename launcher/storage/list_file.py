"""Opens the file of a list store, and sets a damaged one aside. It blocks."""

import contextlib
import logging
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from launcher.storage.list_tables import PAGE, DamagedError, Limits, ListTables

T = TypeVar("T")
_LOCK_WAIT = 1
_LOG_SIZE = 4 << 20  # The write-ahead log is merged into the file at about this size.
_SIDECARS = ("-wal", "-shm", "-journal")

log = logging.getLogger(__name__)


class ListFile:
    """Only one thread may use it. Its methods raise OSError or sqlite3.Error."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._db: sqlite3.Connection | None = None
        self._tables: ListTables | None = None
        self._inodes: dict[str, int | None] = {}

    def use(self, work: Callable[[ListTables], T], creates: bool = False) -> T | None:
        """Returns None if there is no file, unless it `creates` one."""
        try:
            return self._use(work, creates)
        except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite may quote a garbled schema.
            if not _is_damage(error):
                raise
            self._set_aside(error)
        return self._use(work, creates)

    def wipe_log(self) -> None:
        """Empties the write-ahead log, which still holds what has been deleted."""
        with contextlib.suppress(sqlite3.Error):  # The next `tidy` tries again.
            if self._db and self._tables:
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def tidy(self, limits: Limits) -> bool:
        """Applies the limits, also to a file that was set aside. Tells whether to call it again."""
        for file in (self._beside(f".damaged{it}") for it in ("", *_SIDECARS)):
            with contextlib.suppress(FileNotFoundError):
                if time.time() - file.stat().st_mtime > limits.age:
                    file.unlink()
        if self.use(lambda tables: tables.prune(limits)):
            return True
        self.wipe_log()
        return False

    def close(self) -> None:
        if self._db and self._has_moved():
            # A log that stayed behind would be applied to the next file of this name.
            for suffix in _SIDECARS:
                if self._inode(suffix) == self._inodes.get(suffix):
                    with contextlib.suppress(OSError):
                        self._beside(suffix).unlink()
        if self._db:
            self._db.close()
        self._db = self._tables = None

    def _use(self, work: Callable[[ListTables], T], creates: bool) -> T | None:
        if self._tables is None or self._has_moved():
            self.close()
            if not creates and self._inode("") is None:
                return None
            self._tables = self._open()
        self._tables.format()  # A later release may have taken the file over.
        return work(self._tables)

    def _open(self) -> ListTables:
        for folder in (self.path.parent.parent, self.path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Closing a descriptor of an existing file would release this process's locks on it.
        with contextlib.suppress(FileExistsError):
            self.path.touch(0o600, exist_ok=False)
        for file in map(self._beside, ("", *_SIDECARS)):  # New sidecars get the file's own mode.
            with contextlib.suppress(FileNotFoundError):
                if file.is_file() and file.stat().st_mode & 0o077:
                    file.chmod(0o600)
        self._inodes = {"": self._inode("")}
        self._db = db = sqlite3.connect(self.path, timeout=_LOCK_WAIT)
        tables = ListTables(db)
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = NORMAL")  # A commit outlives the process with no fsync.
        db.execute("PRAGMA cache_size = -512")  # The kernel caches the file too.
        db.execute(f"PRAGMA wal_autocheckpoint = {_LOG_SIZE // PAGE}")
        db.execute(f"PRAGMA journal_size_limit = {_LOG_SIZE}")
        tables.format()  # A read makes the sidecars.
        self._inodes |= {it: self._inode(it) for it in _SIDECARS}
        return tables

    def _set_aside(self, error: Exception) -> None:
        """Keeps only the latest damaged file, so that they cannot fill the disk."""
        if not self._has_moved():  # Another launcher may have been first.
            for suffix in (*_SIDECARS, ""):
                (aside := self._beside(f".damaged{suffix}")).unlink(missing_ok=True)
                with contextlib.suppress(FileNotFoundError):
                    self._beside(suffix).rename(aside)
            log.warning("%s is damaged, so it is now %s: %s", self.path, aside.name, error)
        self.close()

    def _has_moved(self) -> bool:
        """SQLite would go on writing to a file that was deleted or replaced."""
        return self._inode("") != self._inodes.get("")

    def _inode(self, suffix: str) -> int | None:
        try:
            return self._beside(suffix).stat().st_ino
        except OSError:
            return None

    def _beside(self, suffix: str) -> Path:
        return Path(f"{self.path}{suffix}")


def _is_damage(error: Exception) -> bool:
    """A file that is only locked, full, unreadable or someone else's is not damaged."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    is_corrupt = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    return is_corrupt or isinstance(error, DamagedError | UnicodeDecodeError)
