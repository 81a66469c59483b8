"""Records where each downloaded model is, and which files the launcher itself has downloaded.

Others share the cache, so a file with no record here is never deleted.
"""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from launcher.chat.types import Json
from launcher.library.hub import cache
from launcher.library.hub.references import Reference
from launcher.llama import arguments
from launcher.storage import versioned
from launcher.system import paths

FORMAT = 1


@dataclass(frozen=True)
class LocalFiles:
    weights: Path  # This is the first shard.
    projector: Path | None = None

    def all(self) -> list[Path]:
        return [*arguments.shards(self.weights), *filter(None, [self.projector])]


def files_of(reference: Reference, with_projector: bool) -> LocalFiles | None:
    """Returns None unless the model has been downloaded, and is still there."""
    files = recorded(reference, with_projector)
    if not (files or with_projector) and (whole := recorded(reference, with_projector=True)):
        files = LocalFiles(whole.weights)
    return files if files and all(map(os.path.exists, files.all())) else None


def recorded(reference: Reference, with_projector: bool) -> LocalFiles | None:
    return _folder("downloads").get(_key(reference, with_projector), _decoded)


def note_files(reference: Reference, with_projector: bool, files: LocalFiles) -> None:
    record = {"weights": str(files.weights), "projector": str(files.projector or "")}
    _folder("downloads").put(_key(reference, with_projector), record)


def own_links(file: Path) -> list[Path] | None:
    """Returns the links that the launcher made to a file, or None if it did not download it."""
    try:
        return _folder("files").get(_identity(file), lambda it: [*map(Path, it["links"])])
    except OSError:
        return None


def is_own_link(path: Path) -> bool:
    return cache.repository_of(path) is not None and path in (own_links(path) or ())


def note_own(file: Path, links: list[Path]) -> None:
    _folder("files").put(_identity(file), {"links": [*map(str, links)]})


def delete_own(file: Path) -> None:
    key, links = _identity(file), own_links(file) or []
    for path in (*(it for it in links if os.path.realpath(it) == str(file)), file):
        path.unlink(missing_ok=True)
    _folder("files").remove(key)


def _folder(name: str) -> versioned.Folder:
    return versioned.Folder(paths.state_dir() / "library" / name, FORMAT)


def _key(reference: Reference, with_projector: bool) -> str:
    return hashlib.sha256(f"{reference} {with_projector}".encode()).hexdigest()


def _identity(file: Path) -> str:
    """A file that someone has put in the place of ours has another identity."""
    stat = file.stat()
    return f"{stat.st_ino}-{stat.st_size}-{stat.st_mtime_ns}"


def _decoded(record: Json) -> LocalFiles:
    return LocalFiles(Path(record["weights"]), Path(it) if (it := record["projector"]) else None)
