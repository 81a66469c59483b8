"""Finds a launch that is bound to fail, before a healthy model is evicted for it.

It must never refuse a command that would work, so it is silent wherever it cannot be sure.
"""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from launcher.catalog.entries import Entry
from launcher.llama import arguments, detection
from launcher.process.command import script_text


class MissingFile(NamedTuple):
    path: str
    message: str


def obstacle(entry: Entry) -> str | None:
    return entry.unavailable or next((it.message for it in missing_files(entry)), None)


def is_writable(file: Path) -> bool:
    """Tells whether the file can be written, or created along with its folders."""
    there = next(path for path in (file, *file.parents) if os.access(path, os.F_OK))
    return os.access(there, os.W_OK) and there.is_dir() == (there != file)


def missing_files(entry: Entry) -> Iterator[MissingFile]:
    command = entry.spec.on_port(entry.port).command
    if not command.argv:
        yield MissingFile("", "it has no command; set cmd, model or hf")
        return
    if not entry.unavailable and command.executable() is None:
        where = "is missing or not executable" if "/" in command.argv[0] else "is not on PATH"
        yield _missing(command.argv[0], where)

    flags, is_certain = command.argv, True
    if entry.config.cmd:
        if not (server := detection.invocation(command.argv)):
            return
        program = server.program
        if program != command.argv[0] and "/" in program and not shutil.which(program):
            yield _missing(program, "is missing or not executable")
        # A script may run the server in a container or another directory, where other paths hold.
        flags, is_certain = server.flags, not script_text(program)
    for name in arguments.input_files(flags):
        for path in arguments.shards(Path(name)):
            if os.access(path, os.R_OK):
                if os.path.isdir(path):  # noqa: PTH112
                    yield MissingFile(str(path), f"{path} is a directory; name the file in it")
            elif is_certain or (path.is_absolute() and os.access(path.parent, os.F_OK)):
                exists = os.access(path, os.F_OK)
                yield _missing(str(path), "cannot be read" if exists else "does not exist")


def _missing(path: str, fault: str) -> MissingFile:
    hint = "; no shell expands this '~', so write ${env.HOME}" if path.startswith("~") else ""
    return MissingFile(path, f"{path} {fault}{hint}")
