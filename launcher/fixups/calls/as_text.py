"""For a template or build that cannot render calls or results, they are written as text.

The form is the one that `tools-as-text` asks the model for.
"""

from launcher.chat import codec, content, tools, turns
from launcher.chat.types import Json, Message, Request
from launcher.fixups.base import Fixup, ModelTraits


def apply(request: Request, target: ModelTraits) -> Request:
    def are_results(first: Message, second: Message) -> bool:
        return turns.role(first) == turns.role(second) == "tool"

    request = turns.map_messages(request, _write)
    together = turns.with_messages(request, turns.merge_runs(request["messages"], are_results))
    return turns.map_role(together, "tool", lambda message: message | {"role": "user"})


def _write(message: Message) -> Message:
    if turns.role(message) == "tool":
        wrapped = content.enclosed("<tool_response>\n", content.of(message), "\n</tool_response>")
        return content.replace(turns.without(message, "tool_call_id", "name"), wrapped)
    if not turns.calls(message):
        return message
    written = "\n".join(_call_text(turns.function(call)) for call in turns.calls(message))
    return content.append(turns.without(message, "tool_calls"), written)


def _call_text(function: Json) -> str:
    name = codec.dumps_text(function.get("name"))
    arguments = tools.arguments_text(function.get("arguments")) or "{}"
    return f'<tool_call>\n{{"name": {name}, "arguments": {arguments}}}\n</tool_call>'


def when_no_tools(request: Request, target: ModelTraits) -> Request:
    """For a template that shows calls only while tools are offered."""
    return request if tools.offered(request) else apply(request, target)


WHEN_NO_TOOLS = Fixup("toolless-calls-as-text", when_no_tools)
FIXUP = Fixup("calls-as-text", apply)
