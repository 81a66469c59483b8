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
_PATIENCE_AT_EXIT = 1


class Printer:
    """For any thread."""

    def __init__(self) -> None:
        self._descriptor = _descriptor()
        self._backlog = bytearray()
        self._lost = 0
        self._lock = threading.RLock()
        self._retry: threading.Timer | None = None
        atexit.register(self._write_within, _PATIENCE_AT_EXIT)

    def add(self, line: str) -> None:
        with self._lock:
            if self._lost or len(self._backlog) > LARGEST_BACKLOG:
                self._lost += 1
            else:
                self._backlog += line.encode(errors="replace")

    def flush(self) -> None:
        """What stdout has no room for now is written when it has."""
        with self._lock:
            self._write_within(0)
            if self._backlog and not self._retry:
                self._retry = threading.Timer(_RETRY_AFTER, self._try_again)
                self._retry.daemon = True
                with contextlib.suppress(RuntimeError):  # the interpreter is ending
                    self._retry.start()

    def _try_again(self) -> None:
        with self._lock:
            self._retry = None
            self.flush()

    def _write_within(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with self._lock:
            try:
                while self._backlog and self._has_room(deadline):
                    written = os.write(self._descriptor, self._backlog[: select.PIPE_BUF])
                    del self._backlog[:written]
                    if self._lost and not self._backlog:
                        lost, self._lost = self._lost, 0
                        self.add(f"[WARN] {lost:,} lines were lost while nothing read them\n")
            except BlockingIOError:
                pass
            except OSError:  # it is closed, or its disk is full
                self._backlog.clear()
                self._lost = 0

    def _has_room(self, deadline: float) -> bool:
        """For PIPE_BUF bytes, unless it is a terminal."""
        patience = max(deadline - time.monotonic(), 0)
        return bool(select.select([], [self._descriptor], [], patience)[1])


def _descriptor() -> int:
    """Other programs share stdout, so only one that is opened anew may be made non-blocking."""
    if sys.stdout is None:  # it was closed at the start
        return os.open(os.devnull, os.O_WRONLY)
    try:
        return os.open(os.ttyname(1), os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError:
        return 1
