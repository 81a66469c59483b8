"""Some templates refuse a turn with nothing in it.

It gets a placeholder. Removing it would join the turns around it, and change the cached prompt.
"""

from launcher.chat import content, turns
from launcher.chat.types import Message, Request
from launcher.fixups.base import Fixup, ModelTraits

PLACEHOLDER = "(empty)"


def apply(request: Request, target: ModelTraits) -> Request:
    *earlier, last = request["messages"]
    is_prefill = turns.role(last) == "assistant"
    return turns.with_messages(request, [*map(_fill, earlier), last if is_prefill else _fill(last)])


def _fill(message: Message) -> Message:
    if turns.is_instruction(message) or turns.calls(message):
        return message
    return (
        content.replace(message, PLACEHOLDER) if content.is_empty(content.of(message)) else message
    )


FIXUP = Fixup("empty-turns", apply)
