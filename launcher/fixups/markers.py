"""Keeps text from being taken for the marker that stands for an image or a sound in a prompt."""

import re
from typing import Any

from launcher.chat import codec, nesting
from launcher.chat.types import Request
from launcher.fixups.base import ModelTraits

_RENDERED = ("messages", "tools", "chat_template_kwargs")


def media_marker(request: Request, traits: ModelTraits) -> Request:
    """Puts a space into a quoted marker, since llama-server refuses one that has no media."""
    if not (marker := traits.media_marker):
        return request
    # No encoder escapes a word, so this search spares nearly every request the walk.
    word = max(re.findall(r"\w+", marker, re.ASCII), key=len, default="").encode()
    fields = {
        key: request[key]
        for key in _RENDERED
        if key in request and word in codec.dumps(request[key])
    }
    if not fields:
        return request
    first, *rest = map(_plain_or_escaped, marker)
    opening = re.compile(f"{first}(?={''.join(rest)})")

    def defuse(value: Any) -> Any:
        return opening.sub(r"\g<0> ", value) if isinstance(value, str) else value

    defused: Request = nesting.map_scalars(fields, defuse)
    return request if defused == fields else request | defused


def _plain_or_escaped(character: str) -> str:
    """llama-server decodes the JSON in a call's arguments, where Go writes `<` as an escape."""
    return rf"(?:{re.escape(character)}|\\u(?i:{ord(character):04x}))"
