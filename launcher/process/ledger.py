"""Keeps a file for each running command, in case its keeper is killed along with the launcher.

A container outlives its client, and only its stop command ends it. The next launcher sweeps up:
it runs the stop command of each abandoned entry, and kills any process that carries the entry's
mark in its environment. Pids are never trusted, because they are reused.

An entry is locked for as long as its launcher lives, so launchers can share a directory.
"""

import contextlib
import fcntl
import json
import logging
import os
import subprocess
import uuid
from collections.abc import Sequence
from pathlib import Path

import psutil

from launcher.process.command import Command
from launcher.process.keeper import PID
from launcher.system import paths

FORMAT = 1
MARK = "LLAMA_LAUNCHER_LAUNCH"
log = logging.getLogger(__name__)


class LedgerEntry:
    def __init__(self, directory: Path, command: Command, grace: float) -> None:
        self.mark = uuid.uuid4().hex
        self.path = directory / f"{self.mark}.json"
        self._lock: int | None = None
        stop = [] if any(PID in word for word in command.stop_argv) else command.stop_argv
        self._cleaning = (stop, command.env if stop else (), grace)
        record = dict(zip(("stop", "env", "grace"), self._cleaning, strict=True), format=FORMAT)
        # It is locked under another name first, so that no sweep can see it unlocked.
        draft = self.path.with_suffix(".new")
        try:
            paths.write_private(draft, json.dumps(record).encode())
            self._lock = os.open(draft, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            draft.replace(self.path)
        except OSError as error:
            log.warning("cannot record the launch in %s: %s", directory, error.strerror)

    def clean_up(self) -> None:
        """Ends the command when its keeper has died and the launcher has not."""
        with contextlib.suppress(OSError):
            _clean_up(self.mark, *self._cleaning)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.path.unlink()
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None


def sweep(directory: Path) -> None:
    for path in sorted(directory.glob("*.json")):
        try:
            with path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                record = json.load(file)
                if record["format"] == FORMAT:
                    path.unlink()
                    _clean_up(path.stem, record["stop"], record["env"], record["grace"])
        except (BlockingIOError, FileNotFoundError):
            continue  # Another launcher holds it.
        except (OSError, ValueError, KeyError, TypeError) as error:
            log.warning("cannot clean up after %s: %s", path, error)


def _clean_up(mark: str, stop: Sequence[str], env: Sequence[str], grace: float) -> None:
    try:
        if stop:
            log.info("running %s for a launch that was left behind", stop[0])
            command = Command(tuple(stop), tuple(env))
            with contextlib.suppress(subprocess.TimeoutExpired):
                subprocess.run(
                    stop,
                    executable=command.executable(),
                    env=command.environment(),
                    capture_output=True,
                    timeout=grace,
                )
    finally:
        _kill_marked(mark)


def _kill_marked(mark: str) -> None:
    marked = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.environ().get(MARK) == mark:
                process.kill()
                marked.append(process)
    psutil.wait_procs(marked, timeout=1)
