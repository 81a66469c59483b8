"""Some templates have no system turn, and some drop it in the middle of a tool loop.

It opens the first user turn instead.
"""

from launcher.chat import turns
from launcher.chat.types import Request
from launcher.fixups.base import Fixup, ModelTraits


def apply(request: Request, target: ModelTraits) -> Request:
    messages = request["messages"]
    count = turns.leading_instructions(messages)
    if not count:
        return request
    joined = count + any(turns.role(message) == "user" for message in messages[count : count + 1])
    opening = [message | {"role": "user"} for message in messages[:joined]]
    merged = turns.merge_all(opening)
    return turns.with_messages(request, merged + messages[joined:])


FIXUP = Fixup("system-into-user", apply)
