"""Corrects the server's reading of calls whose values are plain text between tags.

Such a value has no quotes to tell `null` from "null". And where the template puts white space
before the closing tag, a build may read past a tag that lacks it, and swallow what follows.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

from launcher.chat import codec
from launcher.chat.events import Call, CallArguments, ChoiceEvent, Finish
from launcher.chat.types import Json
from launcher.fixups.replies.base import Report
from launcher.fixups.replies.call_syntax import CallParser
from launcher.fixups.replies.cursor import NoCallError, UnfinishedError
from launcher.fixups.replies.markup import CallMarkup
from launcher.fixups.replies.offered import OfferedTools
from launcher.fixups.replies.own_calls import OwnCallParser

NAME = "call-values"
_REMEMBERED = 400


@dataclass(frozen=True)
class ValueTags:
    """A closer ends its value unless the value has quoted an opener before it."""

    opener: str
    closer: str

    @classmethod
    def of(cls, markup: CallMarkup | None) -> "ValueTags | None":
        pairs = markup.pairs if markup else None
        if pairs and pairs.padding and pairs.key_open:
            return cls(pairs.key_open[0], pairs.string_close[0])
        return None


class ValueCorrector:
    def __init__(self, tools: OfferedTools, report: Report) -> None:
        self._tools = tools
        self._report = report
        self.tags = ValueTags.of(tools.markup)

    def correct(self, call: Call) -> list[Call]:
        """Returns the call, and after it any that one of its values had swallowed."""
        pairs = self._tools.markup.pairs if self._tools.markup else None
        is_plain = pairs and not pairs.is_literal and pairs.string_open == pairs.other_open
        if not is_plain or (arguments := codec.loads_object(call.arguments)) is None:
            return [call]
        calls = self._split(call.name, arguments)
        if not calls and (typed := self._tools.cast(call.name, arguments)) != arguments:
            calls = [Call(call.name, codec.dumps_text(typed))]
        if not calls:
            return [call]
        self._report.note(NAME)
        return [replace(call, arguments=calls[0].arguments), *calls[1:]]

    def _split(self, name: str, arguments: Json) -> list[Call]:
        markup, tags = self._tools.markup, self.tags
        if not (markup and markup.pairs and tags):
            return []
        key_open, key_close = "".join(markup.pairs.key_open), "".join(markup.pairs.string_open)
        closing, unused = "".join(markup.closing), self._tools.parameters(name).keys() - arguments
        follows = closing, *(f"{key_open}{it}{key_close}" for it in unused)
        members = [
            (key, it if type(it) is str else codec.dumps_text(it)) for key, it in arguments.items()
        ]
        for at, (key, value) in enumerate(members):
            own, closer, rest = value.partition(tags.closer)
            if tags.opener in own or not "".join(rest[:_REMEMBERED].split()).startswith(follows):
                continue
            # The text is written out as the model wrote it, and read again from that closer.
            later = (f"{key_open}{k}{key_close}\n{v}\n{closer}" for k, v in members[at + 1 :])
            ending = f"\n{closer}{''.join(later)}{closing}"
            with contextlib.suppress(NoCallError, UnfinishedError):
                return self._read(name, dict(members[:at]) | {key: own}, rest + ending, ending)
        return []

    def _read(self, name: str, arguments: Json, text: str, ending: str) -> list[Call]:
        """Returns no calls if any text would be lost, unless the grammar has forced that text."""
        first = OwnCallParser(text, self._tools, is_final=True)
        call = first.finish(name, arguments)
        others = CallParser(text, replace(self._tools, takes_any_name=True), True, first.at)
        others.read(bare=False)
        is_all_read = not text[others.end :].removesuffix(ending).strip()
        return [call, *others.calls] if is_all_read or self._report.ended_a_value else []


class RunawayValue:
    """Ends a reply whose call has ended inside a value, since the grammar would never let it.

    It reads the arguments as they come, in JSON, where a newline is a backslash and an `n`.
    """

    def __init__(self, markup: CallMarkup, tags: ValueTags, report: Report) -> None:
        self._tags = tags
        self._ending = "\\n".join([tags.closer, *markup.closing])
        self._opening = "".join(markup.opening)
        self._report = report
        self._key: object = None
        self._recent = ""
        self._has_closer = self._is_quoting = False

    def feed(self, event: ChoiceEvent) -> Iterator[ChoiceEvent]:
        if isinstance(event, Finish) and self._has_run_away(is_final=True):
            yield from self._end()
            return
        yield event
        if not isinstance(event, CallArguments):
            return
        if event.key is not self._key:
            self._key, self._recent = event.key, ""
            self._has_closer = self._is_quoting = False
        text = self._recent + event.text
        own, closer, _ = text.partition(self._tags.closer)
        self._is_quoting |= not self._has_closer and self._tags.opener in own
        self._has_closer |= bool(closer)
        self._recent = text[-_REMEMBERED:]
        if self._has_run_away(is_final=False):
            self._report.is_over = True
            yield from self._end()

    def _end(self) -> Iterator[ChoiceEvent]:
        self._recent, self._report.ended_a_value = "", True
        yield from (CallArguments(self._key, '"}'), Finish("tool_calls"))

    def _has_run_away(self, is_final: bool) -> bool:
        _, ending, after = self._recent.rpartition(self._ending)
        after = "".join(after.replace("\\n", "").split())
        is_quoted = self._is_quoting or after.startswith("`")
        # The server may have closed the string itself, or be in the middle of an escape.
        if not ending or is_quoted or after.startswith('"') or after.endswith(('"', '"}', "\\")):
            return False
        may_be_a_call = self._opening.startswith(after) and not is_final
        return not (may_be_a_call or after.startswith(self._opening))
