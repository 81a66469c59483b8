"""Holds a list store's tables in a file, which is made at the first write. It blocks."""

import contextlib
import os
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from launcher.storage import database
from launcher.storage.database import Database, Limits
from launcher.storage.list_tables import LAYOUT, ListTables

T = TypeVar("T")


class ListFile:
    """Only one thread may use it. Its methods raise OSError or sqlite3.Error."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._database = Database(path, LAYOUT)
        self._tables: ListTables | None = None

    def use(self, work: Callable[[ListTables], T], creates: bool = False) -> T | None:
        """Returns None if there is no file, unless it `creates` one."""

        def run(db: sqlite3.Connection) -> T:
            if self._tables is None or self._tables.db is not db:
                self._tables = ListTables(db)
            return work(self._tables)

        if creates or os.path.exists(self.path):  # noqa: PTH110
            return self._database.use(run)
        self.close()
        return None

    def wipe_log(self) -> None:
        self._database.wipe_log()

    def tidy(self, limits: Limits) -> bool:
        """Applies the limits, also to a file that was set aside. Tells whether to call it again."""
        database.delete_if_old(self.path.parent, f"{self.path.name}.damaged*", limits.age)
        if self.use(lambda tables: tables.prune(limits)):
            return True
        with contextlib.suppress(sqlite3.OperationalError):  # The next time will do.
            self.wipe_log()
        return False

    def close(self) -> None:
        self._database.close()
