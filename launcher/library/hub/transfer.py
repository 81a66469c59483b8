"""Downloads files into Hugging Face's cache.

`hf_hub_download` starts again from nothing after an interruption, and checks no checksum. So the
bytes are written here, under the locks that it takes too.
"""

import contextlib
import errno
import functools
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import filelock

from launcher.errors import ApiError
from launcher.library.hub import cache, records
from launcher.library.hub.choice import RemoteFile
from launcher.library.hub.repository import Repository, UnreachableError
from launcher.quantities import MIB, size_text

TRIES = 4  # A download is given up after this many in a row that bring nothing.
_PAUSE = 0.5
_SPARE_SPACE = 64 * MIB
Progress = Callable[[RemoteFile, int], None]


def download(
    repository: Repository, files: Sequence[RemoteFile], into: Path, report: Progress
) -> Path:
    """Returns the snapshot's folder, which has each file under its own name."""
    folder = cache.repository_folder(into, repository.reference.repository)
    try:
        # An unchanged model keeps its path, and thereby its prompt cache.
        for snapshot in cache.snapshots(folder):
            if all(_is_current(snapshot / it.name, it, snapshot, repository) for it in files):
                return snapshot
        (folder / "blobs").mkdir(parents=True, exist_ok=True)
        _require_space(folder / "blobs", files)
        snapshot = folder / "snapshots" / repository.commit
        for file in files:
            blob = folder / "blobs" / file.checksum
            with _locked(into / ".locks" / folder.name, blob, functools.partial(report, file)):
                if not _is_current(snapshot / file.name, file, snapshot, repository):
                    if not blob.exists():
                        _fetch(repository, file, blob, report)
                    _link(snapshot / file.name, blob)
            report(file, file.size)
        if repository.reference.revision == "main":
            (folder / "refs").mkdir(exist_ok=True)
            (folder / "refs/main").write_text(repository.commit)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            hint = "free some space and pull again, which resumes"
            raise ApiError(507, "disk_full", f"the disk of {into} is full; {hint}") from None
        raise ApiError(500, "internal_error", f"cannot write to {into}: {error.strerror}") from None
    return snapshot


def _is_current(path: Path, file: RemoteFile, snapshot: Path, repository: Repository) -> bool:
    is_same = snapshot.name == repository.commit or path.resolve().name == file.checksum
    return is_same and _size_of(path) == file.size


def _require_space(blobs: Path, files: Sequence[RemoteFile]) -> None:
    lacking = [it for it in files if not (blobs / it.checksum).exists()]
    needed = sum(it.size - _size_of(cache.partial(blobs / it.checksum)) for it in lacking)
    if needed > 0 and (free := shutil.disk_usage(blobs).free) < needed + _SPARE_SPACE:
        sizes = f"{size_text(needed + _SPARE_SPACE)}, and {blobs.parents[1]} has {size_text(free)}"
        hint = "free some space, or start the launcher with HF_HUB_CACHE on another disk"
        raise ApiError(507, "disk_full", f"this needs {sizes} free; {hint}")


@contextlib.contextmanager
def _locked(locks: Path, blob: Path, report: Callable[[int], None]) -> Iterator[None]:
    """While another download of the same file holds the lock, its progress is shown."""
    locks.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(locks / f"{blob.name}.lock")
    while not lock.is_locked:
        try:
            lock.acquire(timeout=_PAUSE)
        except filelock.Timeout:
            report(_size_of(cache.partial(blob)))
    try:
        yield
    finally:
        lock.release()


def _fetch(repository: Repository, file: RemoteFile, blob: Path, report: Progress) -> None:
    partial = cache.partial(blob)
    try:
        with partial.open("a+b") as out:
            _complete(repository, file, out, report)
            out.flush()
            os.fsync(out.fileno())
            is_sound = _checksum(out, file) == file.checksum
    except ApiError:
        if not _size_of(partial):
            partial.unlink()
        raise
    if not is_sound:
        partial.unlink()
        hint = "it was deleted, so pull again"
        raise ApiError(502, "bad_checksum", f"{file.name} arrived with a wrong checksum; {hint}")
    records.note_own(partial, [])
    partial.replace(blob)


def _complete(repository: Repository, file: RemoteFile, out: BinaryIO, report: Progress) -> None:
    failures, furthest = 0, out.tell()
    report(file, furthest)
    while out.tell() < file.size:
        try:
            _append(repository, file, out, report)
        except UnreachableError as error:
            failures = 1 if out.tell() > furthest else failures + 1
            furthest = max(furthest, out.tell())
            if failures == TRIES:
                done = f"{size_text(out.tell())} of {size_text(file.size)}"
                message = f"{error}. {file.name} stopped at {done}; pull again to resume"
                raise ApiError(502, error.code, message) from None
            time.sleep(_PAUSE * failures)


def _append(repository: Repository, file: RemoteFile, out: BinaryIO, report: Progress) -> None:
    with repository.reading(file, out.tell()) as (offset, pieces):
        out.truncate(out.seek(offset))
        for piece in pieces:
            out.write(piece)
            report(file, min(out.tell(), file.size))
            if out.tell() > file.size:  # The checksum will refuse it.
                return
    if out.tell() < file.size:
        raise UnreachableError("the file ended early")


def _checksum(content: BinaryIO, file: RemoteFile) -> str:
    is_in_git = len(file.checksum) == 40
    digest = hashlib.sha1(b"blob %d\0" % file.size) if is_in_git else hashlib.sha256()
    content.seek(0)
    while piece := content.read(MIB):
        digest.update(piece)
    return digest.hexdigest()


def _link(link: Path, blob: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    if (links := records.own_links(blob)) is not None:
        records.note_own(blob, [*links, link])
    try:
        link.symlink_to(os.path.relpath(blob, link.parent))
    except PermissionError:  # exFAT has no links.
        blob.replace(link)


def _size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
