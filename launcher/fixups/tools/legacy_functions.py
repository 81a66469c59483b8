"""llama-server ignores OpenAI's older `functions` API. It becomes tools; the reply turns back."""

from launcher.chat import tools, turns
from launcher.chat.types import Json, Message, Request
from launcher.fixups.base import Fixup, Scope, Target


def apply(request: Request, target: Target) -> Request:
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


class _Undo:
    def __init__(self, before: Request) -> None:
        self._wanted = bool(before.get("functions")) and not tools.offered(before)

    def feed(self, delta: Json) -> Json:
        if not (self._wanted and turns.calls(delta)):
            return delta
        first = [turns.function(call) for call in turns.calls(delta) if not call.get("index")]
        return turns.without(delta, "tool_calls") | ({"function_call": first[0]} if first else {})

    def finish(self, reason: str) -> tuple[Json, str]:
        return {}, "function_call" if self._wanted and reason == "tool_calls" else reason


FIXUP = Fixup("legacy-functions", apply, _Undo, scope=Scope.IRREGULAR_TURNS_OR_FIELDS)
