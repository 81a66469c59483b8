"""Keeps the saved slots on disk. Every function blocks, and may raise OSError.

Format 2 is `v2/MODEL/KEY-NUMBER-CRC.slot`, which holds llama-server's own bytes. MODEL is a hash of
the id. Its time is that of the conversation's last request. The CRC-32 is there because
llama-server checks only a file's shape, and would answer from a damaged cache without complaint.
Format 1, in `v1/`, differs only in how KEY is made. Its files count towards the same size limit.
"""

import contextlib
import hashlib
import math
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

FORMAT = 2
_READABLE = "v[12]"
KEPT_FREE = 1 << 30  # This much of the disk stays free, or a twentieth of a small one.
_NAME = re.compile(r"([0-9a-f]+)-([0-9]+)-([0-9a-f]{8})\.slot")
_ABANDONED_AFTER = 3600
_PIECE = 1 << 20


@dataclass(frozen=True)
class Saved:
    path: Path
    key: str
    number: int
    checksum: int
    size: int
    time: float

    @property
    def is_legacy(self) -> bool:
        return self.path.parent.parent.name == "v1"

    def is_intact(self) -> bool:
        return _checksum(self.path) == self.checksum

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)


def exchange_in(root: Path) -> Path:
    """Returns the one folder that servers see. Clients can name files in it, so none stays."""
    return root / "exchange"


@dataclass(frozen=True)
class Files:
    root: Path
    max_size: int

    def prepare(self) -> None:
        """Makes the folders, and clears away what a killed launcher left half written."""
        for folder in (self.root, exchange_in(self.root), self._store):
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        for path in (*exchange_in(self.root).iterdir(), *self.root.glob(f"{_READABLE}/*/*.part")):
            with contextlib.suppress(OSError):
                if path.lstat().st_mtime < time.time() - _ABANDONED_AFTER:
                    path.unlink()

    def of(self, model: str) -> list[Saved]:
        """Returns the model's files, newest first."""
        return _described(self.root.glob(f"{_READABLE}/{self._folder(model).name}/*.slot"))

    def room(self) -> int:
        """Returns the bytes that all files may take, including those that are already there."""
        return self._spare() + sum(it.size for it in self._all())

    def make_room(self, wanted: int, older_than: float = math.inf) -> bool:
        """Removes the oldest files until `wanted` bytes are free, or none if that would not do."""
        saved, missing = [it for it in self._all() if it.time < older_than], wanted - self._spare()
        if missing > sum(it.size for it in saved):
            return False
        while missing > 0:
            saved[-1].remove()
            missing -= saved.pop().size
        return True

    def keep(self, model: str, key: str, number: int, written: Path, used_at: float) -> None:
        """Takes a file in. It replaces that number's, and any that were saved under another key."""
        folder = self._folder(model)
        part = folder / f"{written.name}.part"
        try:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            shutil.move(written, part)
            part.chmod(0o600)
            name = f"{key}-{number}-{_checksum(part):08x}.slot"
            replaced = [it for it in self.of(model) if it.key != key or it.number == number]
            part.replace(folder / name)
            # Set any earlier, the time would make the file look abandoned.
            os.utime(folder / name, (used_at, used_at))
        finally:
            part.unlink(missing_ok=True)
            written.unlink(missing_ok=True)
        for saved in replaced:
            if saved.path.name != name:
                saved.remove()
        self.trim()

    def upgrade(self, model: str, saved: Saved, key: str) -> Saved:
        """Moves a file of format 1 to the current format, under the key that it has there."""
        path = self._folder(model) / f"{key}-{saved.number}-{saved.checksum:08x}.slot"
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        return replace(saved, path=saved.path.replace(path), key=key)

    def forget(self, model: str) -> None:
        for saved in self.of(model):
            saved.remove()

    def trim(self) -> None:
        saved = self._all()
        excess = max(sum(it.size for it in saved) - self.max_size, -self._spare())
        while saved and excess > 0:
            saved[-1].remove()
            excess -= saved.pop().size

    @property
    def _store(self) -> Path:
        return self.root / f"v{FORMAT}"

    def _folder(self, model: str) -> Path:
        return self._store / hashlib.sha256(model.encode(errors="replace")).hexdigest()[:16]

    def _all(self) -> list[Saved]:
        return _described(self.root.glob(f"{_READABLE}/*/*.slot"))

    def _spare(self) -> int:
        disk = shutil.disk_usage(next(it for it in (self.root, *self.root.parents) if it.exists()))
        return disk.free - min(KEPT_FREE, disk.total // 20)


@contextlib.contextmanager
def lent(saved: Saved, exchange: Path) -> Iterator[str]:
    """Links a saved file into the exchange folder, and gives the name that a server can read."""
    link = fresh_name(exchange)
    link.symlink_to(saved.path)
    try:
        yield link.name
    finally:
        link.unlink(missing_ok=True)


def fresh_name(exchange: Path) -> Path:
    return exchange / f"launcher-{os.urandom(12).hex()}"


def _described(paths: Iterable[Path]) -> list[Saved]:
    found = []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            if name := _NAME.fullmatch(path.name):
                stat = path.stat()
                key, number, checksum = name[1], int(name[2]), int(name[3], 16)
                found.append(Saved(path, key, number, checksum, stat.st_size, stat.st_mtime))
    return sorted(found, key=lambda it: it.time, reverse=True)


def _checksum(path: Path) -> int:
    checksum, piece = 0, memoryview(bytearray(_PIECE))
    with path.open("rb", buffering=0) as file:
        while size := file.readinto(piece):
            checksum = zlib.crc32(piece[:size], checksum)
    return checksum
