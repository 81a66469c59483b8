"""Opens an SQLite file that only this user can read, and sets a damaged one aside. It blocks."""

import contextlib
import logging
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

T = TypeVar("T")
ERRORS = (OSError, sqlite3.Error)
_LOCK_WAIT = 1
_LOG_SIZE = 4 << 20  # The write-ahead log is merged into the file at about this size.
SIDECARS = ("-wal", "-shm", "-journal")

log = logging.getLogger(__name__)


class Limits(NamedTuple):
    size: int
    age: float


class Layout(NamedTuple):
    format: int
    statements: Sequence[str]
    page_size: int = 4096


class DamagedError(sqlite3.DatabaseError):
    pass


class Database:
    """Only one thread may use it. Its methods raise one of ERRORS."""

    def __init__(self, path: Path | None, layout: Layout) -> None:
        """With no path, it is in memory."""
        self.path = path
        self._layout = layout
        self._db: sqlite3.Connection | None = None
        self._inodes: dict[str, int | None] = {}

    def use(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Runs `work` as one transaction, and again on a new file if this one is damaged."""
        try:
            return self._use(work)
        except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite may quote a garbled schema.
            if not (self.path and is_damage(error)):
                raise
            self._set_aside(error)
        return self._use(work)

    def wipe_log(self) -> None:
        """Empties the write-ahead log, which still holds what has been deleted."""
        if self._db and self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            raise sqlite3.OperationalError("another program is using it")

    def close(self) -> None:
        if self._db and self._has_moved():
            # A log that stayed behind would be applied to the next file of this name.
            for suffix in SIDECARS:
                if self._inode(suffix) == self._inodes.get(suffix):
                    with contextlib.suppress(OSError):
                        self._beside(suffix).unlink()
        if self._db:
            self._db.close()
        self._db = None

    def _use(self, work: Callable[[sqlite3.Connection], T]) -> T:
        if self._db is None or self._has_moved():
            self.close()
            self._db = self._open()
        _format(self._db, self._layout)  # A later release may have taken the file over.
        with self._db:
            return work(self._db)

    def _open(self) -> sqlite3.Connection:
        if self.path:
            self._make_private(self.path)
        db = sqlite3.connect(self.path or ":memory:", timeout=_LOCK_WAIT)
        try:
            _prepare(db, self._layout)
        except BaseException:
            db.close()
            raise
        self._inodes |= {it: self._inode(it) for it in SIDECARS}
        return db

    def _make_private(self, path: Path) -> None:
        make_private_folder(path.parent)
        # Closing a descriptor of an existing file would release this process's locks on it.
        with contextlib.suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
        for file in map(self._beside, ("", *SIDECARS)):  # New sidecars get the file's own mode.
            with contextlib.suppress(FileNotFoundError):
                if file.is_file() and file.stat().st_mode & 0o077:
                    file.chmod(0o600)
        self._inodes = {"": self._inode("")}

    def _set_aside(self, error: Exception) -> None:
        """Keeps only the latest damaged file, so that they cannot fill the disk."""
        if not self._has_moved():  # Another launcher may have been first.
            for suffix in (*SIDECARS, ""):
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
            return self._beside(suffix).stat().st_ino if self.path else None
        except OSError:
            return None

    def _beside(self, suffix: str) -> Path:
        return Path(f"{self.path}{suffix}")


def make_private_folder(folder: Path) -> None:
    """Its parent may be the state folder, which is private too. One that exists keeps its mode."""
    for each in (folder.parent, folder):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)


def size(db: sqlite3.Connection) -> int:
    """Counts the bytes of the pages that are in use."""
    query = (
        "SELECT (page_count - freelist_count) * page_size "
        "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    )
    return int(db.execute(query).fetchone()[0])


def result_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_damage(error: Exception) -> bool:
    """A file that is only locked, full, unreadable or someone else's is not damaged."""
    is_corrupt = result_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    return is_corrupt or isinstance(error, DamagedError | UnicodeDecodeError)


def delete_if_old(folder: Path, pattern: str, age: float) -> None:
    for file in folder.glob(pattern):
        with contextlib.suppress(OSError):
            if time.time() - file.stat().st_mtime > age:
                file.unlink()


def _prepare(db: sqlite3.Connection, layout: Layout) -> None:
    """Makes the tables if there are none. Raises sqlite3.Error if they are not ours to use."""
    db.execute("PRAGMA secure_delete = ON")
    db.execute("PRAGMA temp_store = MEMORY")
    if not _format(db, layout):
        db.execute(f"PRAGMA page_size = {layout.page_size}")
        db.execute("PRAGMA auto_vacuum = FULL")
        with db:
            db.execute("BEGIN IMMEDIATE")
            if not _format(db, layout):  # Another launcher may have been first.
                for statement in (*layout.statements, f"PRAGMA user_version = {layout.format}"):
                    db.execute(statement)
    made = {it for (it,) in db.execute("SELECT sql FROM sqlite_master")}
    if not made.issuperset(it for it in layout.statements if it.startswith("CREATE")):
        raise DamagedError("its tables have changed")
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("PRAGMA synchronous = NORMAL")  # A commit outlives the process with no fsync.
    db.execute(f"PRAGMA wal_autocheckpoint = {_LOG_SIZE // layout.page_size}")
    db.execute(f"PRAGMA journal_size_limit = {_LOG_SIZE}")
    _format(db, layout)  # A read makes the sidecars.


def _format(db: sqlite3.Connection, layout: Layout) -> int:
    query = "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
    version, tables = db.execute(query).fetchone()
    if version > layout.format:
        raise sqlite3.DatabaseError(f"it has format {version}, from a later release")
    if tables and not version:
        raise sqlite3.DatabaseError("it holds another program's tables")
    return int(version)
