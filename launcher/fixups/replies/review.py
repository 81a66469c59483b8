"""Says what is wrong with a finished reply, in words that the model can act on."""

from launcher.chat import codec, content, tools, turns
from launcher.chat.types import Json, Message, Request, ToolCall
from launcher.fixups.replies.validation import Validator

_NOT_RUN = "Not run, because another call was wrong. Make it again."


def corrections(request: Request, reply: Message) -> list[Message]:
    """The turns to add before asking again; none if the reply will do."""
    functions, calls = tools.functions(request), turns.calls(reply)
    faults = _faults(calls, functions) if calls else []
    if any(faults):
        results = (
            {"role": "tool", "tool_call_id": call.get("id"), "content": fault or _NOT_RUN}
            for call, fault in zip(calls, faults, strict=True)
        )
        return [reply, *results]
    if calls or "function_call" in reply:
        return []
    choice = request.get("tool_choice")
    is_named = isinstance(choice, dict) and choice.get("type") == "function"
    if functions and (choice == "required" or is_named):
        return [reply, {"role": "user", "content": "You must answer with a tool call."}]
    if not content.text(content.of(reply)).strip():
        return [reply, {"role": "user", "content": "You gave no answer. Give it now."}]
    return []


def _faults(calls: list[ToolCall], functions: dict[str, Json]) -> list[str]:
    validator = Validator()
    return [_fault(call, functions, validator) for call in calls]


def _fault(call: ToolCall, functions: dict[str, Json], validator: Validator) -> str:
    if call.get("type") != "function":
        return ""
    name = str(turns.function(call).get("name"))
    if name not in functions:
        return f"Error: there is no tool {name!r}. The tools are: {', '.join(functions)}."
    arguments = codec.loads_object(turns.function(call).get("arguments", ""))
    breach = validator.breach(arguments, functions[name].get("parameters") or {})
    return breach and f"Error: the arguments do not fit the schema of {name}: {breach}"
