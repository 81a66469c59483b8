"""A piece of conversation with a unique marker in each place that must reach the prompt.

A sample's text holds `@a` for a marker that must appear in order, `~a` for one that may appear
anywhere, and `#a` for an id or a name. A long number must appear with every digit. Samples combine
into one request, because a render can take tens of milliseconds and most samples pass.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from launcher.chat import codec, turns
from launcher.chat.types import Json, Message, Request

Remedy = tuple[str, ...]  # names of fixups that work together

_SIGN = re.compile(r"([@~#])([a-z])\b")
_LONG_NUMBER = re.compile(r"\d+\.\d{7,}|\d{19,}")
TOOL: Json = {
    "type": "function",
    "function": {
        "name": "look",
        "description": "Shows a file.",
        "parameters": {
            "type": "object",
            "properties": {"path": {"type": "string", "description": "Its name."}},
            "required": ["path"],
        },
    },
}


@dataclass(frozen=True)
class Rendering:
    prompt: str = ""
    refusal: str = ""


@dataclass(frozen=True, eq=False)
class Sample:
    name: str
    remedies: Sequence[Remedy]  # the least invasive first
    opening: Sequence[Message] = ()  # must come first, so a request has room for only one
    history: Sequence[Message] = ()  # finished exchanges, from a user turn to an answer
    loop: Sequence[Message] = ()  # calls and results that follow the last user turn
    tools: Sequence[Json] = ()
    alone: bool = False  # `opening` is the whole conversation
    request: Json = field(default_factory=dict)  # more fields, for one that stands alone
    often_refused: bool = False  # rendered by itself, to save splitting a group

    @cached_property
    def source(self) -> str:
        slots = ("tools", "opening", "history", "loop")
        return codec.dumps_text({slot: getattr(self, slot) for slot in slots})

    @cached_property
    def marked(self) -> Json:
        return dict(codec.loads(_SIGN.sub(lambda sign: self._marker(sign[2]), self.source)))

    def fault(self, rendering: Rendering) -> str:
        """Empty if the sample was rendered whole."""
        if rendering.refusal:
            return f"refused: {rendering.refusal}"
        signs = _SIGN.findall(self.source)
        places = [
            (sign, rendering.prompt.find(self._marker(letter)))
            for sign, letter in signs
            if sign != "#"
        ]
        if any(place < 0 for _, place in places):
            return "dropped"
        if any(it not in rendering.prompt for it in _LONG_NUMBER.findall(self.source)):
            return "inexact"
        stem = self._marker("")
        if re.search(rf"{stem}.{stem}|[\"']text[\"']: ?[\"']{stem}", rendering.prompt):
            return "garbled"  # parts were run together, or printed as code
        ordered = [place for sign, place in places if sign == "@"]
        return "" if ordered == sorted(ordered) else "reordered"

    def _marker(self, letter: str) -> str:
        """Nine letters and digits, which the strictest template accepts as a call id."""
        return f"zq{hashlib.sha256(self.name.encode()).hexdigest()[:6]}{letter}"


def combine(samples: Sequence[Sample]) -> Request:
    def gathered(slot: str) -> list[Json]:
        return [item for sample in samples for item in sample.marked[slot]]

    question = [] if samples[0].alone else [{"role": "user", "content": "Go on."}]
    messages = gathered("opening") + gathered("history") + question + gathered("loop")
    request: Request = {"messages": messages}
    if gathered("tools") or any(turns.calls(message) for message in messages):
        request["tools"] = [TOOL, *gathered("tools")]
    return {key: value for key, value in (request | samples[0].request).items() if value}
