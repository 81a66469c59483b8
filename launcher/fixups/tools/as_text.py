"""A template with no place for tools drops them without a word. The system prompt lists them."""

from launcher.chat import codec, content, tools, turns
from launcher.chat.types import Request
from launcher.fixups.base import Fixup, ModelTraits

_INTRODUCTION = "You can call these tools:"
_HOW = """To call one, write exactly this, and then stop. The result comes back in <tool_response>.
<tool_call>
{"name": "TOOL NAME", "arguments": {"PARAMETER": "VALUE"}}
</tool_call>"""
_MUST = "You must call a tool now."


def apply(request: Request, target: ModelTraits) -> Request:
    if not tools.offered(request):
        return request
    listed = "\n".join(
        codec.dumps_text(tool.get("function", tool)) for tool in tools.offered(request)
    )
    must = _MUST if request.get("tool_choice") == "required" else ""
    text = content.paragraphs(_INTRODUCTION, listed, _HOW, must)
    messages = request["messages"]
    if turns.is_instruction(messages[0]):
        messages = [content.append(messages[0], text), *messages[1:]]
    else:
        messages = [{"role": "system", "content": text}, *messages]
    # Or the model may go on to make up the result.
    stops = request.get("stop") or []
    request = request | {
        "stop": [*(stops if isinstance(stops, list) else [stops]), "<tool_response>"]
    }
    return turns.with_messages(tools.with_tools(request, []), messages)


FIXUP = Fixup("tools-as-text", apply)
