"""Reads text that may be incomplete, for the recursive-descent parsers of calls.

It raises UnfinishedError when it needs more, and NoCallError when the text is prose. Each decision
follows from the text read so far, so more text can never undo one.
"""

import re
from typing import Any

from launcher.chat import codec, nesting
from launcher.chat.types import Json

_SPACE = re.compile(r"\s*")
_JSON_TOKEN = re.compile(
    r'\s*(?:"(?:[^"\\]|\\.)*+"|[\[\]{}:,]|[-+.\deE]+|true|false|null)', re.DOTALL
)
_JSON_UNFINISHED = re.compile(r'\s*(?:"|(?:t(?:ru?)?|f(?:a(?:ls?)?)?|n(?:ul?)?)?\Z)')


class UnfinishedError(Exception):
    """The text ends before it can be told whether it is a call."""


class NoCallError(Exception):
    pass


class Cursor:
    def __init__(self, text: str, is_final: bool, start: int = 0) -> None:
        self._text = text
        self._is_final = is_final
        self.at = start  # Reading stopped here.

    def _json_object(self) -> Json:
        if not self._sees("{"):
            raise NoCallError
        return dict(self._json())

    def _json(self) -> Any:
        start, depth = self.at, 0
        while token := _JSON_TOKEN.match(self._text, self.at):
            self.at = token.end()
            depth += {"{": 1, "[": 1, "}": -1, "]": -1}.get(token[0][-1], 0)
            if depth > nesting.DEEPEST:
                raise NoCallError
            if not depth:
                try:
                    return codec.loads(self._text[start : self.at], strict=False)
                except ValueError:
                    raise NoCallError from None
        raise UnfinishedError if _JSON_UNFINISHED.match(self._text, self.at) else NoCallError

    def _skip(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self._text, self.at)
        assert found
        if found.end() == len(self._text) and not self._is_final:
            raise UnfinishedError
        self.at = found.end()
        return found[0]

    def _until(self, marker: str) -> str:
        start, end = self.at, self._text.find(marker, self.at)
        if end < 0:
            raise UnfinishedError
        self.at = end + len(marker)
        return self._text[start:end]

    def _sees(self, *options: str) -> str:
        """Returns the option that comes next, after any space, or an empty string."""
        before = self.at
        self._skip(_SPACE)
        for option in options:
            ahead = self._text[self.at : self.at + len(option)]
            if ahead == option:
                return option
            if option.startswith(ahead) and not self._is_final:
                raise UnfinishedError
        self.at = before
        return ""

    def _accept(self, *options: str) -> str:
        found = self._sees(*options)
        self.at += len(found)
        return found

    def _expect(self, *options: str) -> str:
        if found := self._accept(*options):
            return found
        raise NoCallError
