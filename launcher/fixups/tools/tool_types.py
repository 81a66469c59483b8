"""llama-server refuses any tool that is not a function in OpenAI's shape.

A function in another API's shape is reshaped. A hosted tool, such as web search, is removed, since
nobody here could run it.
"""

from launcher.chat import tools, turns
from launcher.chat.types import Json, Request
from launcher.fixups.base import Fixup, ModelTraits


def apply(request: Request, target: ModelTraits) -> Request:
    return tools.with_tools(request, [*filter(None, map(_as_function, tools.offered(request)))])


def _as_function(tool: Json) -> Json | None:
    if turns.function(tool):
        return tool if tool.get("type") == "function" else tool | {"type": "function"}
    schema = tool.get("parameters") or tool.get("input_schema")
    if tool.get("name") and (schema or tool.get("type") in (None, "function")):
        return tools.declare(tool["name"], tool.get("description") or "", schema)
    return None


FIXUP = Fixup("tool-types", apply, loses_text=True)
