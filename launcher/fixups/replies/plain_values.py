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
        for at, (key, value) in enumerate(members := [*arguments.items()]):
            own, closer, rest = value.partition(tags.closer) if type(value) is str else [""] * 3
            if not closer or tags.opener in own:
                continue
            # The text is written out as the model wrote it, and read again from that closer.
            key_open, key_close = "".join(markup.pairs.key_open), "".join(markup.pairs.string_open)
            texts = (
                (k, v if type(v) is str else codec.dumps_text(v)) for k, v in members[at + 1 :]
            )
            later = (f"{key_open}{k}{key_close}\n{v}\n{closer}" for k, v in texts)
            text = f"{rest}\n{closer}{''.join(later)}{''.join(markup.closing)}"
            with contextlib.suppress(NoCallError, UnfinishedError):
                first = OwnCallParser(text, self._tools, is_final=True)
                call = first.finish(name, dict(members[:at]) | {key: own})
                others = CallParser(text, self._tools, is_final=True, start=first.at)
                others.read(bare=False)
                return [call, *others.calls]
        return []


class RunawayValue:
    """Ends a reply whose call has ended inside a value, since the grammar would never let it."""

    def __init__(self, markup: CallMarkup, tags: ValueTags, report: Report) -> None:
        self._tags = tags
        self._ending = tags.closer + "".join(markup.closing)
        self._opening = "".join(markup.opening)
        self._report = report
        self._key: object = None
        self._recent = ""  # These are the call's last arguments, with no white space.
        self._is_quoting = False

    def feed(self, event: ChoiceEvent) -> Iterator[ChoiceEvent]:
        if isinstance(event, Finish) and self._has_ended_inside(is_final=True):
            yield CallArguments(self._key, '"}')
            event = replace(event, reason="tool_calls")
        yield event
        if not isinstance(event, CallArguments):
            return
        if event.key is not self._key:
            self._key, self._recent, self._is_quoting = event.key, "", False
        text = self._recent + event.text
        self._recent = "".join(text.replace("\\n", "").split())[-_REMEMBERED:]
        before_closer = self._recent.partition(self._tags.closer)[0]
        is_first = len(self._recent) < _REMEMBERED or self._tags.closer not in self._recent
        self._is_quoting |= is_first and self._tags.opener in before_closer
        if self._has_ended_inside(is_final=False):
            self._recent, self._report.is_over = "", True
            yield from (CallArguments(self._key, '"}'), Finish("tool_calls"))

    def _has_ended_inside(self, is_final: bool) -> bool:
        _, ending, after = self._recent.rpartition(self._ending)
        if not ending or self._is_quoting or '"' in after[:1] or after.endswith(('"', '"}', "\\")):
            return False
        if is_final:
            return not after.startswith(self._opening)
        return not (self._opening.startswith(after) or after.startswith(self._opening))
