"""OpenAI's custom tools take free text. Each becomes a function of one string, and turns back."""

from launcher.chat import tools, turns
from launcher.chat.types import Json, Request, ToolCall
from launcher.fixups.base import Fixup, Scope, Target
from launcher.fixups.reply import ReplyFixup, WholeCalls


def apply(request: Request, target: Target) -> Request:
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


def _undo(before: Request) -> ReplyFixup:
    names = {str(it.get("name")) for it in map(_custom, tools.offered(before)) if it}

    def as_custom_call(call: ToolCall) -> ToolCall:
        function = turns.function(call)
        if "name" not in function or str(function["name"]) not in names:
            return call
        custom = {"name": function["name"], "input": tools.custom_input(function["arguments"])}
        return turns.without(call, "function") | {"type": "custom", "custom": custom}

    return WholeCalls(as_custom_call)


FIXUP = Fixup("custom-tools", apply, _undo, scope=Scope.IRREGULAR_TURNS_OR_FIELDS)
