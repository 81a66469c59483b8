"""Some templates drop or refuse the reasoning behind a call, and the model loses its thread.

It becomes the turn's first paragraph. No tags mark it: templates cut text at `</think>`, and a
model that was not trained on such tags starts to copy them. Reasoning behind a plain answer is
left alone, since templates drop that on purpose.
"""

from launcher.chat import content, turns
from launcher.chat.types import Request
from launcher.fixups.base import Fixup, ModelTraits


def apply(request: Request, target: ModelTraits) -> Request:
    backwards = []
    leads_to_call = False  # some clients write the reasoning and the call as two turns
    for message in reversed(request["messages"]):
        is_answer = turns.role(message) == "assistant"
        leads_to_call = is_answer and (leads_to_call or bool(turns.calls(message)))
        if leads_to_call and (reasoning := turns.reasoning(message)):
            message = content.prepend(reasoning, turns.without(message, turns.REASONING))
        backwards.append(message)
    return turns.with_messages(request, backwards[::-1])


FIXUP = Fixup("reasoning-into-text", apply)
