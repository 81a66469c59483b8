"""Some templates drop a list of text parts, print it as code, or run its parts together."""

from launcher.chat import content, turns
from launcher.chat.types import Message, Request
from launcher.fixups.base import Fixup, ModelTraits


def apply(request: Request, target: ModelTraits) -> Request:
    return turns.map_messages(request, _flatten)


def _flatten(message: Message) -> Message:
    said = content.of(message)
    if isinstance(said, list) and content.is_all_text(said):
        return content.replace(message, content.text(said))
    return message


FIXUP = Fixup("flatten-text", apply)
