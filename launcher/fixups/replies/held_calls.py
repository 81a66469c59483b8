"""Holds the server's calls back until the reply ends, so that only whole ones are handed over.

When the server's own parser fails, its error carries the text that it could not read. That arrives
here as a last delta, and is salvaged.
"""

import bisect
from dataclasses import replace

from launcher.chat import codec, replies, turns
from launcher.chat.assembly import CallBuilder
from launcher.chat.types import Json, ToolCall
from launcher.fixups.replies.call_syntax import Offer, Parser
from launcher.fixups.reply import Report

NAME = "whole-calls"
SALVAGE = "salvage"
UNPARSED = "unparsed"  # the key of that last delta


class HeldCalls:
    def __init__(self, offer: Offer, report: Report) -> None:
        self._offer = offer
        self._report = report
        self._builder = CallBuilder()
        self._salvaged: list[ToolCall] | None = None
        self._sent: list[str] = []

    def feed(self, delta: Json) -> Json:
        if UNPARSED in delta:
            self._report.note(SALVAGE)
            return replies.with_texts({}, self._salvage(delta[UNPARSED]), "")
        self._sent.append(delta.get("content") or "")
        self._builder.add(delta)
        return turns.without(delta, "tool_calls")

    def finish(self, reason: str) -> tuple[Json, str]:
        whole: list[ToolCall] = []
        broken: list[ToolCall] = []
        salvaged = sorted(map(_spelling, self._salvaged or []))
        for call in self._builder.calls():
            if not _arguments(call).strip() and reason != "length" and self._salvaged is None:
                call = turns.with_arguments(call, "{}")
            if salvaged and _begins_one_of(salvaged, _spelling(call)):  # which the server had begun
                continue
            is_whole = codec.loads_object(_arguments(call)) is not None
            (whole if is_whole and turns.function(call).get("name") else broken).append(call)
        whole += self._salvaged or []
        held: Json = {"tool_calls": whole} if whole else {}
        if broken:
            self._report.note(NAME)
        if broken and reason != "length":  # no finish reason tells of this, so the text must
            self._report.lost_a_call = True
            held["content"] = replies.withheld(turns.function(it).get("name") for it in broken)
        return held, reason

    def _salvage(self, text: str) -> str:
        """Keeps the calls in `text`, and returns the rest."""
        offer = replace(self._offer, takes_any_name=bool(self._offer.functions))
        parser = Parser(text, offer, is_final=True)
        is_all_calls = parser.read(bare=True)
        self._salvaged = parser.calls
        if parser.calls:
            return "" if is_all_calls else text[parser.end :].strip()
        if any(codec.loads_object(_arguments(call)) is None for call in self._builder.calls()):
            return ""  # the markup of the call that broke
        return text.removeprefix("".join(self._sent))


def _arguments(call: ToolCall) -> str:
    return str(turns.function(call).get("arguments"))


def _spelling(call: ToolCall) -> str:
    return f"{turns.function(call).get('name')} {''.join(_arguments(call).split())}"


def _begins_one_of(in_order: list[str], start: str) -> bool:
    at = bisect.bisect_left(in_order, start)
    return at < len(in_order) and in_order[at].startswith(start)
