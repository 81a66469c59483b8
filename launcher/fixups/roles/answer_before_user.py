"""Some templates refuse a user turn straight after a tool result, as when the user interrupts.

A short answer goes between them, so that the user's words stay the user's.
"""

import itertools

from launcher.chat import turns
from launcher.chat.types import Message, Request
from launcher.fixups.base import Fixup, ModelTraits

PLACEHOLDER = "Noted."


def apply(request: Request, target: ModelTraits) -> Request:
    messages: list[Message] = request["messages"][:1]
    for previous, message in itertools.pairwise(request["messages"]):
        if (turns.role(previous), turns.role(message)) == ("tool", "user"):
            messages.append({"role": "assistant", "content": PLACEHOLDER})
        messages.append(message)
    return turns.with_messages(request, messages)


FIXUP = Fixup("answer-before-user", apply)
