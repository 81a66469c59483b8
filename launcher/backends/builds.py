"""Finds the builds in the config, those that `backend install` made, and the one on PATH."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from launcher.backends import devices, records
from launcher.config.loader import Config
from launcher.config.problems import suggest
from launcher.config.schema import BackendKind

BINARY = "llama-server"
ON_PATH = "PATH"


@dataclass(frozen=True)
class Build:
    name: str  # `backend:` refers to the build by this name.
    binary: str
    env: tuple[str, ...] = ()
    kind: BackendKind | None = None  # This is only the intent. Its devices say what it can do.
    configured: bool = False
    failure: str = ""  # This says why it did not pass the self-check after its install.
    chosen_for: tuple[str, ...] = ()  # `backend use` chose it for these kinds, or for `auto`.

    @property
    def exists(self) -> bool:
        return shutil.which(self.binary) is not None


def discover(config: Config | None) -> list[Build]:
    """Returns every build, in order of preference."""
    return arranged(config, marks(), records.choices())


def arranged(
    config: Config | None, marked: Mapping[str, records.Mark], choices: Mapping[str, str]
) -> list[Build]:
    """Returns what `discover` would, given these records."""
    newest_first = sorted(marked, key=lambda name: (rank(name, marked[name]), name), reverse=True)
    found = [*_configured(config)] if config else []
    found += (replace(installed(name), failure=marked[name].failure) for name in newest_first)
    if on_path := shutil.which(BINARY):
        found.append(Build(ON_PATH, str(Path(on_path).absolute())))
    return [
        replace(it, chosen_for=tuple(key for key, name in choices.items() if name == it.name))
        for it in found
    ]


def marks() -> dict[str, records.Mark]:
    names = (it.parent.name for it in records.folder().glob(f"*-*/{records.INSTALLED_MARK}"))
    return {name: mark for name in names if (mark := records.mark_of(name))}


def installed(name: str) -> Build:
    return Build(name, str(records.folder() / name / "bin" / BINARY), kind=devices.kind_of(name))


def no_such(name: str, found: Iterable[Build]) -> str:
    hint = suggest(name, [it.name for it in found], "'llama-launcher backend list' shows them")
    return f"there is no build called {name!r}; {hint}"


def rank(name: str, mark: records.Mark) -> int:
    number = name.rpartition("-")[2]
    return mark.rank or (int(number) if number.isdecimal() else 0)


def _configured(config: Config) -> Iterator[Build]:
    for name, backend in config.settings.backends.items():
        if binary := backend.binary:
            if "/" in binary:
                binary = str(config.path(("backends", name, "binary"), binary))
            kind = backend.kind or devices.kind_of(name)
            yield Build(name, binary, tuple(backend.env), kind, configured=True)
