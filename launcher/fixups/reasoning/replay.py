"""`reasoningReplay`: saves context by leaving out earlier reasoning."""

from launcher.chat import turns
from launcher.chat.types import Message, Request
from launcher.fixups.base import Fixup, ModelTraits


def keep_last(request: Request, target: ModelTraits) -> Request:
    last = max((at for at, it in enumerate(request["messages"]) if turns.reasoning(it)), default=0)
    earlier = [_forget(message) for message in request["messages"][:last]]
    return turns.with_messages(request, earlier + request["messages"][last:])


def keep_none(request: Request, target: ModelTraits) -> Request:
    return turns.map_messages(request, _forget)


def _forget(message: Message) -> Message:
    return turns.without(message, turns.REASONING) if turns.reasoning(message) else message


KEEP_LAST = Fixup("keep-last-reasoning", keep_last, loses_text=True, prefix_stable=False)
KEEP_NONE = Fixup("drop-reasoning", keep_none, loses_text=True)
