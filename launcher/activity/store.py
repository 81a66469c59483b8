"""The activity table in SQLite. It blocks, so it lives on a thread of its own.

Format 1 is llama-swap's own, so a file can go back and forth between the two programs. Whatever
else is worth keeping goes into `metadata_json`. The format's number is SQLite's `user_version`,
which is 0 in a file that only llama-swap has written.
"""

import contextlib
import os
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from launcher.activity import usage
from launcher.activity.records import Record
from launcher.chat import codec
from launcher.chat.types import Json
from launcher.errors import LauncherError
from launcher.quantities import timestamp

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
_INSERT = f"INSERT INTO activity ({', '.join(_COLUMNS)}) VALUES "
_ONE_ROW = f"({', '.join('?' * len(_COLUMNS))})"
_ROWS_AT_ONCE = 64  # each statement takes the GIL from the event loop once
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
_DETAILS = "launcher"  # a key in metadata_json, where llama-swap allows only strings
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

    def where(self) -> tuple[str, list[object]]:
        bounds = {
            "ts_created >= ?": self.start,
            "ts_created <= ?": self.end,
            "id >= ?": self.min_id,
            "id <= ?": self.max_id,
            "resp_status_code >= ?": self.min_status,
        }
        terms = [term for term, value in bounds.items() if value is not None]
        values: list[object] = [bounds[term] for term in terms]
        if self.models:
            terms.append(f"model_id IN ({', '.join('?' * len(self.models))})")
            values += map(_storable, self.models)
        return " AND ".join(terms) or "1", values


def as_row(record: Record) -> Row:
    metadata = record.metadata() | {_DETAILS: record.details()}
    return (
        int(record.arrived + record.elapsed_ms / 1000),
        _storable(record.model),
        _storable(record.path),
        _storable(record.reply_headers.get("Content-Type", "")),
        record.status,
        record.elapsed_ms,
        _storable(record.error[:2000]),
        codec.dumps_text(metadata),
        *record.tally.figures(),
    )


class Store:
    def __init__(self, path: Path | None) -> None:
        """None is in memory. Raises LauncherError."""
        self.path = path
        try:
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
                os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
            with contextlib.ExitStack() as unless_it_opens:
                self._db = sqlite3.connect(path or ":memory:", timeout=2)
                unless_it_opens.callback(self._db.close)
                self._prepare()
                unless_it_opens.pop_all()
        except (OSError, sqlite3.Error) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise LauncherError(f"store.path: cannot use {path}: {cause}") from None

    def close(self) -> None:
        self._db.close()

    def insert(self, rows: Sequence[Row], kept_in_memory: int) -> list[int]:
        """Returns their ids. A file is never pruned."""
        with self._db:
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                some = rows[start : start + _ROWS_AT_ONCE]
                values = [value for row in some for value in row]
                self._db.execute(_INSERT + ", ".join([_ONE_ROW] * len(some)), values)
            (last,) = self._db.execute("SELECT last_insert_rowid()").fetchone()
            if self.path is None:
                self._db.execute("DELETE FROM activity WHERE id <= ?", [last - kept_in_memory])
        return list(range(last - len(rows) + 1, last + 1))

    def page(self, query: Query) -> tuple[list[Json], int]:
        """The rows asked for, and how many there are on all pages."""
        where, values = query.where()
        (total,) = self._db.execute(
            f"SELECT count(*) FROM activity WHERE {where}", values
        ).fetchone()
        way = "DESC" if query.descending else "ASC"
        rows = self._db.execute(
            f"SELECT id, {', '.join(_COLUMNS)} FROM activity WHERE {where} "
            f"ORDER BY {SORT_COLUMNS[query.sort]} {way}, id {way} LIMIT ? OFFSET ?",
            [*values, query.limit, (query.page - 1) * query.limit],
        )
        return [_described(*row) for row in rows], total

    def totals(self, query: Query) -> dict[str, int]:
        where, values = query.where()
        kinds = ("input_tokens", "output_tokens", "cache_tokens")
        sums = ", ".join(f"total(max({kind}, 0))" for kind in kinds)
        row = self._db.execute(f"SELECT count(*), {sums} FROM activity WHERE {where}", values)
        names = (f"total_{kind}" for kind in ("requests", *kinds))
        return dict(zip(names, map(int, row.fetchone()), strict=True))

    def speeds(self, query: Query, sort: str) -> list[float]:
        """Those that are known, from the lowest."""
        (where, values), column = query.where(), SORT_COLUMNS[sort]
        rows = self._db.execute(
            f"SELECT {column} FROM activity WHERE {where} AND {column} BETWEEN 1e-9 AND 1e15",
            values,
        )
        return sorted(speed for (speed,) in rows)

    def _prepare(self) -> None:
        self._db.text_factory = lambda data: data.decode(errors="replace")
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise sqlite3.DatabaseError(f"it has format {version}, from a later release")
        present = {row[1] for row in self._db.execute("PRAGMA table_info(activity)")}
        if present and (missing := [name for name in ("id", *_COLUMNS) if name not in present]):
            raise sqlite3.DatabaseError(f"its activity table has no {', '.join(missing)}")
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = NORMAL")
        if not present:
            self._db.executescript(_CREATE)
        if version < FORMAT:
            self._db.execute(f"PRAGMA user_version = {FORMAT}")


def _described(row_id: int, *values: Any) -> Json:
    row = dict(zip(_COLUMNS, values, strict=True))
    metadata = codec.loads_object(row["metadata_json"] or "{}") or {}
    dialect, *times = str(metadata.pop(_DETAILS, "")).split(" ")
    optional = {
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
    """SQLite refuses a lone surrogate."""
    return text if text.isascii() else text.encode(errors="replace").decode()
