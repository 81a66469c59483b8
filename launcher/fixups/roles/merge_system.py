"""Many templates read one system turn, and refuse or silently drop the second."""

from launcher.chat import turns
from launcher.chat.types import Request
from launcher.fixups.base import Fixup, ModelTraits


def apply(request: Request, target: ModelTraits) -> Request:
    messages = request["messages"]
    count = turns.leading_instructions(messages)
    merged = turns.merge_all(messages[:count])
    return turns.with_messages(request, merged + messages[count:])


FIXUP = Fixup("merge-system", apply)
