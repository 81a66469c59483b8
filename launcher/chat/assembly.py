"""Puts the fragments of a stream together: into calls, or into a whole reply."""

from launcher.chat import turns
from launcher.chat.replies import TEXTS, arguments_text
from launcher.chat.types import Chunk, Json, ToolCall

_OTHER_SERVERS_TEXTS = ("refusal", "reasoning")


def begins_another_call(fragment: ToolCall, latest_id: str | None) -> bool:
    """Than the latest under its index. Some servers give every call the same index, or none."""
    is_new = fragment.get("id") not in (None, "", latest_id)
    return bool(is_new and latest_id and turns.function(fragment).get("name"))


class CallBuilder:
    """Puts the fragments of streamed calls together."""

    def __init__(self) -> None:
        self._calls: list[tuple[ToolCall, list[str]]] = []
        self._latest: dict[int, tuple[ToolCall, list[str]]] = {}

    def add(self, delta: Json) -> None:
        for fragment in turns.calls(delta):
            index = fragment.get("index", 0)
            latest = self._latest.get(index)
            if latest is None or begins_another_call(fragment, latest[0].get("id")):
                latest = self._latest[index] = ({"function": {}}, [])
                self._calls.append(latest)
            (call, pieces), function = latest, turns.function(fragment)
            for key, value in fragment.items():
                if key != "function" and value is not None and (value or key not in call):
                    call[key] = value
            call["function"].update({k: v for k, v in function.items() if v})
            pieces.append(arguments_text(function.get("arguments")))

    def calls(self) -> list[ToolCall]:
        calls = [
            turns.with_arguments(call, "".join(pieces))
            if call["function"]
            else turns.without(call, "function")
            for call, pieces in self._calls
        ]
        if len(self._latest) < len(calls):
            return [call | {"index": index} for index, call in enumerate(calls)]
        return calls


class Assembler:
    """Puts a stream of chunks together into a whole reply."""

    def __init__(self) -> None:
        self._fields: Json = {}
        self._choices: dict[int, list[Json]] = {}

    def add(self, chunk: Chunk) -> None:
        self._fields |= chunk
        for choice in chunk.get("choices") or []:
            self._choices.setdefault(choice.get("index", 0), []).append(choice)

    def reply(self) -> Json:
        return as_whole(self._fields | {"choices": [_joined(it) for it in self._choices.values()]})


def as_whole(chunk: Chunk) -> Json:
    """The inverse of `replies.as_chunk`."""
    choices = []
    for choice in chunk["choices"]:
        message = {"role": "assistant", "content": ""} | (choice.get("delta") or {})
        if calls := turns.calls(message):
            message["tool_calls"] = [turns.without(call, "index") for call in calls]
        choices.append({**turns.without(choice, "delta"), "message": message})
    return {**chunk, "choices": choices}


def _joined(fragments: list[Json]) -> Json:
    if len(fragments) == 1:
        return fragments[0]
    deltas = [fragment.get("delta") or {} for fragment in fragments]
    delta = {key: value for each in deltas for key, value in each.items() if value is not None}
    for key in (*TEXTS, *_OTHER_SERVERS_TEXTS):
        if text := "".join(it for each in deltas if type(it := each.get(key)) is str):
            delta[key] = text
    builder = CallBuilder()
    for each in deltas:
        builder.add(each)
    if calls := builder.calls():
        delta["tool_calls"] = calls
    choice = {key: value for each in fragments for key, value in each.items() if value is not None}
    return choice | {"delta": delta}
