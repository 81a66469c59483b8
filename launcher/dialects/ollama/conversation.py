"""Translates Ollama's messages to chat messages."""

from collections import defaultdict, deque

from launcher.chat import content, tools, turns
from launcher.chat.types import Content, Message, ToolCall
from launcher.dialects import writing
from launcher.dialects.reading import Reader
from launcher.dialects.writing import given


def messages(source: Reader) -> list[Message]:
    """Gives each call an id, which Ollama does not require, and gives its result the same."""
    found = [_message(turn) for turn in source.children("messages")]
    waiting = None
    for number, message in enumerate(found):
        if message["role"] == "assistant":
            calls = turns.calls(message)
            for index, call in enumerate(calls):
                call["id"] = call["id"] or f"c{number:05}{index:03}"
            waiting = _OpenCalls(calls) if calls else None
        elif message["role"] == "tool" and waiting and (call_id := waiting.answer(message)):
            message["tool_call_id"] = call_id
    return found


def with_images(text: str, holder: Reader) -> Content:
    if not (images := holder.strings("images")):
        return text
    # llama-server tells the format from the bytes, so the media type need not be right.
    urls = (it if it.startswith("data:") else f"data:image/png;base64,{it}" for it in images)
    return [*map(writing.image_part, urls), *content.parts(text)]


def _message(turn: Reader) -> Message:
    return given(
        role=turn.required("role", str).lower(),
        content=with_images(turn.optional("content", str) or "", turn),
        tool_calls=[_call(call) for call in turn.children("tool_calls")] or None,
        name=turn.optional("tool_name", str) or turn.optional("name", str),
        tool_call_id=turn.optional("tool_call_id", str),
        **{turns.REASONING: turn.optional("thinking", str) or None},
    )


def _call(call: Reader) -> ToolCall:
    function = call.child("function")
    call.take("type")
    function.take("index")
    arguments = tools.arguments_text(function.take("arguments")) or "{}"
    return writing.tool_call(call.optional("id", str), function.required("name", str), arguments)


class _OpenCalls:
    """Pairs results with calls by id, or else by the tool's name, or else in order."""

    def __init__(self, calls: list[ToolCall]) -> None:
        self._open: dict[int, str] = {}
        self._queues: dict[tuple[str, str | None], deque[int]] = defaultdict(deque)
        for index, call in enumerate(calls):
            self._open[index] = call["id"]
            for key in _keys(call["id"], call["function"]["name"]):
                self._queues[key].append(index)

    def answer(self, result: Message) -> str | None:
        """Closes the call that this result answers, and returns its id."""
        for key in _keys(result.get("tool_call_id"), result.get("name")):
            queue = self._queues.get(key)
            while queue:
                if call_id := self._open.pop(queue.popleft(), None):
                    return call_id
        return None


def _keys(call_id: str | None, name: str | None) -> list[tuple[str, str | None]]:
    return [("id", call_id), ("name", name), ("any", None)]
