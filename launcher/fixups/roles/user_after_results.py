"""With some templates, llama-server cannot set up its own reply parser after a tool result.

Rendering does not show this, so it is learned from a refused request. A short user turn then
follows each batch of results.
"""

import itertools

from launcher.chat import content, turns
from launcher.chat.types import Message, Request
from launcher.fixups.base import Fixup, ModelTraits
from launcher.fixups.roles import answer_before_user

PLACEHOLDER = "Continue."


def apply(request: Request, target: ModelTraits) -> Request:
    messages: list[Message] = []
    for message, following in itertools.pairwise([*request["messages"], {"role": "assistant"}]):
        messages.append(message)
        ends_batch = (turns.role(message), turns.role(following)) == ("tool", "assistant")
        if ends_batch and content.of(following) != answer_before_user.PLACEHOLDER:
            messages.append({"role": "user", "content": PLACEHOLDER})
    return turns.with_messages(request, messages)


FIXUP = Fixup("user-after-results", apply)
