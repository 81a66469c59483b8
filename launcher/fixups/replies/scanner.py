"""Finds markers in text that arrives in pieces, holding back only what may be the start of one."""

import re

LONGEST_HELD = 1 << 20  # A call of more characters than this goes out as text.
_FENCE = 3
_INDENT = 16
_LIST_MARKS = " \t\r-*+.)0123456789"


class Markers:
    def __init__(self, *markers: str) -> None:
        longest_first = sorted(markers, key=len, reverse=True)
        self.whole = re.compile(f"({'|'.join(map(re.escape, longest_first))})")
        self.longest = max(map(len, markers))
        starts = {marker[:length] for marker in markers for length in range(1, len(marker))}
        self._begun = re.compile(rf"(?:{'|'.join(map(re.escape, sorted(starts)))})\Z")

    def settled(self, text: str) -> int:
        """Returns how much of `text` comes before what may be the start of a marker."""
        begun = self._begun.search(text, max(0, len(text) - self.longest))
        return begun.start() if begun else len(text)


class Scanner:
    def __init__(self, markers: Markers) -> None:
        self._markers = markers
        self._held = ""

    def feed(self, text: str) -> list[str]:
        """Returns text and markers alternately. Text, which may be empty, is first and last."""
        *pieces, last = self._markers.whole.split(self._held + text)
        cut = self._markers.settled(last)
        self._held = last[cut:]
        return [*pieces, last[:cut]]

    def finish(self) -> str:
        held, self._held = self._held, ""
        return held


class CodeTracker:
    """Tells whether the text so far ends inside Markdown's code or a quotation."""

    _TOKENS = re.compile(r"`+|\n|[^`\n]+")

    def __init__(self) -> None:
        self._is_in_tildes = False
        self._opened_by = 0  # This many backticks opened the code.
        self._run = 0
        self._line = ""  # The current line starts with this, up to any unfinished backticks.

    @property
    def is_open(self) -> bool:
        is_in_code = self._after_run() or self._is_in_tildes or self._is_a_tilde_fence()
        return bool(is_in_code) or self._line.startswith((">", "    "))

    def follow(self, text: str) -> None:
        for token in self._TOKENS.findall(text):
            if token[0] == "`":
                self._run += len(token)
                continue
            self._opened_by = self._after_run()
            self._line, self._run = (self._line + "`" * bool(self._run) + token)[:_INDENT], 0
            if token == "\n":
                self._is_in_tildes ^= self._is_a_tilde_fence() and not self._opened_by
                self._line = ""
                if self._opened_by < _FENCE:  # A code span ends with its line.
                    self._opened_by = 0

    def _is_a_tilde_fence(self) -> bool:
        return self._line.lstrip(_LIST_MARKS).startswith("~" * _FENCE)

    def _after_run(self) -> int:
        if not self._opened_by:
            begins_the_line = not self._line.lstrip(_LIST_MARKS)
            return self._run if self._run < _FENCE or begins_the_line else min(self._run, 1)
        can_close = self._opened_by < _FENCE or not self._line.strip()
        return 0 if can_close and self._run >= self._opened_by else self._opened_by
