"""Puts a build's files in place. No launcher uses them until `lineup` has marked them."""

import asyncio
import contextlib
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import filelock

from launcher.backends import archives, conda, download, records, releases
from launcher.backends.builds import BINARY
from launcher.backends.download import Wanted
from launcher.backends.releases import NotOfferedError
from launcher.errors import LauncherError
from launcher.quantities import size_text
from launcher.system import paths

_NOT_ON_CONDA_FORGE = ("rocm", "sycl")


@dataclass(frozen=True)
class Order:
    kind: str
    number: int | None
    source: str  # This is a file or a URL. With none, the publishers are asked.
    sha256: str
    environment: Mapping[str, str]  # The build will run in this.
    report: Callable[[str], None]


class Placed(NamedTuple):
    name: str
    sha256: str = ""


@contextlib.contextmanager
def exclusively() -> Iterator[None]:
    """Keeps other installs and removals out, and turns the disk's errors into messages."""
    try:
        records.folder().mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(records.folder() / ".lock", blocking=False):
            yield
    except filelock.Timeout:
        raise LauncherError("another build is being installed or removed; wait for that") from None
    except OSError as error:
        raise LauncherError(f"{error.filename or records.folder()}: {error.strerror}") from None


def place(order: Order) -> Placed:
    """Leaves a build that is already installed as it is. Call it `exclusively`."""
    if "://" in order.source:
        return _from_url(order, _described(order), order.number)
    if order.source:
        file = Path(order.source)
        if not file.is_file():
            raise LauncherError(f"{file} is not a file; -from takes an archive or its URL")
        return _from_file(order, file, Wanted("", file.name, order.sha256), order.number)
    reasons = []
    if order.kind not in _NOT_ON_CONDA_FORGE and not order.sha256:
        try:
            return Placed(asyncio.run(conda.install(order.kind, order.number, order.report)))
        except NotOfferedError as error:
            reasons.append(str(error))
    try:
        return _from_publisher(order)
    except NotOfferedError as error:
        reasons.append(str(error))
        raise LauncherError(f"{', and '.join(reasons)}. {_other_ways(order.kind)}") from None
    except LauncherError as error:
        raise LauncherError(", and ".join([*reasons, str(error)])) from None


def _from_publisher(order: Order) -> Placed:
    publisher = releases.publisher_of(order.kind, order.environment)
    order.report(f"Looking for {publisher.variant} in the releases of {publisher.repository}")
    number, asset = releases.find(publisher, order.number)
    if not (sha256 := order.sha256 or asset.sha256):
        raise LauncherError(
            f"{asset.name} has no published checksum. Give -sha256 SUM, or take it unchecked "
            f"with -from {asset.browser_download_url}"
        )
    wanted = Wanted(asset.browser_download_url, asset.name, sha256, asset.size)
    return _from_url(order, wanted, number)


def _described(order: Order) -> Wanted:
    try:
        parts = urlsplit(order.source)
    except ValueError as error:
        raise LauncherError(f"-from has no valid URL: {error}") from None
    wanted = Wanted(order.source, unquote(PurePosixPath(parts.path).name) or "the archive")
    if not order.sha256 and (asset := releases.asset_at(order.source)):
        return wanted._replace(sha256=asset.sha256, size=asset.size)
    return wanted._replace(sha256=order.sha256)


def _from_url(order: Order, wanted: Wanted, number: int | None) -> Placed:
    number = number or archives.number_in(wanted.name)
    if number and wanted.sha256:
        placed = Placed(f"{order.kind}-{number}", wanted.sha256)
        if _is_installed(placed):
            return placed
    size = f" ({size_text(wanted.size)})" if wanted.size else ""
    order.report(f"Downloading {wanted.name}{size}")
    file = download.fetch(wanted, paths.cache_dir() / "downloads", order.report)
    try:
        return _from_file(order, file, wanted, number)
    finally:
        file.unlink(missing_ok=True)


def _from_file(order: Order, file: Path, wanted: Wanted, number: int | None) -> Placed:
    sha256 = download.sha256_of(file)
    if not wanted.sha256:
        order.report(f"warning: there is no checksum to verify {wanted.name} by; -sha256 gives one")
    elif sha256 != wanted.sha256:
        raise LauncherError(
            f"{wanted.name} has the checksum {sha256}, not {wanted.sha256}, so it is not installed"
        )
    else:
        order.report("Its checksum is right")
    try:
        binary = archives.stage(file, wanted.name)
        placed = Placed(f"{order.kind}-{number or archives.number_of(binary, wanted.name)}", sha256)
        if not _is_installed(placed):
            shutil.rmtree(records.folder() / placed.name, ignore_errors=True)
            archives.staging().rename(records.folder() / placed.name)
        return placed
    finally:
        shutil.rmtree(archives.staging(), ignore_errors=True)


def _is_installed(placed: Placed) -> bool:
    """A model may be running from a build of the same name, so that is never replaced."""
    mark = records.mark_of(placed.name)
    if mark and mark.sha256 != placed.sha256:
        raise LauncherError(
            f"{placed.name} is already installed, from something else. Run 'llama-launcher backend "
            f"remove {placed.name}' first, or give this one another number with -from and -build"
        )
    return mark is not None


def _other_ways(kind: str) -> str:
    vulkan = "Install vulkan, which runs on most GPUs, or g" if kind in _NOT_ON_CONDA_FORGE else "G"
    return (
        f"{vulkan}ive a release archive with -from. Or build llama.cpp, and point at it in the "
        f"config:\n\n  backends:\n    {kind}: {{binary: /path/to/{BINARY}}}"
    )
