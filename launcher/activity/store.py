"""Reads and writes the activity table in SQLite. It blocks, so it has a thread of its own.

Format 1 is llama-swap's own, so a file can go back and forth between the two programs. Whatever
else is worth keeping goes into `metadata_json`. The format's number is SQLite's `user_version`,
which is 0 in a file that only llama-swap has written.
"""

import contextlib
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from launcher.activity import usage
from launcher.activity.records import Record
from launcher.chat import codec
from launcher.chat.types import Json
from launcher.quantities import timestamp
from launcher.storage import database

FORMAT = 1
SORT_COLUMNS = {
    "id": "id",
    "time": "ts_created",
    "model": "model_id",
    "req_path": "req_path",
    "resp_status_code": "resp_status_code",
    "resp_content_type": "resp_content_type",
    "cached": "cache_tokens",
    "prompt": "input_tokens",
    "generated": "output_tokens",
    "drafted": "draft_tokens",
    "prompt_speed": "prompt_per_second",
    "gen_speed": "tokens_per_second",
    "duration": "duration_ms",
}
_COLUMNS = (
    *("ts_created", "model_id", "req_path", "resp_content_type", "resp_status_code"),
    *("duration_ms", "error_msg", "metadata_json", *usage.COLUMNS),
)
_NAMES = ", ".join(("id", *_COLUMNS))
_PLACEHOLDERS = ", ".join("?" * (1 + len(_COLUMNS)))
_CREATE = """
BEGIN IMMEDIATE;
CREATE TABLE activity (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    ts_created INTEGER NOT NULL,
    model_id TEXT NOT NULL,
    req_path TEXT NOT NULL DEFAULT '',
    resp_content_type TEXT NOT NULL DEFAULT '',
    resp_status_code INTEGER NOT NULL DEFAULT 0,
    cache_tokens INTEGER NOT NULL DEFAULT 0,
    draft_tokens INTEGER NOT NULL DEFAULT 0,
    draft_acc_tokens INTEGER NOT NULL DEFAULT 0,
    input_tokens INTEGER NOT NULL DEFAULT 0,
    output_tokens INTEGER NOT NULL DEFAULT 0,
    prompt_per_second REAL NOT NULL DEFAULT 0,
    tokens_per_second REAL NOT NULL DEFAULT 0,
    duration_ms INTEGER NOT NULL DEFAULT 0,
    error_msg TEXT NOT NULL DEFAULT '',
    metadata_json TEXT NOT NULL DEFAULT ''
);
CREATE INDEX idx_activity_created_id ON activity (ts_created DESC, id DESC);
CREATE INDEX idx_activity_model_created_id ON activity (model_id, ts_created DESC, id DESC);
-- llama-swap reads here that the table is already made.
CREATE TABLE IF NOT EXISTS goose_db_version (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    version_id INTEGER NOT NULL,
    is_applied INTEGER NOT NULL,
    tstamp TIMESTAMP DEFAULT (datetime('now'))
);
INSERT INTO goose_db_version (version_id, is_applied) VALUES (0, 1), (1, 1);
COMMIT;
"""
_DETAILS = "launcher"  # This key holds a string, as llama-swap allows nothing else in metadata.
_OWN_KEYS = ("client", "remote_ip", "session", "arrived_us", "prompt_tokens", "waited_ms")
_PHASES = ("queue_ms", "load_ms", "prefill_ms", "generation_ms")
Row = tuple[Any, ...]


@dataclass(frozen=True)
class Query:
    models: Sequence[str] = ()
    start: float | None = None
    end: float | None = None
    min_id: int | None = None
    max_id: int | None = None
    min_status: int | None = None
    sort: str = "id"
    descending: bool = True
    page: int = 1
    limit: int = 25
    session: str | None = None
    min_wait: int | None = None  # This is in milliseconds.

    def where(self) -> tuple[str, list[object]]:
        bounds = {
            "ts_created >= ?": self.start,
            "ts_created <= ?": self.end,
            "id >= ?": self.min_id,
            "id <= ?": self.max_id,
            "resp_status_code >= ?": self.min_status,
            f"{own('session')} = ?": self.session and _storable(self.session),
            f"CAST({own('waited_ms')} AS INTEGER) >= ?": self.min_wait,
        }
        terms = [term for term, value in bounds.items() if value is not None]
        values: list[object] = [bounds[term] for term in terms]
        if self.models:
            terms.append(f"model_id IN ({', '.join('?' * len(self.models))})")
            values += map(_storable, self.models)
        return " AND ".join(terms) or "1", values


