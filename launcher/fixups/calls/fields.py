"""A call with no `type`, name or id is refused, and a result with no id answers nothing.

Calls and results that do not find each other by id are paired in order.
"""

import itertools
from collections.abc import Iterator

from launcher.chat import turns
from launcher.chat.types import Message, Request, ToolCall
from launcher.fixups.base import Fixup, ModelTraits, Scope


def apply(request: Request, target: ModelTraits) -> Request:
    numbers = itertools.count(1)
    request = turns.map_calls(request, _complete)
    known: set[str] = set()  # the ids of the calls so far
    return turns.map_rounds(request, lambda turn, rest: _link(turn, rest, numbers, known))


def _complete(call: ToolCall) -> ToolCall:
    function = turns.function(call)
    if call.get("type") == "function" and isinstance(function.get("name"), str):
        return call
    flat = {key: call[key] for key in ("name", "arguments") if key in call}
    function = (
        flat | function | {"name": str(function.get("name") or flat.get("name") or "unknown")}
    )
    return turns.without(call, *flat) | {"type": "function", "function": function}


def _link(
    turn: Message, following: list[Message], numbers: Iterator[int], known: set[str]
) -> list[Message]:
    results, others = turns.pair_results(turn, following)
    known.update(str(call["id"]) for call in turns.calls(turn) if call.get("id"))
    # A late or repeated result has its own call, and must not be given to another.
    strays = (
        it for it in others if turns.role(it) == "tool" and str(it.get("tool_call_id")) not in known
    )
    calls, relinked = [], {}
    for call, matched in zip(turns.calls(turn), results, strict=True):
        result, number = matched or next(strays, {}), next(numbers)
        call_id = str(call.get("id") or result.get("tool_call_id") or f"call{number:05}")
        calls.append(call if call.get("id") == call_id else call | {"id": call_id})
        if result and result.get("tool_call_id") != call_id:
            relinked[id(result)] = result | {"tool_call_id": call_id}
    turn = turns.with_items(turn, "tool_calls", calls)
    return [turn, *(relinked.get(id(message), message) for message in following)]


FIXUP = Fixup("call-fields", apply, scope=Scope.IRREGULAR_TURNS)
