"""Runs one of a build's programs to read what it prints."""

import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple

TIMEOUT = 30


class ToolResult(NamedTuple):
    stdout: str = ""
    stderr: str = ""
    failure: str = ""  # This says why the program could not run, or how it failed.


def run(argv: Sequence[str], environment: Mapping[str, str]) -> ToolResult:
    """Blocks until the program ends. A failure is described by the last of `argv`."""
    try:
        done = subprocess.run(
            argv,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT,
        )
    except OSError as error:
        return ToolResult(failure=f"cannot be run: {error.strerror}")
    except subprocess.TimeoutExpired:
        return ToolResult(failure=f"{argv[-1]} did not end in {TIMEOUT} s")
    last_line = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
    failure = f"{argv[-1]} failed: {last_line or done.returncode}" if done.returncode else ""
    return ToolResult(done.stdout, done.stderr, failure)
