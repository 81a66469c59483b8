"""Writes the log, with one line for each record and every known secret masked.

Lines go to stdout, to a bounded history, and to whoever follows them over HTTP.
"""

import functools
import logging
import re
from collections import defaultdict, deque
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from launcher.system import systemd
from launcher.system.publisher import Publisher
from launcher.system.stdout import Printer

UPSTREAM = "launcher.upstream"  # This logs the servers' output, and its records have a `model`.
HISTORY = 100 << 10  # This many characters are kept for each source and each model.
LONGEST_LINE = 4096
MASK = "[REDACTED]"
LAUNCH_KEY_PREFIX = "llama-launch-"  # A launch's own key is masked by its shape.
_LEVELS = {"debug": logging.DEBUG, "warn": logging.WARNING, "error": logging.ERROR}
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_PRIORITIES = {"DEBUG": 7, "INFO": 6, "WARN": 4}
_SHORT_SECRET = 8
_TIME_FORMATS = {  # The names are those of Go's layouts.
    "none": "",
    "datetime": "%F %T",
    "ansic": "%a %b %e %T %Y",
    "unixdate": "%a %b %e %T %Z %Y",
    "rubydate": "%a %b %d %T %z %Y",
    "rfc822": "%d %b %y %R %Z",
    "rfc822z": "%d %b %y %R %z",
    "rfc850": "%A, %d-%b-%y %T %Z",
    "rfc1123": "%a, %d %b %Y %T %Z",
    "rfc1123z": "%a, %d %b %Y %T %z",
    "rfc3339": "%FT%T%:z",
    "rfc3339nano": "%FT%T.%f%:z",
    "kitchen": "%-I:%M%p",
    "stamp": "%b %e %T",
    "stampmilli": "%b %e %T.%3f",
    "stampmicro": "%b %e %T.%f",
    "stampnano": "%b %e %T.%f000",
}


class Masker:
    """Secrets are never forgotten: a launch from before a reload may still print one."""

    def __init__(self) -> None:
        self._secrets: set[str] = set()
        self.learn(())

    def learn(self, secrets: Iterable[str]) -> None:
        self._secrets.update(filter(None, secrets))
        # A key such as "x" is masked only as a word, or no line would be readable.
        patterns = [
            rf"(?<!\w){re.escape(each)}(?!\w)" if len(each) < _SHORT_SECRET else re.escape(each)
            for each in sorted(self._secrets, key=len, reverse=True)
        ]
        self._pattern = re.compile("|".join([*patterns, f"{LAUNCH_KEY_PREFIX}[0-9a-f]{{48}}"]))

    def __call__(self, text: str) -> str:
        return self._pattern.sub(MASK, text)

    def in_bytes(self, data: bytes) -> bytes:
        return self(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


class Line(NamedTuple):
    time: float
    model: str | None  # It is None for the launcher's own lines.
    message: str  # It is masked, and the launcher's own begin with their level.
    stamp: str
    is_worth_keeping: bool = True

    @property
    def source(self) -> str:
        return "proxy" if self.model is None else "upstream"

    @property
    def text(self) -> str:
        return f"{self.stamp}{self.message}\n"

    @property
    def named_text(self) -> str:
        """Returns the line as it stands among other models' lines."""
        name = "" if self.model is None else f"{_escaped(self.model)}: "
        return f"{self.stamp}{name}{self.message}\n"


class _RecentLines:
    def __init__(self) -> None:
        self._lines: deque[str] = deque()
        self._size = 0

    def add(self, text: str) -> None:
        self._lines.append(text)
        self._size += len(text)
        while self._size > HISTORY and len(self._lines) > 1:
            self._size -= len(self._lines.popleft())

    def __str__(self) -> str:
        return "".join(self._lines)


class LogHandler(logging.Handler):
    """Takes every record, from any thread."""

    def __init__(self) -> None:
        super().__init__()
        self.mask = Masker()
        self.lines: Publisher[Line] = Publisher()
        self.shown: tuple[str, ...] = ()  # logToStdout selects these sources.
        self._prints = self._prints_times = False
        self._is_journal = systemd.stdout_is_the_journal()
        self._printer = Printer()
        self._time_format = ""
        self._by_source = {name: _RecentLines() for name in ("proxy", "upstream", "shown")}
        self._by_model: defaultdict[str, _RecentLines] = defaultdict(_RecentLines)

    def configure(self, level: str, sources: str, time_format: str, prints: bool = True) -> None:
        """Applies the config's logLevel, logToStdout and logTimeFormat."""
        self.shown = ("proxy", "upstream") if sources == "both" else (sources,)
        self._prints = prints
        self._time_format = _TIME_FORMATS.get(time_format.lower(), _TIME_FORMATS["datetime"])
        self._prints_times = bool(time_format) or not self._is_journal  # The journal has its own.
        logging.basicConfig(level=logging.WARNING, handlers=[self], force=True)
        logging.getLogger("launcher").setLevel(_LEVELS.get(level.lower(), logging.INFO))
        logging.getLogger("aiohttp.websocket").setLevel(logging.ERROR)  # Its warnings quote keys.
        logging.getLogger(UPSTREAM).setLevel(logging.INFO)

    def history(self, source: str) -> str:
        """Returns the recent lines of `proxy`, `upstream` or `shown`."""
        return str(self._by_source[source])

    def history_of(self, model: str) -> str:
        return str(self._by_model.get(model, ""))

    def emit(self, record: logging.LogRecord) -> None:
        text = self._sanitized(record.getMessage())
        if record.exc_info:
            text += "\n" + self.mask(logging.Formatter().formatException(record.exc_info))
        level = "WARN" if record.levelno == logging.WARNING else record.levelname
        model: str | None = getattr(record, "model", None)
        message = f"[{level}] {text}" if model is None else text
        line = self.line(record.created, model, message, getattr(record, "is_worth_keeping", True))
        if model is not None:
            self._by_model[model].add(line.text)
        self._by_source[line.source].add(named := line.named_text)
        if line.source in self.shown:
            self._by_source["shown"].add(named)
            if self._prints:
                name = "" if model is None else f"{self._sanitized(model)}: "
                printed = f"{line.stamp if self._prints_times else ''}[{level}] {name}{text}\n"
                self._printer.write(_with_priority(printed, level) if self._is_journal else printed)
        self.lines.publish(line)

    def line(self, time: float, model: str | None, message: str, is_kept: bool = True) -> Line:
        return Line(time, model, message, _stamp(self._time_format, time), is_kept)

    def _sanitized(self, text: str) -> str:
        """Masks, shortens and escapes text, so that a client cannot forge a line of the log."""
        text = self.mask(text)
        if len(text) > LONGEST_LINE:
            text = f"{text[:LONGEST_LINE]}…"
        return _escaped(text)


def _escaped(text: str) -> str:
    return _CONTROL.sub(lambda it: ascii(it[0])[1:-1], text)


def _with_priority(lines: str, level: str) -> str:
    """Prefixes the priority that journald reads. Each line of a traceback needs its own."""
    return "".join(f"<{_PRIORITIES.get(level, 3)}>{line}\n" for line in lines.split("\n")[:-1])


def _stamp(layout: str, time: float) -> str:
    if not layout:
        return ""
    return _formatted(layout, time if "f" in layout else int(time))


@functools.lru_cache(1)
def _formatted(layout: str, time: float) -> str:
    moment = datetime.fromtimestamp(time).astimezone()
    offset = moment.isoformat()[-6:].replace("+00:00", "Z")
    layout = layout.replace("%:z", offset).replace("%3f", f"{moment.microsecond // 1000:03}")
    return f"{moment.strftime(layout)} "
