"""Reads and edits the tools that a request offers."""

from collections.abc import Callable

from launcher.chat import codec, content, turns
from launcher.chat.types import Json, Request

CHOICE_FIELDS = ("tool_choice", "parallel_tool_calls")


def declare(name: str, description: str, parameters: Json | None) -> Json:
    parameters = parameters or {"type": "object", "properties": {}}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def offered(request: Request) -> list[Json]:
    return request.get("tools") or []


def functions(request: Request) -> dict[str, Json]:
    """Returns the offered functions by name."""
    found = (tool.get("function") for tool in offered(request))
    return {str(it.get("name")): it for it in found if isinstance(it, dict)}


def with_tools(request: Request, tools: list[Json]) -> Request:
    """Sets the tools. If none is left, the fields that choose among them are removed too."""
    if not tools and offered(request):
        return turns.without(request, "tools", *CHOICE_FIELDS)
    return turns.with_items(request, "tools", tools)


def map_functions(request: Request, change: Callable[[Json], Json]) -> Request:
    def change_tool(tool: Json) -> Json:
        before = tool.get("function")
        after = change(before) if isinstance(before, dict) else before
        return tool if after is before else {**tool, "function": after}

    return with_tools(request, [change_tool(tool) for tool in offered(request)])


def arguments_text(arguments: object) -> str:
    """Some clients and servers give a call's arguments as an object."""
    if arguments is None:
        return ""
    return arguments if isinstance(arguments, str) else codec.dumps_text(arguments)


# A custom tool takes free text. To the model it is a function of one string.


def declare_custom(name: str, custom: Json) -> Json:
    shape = custom.get("format")
    shape = shape.get("grammar", shape) if isinstance(shape, dict) else None
    grammar = ""
    if isinstance(shape, dict) and shape.get("definition"):
        grammar = f"The input must match this {shape.get('syntax')} grammar:\n{shape['definition']}"
    text = {"type": "string", "description": "The tool's whole input, as plain text."}
    parameters = {"type": "object", "properties": {"input": text}, "required": ["input"]}
    description = content.paragraphs(str(custom.get("description") or ""), grammar)
    return declare(name, description, parameters)


def custom_arguments(text: object) -> str:
    return codec.dumps_text({"input": text})


def custom_input(arguments: str) -> str:
    text = (codec.loads_object(arguments) or {}).get("input")
    return text if isinstance(text, str) else arguments
