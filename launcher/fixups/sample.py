"""Defines a sample, a conversation with a marker wherever text must reach the prompt.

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

Remedy = tuple[str, ...]  # It names fixups that work together.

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
    remedies: Sequence[Remedy]  # The least invasive comes first.
    opening: Sequence[Message] = ()  # It must come first, so a request has only one.
    history: Sequence[Message] = ()  # These exchanges run from a user turn to an answer.
    loop: Sequence[Message] = ()  # These calls and results follow the last user turn.
    tools: Sequence[Json] = ()
    alone: bool = False  # If it is set, `opening` is the whole conversation.
    request: Json = field(default_factory=dict)  # A sample that stands alone adds these fields.
    often_refused: bool = False  # It is rendered by itself, to save splitting a group.

    @cached_property
    def source(self) -> str:
        slots = ("tools", "opening", "history", "loop")
        return codec.dumps_text({slot: getattr(self, slot) for slot in slots})

    @cached_property
    def marked(self) -> Json:
        return dict(codec.loads(_SIGN.sub(lambda sign: self._marker(sign[2]), self.source)))

    def fault(self, rendering: Rendering) -> str:
        """Says what went wrong, or returns an empty string if the sample was rendered whole."""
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
            return "garbled"  # Parts were run together, or printed as code.
        ordered = [place for sign, place in places if sign == "@"]
        return "" if ordered == sorted(ordered) else "reordered"

    def _marker(self, letter: str) -> str:
        """Returns nine letters and digits, which the strictest template accepts as a call id."""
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
