"""Keeps named lists of JSON values in SQLite, with each value stored once. It blocks.

A list is a chain of links, each of which adds one piece to the list before it. Lists that begin
alike share those links, and a link stays for as long as any list runs through it. Dropping one list
thus never leaves a hole in another. The lists that were put together make an entry, which is
dropped as a whole, and is charged to its owner's share.
"""

import contextlib
import hashlib
import itertools
import sqlite3
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from launcher.chat import codec
from launcher.storage import database
from launcher.storage.database import DamagedError, Database, Layout, Limits

Lists = Mapping[str, Sequence[Any]]

PAGE = 1024
MOST_GUEST_SHARES = 16
_SCHEMA = (
    "CREATE TABLE salt (value BLOB)",
    "INSERT INTO salt VALUES (randomblob(16))",
    "CREATE TABLE shares (id INTEGER PRIMARY KEY, owner BLOB UNIQUE, is_guest, size)",
    "CREATE TABLE entries (id INTEGER PRIMARY KEY, share INTEGER, used REAL)",
    "CREATE TABLE names (digest BLOB UNIQUE, entry INTEGER, link INTEGER, checksum)",
    "CREATE TABLE links (id INTEGER PRIMARY KEY, digest BLOB UNIQUE, parent INT, piece INT)",
    # SQLite leaves stray copies of the rows that it moves between pages, even with `secure_delete`.
    # The padding pushes the data onto overflow pages, which are wiped without fail.
    "CREATE TABLE pieces (id INTEGER PRIMARY KEY, digest BLOB UNIQUE, padding BLOB, data BLOB)",
    "CREATE INDEX entries_by_share ON entries (share, used)",
    "CREATE INDEX entries_by_use ON entries (used)",
    "CREATE INDEX names_by_entry ON names (entry)",
    "CREATE INDEX names_by_link ON names (link)",
    "CREATE INDEX links_by_parent ON links (parent)",
    "CREATE INDEX links_by_piece ON links (piece)",
)
LAYOUT = Layout(1, _SCHEMA, PAGE)
_READ = """
WITH RECURSIVE chain (name, used, checksum, link, parent, piece) AS (
    SELECT names.digest, used, checksum, link, parent, piece
    FROM names JOIN entries ON entries.id = entry JOIN links ON links.id = link
    WHERE names.digest IN ({})
    UNION ALL
    SELECT name, used, checksum, id, links.parent, links.piece
    FROM chain JOIN links ON id = chain.parent AND id < link
)
SELECT name, link, used, checksum, data FROM chain JOIN pieces ON pieces.id = piece
"""
_UNUSED_LINK = """
SELECT parent, piece FROM links WHERE id = :id
AND NOT EXISTS (SELECT 1 FROM names WHERE link = :id)
AND NOT EXISTS (SELECT 1 FROM links WHERE parent = :id)
"""
_UNUSED_PIECE = """
SELECT length(data) FROM pieces WHERE id = :id
AND NOT EXISTS (SELECT 1 FROM links WHERE piece = :id)
"""
_ROW = 100  # A link or a name takes about these bytes, with its indexes.
_BATCH = 200
_USE_PRECISION = 60  # A use is noted only after these seconds, which saves most writes.


class Owner(NamedTuple):
    identity: bytes
    is_guest: bool  # Nobody checked its key, so one caller may pose as many.


class NoRoomError(Exception):
    """The lists alone are more than their owner's share can hold."""


