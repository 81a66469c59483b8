"""Turns a command's output into lines, and remembers the last of them in bounded memory."""

import re
import time
from collections import deque
from collections.abc import Callable

from launcher.system.logs import LONGEST_LINE

KEPT_LINES = 200
MOST_LINES_A_SECOND = 5000  # A server that floods its output must not hold up the event loop.
QUOTED_LINES = 8
_ERROR_WORDS = re.compile(
    r"error|fail|invalid|unknown|cannot|couldn't|unable|out of memory|not found|no such|assert",
    re.IGNORECASE,
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# This is more than the log shows, so that a secret which straddles that cut is masked whole.
_LONGEST_READ = 2 * LONGEST_LINE


class Output:
    def __init__(self) -> None:
        self.lines: deque[str] = deque(maxlen=KEPT_LINES)
        self.on_line: Callable[[str], None] = lambda line: None
        self.watcher: Callable[[str], bool] | None = None  # It says which lines to keep.
        self._partial = b""
        self._second = 0
        self._allowance = 0  # This many more lines may be logged in that second.
        self._left_out = 0

    def feed(self, data: bytes) -> None:
        *whole, partial = re.split(rb"[\r\n]", self._partial + data)
        self._partial = partial[:_LONGEST_READ]
        if watcher := self.watcher:
            whole = [raw for raw in whole if watcher(_cleaned(raw))]
        if (second := int(time.monotonic())) != self._second:
            self._second, self._allowance = second, MOST_LINES_A_SECOND
            self._report_skipped()
        logged, skipped = whole[: self._allowance], whole[self._allowance :]
        self._allowance -= len(logged)
        self._left_out += len(skipped)
        for line in filter(None, map(_cleaned, logged)):
            self.lines.append(line)
            self.on_line(line)
        self.lines.extend(filter(None, map(_cleaned, skipped[-KEPT_LINES:])))

    def flush(self) -> None:
        self.feed(b"\n")
        self._report_skipped()

    def quoted(self, mask: Callable[[str], str]) -> str:
        """Quotes the first errors and the last lines, which most likely say what went wrong."""
        lines = list(dict.fromkeys(self.lines))[-50:]
        errors = [line for line in lines if _ERROR_WORDS.search(line)]
        wanted = {*errors[: QUOTED_LINES - 3], *lines[-3 if errors else -QUOTED_LINES :]}
        # A line is masked before it is cut, since half a secret would not be recognised.
        quoted = "\n".join(mask(line)[:400] for line in lines if line in wanted)
        return f". It said:\n{quoted}" if quoted else ""

    def _report_skipped(self) -> None:
        if self._left_out:
            self.on_line(f"[{self._left_out:,} lines came too fast to be logged]")
            self._left_out = 0


def _cleaned(raw: bytes) -> str:
    return _COLOUR.sub("", raw[:_LONGEST_READ].decode(errors="replace")).rstrip()
