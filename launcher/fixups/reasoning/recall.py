"""Many clients drop the reasoning that they were sent, and the model loses its thread.

`Remember` notes it by call as the reply passes, and the fixup puts it back.
"""

import re

from launcher.chat import codec, content, nesting, replies, turns
from launcher.chat.assembly import CallBuilder
from launcher.chat.memory import Shelf
from launcher.chat.types import Json, Message, Request, ToolCall
from launcher.fixups.base import Fixup, Target

_RANDOM_ID = re.compile(r"[\w-]{20,}")


def apply(request: Request, target: Target) -> Request:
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
    arguments = nesting.loads_object(replies.arguments_text(function.get("arguments")))
    return codec.dumps_text([call_id, function.get("name"), sorted((arguments or {}).items())])


class Remember:
    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self._thoughts: list[str] = []
        self._calls = CallBuilder()

    def feed(self, delta: Json) -> Json:
        self._thoughts.append(turns.reasoning(delta))
        self._calls.add(delta)
        return delta

    def finish(self, reason: str) -> tuple[Json, str]:
        # By the first call only: a client that splits the turn must not get the thought twice.
        if (reasoning := "".join(self._thoughts)) and (calls := self._calls.calls()):
            self._shelf.put(key(calls[0]), reasoning)
        return {}, reason


FIXUP = Fixup("recall-reasoning", apply)
