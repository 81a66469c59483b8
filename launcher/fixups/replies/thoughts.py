"""These fixups move text between a reply's answer and its reasoning."""

import functools
from collections.abc import Iterator

from launcher.chat.events import CallStart, ChoiceEvent, Finish, Reasoning, Text
from launcher.fixups.replies.base import Report
from launcher.fixups.replies.call_syntax import TAGS
from launcher.fixups.replies.scanner import CodeTracker, Markers, Scanner

SPLIT_THINK = "split-think"
_CLOSERS = {"<think>": "</think>", "[THINK]": "[/THINK]", "<seed:think>": "</seed:think>"}
_LONGEST_BLANK = 4096
AS_ANSWER = "reasoning-as-answer"
Thought = tuple[str, str] | None  # These open and close a thought in the model's own template.


def _closers(own: Thought) -> dict[str, str]:
    return _CLOSERS | dict([own] if own else [])


def is_unusual(own: Thought) -> bool:
    """The server leaves a stray one of the usual closers in the text, but may stop at another."""
    return own is not None and own[1] not in _CLOSERS.values()


def tags(own: Thought) -> list[str]:
    """An opener may be a tag and a word, of which only the tag is a special token."""
    return ["".join(it.partition(">")[:2]) for pair in _closers(own).items() for it in pair]


def closer_for(prompt: str, own: Thought) -> str:
    """Returns what closes the thought that a prompt ends by opening, if it does."""
    end = prompt[-_LONGEST_BLANK:].rstrip()
    return next((it for opener, it in _closers(own).items() if end.endswith(opener)), "")


@functools.lru_cache(maxsize=64)
def _markers(own: Thought) -> Markers:
    return Markers(*_closers(own), *_closers(own).values(), *TAGS)


class ThinkSplitter:
    """Moves a thought that opens the answer to the reasoning, and removes a stray closing tag.

    A tag in code, JSON or a call, or in the middle of a sentence, is being talked about, and stays.
    """

    def __init__(self, report: Report, own: Thought = None, raw_prompt: str | None = None) -> None:
        self._report = report
        self._closers = _closers(own)
        self._scanner = Scanner(_markers(own))
        self._code = CodeTracker()
        self._blank = ""  # This space waits until it is known whether a thought follows.
        self._closer = closer_for(raw_prompt or "", own)  # This tag will close the open thought.
        self._last = ""  # This is the answer's last character, once it has begun.
        self._may_stray = True  # At most one closer is stray, and none after other markup.
        self._trims = False  # The space after a tag is removed with the tag.

    def feed(self, event: ChoiceEvent) -> Iterator[ChoiceEvent]:
        if isinstance(event, Finish):
            rest = self._scanner.finish()
            yield Reasoning(rest) if self._closer else Text(self._blank + rest)
        if not isinstance(event, Text):
            yield event
            return
        for index, piece in enumerate(self._scanner.feed(event.text)):
            if index % 2 and self._takes(piece):
                self._report.note(SPLIT_THINK)
                self._blank, self._trims = "", self._last in ("", "\n")
            elif self._closer:
                yield Reasoning(self._trimmed(piece))
            elif piece := self._trimmed(piece):
                yield Text(self._emit(piece))

    def _takes(self, tag: str) -> bool:
        if self._closer:
            closes = tag == self._closer
            self._closer = "" if closes else self._closer
            return closes
        if tag in self._closers and not self._last:
            self._closer = self._closers[tag]
            return True
        ends_a_thought = self._last.isalnum() or self._last in ("", "\n", ".", "!", "?")
        is_stray = self._may_stray and ends_a_thought and tag in self._closers.values()
        self._may_stray = False
        return is_stray and not self._code.is_open

    def _trimmed(self, text: str) -> str:
        text = text.lstrip() if self._trims else text
        self._trims = self._trims and not text
        return text

    def _emit(self, text: str) -> str:
        if not self._last and text.isspace():
            blank = self._blank + text
            # Whole multiples go out, so that it does not matter where the text was cut.
            due = len(blank) - len(blank) % _LONGEST_BLANK
            self._blank = blank[due:]
            self._code.follow(blank[:due])
            return blank[:due]
        if not self._last and text.lstrip()[0] in "{[":
            self._may_stray = False
        text, self._blank, self._last = self._blank + text, "", text[-1]
        self._code.follow(text)
        return text


class ReasoningAsAnswer:
    """Gives the reasoning as the answer, since a model that stops in a thought often has one."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._thoughts: list[str] = []
        self._has_answered = False

    def feed(self, event: ChoiceEvent) -> Iterator[ChoiceEvent]:
        match event:
            case Reasoning(text):
                self._thoughts.append(text)
            case Text(text) if text.strip():
                self._has_answered = True
            case CallStart():
                self._has_answered = True
            case Finish("stop") if self._thoughts and not self._has_answered:
                self._report.note(AS_ANSWER)
                yield Text("".join(self._thoughts).strip())
        yield event
