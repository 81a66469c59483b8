"""Keeps what is known of each installed build, and which builds `backend use` has chosen.

These files lie beside the builds, where a service that may not write can still read them.
"""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

from launcher.errors import LauncherError
from launcher.system import paths

FORMAT = 1
INSTALLED_MARK = ".installed"  # This is written last, so an interrupted install is never used.
T = TypeVar("T", bound="_Record")


class _Record(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT


class Mark(_Record, frozen=True, kw_only=True):
    """An empty file, as earlier releases wrote, stands for these defaults."""

    rank: int = 0  # This orders it in place of its number, since publishers count differently.
    sha256: str = ""  # This is of the archive that it came from.
    failure: str = ""  # This says why it did not pass its self-check.


class _Choices(_Record, frozen=True, kw_only=True):
    builds: dict[str, str] = msgspec.field(default_factory=dict)


def folder() -> Path:
    return paths.data_dir() / "backends"


def mark_of(name: str) -> Mark | None:
    """Returns None unless that build is installed."""
    file = folder() / name / INSTALLED_MARK
    return (_read(file, Mark) or Mark()) if file.exists() else None


def write_mark(name: str, mark: Mark) -> None:
    _write(folder() / name / INSTALLED_MARK, mark)


def choices() -> dict[str, str]:
    """Maps `auto`, and each kind, to the name of the build that was chosen for it."""
    return (_read(folder() / "choices.json", _Choices) or _Choices()).builds


def write_choices(builds: Mapping[str, str]) -> None:
    if builds != choices():
        _write(folder() / "choices.json", _Choices(builds=dict(builds)))


def _read(file: Path, kind: type[T]) -> T | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        if (record := msgspec.json.decode(file.read_bytes(), type=kind)).format == FORMAT:
            return record
    return None


def _write(file: Path, record: _Record) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        paths.write_private(file, msgspec.json.encode(record), is_durable=True)
        file.chmod(0o644)  # The service may run as another user.
    except OSError as error:
        raise LauncherError(f"cannot write {file}: {error.strerror}") from None
