"""Recovers tool calls that the server's parser missed, and left in the answer or the reasoning.

Markup is a call if it names an offered tool, is not in code, and ends the text. In an answer, the
model's own markup may also stand between two sentences. Anything else is prose that quotes a call.
Text is held back only from a call's opening tag on, and only for as long as it may still be one.
"""

import contextlib
import functools
import re
from collections.abc import Iterator

from launcher.chat.events import Call, CallStart, ChoiceEvent, Finish, Reasoning, Text
from launcher.fixups.replies.base import Report
from launcher.fixups.replies.call_syntax import BARE, TAGS, CallParser
from launcher.fixups.replies.cursor import UnfinishedError
from launcher.fixups.replies.markup import is_tag
from launcher.fixups.replies.offered import OfferedTools
from launcher.fixups.replies.scanner import LONGEST_HELD, CodeTracker, Markers

NAME = "rescue-calls"
_STEP = 2048
_LONGEST_WORDS = 20  # A trigger that is a word may be prose for this many characters.
_SPACE = re.compile(r"\s*")
_LINE_END = re.compile(r"[ \t]*\r?\n")
_BETWEEN_SENTENCES = re.compile(r"(?:\A|[\n.!?:。！？：])[ \t]*\Z")  # noqa: RUF001
_SENTENCE_GOES_ON = re.compile(r"[ \t]*[a-z,.;)`'\"]")
_COLONS = ":", "\N{FULLWIDTH COLON}"
_markers = functools.lru_cache(maxsize=64)(Markers)


class Rescue:
    def __init__(self, tools: OfferedTools, report: Report, wants_json: bool) -> None:
        self._report = report
        self._answer = _CallDetector(tools, may_be_bare=not wants_json, is_answer=True)
        self._thought = _CallDetector(tools, may_be_bare=False, is_answer=False)
        self._went_on = False  # Something has followed the reasoning.

    def feed(self, event: ChoiceEvent) -> Iterator[ChoiceEvent]:
        if isinstance(event, CallStart) or (isinstance(event, Text) and event.text.strip()):
            self._went_on = True
            yield Reasoning(self._thought.release())
        match event:
            case Reasoning(text):
                yield Reasoning(self._thought.feed(text))
            case Text(text):
                yield Text(self._answer.feed(text))
                yield from self._calls_in(self._answer)
            case Finish(reason):
                # Nothing is known to end a thought that was cut off.
                is_prose = self._went_on or reason == "length"
                yield Reasoning(self._thought.release() if is_prose else self._thought.finish())
                yield Text(self._answer.cut_off() if reason == "length" else self._answer.finish())
                yield from (*self._calls_in(self._answer), *self._calls_in(self._thought), event)
            case _:
                yield event

    def _calls_in(self, detector: "_CallDetector") -> list[ChoiceEvent]:
        calls, detector.found = detector.found, []
        if calls:
            self._report.note(NAME)
        return [event for call in calls for event in call.events()]


