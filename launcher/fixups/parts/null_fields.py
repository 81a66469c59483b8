"""SDKs write absent fields as null, and leave out `content`. llama-server refuses both."""

from launcher.chat import content, tools, turns
from launcher.chat.types import Json, Message, Request
from launcher.fixups.base import Fixup, ModelTraits, Scope

_MESSAGE_FIELDS = ("name", "tool_call_id", "tool_calls", turns.REASONING)


def apply(request: Request, target: ModelTraits) -> Request:
    request = tools.map_functions(
        request, lambda it: _without_nulls(it, "description", "parameters")
    )
    return turns.map_messages(request, _tidy)


def _tidy(message: Message) -> Message:
    message = _without_nulls(message, *_MESSAGE_FIELDS)
    if message.get("tool_calls") == []:
        message = turns.without(message, "tool_calls")
    if content.of(message) is None and not turns.calls(message):
        return content.replace(message, str(message.get("refusal") or ""))
    return message


def _without_nulls(mapping: Json, *keys: str) -> Json:
    nulls = [key for key in keys if key in mapping and mapping[key] is None]
    return turns.without(mapping, *nulls) if nulls else mapping


FIXUP = Fixup("null-fields", apply, scope=Scope.IRREGULAR_TURNS_OR_FIELDS)
