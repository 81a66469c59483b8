"""Keeps captured requests in SQLite, compressed, with each part of a conversation stored once.

An agent sends its whole conversation again with every request. A body is therefore cut where its
turns begin, and a capture refers to the pieces that are already there. Everything here blocks.
"""

import hashlib
import itertools
import re
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator

import msgspec

from launcher.storage import database
from launcher.storage.database import DamagedError, Layout, Limits

LAYOUT = Layout(
    1,
    (
        "CREATE TABLE captures (arrived INTEGER PRIMARY KEY, share INTEGER, data BLOB)",
        "CREATE TABLE pieces (id INTEGER PRIMARY KEY, data BLOB)",
        # This is apart from the pieces, since an update writes the whole row again.
        "CREATE TABLE uses (id INTEGER PRIMARY KEY, digest BLOB UNIQUE, share INT, arrived INT)",
    ),
    page_size=1024,
)
_SMALLEST_PIECE = 2048
_TURN = re.compile(rb'"(?:role|call_id)"\s*:')
_SECTION = re.compile(rb'"(?:tools|system|messages|instructions)"\s*:|"input"\s*:\s*\[')
_SHARES = """
SELECT share FROM (
    SELECT share, length(data) AS size FROM captures
    UNION ALL SELECT share, length(data) FROM uses JOIN pieces USING (id)
) GROUP BY share ORDER BY total(size) DESC
"""
_OLDEST_TENTH = """
SELECT arrived FROM captures WHERE share = :share ORDER BY arrived
LIMIT 1 OFFSET (SELECT count(*) / 10 FROM captures WHERE share = :share)
"""


class Capture(msgspec.Struct):
    path: str
    query: str
    request_headers: dict[str, str]
    reply_headers: dict[str, str]
    first_difference: dict[str, str]
    fixups: list[str]
    error: str  # Unlike the row's, this may quote the prompt.
    request_body: bytes
    sent_body: bytes
    reply_body: bytes
    reply_repair: bytes


_BODIES = ("request_body", "sent_body", "reply_body", "reply_repair")
_Piece = int | bytes  # A short piece is kept in the capture itself.


class _Stored(msgspec.Struct, array_like=True):
    capture: Capture  # Its bodies are empty.
    bodies: list[list[_Piece]]


def put(
    db: sqlite3.Connection,
    arrived: int,
    share: int,
    capture: Capture,
    mask: Callable[[bytes], bytes],
) -> None:
    def stored(piece: bytes) -> _Piece:
        if len(piece) < _SMALLEST_PIECE:
            return mask(piece)
        digest = hashlib.sha256(piece).digest()[:16] + b"%d" % share
        if known := db.execute("SELECT id FROM uses WHERE digest = ?", [digest]).fetchone():
            db.execute("UPDATE uses SET arrived = max(arrived, ?) WHERE id = ?", [arrived, *known])
            return int(known[0])
        added = db.execute("INSERT INTO pieces VALUES (NULL, ?)", [zlib.compress(mask(piece), 3)])
        db.execute(
            "INSERT INTO uses VALUES (?, ?, ?, ?)", [added.lastrowid, digest, share, arrived]
        )
        return added.lastrowid or 0

    bodies = [[*map(stored, _pieces(getattr(capture, name)))] for name in _BODIES]
    rest = msgspec.structs.replace(capture, **dict.fromkeys(_BODIES, b""))
    data = zlib.compress(msgspec.msgpack.encode(_Stored(rest, bodies)), 1)
    db.execute("INSERT OR REPLACE INTO captures VALUES (?, ?, ?)", [arrived, share, data])


def get(db: sqlite3.Connection, arrived: int) -> Capture | None:
    def whole(piece: _Piece) -> bytes:
        if isinstance(piece, bytes):
            return piece
        (data,) = db.execute("SELECT data FROM pieces WHERE id = ?", [piece]).fetchone()
        return zlib.decompress(data)

    if not (row := db.execute("SELECT data FROM captures WHERE arrived = ?", [arrived]).fetchone()):
        return None
    try:
        stored = msgspec.msgpack.decode(zlib.decompress(row[0]), type=_Stored)
        bodies = (b"".join(map(whole, pieces)) for pieces in stored.bodies)
        return msgspec.structs.replace(stored.capture, **dict(zip(_BODIES, bodies, strict=True)))
    except (zlib.error, msgspec.DecodeError, TypeError) as error:
        raise DamagedError(f"a capture cannot be read ({error})") from None


def present(db: sqlite3.Connection, arrivals: list[int]) -> set[int]:
    query = f"SELECT arrived FROM captures WHERE arrived IN ({','.join('?' * len(arrivals))})"
    return {arrived for (arrived,) in db.execute(query, arrivals)}


def expire(db: sqlite3.Connection, limits: Limits) -> None:
    _drop(db, "arrived < ?", (time.time() - limits.age) * 1e6)
    shrink(db, limits)


def shrink(db: sqlite3.Connection, limits: Limits) -> None:
    """Takes from the largest share, so that one key cannot push out the others' captures."""
    while database.size(db) > limits.size and (largest := db.execute(_SHARES).fetchone()):
        last = db.execute(_OLDEST_TENTH, {"share": largest[0]}).fetchone() or [float("inf")]
        _drop(db, "share = ? AND arrived <= ?", *largest, *last)


def _drop(db: sqlite3.Connection, where: str, *values: float) -> None:
    """A piece has the time of the latest capture that uses it, so none that stays can miss it."""
    db.execute(f"DELETE FROM pieces WHERE id IN (SELECT id FROM uses WHERE {where})", values)
    for table in ("uses", "captures"):
        db.execute(f"DELETE FROM {table} WHERE {where}", values)


def _pieces(body: bytes) -> Iterator[bytes]:
    """Each section is cut from its own start, so that a longer one does not shift the others."""
    sections = _SECTION.finditer(body) if len(body) > _SMALLEST_PIECE else ()
    for start, end in itertools.pairwise([0, *(it.start() for it in sections), len(body)]):
        while turn := _TURN.search(body, start + _SMALLEST_PIECE, end):
            yield body[start : turn.start()]
            start = turn.start()
        yield body[start:end]
