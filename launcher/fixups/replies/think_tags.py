"""A thought that opens the answer goes to the reasoning, and a stray closing tag is removed.

A tag in code, JSON or a call, or in the middle of a sentence, is being talked about, and stays.
"""

from collections.abc import Iterator

from launcher.chat.events import ChoiceEvent, Finish, Reasoning, Text
from launcher.fixups.replies.base import Report
from launcher.fixups.replies.call_syntax import TAGS
from launcher.fixups.replies.scanner import Code, Markers, Scanner

NAME = "split-think"
_CLOSERS = {"<think>": "</think>", "[THINK]": "[/THINK]", "<seed:think>": "</seed:think>"}
_LONGEST_BLANK = 4096
_MARKERS = Markers(*_CLOSERS, *_CLOSERS.values(), *TAGS)


class ThinkTags:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._scanner = Scanner(_MARKERS)
        self._code = Code()
        self._blank = ""  # held until it is known whether a thought follows
        self._closer = ""  # of the thought that is open
        self._last = ""  # character of the answer; empty until it has begun
        self._may_stray = True  # at most one closer is stray, and none after other markup
        self._trims = False  # the space after a tag goes with the tag

    def feed(self, event: ChoiceEvent) -> Iterator[ChoiceEvent]:
        if isinstance(event, Finish):
            rest = self._scanner.finish()
            yield Reasoning(rest) if self._closer else Text(self._blank + rest)
        if not isinstance(event, Text):
            yield event
            return
        for index, piece in enumerate(self._scanner.feed(event.text)):
            if index % 2 and self._takes(piece):
                self._report.note(NAME)
                self._blank, self._trims = "", self._last in ("", "\n")
            elif self._closer:
                yield Reasoning(self._trimmed(piece))
            elif piece := self._trimmed(piece):
                yield Text(self._say(piece))

    def _takes(self, tag: str) -> bool:
        if self._closer:
            closes = tag == self._closer
            self._closer = "" if closes else self._closer
            return closes
        if tag in _CLOSERS and not self._last:
            self._closer = _CLOSERS[tag]
            return True
        ends_a_thought = self._last.isalnum() or self._last in ("", "\n", ".", "!", "?")
        is_stray = self._may_stray and ends_a_thought and tag in _CLOSERS.values()
        self._may_stray = False
        return is_stray and not self._code.is_open

    def _trimmed(self, text: str) -> str:
        text = text.lstrip() if self._trims else text
        self._trims = self._trims and not text
        return text

    def _say(self, text: str) -> str:
        if not self._last and text.isspace():
            blank = self._blank + text
            # In whole multiples, so that it does not matter where the text was cut.
            due = len(blank) - len(blank) % _LONGEST_BLANK
            self._blank = blank[due:]
            self._code.follow(blank[:due])
            return blank[:due]
        if not self._last and text.lstrip()[0] in "{[":
            self._may_stray = False
        text, self._blank, self._last = self._blank + text, "", text[-1]
        self._code.follow(text)
        return text
