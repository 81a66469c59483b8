"""Recovers calls and text from an error in which llama-server quotes what it could not read.

Where that is not enough, `proxy/raw.py` gets the model's own text.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from launcher.chat.events import ChoiceEvent, ParserFailed, Text
from launcher.fixups.replies.base import Report
from launcher.fixups.replies.call_syntax import CallParser
from launcher.fixups.replies.offered import OfferedTools

NAME = "salvage"


class Salvage:
    def __init__(
        self, tools: OfferedTools, report: Report, has_broken_call: Callable[[], bool]
    ) -> None:
        self._tools = replace(tools, takes_any_name=bool(tools.functions))
        self._report = report
        self._has_broken_call = has_broken_call
        self._said: list[str] = []

    def feed(self, event: ChoiceEvent) -> Iterator[ChoiceEvent]:
        yield event
        if isinstance(event, Text):
            self._said.append(event.text)
        elif isinstance(event, ParserFailed):
            self._report.note(NAME)
            yield from self._recover(event.text)

    def _recover(self, text: str) -> Iterator[ChoiceEvent]:
        parser = CallParser(text, self._tools, is_final=True)
        is_all_calls = parser.read(bare=True)
        if parser.calls:
            yield Text("" if is_all_calls else text[parser.end :].strip())
            yield from (event for call in parser.calls for event in call.events())
        elif not self._has_broken_call():  # Otherwise the text is only that call's markup.
            yield Text(text.removeprefix("".join(self._said)))