class ListTables:
    def __init__(self, db: sqlite3.Connection) -> None:
        """Takes a database that has been prepared with LAYOUT."""
        self.db = db
        self._used: set[bytes] = set()  # These wait for the next write, so a read needs no lock.
        db.isolation_level = None
        self.salt: bytes = self._value("SELECT value FROM salt")
        if type(self.salt) is not bytes:
            raise DamagedError("its salt is gone")

    @classmethod
    def in_memory(cls) -> "ListTables":
        return Database(None, LAYOUT).use(cls)

    def fetch(self, owner: Owner, names: Sequence[str], limits: Limits) -> dict[str, list[Any]]:
        """Returns those of the named lists that are still there."""
        wanted, found, now = {_name(owner, it): it for it in names}, {}, time.time()
        digests = list(wanted)
        for batch in (digests[at : at + _BATCH] for at in range(0, len(digests), _BATCH)):
            rows = self.db.execute(_READ.format(",".join("?" * len(batch))), batch).fetchall()
            for digest, links in itertools.groupby(sorted(rows), lambda row: row[0]):
                chain = list(links)
                used, checksum = chain[0][2:4]
                pieces = [row[-1] for row in chain]
                if not all(type(it) is bytes for it in pieces) or _checksum(pieces) != checksum:
                    raise DamagedError("a list has changed since it was written")
                if now - used < limits.age:
                    found[wanted[digest]] = [codec.loads(it) for it in pieces]
                    if now - used > _USE_PRECISION:
                        self._used.add(digest)
        return found

    def put(self, owner: Owner, lists: Lists, limits: Limits) -> None:
        """Makes one entry of the lists, in place of any with their names. Raises NoRoomError."""
        with self._writing():
            for name in lists:
                if old := self._entry_named(owner, name):
                    self._drop(old)
            share = self._share_of(owner)
            entry = self._insert("entries (share, used) VALUES (?, ?)", share, time.time())
            for name, values in lists.items():
                pieces = [codec.dumps(it) for it in values]
                row = _name(owner, name), entry, self._link(owner, share, pieces, limits)
                self._insert("names VALUES (?, ?, ?, ?)", *row, _checksum(pieces))
            self._charge(share, _ROW * len(lists))
            while crowded := self._crowded_out(limits):
                if crowded == entry:
                    raise NoRoomError
                self._drop(crowded)

    def delete(self, owner: Owner, name: str) -> bool:
        """Drops the entry that holds this list, and tells whether there was one."""
        if not self._entry_named(owner, name):
            return False
        with self._writing():
            if entry := self._entry_named(owner, name):  # Another launcher may have been first.
                self._drop(entry)
        return True

    def prune(self, limits: Limits) -> bool:
        """Drops a batch of what is past the limits, and tells whether more may be left."""

        def next_to_go() -> Any:
            expired = "SELECT id FROM entries WHERE used < ?"
            return self._value(expired, time.time() - limits.age) or self._crowded_out(limits)

        if not (self._used or next_to_go()):
            return False
        with self._writing():
            for entry in itertools.islice(iter(next_to_go, None), _BATCH):
                self._drop(entry)
            return bool(next_to_go())

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with self.db:
            self.db.execute("BEGIN IMMEDIATE")
            now, used, self._used = time.time(), self._used, set()
            note = "UPDATE entries SET used = ? WHERE id = (SELECT entry FROM names WHERE digest=?)"
            for digest in used:
                self.db.execute(note, [now, digest])
            yield

    def _entry_named(self, owner: Owner, name: str) -> Any:
        return self._value("SELECT entry FROM names WHERE digest = ?", _name(owner, name))

    def _share_of(self, owner: Owner) -> int:
        """Late guests get one share between them, so inventing keys cannot shrink the others."""
        find, identity = "SELECT id FROM shares WHERE owner = ?", owner.identity
        share: int | None = self._value(find, identity)
        if not share and owner.is_guest:
            guests = self._value("SELECT count(*) FROM shares WHERE is_guest AND owner != x''")
            if guests >= MOST_GUEST_SHARES:
                share = self._value(find, identity := b"")
        return share or self._insert("shares VALUES (NULL, ?, ?, 0)", identity, owner.is_guest)

    def _link(self, owner: Owner, share: int, pieces: list[bytes], limits: Limits) -> int:
        """Adds the links that the list lacks, and returns its last one."""
        # Nothing is common to two owners or two shares, so each pays for its own.
        seed = _digest(owner.identity, b"%d" % share)
        contents = [_digest(seed, it) for it in pieces]
        prefixes = list(itertools.accumulate(contents, _digest, initial=seed))[1:]
        known, link, added = len(pieces), 0, 0
        find = "SELECT id FROM links WHERE digest = ?"
        while known and not (link := self._value(find, prefixes[known - 1]) or 0):
            known -= 1
        for at in range(known, len(pieces)):
            piece = self._value("SELECT id FROM pieces WHERE digest = ?", contents[at])
            added += _ROW if piece else _ROW + PAGE + len(pieces[at])
            if added > limits.size:
                raise NoRoomError
            row = contents[at], PAGE, pieces[at]
            piece = piece or self._insert("pieces VALUES (NULL, ?, zeroblob(?), ?)", *row)
            link = self._insert("links VALUES (NULL, ?, ?, ?)", prefixes[at], link, piece)
        self._charge(share, added)
        return link

    def _crowded_out(self, limits: Limits) -> Any:
        """Returns the oldest entry of the largest share, if the tables are too large."""
        if database.size(self.db) <= limits.size:
            return None
        largest = self._value("SELECT id FROM shares ORDER BY size DESC")
        return self._value("SELECT id FROM entries WHERE share = ? ORDER BY used, id", largest)

    def _drop(self, entry: int) -> None:
        db, share = self.db, self._value("SELECT share FROM entries WHERE id = ?", entry)
        ends = db.execute("SELECT link FROM names WHERE entry = ?", [entry]).fetchall()
        db.execute("DELETE FROM names WHERE entry = ?", [entry])
        if not db.execute("DELETE FROM entries WHERE id = ?", [entry]).rowcount:
            raise DamagedError("an index lists an entry that is not there")
        freed = _ROW * len(ends)
        for (link,) in ends:
            while unused := db.execute(_UNUSED_LINK, {"id": link}).fetchone():
                db.execute("DELETE FROM links WHERE id = ?", [link])
                link, piece = unused
                freed += _ROW
                if length := db.execute(_UNUSED_PIECE, {"id": piece}).fetchone():
                    db.execute("DELETE FROM pieces WHERE id = ?", [piece])
                    freed += PAGE + length[0]
        self._charge(share, -freed)
        if not self._value("SELECT id FROM entries WHERE share = ?", share):
            db.execute("DELETE FROM shares WHERE id = ?", [share])

    def _charge(self, share: int, size: int) -> None:
        self.db.execute("UPDATE shares SET size = size + ? WHERE id = ?", [size, share])

    def _insert(self, row: str, *values: object) -> int:
        return self.db.execute(f"INSERT INTO {row}", values).lastrowid or 0

    def _value(self, query: str, *values: object) -> Any:
        """Returns the first column of the first row, or None."""
        with contextlib.closing(self.db.execute(query, values)) as rows:
            return (rows.fetchone() or [None])[0]


def _name(owner: Owner, name: str) -> bytes:
    return _digest(owner.identity, name.encode(errors="surrogatepass"))


def _digest(prefix: bytes, data: bytes) -> bytes:
    hashed = hashlib.sha256(prefix)
    hashed.update(data)
    return hashed.digest()[:16]


def _checksum(pieces: list[bytes]) -> int:
    total = 0
    for piece in pieces:
        total = zlib.crc32(piece, total)
    return total
