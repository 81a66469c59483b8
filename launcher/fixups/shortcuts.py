"""Spares a long conversation the fixups that could find nothing in it. No result changes.

An agent sends the same tools, and nearly the same turns, with every request. Going through them
once for each fixup would cost many times more than parsing them.
"""

from collections.abc import Callable
from typing import Any

import orjson

from launcher.chat import codec, turns
from launcher.chat.types import Json, Message, Request

SCHEMA_FIELDS = ("tools", "response_format", "json_schema")
_REMEMBERED = 8  # sets of tools, and what the fixups made of each
_LARGEST_REMEMBERED = 1 << 20
_PLAIN = frozenset({"role", "content"})
_FIELDS = {
    **dict.fromkeys(("system", "developer", "user"), _PLAIN),
    "assistant": _PLAIN | {"tool_calls", turns.REASONING},
    "tool": _PLAIN | {"tool_call_id", "name"},
}
Memo = dict[bytes, dict[str, Json]]  # by the schemas, then by fixup: what it changes


class Shortcuts:
    """For one request, as it passes along the chain."""

    def __init__(self, memo: Memo, ordinary_turns: list[Message] | None) -> None:
        self._ordinary_turns = ordinary_turns
        self._memo = memo
        self._checked: tuple[object, bool] = None, False
        self._looked_up: tuple[object, dict[str, Json]] = None, {}

    def has_regular_turns(self, request: Request) -> bool:
        if self._checked[0] is not (messages := request["messages"]):
            self._checked = messages, are_regular(messages, messages is self._ordinary_turns)
        return self._checked[1]

    def of_schemas(self, request: Request, name: str, apply: Callable[[Request], Request]) -> Json:
        """The fields that a fixup changes, when it is shown nothing but the schemas."""
        if request.keys().isdisjoint(SCHEMA_FIELDS):
            return {}
        if self._looked_up[0] is not request:
            key = codec.compact(codec.dumps(_schemas(request)))
            self._looked_up = request, self._results_for(key)
        results = self._looked_up[1]
        if name not in results:
            before: Request = _schemas(request) | {"messages": []}
            results[name] = {k: v for k, v in apply(before).items() if v is not before[k]}
        return results[name]

    def _results_for(self, key: bytes) -> dict[str, Json]:
        results = self._memo.pop(key, {})
        if len(key) <= _LARGEST_REMEMBERED:
            self._memo[key] = results
        if len(self._memo) > _REMEMBERED:
            del self._memo[next(iter(self._memo))]
        return results


def _schemas(request: Request) -> Json:
    return {field: request[field] for field in SCHEMA_FIELDS if field in request}


def are_regular(messages: list[Message], are_ordinary: bool = False) -> bool:
    """Only text and the usual fields, and each call whole and followed by its result, in order."""
    if not (are_ordinary or codec.is_ordinary(messages)):
        return False
    try:
        awaited: list[str] = []  # the next one last
        for message in messages:
            role, said = message["role"], message.get("content")
            if not message.keys() <= _FIELDS[role]:
                return False
            if role == "tool":
                if message["tool_call_id"] != awaited.pop() or message.get("name", "") is None:
                    return False
            elif awaited or type(message.get(turns.REASONING, "")) is not str:
                return False
            if "tool_calls" in message and not (awaited := _ids(message["tool_calls"])):
                return False
            is_text = type(said) is str or (type(said) is list and all(map(_is_text, said)))
            if not (is_text or (said is None and "tool_calls" in message)):
                return False
        return not awaited
    except (LookupError, TypeError, ValueError):
        return False


def _ids(calls: Any) -> list[str]:
    """From the last. Empty unless every call is whole."""
    ids = []
    for call in reversed(calls) if type(calls) is list else ():
        function, call_id = call["function"], call["id"]
        is_named = call_id and type(call_id) is type(function["name"]) is str
        if not (is_named and call["type"] == "function"):
            return []
        arguments = function["arguments"]
        if type(arguments) is not str or type(orjson.loads(arguments)) is not dict:
            return []
        ids.append(call_id)
    return ids


def _is_text(part: Any) -> bool:
    return part["type"] == "text" and type(part["text"]) is str
