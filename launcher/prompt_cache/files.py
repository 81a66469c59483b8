"""Keeps the saved prompts on disk. Every function blocks, and may raise OSError.

In format 2, `v2/MODEL/KEY-ID.slot` holds llama-server's own bytes, and the `.label` beside it says
what they are. MODEL is a hash of the model's id. A file's time is that of its last use. Both have a
CRC-32, because llama-server checks only a file's shape, and would answer from a damaged one.

Format 1 is `v1/MODEL/KEY-NUMBER-CRC.slot`, with no label. It counts towards the same size limit.
"""

import contextlib
import hashlib
import math
import os
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from launcher.prompt_cache.prompts import Outline, Tokens
from launcher.system import paths

FORMAT = 2
_READABLE = "v[12]"
KEPT_FREE = 1 << 30  # This much of the disk stays free, or a twentieth of a small one.
_ABANDONED_AFTER = 3600
_LONGEST_HEADER = 256
_PIECE = 1 << 20


@dataclass(frozen=True)
class Label:
    model: str
    owner: bytes | None  # Format 1 did not say whose a prompt was.
    tokens: bytes
    cells: int  # The file has this many tokens, counting media and a reply.
    is_exact: bool  # No reply follows `tokens`.
    is_opening: bool = False
    outline: Outline = field(default_factory=Outline)
    checksum: int = 0


@dataclass(frozen=True)
class SlotFile:
    path: Path
    size: int
    time: float

    @property
    def key(self) -> str:
        return self.path.name.partition("-")[0]

    @property
    def is_legacy(self) -> bool:
        return self.path.parent.parent.name == "v1"

    def label(self) -> Label | None:
        """Returns None if the label is missing or damaged."""
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
            data = self.path.with_suffix(".label").read_bytes()
            if data[:4] == zlib.crc32(data[4:]).to_bytes(4):
                return msgspec.msgpack.decode(data[4:], type=Label)
        return None

    def is_intact(self) -> bool:
        label = self.label()
        return label is not None and checksum(self.path) == label.checksum

    def remove(self) -> None:
        self.path.with_suffix(".label").unlink(missing_ok=True)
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
        labels = (
            it for it in self._store.glob("*/*.label") if not it.with_suffix(".slot").exists()
        )
        parts = self.root.glob(f"{_READABLE}/*/*.part")
        for path in (*exchange_in(self.root).iterdir(), *parts, *labels):
            with contextlib.suppress(OSError):
                if path.lstat().st_mtime < time.time() - _ABANDONED_AFTER:
                    path.unlink()

    def of(self, model: str) -> list[SlotFile]:
        """Returns the model's files, newest first."""
        return _described(self.root.glob(f"{_READABLE}/{self._folder(model).name}/*.slot"))

    def all(self) -> list[SlotFile]:
        return _described(self.root.glob(f"{_READABLE}/*/*.slot"))

    def clear(self, models: set[str]) -> list[SlotFile]:
        """Removes the files of these models, or with none of all models, and returns them."""
        files = [it for model in models for it in self.of(model)] if models else self.all()
        for file in files:
            file.remove()
        return files

    def room(self) -> int:
        """Returns the bytes that all files may take, including those that are already there."""
        return self._spare() + sum(it.size for it in self.all())

    def make_room(self, wanted: int, older_than: float = math.inf) -> bool:
        """Removes the oldest files until `wanted` more bytes fit, or none if that would not do."""
        saved = self.all()
        missing = wanted - min(self._spare(), self.max_size - sum(it.size for it in saved))
        saved = [it for it in saved if it.time < older_than]
        if missing > sum(it.size for it in saved):
            return False
        while missing > 0:
            saved[-1].remove()
            missing -= saved.pop().size
        return True

    def new_path(self, model: str, key: str) -> Path:
        return self._folder(model) / f"{key}-{os.urandom(8).hex()}.slot"

    def keep(self, written: Path, file: SlotFile, label: Label) -> None:
        """Moves a file into the store. The label goes first, so that no file is without one."""
        part = file.path.with_suffix(".part")
        try:
            data = msgspec.msgpack.encode(replace(label, checksum=checksum(written)))
            paths.write_private(
                file.path.with_suffix(".label"), zlib.crc32(data).to_bytes(4) + data
            )
            shutil.move(written, part)
            part.chmod(0o600)
            part.replace(file.path)
            os.utime(file.path, (file.time, file.time))
        finally:
            part.unlink(missing_ok=True)
            written.unlink(missing_ok=True)
        self.make_room(0)

    @property
    def _store(self) -> Path:
        return self.root / f"v{FORMAT}"

    def _folder(self, model: str) -> Path:
        return self._store / hashlib.sha256(model.encode(errors="replace")).hexdigest()[:16]

    def _spare(self) -> int:
        disk = shutil.disk_usage(next(it for it in (self.root, *self.root.parents) if it.exists()))
        return disk.free - min(KEPT_FREE, disk.total // 20)


@contextlib.contextmanager
def lent(file: SlotFile, exchange: Path) -> Iterator[str]:
    """Links a saved file into the exchange folder, and gives the name that a server can read."""
    link = fresh_name(exchange)
    link.symlink_to(file.path)
    try:
        yield link.name
    finally:
        link.unlink(missing_ok=True)


def fresh_name(exchange: Path) -> Path:
    return exchange / f"launcher-{os.urandom(12).hex()}"


def begins_with(path: Path, tokens: Tokens) -> bool:
    """Tells whether these tokens follow a saved slot's header, whose length varies by build."""
    wanted = tokens.tobytes()
    with path.open("rb") as file:
        return wanted in file.read(_LONGEST_HEADER + len(wanted))


def checksum(path: Path) -> int:
    value, piece = 0, memoryview(bytearray(_PIECE))
    with path.open("rb", buffering=0) as file:
        while size := file.readinto(piece):
            value = zlib.crc32(piece[:size], value)
    return value


def _described(found: Iterable[Path]) -> list[SlotFile]:
    files = []
    for path in found:
        with contextlib.suppress(FileNotFoundError):
            stat = path.stat()
            files.append(SlotFile(path, stat.st_size, stat.st_mtime))
    return sorted(files, key=lambda it: it.time, reverse=True)
