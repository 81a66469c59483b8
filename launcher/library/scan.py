"""Finds the whole GGUF files under some folders. It blocks."""

import contextlib
import fcntl
import math
import os
import re
import signal
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from launcher.library import file_names
from launcher.library.headers import GgufFile, Headers
from launcher.library.hub import cache
from launcher.llama import arguments, gguf
from launcher.system import paths

_STILL_COPYING = "is still being written"
_LONGEST_STALL = 60


@dataclass
class Scan:
    files: list[GgufFile] = field(default_factory=list)  # Links may lead to one file twice.
    skipped: dict[Path, str] = field(default_factory=dict)


class Scanner:
    """Scans again and again. A file that appears later must first stay the same for one scan."""

    def __init__(self, headers: Headers) -> None:
        self._headers = headers
        self._versions: dict[Path, str] = {}
        self._outcomes: dict[Path, GgufFile | str] = {}

    def scan(self, folders: Iterable[Path], is_first: bool, seconds: float = math.inf) -> Scan:
        """Leaves the headers that it has no time for to the next scan."""
        deadline, found = time.monotonic() + seconds, Scan()
        versions, outcomes = {}, {}
        for path in dict.fromkeys(_gguf_files(folders, found.skipped)):
            if file_names.shard_number(path.name) > 1:
                if not path.with_name(file_names.first_shard(path.name)).exists():
                    found.skipped[path] = "lacks its first shard"
                continue
            versions[path] = _version(path)
            is_same, outcome = versions[path] == self._versions.get(path), self._outcomes.get(path)
            # A model that is served must not go away just because its file was touched.
            is_served = isinstance(outcome, GgufFile)
            if not is_same or outcome in (None, _STILL_COPYING):
                is_due = (is_same or is_first) and time.monotonic() < deadline
                outcome = self._examine(path) if is_due or is_served else None
            if outcome:
                outcomes[path] = outcome
        self._versions, self._outcomes = versions, outcomes
        found.files = [it for it in outcomes.values() if isinstance(it, GgufFile)]
        found.skipped |= {path: it for path, it in outcomes.items() if isinstance(it, str)}
        return found

    def _examine(self, path: Path) -> GgufFile | str:
        """Returns the file, or why it cannot be served."""
        if "${" in str(path) or not str(path).isprintable():
            return "has a name that a config cannot hold"
        if any(map(_is_open_for_writing, arguments.shards(path))):
            return _STILL_COPYING
        try:
            file = self._headers.read(path)
        except (gguf.GgufError, OSError) as error:
            return getattr(error, "strerror", None) or str(error)
        return "is not a model that llama-server runs" if file.kind == "other" else file


def usual_folders(environ: Mapping[str, str]) -> list[Path]:
    """Returns the download folders of llama.cpp, Hugging Face and LM Studio."""
    home = Path.home()
    caches = Path(environ.get("XDG_CACHE_HOME") or home / ".cache")
    folders = (
        environ.get("LLAMA_CACHE") or caches / "llama.cpp",
        home / "Library/Caches/llama.cpp",
        cache.folder({**environ, "LLAMA_CACHE": ""}),
        home / ".lmstudio/models",
        home / ".cache/lm-studio/models",
    )
    return [Path(folder) for folder in folders]


def _version(path: Path) -> str:
    versions = []
    for shard in arguments.shards(path):
        try:
            versions.append(paths.version(shard.stat()))
        except OSError:
            break
    return " ".join(versions)


def _is_open_for_writing(path: Path) -> bool:
    """A copy may claim its whole size first. Linux gives no read lease on a file with a writer."""
    try:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            modified = os.fstat(file.fileno()).st_mtime
            # A writer that comes meanwhile would send SIGIO, which is fatal. This one is ignored.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        # A network file system refuses the lease for reasons of its own.
        return time.time() < modified + _LONGEST_STALL
    except (OSError, AttributeError):  # Only the file's owner may ask, and only on Linux.
        pass
    return False


def _gguf_files(folders: Iterable[Path], unreadable: dict[Path, str]) -> Iterator[Path]:
    """Follows links, which Hugging Face's cache needs, but enters no folder twice."""
    entered = set[str]()

    def note(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            unreadable[Path(error.filename)] = str(error.strerror)

    for folder in folders:
        if os.path.isfile(folder):  # noqa: PTH113
            yield folder
        for parent, subfolders, names in os.walk(folder, onerror=note, followlinks=True):
            if (real := os.path.realpath(parent)) in entered:
                subfolders.clear()
                continue
            entered.add(real)
            # A hidden folder may be the trash, and macOS leaves ._NAME beside a file.
            subfolders[:] = sorted(
                it for it in subfolders if not it.startswith((".", "datasets--"))
            )
            names = sorted(it for it in names if it.lower().endswith(".gguf") and it[0] != ".")
            yield from (it for name in names if not _is_superseded(it := Path(parent, name)))


def _is_superseded(file: Path) -> bool:
    """Tells whether Hugging Face's cache has this file in the newer revision that `main` names."""
    if found := re.fullmatch(r"(.*/models--[^/]+)/snapshots/([^/]+)/(.+)", str(file)):
        with contextlib.suppress(OSError, ValueError):
            current = Path(found[1], "refs/main").read_text().strip()
            return current != found[2] and Path(found[1], "snapshots", current, found[3]).exists()
    return False
