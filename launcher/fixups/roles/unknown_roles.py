"""A turn in a role that the template has never heard of becomes the user's, with its role named."""

from launcher.chat import content, turns
from launcher.chat.types import Message, Request
from launcher.fixups.base import Fixup, ModelTraits, Scope

_STANDARD = ("system", "developer", "user", "assistant", "tool")
_SYNONYMS = {"human": "user", "model": "assistant", "ai": "assistant", "bot": "assistant"}


def apply(request: Request, target: ModelTraits) -> Request:
    def recast(message: Message) -> Message:
        role = turns.role(message)
        if role in _STANDARD:
            return message
        if (standard := _SYNONYMS.get(role.lower(), role.lower())) in _STANDARD:
            return message | {"role": standard}
        if target.quotes(role):
            return message
        said = content.labelled(role, content.of(message))
        return content.replace(message, said) | {"role": "user"}

    return turns.map_messages(request, recast)


FIXUP = Fixup("unknown-roles", apply, scope=Scope.IRREGULAR_TURNS)