def noted(key: str) -> str:
    """Returns the SQL for a value in a row's metadata, which another program may have written."""
    return f"iif(json_valid(metadata_json), json_extract(metadata_json, '$.\"{key}\"'), NULL)"


def own(key: str) -> str:
    return noted(f"{_DETAILS}.{key}")


def as_row(record: Record, edit_error: Callable[[str], str] = str) -> Row:
    waited = round(1000 * (record.queued + record.loading))
    facts = record.client, record.remote, record.session, record.stamp, record.usage.prompt, waited
    metadata = record.metadata() | {_DETAILS: record.details()}
    for key, fact in zip(_OWN_KEYS, facts, strict=True):
        if fact:
            metadata[f"{_DETAILS}.{key}"] = str(fact)
    return (
        int(record.arrived + record.elapsed_ms / 1000),
        _storable(record.model),
        _storable(record.path[:500]),
        _storable(record.reply_headers.get("Content-Type", "")),
        record.status,
        record.elapsed_ms,
        _storable(edit_error(record.error_without_quote)),
        codec.dumps_text({key: _storable(text) for key, text in metadata.items()}),
        *record.usage.figures(),
    )


class Store:
    def __init__(self, path: Path | None, lock_wait: float = 0, only_reads: bool = False) -> None:
        """With no path, the table is in memory. Raises sqlite3.Error."""
        self._source = "activity"
        address = f"{path.as_uri()}?mode={'ro' if only_reads else 'rwc'}" if path else ":memory:"
        self._db = sqlite3.connect(address, timeout=lock_wait, uri=True)
        try:
            version = check_format(self._db)
            self._db.execute("PRAGMA temp_store = MEMORY")
            if not only_reads:
                self._prepare(version)
        except BaseException:
            self._db.close()
            raise

    def close(self) -> None:
        self._db.close()

    def insert(self, rows: Sequence[Row], lowest_id: int, lock_wait: float) -> int:
        """Numbers the rows from `lowest_id`, or higher if that is taken. Returns the first id."""
        self._db.execute(f"PRAGMA busy_timeout = {int(lock_wait * 1000)}")
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            first_id = max(lowest_id, self.next_id())
            self._insert("activity", rows, first_id)
        return first_id

    def checkpoint(self) -> None:
        """Empties the write-ahead log, which would be replayed onto a file that replaced ours."""
        self._db.execute("PRAGMA busy_timeout = 0")
        # The rows are committed, so a failure here must not have them written again.
        with contextlib.suppress(sqlite3.OperationalError):
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def keep_latest(self, count: int) -> None:
        with self._db:
            self._db.execute("DELETE FROM activity WHERE id < ?", [self.next_id() - count])

    def latest(self, count: int) -> list[Row]:
        query = f"SELECT {', '.join(_COLUMNS)} FROM activity ORDER BY id DESC LIMIT ?"
        return self._db.execute(query, [count]).fetchall()[::-1]

    @property
    def size(self) -> int:
        return database.size(self._db)

    def prune(self, limits: database.Limits) -> None:
        oldest = (
            "SELECT id FROM activity ORDER BY id LIMIT (SELECT count(*) / 10 + 1 FROM activity)"
        )
        with self._db:
            self.execute("DELETE FROM activity WHERE ts_created < ?", time.time() - limits.age)
            while self.size > limits.size:
                if not self.execute(f"DELETE FROM activity WHERE id IN ({oldest})").rowcount:
                    break

    def next_id(self) -> int:
        used = [self._db.execute("SELECT max(id) FROM activity").fetchone()]
        if "sqlite_sequence" in _tables(self._db):  # It remembers the ids of deleted rows.
            used += self._db.execute("SELECT seq FROM sqlite_sequence WHERE name = 'activity'")
        return max((it for (it,) in used if isinstance(it, int)), default=0) + 1

    def row_before(self, row_id: int) -> Row | None:
        """Returns the latest row below that id, with its own id first."""
        query = f"SELECT {_NAMES} FROM activity WHERE id < ? ORDER BY id DESC LIMIT 1"
        row: Row | None = self._db.execute(query, [row_id]).fetchone()
        return row

    @contextlib.contextmanager
    def including(self, rows: Sequence[Row], first_id: int) -> Iterator[None]:
        """Lets queries see rows that could not be written, through a table in memory."""
        try:
            if rows:
                saved = f"SELECT {_NAMES} FROM activity"
                self._db.execute("BEGIN")
                self._db.execute(f"CREATE TEMP TABLE waiting AS {saved} LIMIT 0")
                self._insert("waiting", rows, first_id)
                self._source = f"({saved} WHERE id < {first_id} UNION ALL SELECT * FROM waiting)"
            yield
        finally:
            self._source = "activity"
            self._db.rollback()

    def execute(self, statement: str, *values: object) -> sqlite3.Cursor:
        return self._db.execute(statement, values)

    def select(self, statement: str, query: Query, *more: object) -> sqlite3.Cursor:
        """In the statement, `{rows}` stands for the rows that the query asks for."""
        where, values = query.where()
        rows = f"(SELECT {_NAMES} FROM {self._source} WHERE {where})"
        return self.execute(statement.replace("{rows}", rows), *values, *more)

    def page(self, query: Query) -> tuple[list[Json], int]:
        """Returns the rows asked for, and how many there are on all pages."""
        (total,) = self.select("SELECT count(*) FROM {rows}", query).fetchone()
        direction = "DESC" if query.descending else "ASC"
        order = f"ORDER BY {SORT_COLUMNS[query.sort]} {direction}, id {direction}"
        paging = query.limit, (query.page - 1) * query.limit
        rows = self.select(f"SELECT * FROM {{rows}} {order} LIMIT ? OFFSET ?", query, *paging)
        return [_described(*row) for row in rows], total

    def _insert(self, table: str, rows: Sequence[Row], first_id: int) -> None:
        numbered = ((row_id, *row) for row_id, row in enumerate(rows, first_id))
        self._db.executemany(f"INSERT INTO {table} ({_NAMES}) VALUES ({_PLACEHOLDERS})", numbered)

    def _prepare(self, version: int) -> None:
        if not _tables(self._db):
            self._db.execute("PRAGMA auto_vacuum = FULL")  # Pruning then shrinks the file.
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = NORMAL")
        if "activity" not in _tables(self._db):
            self._db.executescript(_CREATE)
        if version < FORMAT:
            self._db.execute(f"PRAGMA user_version = {FORMAT}")


