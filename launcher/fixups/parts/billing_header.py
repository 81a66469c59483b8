"""Claude Code opens its system prompt with a line that differs in every session.

It is meant for Anthropic's billing, and makes the whole prompt after it miss the cache.
"""

import re

from launcher.chat import content, turns
from launcher.chat.types import Request
from launcher.fixups.base import Fixup, ModelTraits

_NAME = "x-anthropic-billing-header:"
_HEADER = re.compile(rf"^(?:{_NAME}(?:[ \t]*[\w.-]+=[^;\s]*;?)++\s*)+", re.MULTILINE)


def apply(request: Request, target: ModelTraits) -> Request:
    def strip(text: str) -> str:
        return _HEADER.sub("", text) if _NAME in text else text

    messages = (
        content.map_text(it, strip) if it.get("role") in turns.INSTRUCTING else it
        for it in request["messages"]
    )
    return turns.with_messages(request, list(messages))


FIXUP = Fixup("billing-header", apply, loses_text=True)