class _CallDetector:
    """Passes one kind of text on, short of what may be calls.

    To keep this linear, a long call is read again only when it has grown by a quarter, and the
    held text is neither joined nor cut in between.
    """

    def __init__(self, tools: OfferedTools, may_be_bare: bool, is_answer: bool) -> None:
        own = tools.markup
        triggers = tuple(it for it, _ in own.triggers) if own else ()
        self._tools = tools
        self._tags = _markers(*TAGS, *triggers)
        self._own_triggers = triggers if is_answer else ()
        # A name alone may begin a call, if a tag follows it in the model's own markup.
        after_name = (*own.middle, *(own.pairs.key_open if own.pairs else ())) if own else ()
        self._bare_openers = (*BARE, *(tools.functions if any(map(is_tag, after_name)) else ()))
        self._before = ""  # The text that has been passed on ends with this.
        self._may_be_bare = may_be_bare  # This holds only until the text has begun.
        self._code = CodeTracker()
        self._text = ""
        self._at = 0  # The text before this has been dealt with.
        self._unread: list[str] = []  # These pieces follow `_text`.
        self._wanted = 0  # The text is parsed again after this many more characters.
        self.found: list[Call] = []

    def feed(self, text: str) -> str:
        said = []
        for start in range(0, len(text), _STEP):
            self._unread.append(piece := text[start : start + _STEP])
            self._wanted -= len(piece)
            if self._wanted <= 0:
                said.append(self._pass_on(is_final=False))
        return "".join(said)

    def finish(self) -> str:
        return self._pass_on(is_final=True)

    def cut_off(self) -> str:
        """Ends a reply that hit its limit, and withholds the markup of an unfinished call."""
        said = self._pass_on(is_final=False)
        tag = self._tags.whole.match(self._opening())
        if not (tag and (is_tag(tag[0]) or len(self._text) > _LONGEST_WORDS)):
            return said + self.release()
        parser = CallParser(self._text, self._tools, is_final=False)
        with contextlib.suppress(UnfinishedError):
            parser.read(bare=False)
            return said + self.release()  # Prose has followed the markup.
        self.found += parser.calls
        return said

    def release(self) -> str:
        if not self._text:
            return ""
        self._gather()
        said, self._text, self._at = self._emit(len(self._text)), "", 0
        return said

    def _gather(self) -> None:
        self._text += "".join(self._unread)
        self._unread, self._wanted = [], 0

    def _pass_on(self, is_final: bool) -> str:
        self._gather()
        said, text = [], self._text
        while self._at < len(text):
            if not self._may_open_bare():
                tag = self._tags.whole.search(text, self._at)
                if tag is None:
                    settled = len(text) if is_final else max(self._tags.settled(text), self._at)
                    said.append(self._emit(settled))
                    break
                said.append(self._emit(tag.start()))
                is_in_a_word = tag[0][0].isalpha() and self._before[-1:].isalnum()
                if self._code.is_open or is_in_a_word:
                    said.append(self._emit(tag.end()))
                    continue
            try:
                said.append(self._read_calls(is_final))
            except UnfinishedError:
                held = len(text) - self._at
                self._wanted = min(held // 4, LONGEST_HELD - held) if held > 200 else 0
                break
        self._text, self._at = text[self._at :], 0
        return "".join(said)

    def _opening(self) -> str:
        space = _SPACE.match(self._text, self._at)
        assert space
        return self._text[space.end() : space.end() + self._tags.longest]

    def _may_open_bare(self) -> bool:
        if not self._may_be_bare:
            return False
        opening = self._opening()
        return any(opening.startswith(it) or it.startswith(opening) for it in self._bare_openers)

    def _read_calls(self, is_final: bool) -> str:
        """Uses up at least one character, and returns the prose among what it used."""
        tag, limit = self._tags.whole.match(self._opening()), self._at + LONGEST_HELD
        is_tagged = bool(tag and not tag[0][0].isalpha())
        too_long = len(self._text) > limit
        parser = CallParser(self._text[:limit], self._tools, is_final and not too_long, self._at)
        try:
            is_all_calls = parser.read(bare=self._may_be_bare and not is_tagged)
        except UnfinishedError:
            if not too_long:
                raise
            return self._emit(limit)
        # An answer that opens with a call, and goes on in a new line, has not quoted it.
        opens_answer = self._may_be_bare and is_tagged and bool(parser.calls)
        self._may_be_bare = False
        stands_alone = opens_answer and _LINE_END.match(self._text, parser.end)
        is_a_call = is_all_calls or stands_alone
        if is_a_call or (
            parser.calls and self._is_between_sentences(parser.end, is_final or too_long)
        ):
            self.found += parser.calls
            self._at = len(self._text) if is_all_calls else parser.end
            return ""
        return self._emit(max(parser.at, self._at + 1))

    def _is_between_sentences(self, end: int, is_final: bool) -> bool:
        is_own = self._opening().startswith(self._own_triggers)
        begins = is_own and _BETWEEN_SENTENCES.search(self._before)
        if not begins or _SENTENCE_GOES_ON.match(self._text, end):
            return False
        if not self._before.rstrip().endswith(_COLONS):
            return True
        # A colon may lead to an example, unless the answer goes on to end with a call.
        if not is_final:
            raise UnfinishedError
        last = max(self._text.rfind(it, end) for it in self._own_triggers)
        return last >= 0 and CallParser(self._text, self._tools, True, last).read(bare=False)

    def _emit(self, end: int) -> str:
        text, self._at = self._text[self._at : end], end
        self._before = (self._before + text[-_LONGEST_WORDS:])[-_LONGEST_WORDS:]
        self._code.follow(text)
        self._may_be_bare = self._may_be_bare and not text.strip()
        return text
