"""OpenAI's custom tools take free text. Each becomes a function of one string, and turns back."""

from dataclasses import replace

from launcher.chat import tools, turns
from launcher.chat.events import Call
from launcher.chat.types import Json, Request, ToolCall
from launcher.fixups.base import Fixup, ModelTraits, Scope, Undo


def apply(request: Request, target: ModelTraits) -> Request:
    def as_function(tool: Json) -> Json:
        custom = _custom(tool)
        return tools.declare_custom(str(custom.get("name")), custom) if custom else tool

    request = tools.with_tools(request, [as_function(tool) for tool in tools.offered(request)])
    return turns.map_calls(request, _as_function_call)


def _custom(holder: Json) -> Json:
    if holder.get("type") != "custom":
        return {}
    return holder["custom"] if isinstance(holder.get("custom"), dict) else holder


def _as_function_call(call: ToolCall) -> ToolCall:
    if not (custom := _custom(call)) or turns.function(call):
        return call
    function = {
        "name": custom.get("name"),
        "arguments": tools.custom_arguments(custom.get("input")),
    }
    return turns.without(call, "custom") | {"type": "function", "function": function}


def _undo(before: Request) -> Undo:
    names = {str(it.get("name")) for it in map(_custom, tools.offered(before)) if it}

    def as_custom_call(call: Call) -> Call:
        if call.kind != "function" or call.name not in names:
            return call
        return replace(call, kind="custom", arguments=tools.custom_input(call.arguments))

    return as_custom_call


FIXUP = Fixup("custom-tools", apply, _undo, scope=Scope.IRREGULAR_TURNS_OR_FIELDS)
