"""Turns a release archive into a build's folder, which has no mark yet."""

import os
import re
import shutil
from pathlib import Path

from launcher.backends import records, tools, unpacking
from launcher.backends.builds import BINARY
from launcher.errors import LauncherError

_IN_A_NAME = re.compile(r"(?:^|[-_/])b([0-9]{3,9})(?![0-9a-zA-Z])")
_IN_THE_VERSION = re.compile(r"(?:\(build |^version: )([0-9]{3,9})\b", re.MULTILINE)


def staging() -> Path:
    return records.folder() / ".unpacking"


def stage(archive: Path, name: str) -> Path:
    """Returns the binary. The archive keeps its layout, by which the binary finds its libraries."""
    shutil.rmtree(prefix := staging(), ignore_errors=True)
    prefix.mkdir()
    unpacking.unpack(archive, name, prefix / "release")
    found = [it for it in prefix.glob(f"release/**/{BINARY}") if it.is_file()]
    if not found:
        raise LauncherError(f"{name} holds no {BINARY}; is it a build for this system?")
    binary = min(found, key=lambda it: (len(it.parts), it))
    (prefix / "bin").symlink_to(binary.parent.relative_to(prefix))
    return binary


def number_in(name: str) -> int | None:
    return int(found[1]) if (found := _IN_A_NAME.search(name)) else None


def number_of(binary: Path, name: str) -> int:
    """The binary is asked last, since one that was built from a shallow clone says 1."""
    if number := number_in(name) or number_in(str(binary.relative_to(staging()))):
        return number
    said = tools.run([str(binary), "--version"], os.environ)
    if found := _IN_THE_VERSION.search(f"{said.stdout}\n{said.stderr}"):
        return int(found[1])
    raise LauncherError(f"neither {name} nor its {BINARY} gives a build number; add -build N")