def check_format(db: sqlite3.Connection) -> int:
    """Returns the format's number, or raises sqlite3.Error if the file is not ours to write."""
    db.text_factory = lambda data: data.decode(errors="replace")
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT:
        raise sqlite3.DatabaseError(f"it has format {version}, from a later release")
    present = {row[1] for row in db.execute("PRAGMA table_info(activity)")}
    if present and (missing := [name for name in ("id", *_COLUMNS) if name not in present]):
        raise sqlite3.DatabaseError(f"its activity table has no {', '.join(missing)}")
    if not present and _tables(db) - {"goose_db_version", "sqlite_sequence"}:
        raise sqlite3.DatabaseError("it holds another program's tables")
    return version


def _tables(db: sqlite3.Connection) -> set[str]:
    return {name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}


def _described(row_id: int, *values: Any) -> Json:
    row = dict(zip(_COLUMNS, values, strict=True))
    metadata = codec.loads_object(row["metadata_json"] or "{}") or {}
    dialect, *times = str(metadata.pop(_DETAILS, "")).split(" ")
    facts = {key: str(metadata.pop(f"{_DETAILS}.{key}", "")) for key in _OWN_KEYS}
    optional = {
        **{key: facts[key] for key in _OWN_KEYS[:3]},
        **{key: int(facts[key]) for key in _OWN_KEYS[3:] if facts[key].isdecimal()},
        "error_msg": row["error_msg"],
        "metadata": metadata,
        "dialect": dialect,
        "times": {
            name: int(it) for name, it in zip(_PHASES, times, strict=False) if it.isdecimal()
        },
    }
    return {
        "id": row_id,
        "timestamp": timestamp(row["ts_created"]),
        "model": row["model_id"],
        **{key: row[key] for key in ("req_path", "resp_content_type", "resp_status_code")},
        "tokens": {key: row[key] for key in usage.COLUMNS},
        "duration_ms": row["duration_ms"],
        **{key: value for key, value in optional.items() if value},
    }


def _storable(text: str) -> str:
    """Replaces any lone surrogate, which SQLite would refuse."""
    return text.encode(errors="replace").decode()
