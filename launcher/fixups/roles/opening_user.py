"""Some templates need the user to speak first, or at all. A short turn stands in."""

from launcher.chat import turns
from launcher.chat.types import Request
from launcher.fixups.base import Fixup, ModelTraits

PLACEHOLDER = "Begin."


def apply(request: Request, target: ModelTraits) -> Request:
    messages = request["messages"]
    at = turns.leading_instructions(messages)
    if at < len(messages) and turns.role(messages[at]) == "user":
        return request
    opening = {"role": "user", "content": PLACEHOLDER}
    return turns.with_messages(request, [*messages[:at], opening, *messages[at:]])


FIXUP = Fixup("opening-user", apply)
