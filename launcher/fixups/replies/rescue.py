"""Tool calls that the server's parser missed, and left in the answer or the reasoning.

Markup is a call if it names an offered tool, is not in code, and ends the text. Anything else is
prose that quotes a call. Text is held back only from a call's opening tag on, and only for as long
as it may still be one.
"""

import contextlib
import re

from launcher.chat import replies, turns
from launcher.chat.types import Json, ToolCall
from launcher.fixups.replies.call_syntax import BARE, TAGS, Offer, Parser, UnfinishedError
from launcher.fixups.replies.scanner import Code, Markers
from launcher.fixups.reply import Report

NAME = "rescue-calls"
LONGEST_CALL = 1 << 20
_STEP = 2048
_TAGS = Markers(*TAGS)
_LINE_END = re.compile(r"[ \t]*\r?\n")


class Rescue:
    def __init__(self, offer: Offer, report: Report, wants_json: bool) -> None:
        self._report = report
        self._answer = _Watch(offer, may_be_bare=not wants_json)
        self._thought = _Watch(offer, may_be_bare=False)
        self._went_on = False  # something followed the reasoning

    def feed(self, delta: Json) -> Json:
        said = delta.get("content") or ""
        thought = self._thought.feed(turns.reasoning(delta))
        if said.strip() or turns.calls(delta):
            self._went_on = True
            thought += self._thought.release()
        return replies.with_texts(delta, self._answer.feed(said), thought)

    def finish(self, reason: str) -> tuple[Json, str]:
        said, calls = self._answer.cut_off() if reason == "length" else self._answer.finish()
        if self._went_on or reason == "length":  # nothing is known to end a thought that was cut
            thought, thought_of = self._thought.release(), list[ToolCall]()
        else:
            thought, thought_of = self._thought.finish()
        if calls := calls or thought_of:
            self._report.note(NAME)
        return replies.with_texts({"tool_calls": calls} if calls else {}, said, thought), reason

    def is_at_rest(self, key: str) -> bool:
        return self._thought.is_at_rest and (key != "content" or self._answer.is_at_rest)


class _Watch:
    """Passes one kind of text on, short of what may be calls."""

    def __init__(self, offer: Offer, may_be_bare: bool) -> None:
        self._offer = offer
        self._may_be_bare = may_be_bare
        self._code = Code()
        self._held = ""
        self._at_start = True
        self._next_look = 0
        self._calls: list[ToolCall] = []

    @property
    def is_at_rest(self) -> bool:
        return not (self._held or (self._at_start and self._may_be_bare))

    def feed(self, text: str) -> str:
        # Two things keep this linear: little is held at a time unless it may be one long call,
        # and such a call is read again only when it has grown by a quarter.
        said = []
        for start in range(0, len(text), _STEP):
            self._held += text[start : start + _STEP]
            if len(self._held) >= self._next_look:
                said.append(self._pass_on(is_final=False))
        return "".join(said)

    def finish(self) -> tuple[str, list[ToolCall]]:
        return self._pass_on(is_final=True), self._calls

    def cut_off(self) -> tuple[str, list[ToolCall]]:
        """For a reply that hit its limit. The markup of a call that was under way is withheld."""
        said = self._pass_on(is_final=False)
        if not _TAGS.whole.match(self._held.lstrip()):
            return said + self.release(), self._calls
        parser = Parser(self._held, self._offer, is_final=False)
        with contextlib.suppress(UnfinishedError):
            parser.read(bare=False)
        return said, self._calls + parser.calls

    def release(self) -> str:
        self._next_look = 0
        return self._say(len(self._held))

    def _pass_on(self, is_final: bool) -> str:
        said, self._next_look = [], 0
        while self._held:
            bare = self._at_start and self._may_be_bare
            opening = self._held.lstrip()[: _TAGS.longest]
            if not (bare and any(opening.startswith(it) or it.startswith(opening) for it in BARE)):
                tag = _TAGS.whole.search(self._held)
                if tag is None:
                    settled = len(self._held) if is_final else _TAGS.settled(self._held)
                    said.append(self._say(settled))
                    break
                said.append(self._say(tag.start()))
                if self._code.is_open:
                    said.append(self._say(len(tag[0])))
                    continue
            try:
                said.append(self._read_calls(is_final))
            except UnfinishedError:
                self._next_look = len(self._held) * 5 // 4 if len(self._held) > 200 else 0
                break
        return "".join(said)

    def _read_calls(self, is_final: bool) -> str:
        """Uses up at least one character, and returns the prose among what it used."""
        is_tagged, too_long = (
            bool(_TAGS.whole.match(self._held.lstrip())),
            len(self._held) > LONGEST_CALL,
        )
        parser = Parser(self._held[:LONGEST_CALL], self._offer, is_final and not too_long)
        try:
            is_all_calls = parser.read(bare=self._at_start and self._may_be_bare and not is_tagged)
        except UnfinishedError:
            if not too_long:
                raise
            return self._say(LONGEST_CALL)
        # An answer that opens with a call, and goes on in a new line, has not quoted it.
        opens_answer = self._at_start and self._may_be_bare and is_tagged and bool(parser.calls)
        if is_all_calls or (opens_answer and _LINE_END.match(self._held, parser.end)):
            self._calls += parser.calls
            self._held, self._at_start = "" if is_all_calls else self._held[parser.end :], False
            return ""
        self._at_start = False
        return self._say(max(parser.at, 1))

    def _say(self, length: int) -> str:
        text, self._held = self._held[:length], self._held[length:]
        self._code.follow(text)
        self._at_start = self._at_start and not text.strip()
        return text
