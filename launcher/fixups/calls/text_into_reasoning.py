"""gpt-oss has one place for words before a call, and refuses or drops text beside reasoning.

The text joins the reasoning, after it, as it was written. `content` goes altogether, because some
templates take even an empty one for text.
"""

from launcher.chat import content, turns
from launcher.chat.types import Message, Request
from launcher.fixups.base import Fixup, ModelTraits


def apply(request: Request, target: ModelTraits) -> Request:
    return turns.map_messages(request, _move_text)


def _move_text(message: Message) -> Message:
    said = content.of(message)
    if not turns.calls(message) or content.is_empty(said) or not content.is_all_text(said):
        return message
    reasoning = content.paragraphs(turns.reasoning(message), content.text(said))
    return content.remove(message) | {turns.REASONING: reasoning}


FIXUP = Fixup("text-into-reasoning", apply)
