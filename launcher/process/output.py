"""Turns a command's output into lines, and remembers the last of them in bounded memory."""

import re
from collections import deque
from collections.abc import Callable

KEPT_LINES = 200
LONGEST_LINE = 4096
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class Output:
    def __init__(self) -> None:
        self.lines: deque[str] = deque(maxlen=KEPT_LINES)
        self.on_line: Callable[[str], None] = lambda line: None
        self._partial = b""

    def feed(self, data: bytes) -> None:
        *whole, partial = re.split(rb"[\r\n]", self._partial + data)
        self._partial = partial[:LONGEST_LINE]
        for line in whole:
            self._add(line)

    def flush(self) -> None:
        self._add(self._partial)
        self._partial = b""

    def _add(self, raw: bytes) -> None:
        if line := _COLOUR.sub("", raw[:LONGEST_LINE].decode(errors="replace")).rstrip():
            self.lines.append(line)
            self.on_line(line)
