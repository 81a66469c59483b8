"""Finds the builds in the config, those that `backend install` made, and the one on PATH."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from launcher.backends import devices
from launcher.config.loader import Config
from launcher.config.schema import BackendKind
from launcher.system import paths

BINARY = "llama-server"
INSTALLED_MARK = ".installed"  # This is written last, so an interrupted install is never used.


@dataclass(frozen=True)
class Build:
    name: str  # `backend:` refers to the build by this name.
    binary: str
    env: tuple[str, ...] = ()
    kind: BackendKind | None = None  # This is only the intent. Its devices say what it can do.
    configured: bool = False

    @property
    def exists(self) -> bool:
        return shutil.which(self.binary) is not None


def install_prefix(kind: str, number: int | str) -> Path:
    return paths.data_dir() / "backends" / f"{kind}-{number}"


def discover(config: Config | None) -> list[Build]:
    """Returns every build, in order of preference."""
    found = [*_installed()]
    if on_path := shutil.which(BINARY):
        found.append(Build("PATH", str(Path(on_path).absolute())))
    return [*_configured(config), *found] if config else found


def _configured(config: Config) -> Iterator[Build]:
    for name, backend in config.settings.backends.items():
        if binary := backend.binary:
            if "/" in binary:
                binary = str(config.path(("backends", name, "binary"), binary))
            kind = backend.kind or devices.kind_of(name)
            yield Build(name, binary, tuple(backend.env), kind, configured=True)


def _installed() -> Iterator[Build]:
    prefixes = [mark.parent for mark in paths.data_dir().glob(f"backends/*-*/{INSTALLED_MARK}")]
    newest_first = sorted(prefixes, key=lambda it: _number(it.name), reverse=True)
    for prefix in newest_first:
        yield Build(prefix.name, str(prefix / "bin" / BINARY), kind=devices.kind_of(prefix.name))


def _number(name: str) -> int:
    number = name.rpartition("-")[2]
    return int(number) if number.isdigit() else 0
