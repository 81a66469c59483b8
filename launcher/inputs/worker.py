"""Converts one file, from base64 on stdin to JSON on stdout, and exits.

Decoders are large native libraries that read untrusted bytes. In a process of their own they can
be limited and killed, and they add nothing to the launcher's memory.
"""

import base64
import contextlib
import json
import os
import resource
import sys

from launcher.inputs import limits
from launcher.inputs.results import Conversion, Piece, Task, UnreadableError


def main() -> None:
    _limit_this_process()
    task = Task(sys.argv[1])
    conversion: Conversion
    try:
        conversion = {"pieces": _convert(task, _decoded(sys.stdin.buffer.read()))}
    except UnreadableError as error:
        conversion = {"failure": str(error)}
    except MemoryError:
        conversion = {"failure": f"reading it takes over {limits.WORKER_MEMORY >> 30} GiB"}
    json.dump(conversion, sys.stdout)


def _limit_this_process() -> None:
    os.nice(5)
    # The soft limit on CPU time sends a signal that tells the launcher the cause.
    seconds = limits.WORKER_CPU_SECONDS
    for kind, bounds in (
        (resource.RLIMIT_CORE, (0, 0)),
        (resource.RLIMIT_CPU, (seconds, seconds + 1)),
        (resource.RLIMIT_AS, (limits.WORKER_MEMORY, limits.WORKER_MEMORY)),
    ):
        with contextlib.suppress(ValueError, OSError):  # A lower limit may be in force already.
            resource.setrlimit(kind, bounds)


def _decoded(data: bytes) -> bytes:
    try:
        return base64.urlsafe_b64decode(data + b"==")  # This takes either alphabet.
    except ValueError:
        raise UnreadableError("its data is not valid base64") from None


def _convert(task: Task, data: bytes) -> list[Piece]:
    """Imports only the library that the task needs."""
    if task is Task.IMAGE:
        from launcher.inputs import images

        return [images.read(data)]
    from launcher.inputs import pdfs

    return pdfs.read(data, with_images=task is Task.PDF_WITH_IMAGES)


if __name__ == "__main__":
    main()
