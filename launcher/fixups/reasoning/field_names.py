"""Clients return reasoning under several names. llama-server reads only `reasoning_content`."""

from typing import Any

from launcher.chat import content, turns
from launcher.chat.types import Message, Request
from launcher.fixups.base import Fixup, ModelTraits, Scope

_OTHER_NAMES = ("reasoning", "reasoning_text", "thinking", "reasoning_details", "thinking_blocks")


def apply(request: Request, target: ModelTraits) -> Request:
    return turns.map_role(request, "assistant", _rename)


def _rename(message: Message) -> Message:
    found = {name: text for name in _OTHER_NAMES if (text := _text(message.get(name)))}
    if not found and isinstance(message.get(turns.REASONING, ""), str):
        return message
    # Clients often send one thought under two names.
    thoughts = dict.fromkeys([_text(message.get(turns.REASONING)), *found.values()])
    return turns.without(message, *found) | {turns.REASONING: content.paragraphs(*thoughts)}


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "".join(map(_text, value))
    if isinstance(value, dict):
        keys = ("text", "thinking", "content", "summary")
        return next(filter(None, (_text(value.get(key)) for key in keys)), "")
    return value if isinstance(value, str) else ""


FIXUP = Fixup("reasoning-field", apply, scope=Scope.IRREGULAR_TURNS)
