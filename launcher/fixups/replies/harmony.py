"""An answer that is gpt-oss's raw channel markup is sorted into reasoning, text and calls.

A call to a tool that was not offered stays as it was written.
"""

import io
import re
from typing import Literal

from launcher.chat import nesting, replies, turns
from launcher.chat.types import Json, ToolCall
from launcher.fixups.replies.call_syntax import Offer
from launcher.fixups.replies.scanner import LONGEST_HELD, Markers, Scanner
from launcher.fixups.reply import Report

NAME = "split-channels"
_STARTERS = ("<|start|>", "<|channel|>")
_OPENERS = (*_STARTERS, "to=functions.")
_CHANNEL = re.compile(r"<\|channel\|>(analysis|commentary|final)")
_BODY = "<|message|>"
_ENDERS = ("<|end|>", "<|call|>", "<|return|>")
_MARKERS = Markers(*_OPENERS, _BODY, *_ENDERS)
_RECIPIENT = re.compile(r"to=(?:functions\.)?([^\s<]+)")
_LONGEST_HEADER = 300


class Harmony:
    def __init__(self, offer: Offer, report: Report) -> None:
        self._offer = offer
        self._report = report
        self._scanner = Scanner(_MARKERS)
        self._state: Literal["start", "plain", "header", "analysis", "text", "call"] = "start"
        self._header = ""
        self._arguments = io.StringIO()
        self._calls: list[ToolCall] = []
        self._answer: list[str] = []
        self._thought: list[str] = []
        self._has_answered = False

    def feed(self, delta: Json) -> Json:
        if self._is_plain() or not (text := delta.get("content")):
            return delta
        self._thought.append(turns.reasoning(delta))
        for index, piece in enumerate(self._scanner.feed(text)):
            self._take(piece, is_marker=index % 2 == 1)
        if self._is_plain():
            self._answer.append(self._scanner.finish())
        return self._emit(delta)

    def finish(self, reason: str) -> tuple[Json, str]:
        self._take(self._scanner.finish(), is_marker=False)
        self._end_message()
        return self._emit({"tool_calls": self._calls} if self._calls else {}), reason

    def is_at_rest(self, key: str) -> bool:
        return key != "content" or self._is_plain()

    def _is_plain(self) -> bool:
        return self._state == "plain"

    def _take(self, piece: str, is_marker: bool) -> None:
        if self._state == "start" and (is_marker or piece.strip()):
            self._state = "header" if is_marker and piece in _OPENERS else "plain"
            if self._state == "plain":
                piece, self._header = self._header + piece, ""
        match self._state:
            case "plain":
                self._answer.append(piece)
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
                    self._answer.append(self._header + _BODY + self._arguments.getvalue())
                    self._state, self._header, self._arguments = "text", "", io.StringIO()
            case _:
                (self._thought if self._state == "analysis" else self._answer).append(piece)

    def _begin_message(self) -> None:
        if _RECIPIENT.search(self._header):
            self._state = "call"
            return
        if not _CHANNEL.search(self._header):  # prose about the markup
            self._header += _BODY
            self._end_message()
            self._state = "plain"
            return
        self._report.note(NAME)
        self._state = "analysis" if "<|channel|>analysis" in self._header else "text"
        self._header = ""
        if self._state == "text":
            self._answer.append("\n\n" if self._has_answered else "")
            self._has_answered = True

    def _end_message(self) -> None:
        text, recipient = self._arguments.getvalue(), _RECIPIENT.search(self._header)
        if self._state != "call" or not recipient:
            self._answer.append(self._header)
        elif (
            self._offer.has(recipient[1]) and (arguments := nesting.loads_object(text)) is not None
        ):
            self._report.note(NAME)
            self._calls.append(self._offer.call(recipient[1], arguments))
        else:
            self._answer.append(self._header + _BODY + text)
        self._header, self._arguments = "", io.StringIO()

    def _emit(self, delta: Json) -> Json:
        texts = "".join(self._answer), "".join(self._thought)
        self._answer, self._thought = [], []
        return replies.with_texts(delta, *texts)
