"""Many clients drop the reasoning that they were sent, and the model loses its thread.

The proxy remembers it by call, and this fixup puts it back.
"""

import re

from launcher.chat import codec, content, nesting, tools, turns
from launcher.chat.types import Message, Request, ToolCall
from launcher.fixups.base import Fixup, ModelTraits

_RANDOM_ID = re.compile(r"[\w-]{20,}")


def apply(request: Request, target: ModelTraits) -> Request:
    if (recall := target.recall) is None:
        return request

    def restore(message: Message) -> Message:
        if not turns.calls(message) or turns.reasoning(message):
            return message
        reasoning = next(filter(None, map(recall, turns.calls(message))), None)
        # A client may have kept it as text instead.
        if not reasoning or reasoning.strip() in content.text(content.of(message)):
            return message
        return message | {turns.REASONING: reasoning}

    return turns.map_messages(request, restore)


def key(call: ToolCall) -> str:
    """Some models number their calls, so that every conversation has the same ids."""
    call_id = str(call.get("id"))
    if _RANDOM_ID.fullmatch(call_id):
        return call_id
    function = turns.function(call)
    arguments = nesting.loads_object(tools.arguments_text(function.get("arguments")))
    return codec.dumps_text([call_id, function.get("name"), sorted((arguments or {}).items())])


FIXUP = Fixup("recall-reasoning", apply)
