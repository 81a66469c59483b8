"""Prints without ever waiting, so that a paused terminal or a stalled journal stops no request."""

import atexit
import contextlib
import os
import select
import sys
import threading
import time

LARGEST_BACKLOG = 1 << 20
_RETRY_AFTER = 0.05
_TIMEOUT_AT_EXIT = 1


class Printer:
    """Buffers what stdout has no room for, and counts what it must drop. Any thread may use it."""

    def __init__(self) -> None:
        self._descriptor = _descriptor()
        self._backlog = bytearray()
        self._lost = 0
        self._lock = threading.RLock()
        self._retry: threading.Timer | None = None
        atexit.register(self._write_within, _TIMEOUT_AT_EXIT)

    def write(self, line: str) -> None:
        with self._lock:
            if self._lost or len(self._backlog) > LARGEST_BACKLOG:
                self._lost += 1
            else:
                self._backlog += line.encode(errors="replace")
            self._flush()

    def _flush(self, is_retry: bool = False) -> None:
        with self._lock:
            self._write_within(0)
            if is_retry:
                self._retry = None
            if self._backlog and not self._retry:
                self._retry = threading.Timer(_RETRY_AFTER, self._flush, [True])
                self._retry.daemon = True
                with contextlib.suppress(RuntimeError):  # The interpreter is exiting.
                    self._retry.start()

    def _write_within(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with self._lock:
            try:
                while self._backlog and self._has_room(deadline):
                    written = os.write(self._descriptor, self._backlog[: select.PIPE_BUF])
                    del self._backlog[:written]
                    if self._lost and not self._backlog:
                        warning = f"[WARN] {self._lost:,} lines were lost while nothing read them\n"
                        self._backlog, self._lost = bytearray(warning.encode()), 0
            except BlockingIOError:
                pass
            except OSError:  # Stdout is closed, or its disk is full.
                self._backlog.clear()
                self._lost = 0

    def _has_room(self, deadline: float) -> bool:
        """Waits until stdout can take PIPE_BUF bytes, or any at all if it is a terminal."""
        timeout = max(deadline - time.monotonic(), 0)
        return bool(select.select([], [self._descriptor], [], timeout)[1])


def _descriptor() -> int:
    """Other programs share stdout, so only one that is opened anew may be made non-blocking."""
    if sys.stdout is None:  # It was closed before the launcher started.
        return os.open(os.devnull, os.O_WRONLY)
    try:
        return os.open(os.ttyname(1), os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError:
        return 1
