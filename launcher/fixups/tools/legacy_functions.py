"""llama-server ignores OpenAI's older `functions` API. It becomes tools; the reply turns back."""

from dataclasses import replace

from launcher.chat import tools, turns
from launcher.chat.types import Json, Message, Request
from launcher.fixups.base import Fixup, ModelTraits, Scope, Undo


def apply(request: Request, target: ModelTraits) -> Request:
    request = turns.map_messages(request, _modernise)
    if not request.get("functions"):
        return request
    declared = [{"type": "function", "function": function} for function in request["functions"]]
    fields: Json = {"tools": tools.offered(request) + declared, "parallel_tool_calls": False}
    if choice := request.get("function_call"):
        is_named = isinstance(choice, dict)
        fields["tool_choice"] = {"type": "function", "function": choice} if is_named else choice
    return turns.without(request, "functions", "function_call") | fields


def _modernise(message: Message) -> Message:
    if turns.role(message) == "function":
        return message | {"role": "tool"}
    if not isinstance(function := message.get("function_call"), dict):
        return message
    # Some SDKs write the first of the tool calls there as well.
    calls = turns.calls(message) or [{"type": "function", "function": function}]
    return turns.without(message, "function_call") | {"tool_calls": calls}


def _undo(before: Request) -> Undo:
    is_legacy = before.get("functions") and not tools.offered(before)
    return lambda call: replace(call, kind="legacy") if is_legacy else call


FIXUP = Fixup("legacy-functions", apply, _undo, scope=Scope.IRREGULAR_TURNS_OR_FIELDS)
