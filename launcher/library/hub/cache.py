"""Knows the layout of Hugging Face's cache, which llama.cpp and `hf download` use too.

A repository's folder holds each file once, in `blobs/CHECKSUM`. `snapshots/COMMIT/` has links to
those under their real names, and `refs/main` names the latest commit.
"""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

_PLACES = (
    ("LLAMA_CACHE", ""),
    ("HF_HUB_CACHE", ""),
    ("HUGGINGFACE_HUB_CACHE", ""),
    ("HF_HOME", "hub"),
    ("XDG_CACHE_HOME", "huggingface/hub"),
)
_PARTIAL = ".launcher.incomplete"
_LONGEST_PAUSE = 60


def folder(environ: Mapping[str, str]) -> Path:
    given = (Path(environ[name], under) for name, under in _PLACES if environ.get(name))
    return next(given, Path.home() / ".cache/huggingface/hub").expanduser().absolute()


def repository_folder(cache: Path, repository: str) -> Path:
    return cache / f"models--{repository.replace('/', '--')}"


def snapshots(repository: Path) -> list[Path]:
    """Returns the folder of each commit, the newest first."""
    return sorted(repository.glob("snapshots/*"), key=lambda it: -it.stat().st_mtime)


def repository_of(link: Path) -> Path | None:
    above = (it.parent for it in link.parents if it.name == "snapshots")
    return next((it for it in above if it.name.startswith("models--")), None)


def links_to(blob: Path, repository: Path) -> Iterator[Path]:
    for link in repository.glob("snapshots/**/*"):
        if link.is_symlink() and os.path.realpath(link) == os.path.realpath(blob):
            yield link


def partial(blob: Path) -> Path:
    """Returns where the launcher keeps the start of a file. Others name theirs differently."""
    return blob.with_suffix(_PARTIAL)


def is_partial(path: Path) -> bool:
    return path.name.endswith(_PARTIAL)


def abandoned_in(repository: Path) -> Iterator[Path]:
    for file in repository.glob(f"blobs/*{_PARTIAL}"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() > file.stat().st_mtime + _LONGEST_PAUSE:
                yield file


def tidy(repository: Path) -> None:
    """Removes empty folders, and the references to commits of which nothing is left."""
    for parent, _, _ in os.walk(repository / "snapshots", topdown=False):
        with contextlib.suppress(OSError):
            Path(parent).rmdir()
    for ref in repository.glob("refs/*"):
        with contextlib.suppress(OSError, ValueError):
            if not (repository / "snapshots" / ref.read_text().strip()).exists():
                ref.unlink()
    if not any(repository.glob("blobs/*")):
        for empty in (repository / "blobs", repository / "refs", repository):
            with contextlib.suppress(OSError):
                empty.rmdir()
