"""These fixups repair the tools that a request offers."""

from dataclasses import replace
from typing import Any

from launcher.chat import codec, content, tools, turns
from launcher.chat.events import Call
from launcher.chat.types import Json, Message, Request, ToolCall
from launcher.fixups.base import ModelTraits, Undo

_INTRODUCTION = "You can call these tools:"
_HOW = """To call one, write exactly this, and then stop. The result comes back in <tool_response>.
<tool_call>
{"name": "TOOL NAME", "arguments": {"PARAMETER": "VALUE"}}
</tool_call>"""
_MUST_CALL = "You must call a tool now."


def legacy_functions(request: Request, traits: ModelTraits) -> Request:
    """Converts OpenAI's older `functions` API, which llama-server ignores, to tools."""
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


def undo_legacy_functions(before: Request) -> Undo:
    is_legacy = before.get("functions") and not tools.offered(before)
    return lambda call: replace(call, kind="legacy") if is_legacy else call


def custom_tools(request: Request, traits: ModelTraits) -> Request:
    """Converts each of OpenAI's custom tools, which take free text, to a function of one string."""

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


def undo_custom_tools(before: Request) -> Undo:
    names = {str(it.get("name")) for it in map(_custom, tools.offered(before)) if it}

    def as_custom_call(call: Call) -> Call:
        if call.kind != "function" or call.name not in names:
            return call
        return replace(call, kind="custom", arguments=tools.custom_input(call.arguments))

    return as_custom_call


def tool_types(request: Request, traits: ModelTraits) -> Request:
    """Reshapes other APIs' functions as OpenAI's, and removes hosted tools such as web search."""
    return tools.with_tools(request, [*filter(None, map(_as_function, tools.offered(request)))])


def _as_function(tool: Json) -> Json | None:
    if turns.function(tool):
        return tool if tool.get("type") == "function" else tool | {"type": "function"}
    schema = tool.get("parameters") or tool.get("input_schema")
    if tool.get("name") and (schema or tool.get("type") in (None, "function")):
        return tools.declare(tool["name"], tool.get("description") or "", schema)
    return None


def tool_choice(request: Request, traits: ModelTraits) -> Request:
    """Offers only the tools that may be called, since llama-server shows them all regardless."""
    choice = request.get("tool_choice")
    if not isinstance(choice, dict):
        choice = {"type": choice}
        if choice["type"] in (None, "auto", "required"):
            return request
    mode, names = _read_choice(choice)
    if mode == "none" and not tools.offered(request):
        return request
    allowed = [it for it in tools.offered(request) if names is None or _tool_name(it) in names]
    if mode == "none" or not allowed:
        return turns.without(request, "tools", *tools.CHOICE_FIELDS)
    return request | {"tools": allowed, "tool_choice": mode}


def _read_choice(choice: Json) -> tuple[str, set[str] | None]:
    """Returns the mode and the names that it allows, or None if it allows all."""
    if choice.get("type") == "allowed_tools":
        limits = choice.get("allowed_tools")
        limits = limits if isinstance(limits, dict) else {"tools": limits} | choice
        mode = "required" if limits.get("mode") == "required" else "auto"
        listed = limits.get("tools")
        return mode, {*map(_tool_name, listed if isinstance(listed, list) else [listed])} - {""}
    if name := _tool_name(choice):
        return "required", {name}
    modes = {"none": "none", "any": "required", "required": "required"}
    return modes.get(str(choice.get("type")), "auto"), None


def _tool_name(tool: Any) -> str:
    """Returns a tool's name, which some clients write in place of the object."""
    if isinstance(tool, dict):
        tool = tool.get("function") or tool.get("custom") or tool
    return str((tool.get("name") if isinstance(tool, dict) else tool) or "")


def tool_fields(request: Request, traits: ModelTraits) -> Request:
    """Fills in a tool's optional fields, without which some builds and templates fail."""
    return tools.map_functions(request, _complete_function)


def _complete_function(function: Json) -> Json:
    parameters = function.get("parameters")
    parameters = parameters if isinstance(parameters, dict) else {}
    usual: Json = {"type": "object", "properties": {}, "required": []}
    is_composed = parameters.keys() & {"$ref", "anyOf", "oneOf", "allOf", "additionalProperties"}
    missing = {key: value for key, value in usual.items() if key not in parameters}
    if is_composed and not parameters.get("properties"):
        missing = {}  # Empty properties would say that it takes nothing.
    if "description" in function and not missing:
        return function
    return function | {
        "description": function.get("description", ""),
        "parameters": parameters | missing,
    }


def tools_as_text(request: Request, traits: ModelTraits) -> Request:
    """Lists the tools in the system prompt, for a template that would silently drop them."""
    if not tools.offered(request):
        return request
    listed = "\n".join(
        codec.dumps_text(tool.get("function", tool)) for tool in tools.offered(request)
    )
    must = _MUST_CALL if request.get("tool_choice") == "required" else ""
    text = content.paragraphs(_INTRODUCTION, listed, _HOW, must)
    # Without this stop word, the model may go on to make up the result.
    stops = request.get("stop") or []
    request = request | {
        "stop": [*(stops if isinstance(stops, list) else [stops]), "<tool_response>"]
    }
    return turns.with_instruction(tools.with_tools(request, []), text)
