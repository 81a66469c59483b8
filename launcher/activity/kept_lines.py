"""Cuts what a server's log quotes of a request or a reply, before the line is kept."""

import re
import time
from collections import deque
from collections.abc import Iterator

from launcher.activity.journal import Entry
from launcher.activity.records import Record

# llama-server logs these at its usual verbosity, even for a request that the launcher then saves.
# The last three may also be its dying words.
_QUOTING = re.compile(
    r"""(?:got\ (?:another\ )?exception:\ |task\ id\ =\ \d+,\ error:\ )
        (?:(?P<is_json>\{"error":.*?"message":")|(?!\{"error":)).*?(?::\ |\\["n]|[{\[])
    | unparsed\ \S+\ output:\ ? | Failed\ to\ parse\ up\ to\ error: | error\ parsing\ grammar:
    | Failed\ to\ parse\ input\ at\ pos\ \d+:\ ? | Invalid\ diff:\ (?=') | accepting\ piece:""",
    re.VERBOSE,
)
_BEGINS_AN_ENTRY = re.compile(r"\d+\.\d\d\.\d{3}\.\d{3} [A-Z] |(?:srv|slot) .*: ")
_LINES_FOLLOW_WITHIN = 1  # A quote of several lines arrives within this many seconds.
_LOGGED_WITHIN = 5  # A server has logged an error within these seconds of reporting it.
_UNESCAPED = re.compile(r"[^\\\"'\n]{3,12}")
_LONGEST_IN_A_CRASH = 400  # A crash's report repeats this much of a line.


class LineCutter:
    """llama-server's quotes are known by their shape, and other servers' by a request's error."""

    def __init__(self) -> None:
        self._reported: deque[Entry] = deque(maxlen=100)
        self._quoting_until: dict[str, float] = {}
        self._cuts: deque[tuple[str, str]] = deque(maxlen=200)

    def note_error(self, record: Record) -> None:
        if start := _UNESCAPED.search(record.quote):
            self._reported.append(Entry(time.time(), record.model, start[0]))

    def by_shape(self, line: Entry) -> str:
        """Takes every line in order. Returns nothing for one that is wholly inside a quote."""
        if not line.model:
            return next(self._as_repeated(line.text), line.text)
        is_inside = line.time < self._quoting_until.get(line.model, 0)
        if is_inside and not _BEGINS_AN_ENTRY.match(line.text):
            kept = ""
        elif quote := _QUOTING.search(line.text):
            kept = f"{line.text[: quote.end()]}…"
            until = 0 if quote["is_json"] else line.time + _LINES_FOLLOW_WITHIN
            self._quoting_until[line.model] = until
        else:
            self._quoting_until.pop(line.model, None)
            return line.text
        self._cuts.append((line.text[:_LONGEST_IN_A_CRASH], kept or "…"))
        return kept

    def by_error(self, line: Entry) -> Entry:
        """Call it a little later, since a server may log an error before it reports it."""
        for quote in self._reported:
            is_near = quote.model == line.model and abs(quote.time - line.time) < _LOGGED_WITHIN
            if is_near and quote.text in line.text:
                line = line._replace(text=f"{line.text.partition(quote.text)[0]}…")
        return line

    def in_error(self, error: str) -> str:
        """A crash's report ends with its server's lines, which may quote another request."""
        headline, *lines = error.split("\n")
        return "\n".join([headline, *map(self._as_reported, lines)])

    def _as_reported(self, text: str) -> str:
        start = text.removesuffix("…")  # The report itself may have been cut short.
        for line, kept in tuple(self._cuts):
            if line == text or (start and start != text and line.startswith(start)):
                return kept
        return text

    def _as_repeated(self, text: str) -> Iterator[str]:
        """The launcher logs each line of a crash's report after the model's name."""
        for line, kept in tuple(self._cuts) if text.startswith("[ERROR]") else ():
            if text.endswith(f": {line}"):
                yield text.removesuffix(line) + kept
