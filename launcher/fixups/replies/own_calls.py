"""Parses a call in the markup that was learned from the model's own template."""

import ast
import contextlib
import re
import warnings
from typing import Any

from launcher.chat import codec, nesting
from launcher.chat.events import Call
from launcher.chat.types import Json
from launcher.fixups.replies.cursor import Cursor, NoCallError, UnfinishedError
from launcher.fixups.replies.markup import ANY_WORD, Atoms, Pairs, is_tag
from launcher.fixups.replies.offered import OfferedTools

_SPACE = re.compile(r"\s*")
_NAME = re.compile(r"[\w./-]{0,200}")
_ID = re.compile(r"[\w.:-]{0,200}")
_BARE_LITERAL = re.compile(r"[^\s,:\]})<]{0,200}")
_QUOTED = re.compile(r"""(["'])(?:(?!\1)[^\\]|\\.)*+\1""", re.DOTALL)
_PYTHON_WORDS = {"True": True, "False": False, "None": None}
_LONGEST_KEY = 200
_DEEPEST = 64


class OwnCallParser(Cursor):
    def __init__(self, text: str, tools: OfferedTools, is_final: bool, start: int = 0) -> None:
        super().__init__(text, is_final, start)
        assert tools.markup
        self._tools = tools
        self._markup = tools.markup

    def read(self, may_lack_its_opener: bool) -> Call:
        start = self.at
        is_triggered = self._opening(may_lack_its_opener)
        self._skip(_SPACE)
        is_tagged = self._has_a_tag_since(start)
        name = self._skip(_NAME)
        if not (self._tools.has(name) if is_tagged else name in self._tools.functions):
            raise NoCallError
        if not self._takes(self._markup.middle):
            raise NoCallError
        call = self.finish(name, {})
        # Words and signs alone may be prose, unless the markup has nothing else.
        if self._has_a_tag_since(start) or (is_triggered and not self._markup.tags):
            return call
        if may_lack_its_opener and self._tools.fits(name, codec.loads(call.arguments)):
            return call
        raise NoCallError

    def _has_a_tag_since(self, start: int) -> bool:
        return any(self._text.find(it, start, self.at) >= 0 for it in self._markup.tags)

    def finish(self, name: str, arguments: Json) -> Call:
        """Reads the arguments that follow these, and whatever closes the call."""
        if pairs := self._markup.pairs:
            while not self._accept(self._markup.closing[0]):
                self._takes(pairs.separator)
                if not self._takes(pairs.key_open):
                    raise NoCallError
                key = self._key(pairs.other_open[0])
                arguments[key] = self._value(pairs)
        else:
            arguments = self._json_object()
        self._closing(self._markup.closing[bool(pairs) :])
        return self._tools.call(name, arguments)

    def _opening(self, may_lack_its_opener: bool) -> bool:
        """Reads as much of the opening as is there, and tells whether a trigger was among it."""
        opening, triggers = self._markup.opening, {at for _, at in self._markup.triggers}
        for at in range(len(opening) + 1):
            if (at in triggers or may_lack_its_opener) and self._takes(opening[at:]):
                return at in triggers
        raise NoCallError

    def _closing(self, atoms: Atoms) -> None:
        """Any of them may be missing. After a gap, a word or a sign is more likely prose."""
        is_unbroken = True
        for atom in atoms:
            is_wanted = is_unbroken or is_tag(atom) or atom in "]})"
            is_unbroken = is_wanted and self._takes((atom,))

    def _takes(self, atoms: Atoms) -> bool:
        """Reads all of them or none."""
        start = self.at
        for atom in atoms:
            if atom == ANY_WORD:
                self._skip(_SPACE)
            if not (self._skip(_ID) if atom == ANY_WORD else self._accept(atom)):
                self.at = start
                return False
        return True

    def _key(self, closer: str) -> str:
        ahead = self._text[self.at : self.at + _LONGEST_KEY]
        key, is_closed, _ = ahead.partition(closer)
        if "\n" in key.strip() or (not is_closed and len(ahead) == _LONGEST_KEY):
            raise NoCallError
        if not is_closed:
            raise UnfinishedError
        self.at += len(key)
        return key.strip()

    def _value(self, pairs: Pairs) -> Any:
        if pairs.is_literal:
            if not self._takes(pairs.other_open):
                raise NoCallError
            return self._literal(pairs.string_close[0], 0)
        is_string = self._takes(pairs.string_open)
        if not (is_string or self._takes(pairs.other_open)):
            raise NoCallError
        text = self._plain_text(pairs).removeprefix(pairs.padding).removesuffix(pairs.padding)
        with contextlib.suppress(ValueError):
            return text if is_string else nesting.loads(text)
        return text

    def _plain_text(self, pairs: Pairs) -> str:
        """A closer that no other markup follows is a part of the value."""
        start, follows = self.at, (*pairs.separator, *pairs.key_open)[:1]
        while True:
            self._until(pairs.string_close[0])
            end = self.at - len(pairs.string_close[0])
            if self._takes(pairs.string_close[1:]):
                while self._takes(pairs.string_close):  # A model may double it.
                    pass
                if self._sees(*follows, self._markup.closing[0]):
                    return self._text[start:end]

    def _literal(self, quote: str, depth: int) -> Any:
        """Reads JSON, Python, or JSON with bare keys and a tag for its quotes."""
        if depth > _DEEPEST:
            raise NoCallError
        if is_tag(quote) and self._accept(quote):
            return self._until(quote)
        if self._sees('"', "'"):
            return self._quoted()
        if not (bracket := self._accept("[", "{")):
            return self._bare_literal()
        items, members = [], {}
        while not self._accept("]" if bracket == "[" else "}"):
            items.append(self._literal(quote, depth + 1))
            if bracket == "{":
                self._expect(":")
                members[str(items[-1])] = self._literal(quote, depth + 1)
            self._accept(",")
        return items if bracket == "[" else members

    def _quoted(self) -> str:
        if not (found := _QUOTED.match(self._text, self.at)):
            raise UnfinishedError
        self.at = found.end()
        with contextlib.suppress(ValueError):
            return str(codec.loads(found[0], strict=False))
        with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            return str(ast.literal_eval(found[0].replace("\n", "\\n")))
        return found[0][1:-1]

    def _bare_literal(self) -> Any:
        self._skip(_SPACE)
        if not (word := self._skip(_BARE_LITERAL)):
            raise NoCallError
        with contextlib.suppress(ValueError):
            return codec.loads(word)
        return _PYTHON_WORDS.get(word, word)
