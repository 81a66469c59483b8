"""Sorts an answer in gpt-oss's raw channel markup into reasoning, text and calls.

The markup is a series of messages, each a header, a body and an end marker. The header decides the
state in which the body is read. An answer that does not open with a header is plain, and passes
untouched. A call to a tool that was not offered stays as it was written.
"""

import io
import re
from typing import Literal

from launcher.chat import nesting
from launcher.chat.events import ChoiceEvent, Finish, Reasoning, Text
from launcher.fixups.replies.base import Report
from launcher.fixups.replies.offered import OfferedTools
from launcher.fixups.replies.scanner import LONGEST_HELD, Markers, Scanner

NAME = "split-channels"
_STARTERS = ("<|start|>", "<|channel|>")
_OPENERS = (*_STARTERS, "to=functions.")
_CHANNEL = re.compile(r"<\|channel\|>(analysis|commentary|final)")
_BODY = "<|message|>"
_ENDERS = ("<|end|>", "<|call|>", "<|return|>")
TAGS = (*_STARTERS, "<|constrain|>", _BODY, *_ENDERS)
_MARKERS = Markers(*_OPENERS, _BODY, *_ENDERS)
_RECIPIENT = re.compile(r"to=(?:functions\.)?([^\s<]+)")
_LONGEST_HEADER = 300


class Harmony:
    def __init__(self, tools: OfferedTools, report: Report) -> None:
        self._tools = tools
        self._report = report
        self._scanner = Scanner(_MARKERS)
        self._state: Literal["start", "plain", "header", "analysis", "text", "call"] = "start"
        self._header = ""
        self._arguments = io.StringIO()
        self._due: list[ChoiceEvent] = []
        self._has_answered = False

    def feed(self, event: ChoiceEvent) -> list[ChoiceEvent]:
        if self._is_plain() or not isinstance(event, Text | Finish):
            return [event]
        if isinstance(event, Finish):
            self._take(self._scanner.finish(), is_marker=False)
            self._end_message()
            self._due.append(event)
        else:
            for index, piece in enumerate(self._scanner.feed(event.text)):
                self._take(piece, is_marker=index % 2 == 1)
            if self._is_plain():
                self._emit(self._scanner.finish())
        due, self._due = self._due, []
        return due

    def _is_plain(self) -> bool:
        return self._state == "plain"

    def _emit(self, text: str) -> None:
        self._due.append(Reasoning(text) if self._state == "analysis" else Text(text))

    def _take(self, piece: str, is_marker: bool) -> None:
        if self._state == "start" and (is_marker or piece.strip()):
            self._state = "header" if is_marker and piece in _OPENERS else "plain"
            if self._state == "plain":
                piece, self._header = self._header + piece, ""
        match self._state:
            case "plain":
                self._emit(piece)
            case "start" | "header" if not (is_marker and piece == _BODY):
                self._header += piece
                if len(self._header) > _LONGEST_HEADER:
                    self._end_message()
                    self._state = "plain"
            case "header":
                self._begin_message()
            case _ if is_marker and piece in (*_ENDERS, *_STARTERS):
                self._end_message()
                self._state, self._header = "header", piece if piece in _STARTERS else ""
            case "call":
                self._arguments.write(piece)
                if self._arguments.tell() > LONGEST_HELD:
                    self._emit(self._header + _BODY + self._arguments.getvalue())
                    self._state, self._header, self._arguments = "text", "", io.StringIO()
            case _:
                self._emit(piece)

    def _begin_message(self) -> None:
        if _RECIPIENT.search(self._header):
            self._state = "call"
            return
        if not _CHANNEL.search(self._header):  # This is prose about the markup.
            self._header += _BODY
            self._end_message()
            self._state = "plain"
            return
        self._report.note(NAME)
        self._state = "analysis" if "<|channel|>analysis" in self._header else "text"
        self._header = ""
        if self._state == "text":
            self._emit("\n\n" if self._has_answered else "")
            self._has_answered = True

    def _end_message(self) -> None:
        text, recipient = self._arguments.getvalue(), _RECIPIENT.search(self._header)
        if self._state != "call" or not recipient:
            self._emit(self._header)
        elif (
            self._tools.has(recipient[1]) and (arguments := nesting.loads_object(text)) is not None
        ):
            self._report.note(NAME)
            self._due += self._tools.call(recipient[1], arguments).events()
        else:
            self._emit(self._header + _BODY + text)
        self._header, self._arguments = "", io.StringIO()
