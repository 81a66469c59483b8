"""Encodes a model's call as the kind of item that its tool has, and as that item's events."""

from collections.abc import Iterator

from launcher.chat import tools
from launcher.chat.events import CallStart
from launcher.chat.types import Json
from launcher.dialects.blocks import Block
from launcher.dialects.responses.custom_input import CustomInputReader
from launcher.dialects.responses.settings import ToolOrigin
from launcher.dialects.writing import given

NamedFields = tuple[str, Json]


class FunctionCall:
    id_prefix = "fc"

    def __init__(self, block: Block, origin: ToolOrigin) -> None:
        self._block = block
        self._origin = origin

    def fields(self, done: bool) -> Json:
        arguments = self._arguments() if done else ""
        return self._address() | {"type": "function_call", "arguments": arguments}

    def grow(self, text: str) -> Iterator[NamedFields]:
        yield "function_call_arguments.delta", {"delta": text}

    def close(self) -> Iterator[NamedFields]:
        whole = {"name": self._origin.name, "arguments": self._arguments()}
        yield "function_call_arguments.done", whole

    def _address(self) -> Json:
        origin = self._origin
        return given(call_id=self._block.call_id, name=origin.name, namespace=origin.namespace)

    def _arguments(self) -> str:
        return text if (text := self._block.text).strip() else "{}"


class CustomCall(FunctionCall):
    id_prefix = "ctc"

    def __init__(self, block: Block, origin: ToolOrigin, is_plain_text: bool) -> None:
        super().__init__(block, origin)
        self._reader = None if is_plain_text else CustomInputReader()
        self._sent: list[str] = []

    def fields(self, done: bool) -> Json:
        text = self._input() if done else ""
        return self._address() | {"type": "custom_tool_call", "input": text}

    def grow(self, text: str) -> Iterator[NamedFields]:
        if delta := self._reader.feed(text) if self._reader else text:
            self._sent.append(delta)
            yield "custom_tool_call_input.delta", {"delta": delta}

    def close(self) -> Iterator[NamedFields]:
        whole, sent = self._input(), "".join(self._sent)
        if whole != sent and whole.startswith(sent):
            yield "custom_tool_call_input.delta", {"delta": whole[len(sent) :]}
        yield "custom_tool_call_input.done", {"input": whole}

    def _input(self) -> str:
        return tools.custom_input(self._block.text) if self._reader else self._block.text


class SearchCall(FunctionCall):
    """Its arguments are an object in the item, and the API has no events for their pieces."""

    id_prefix = "tsc"

    def fields(self, done: bool) -> Json:
        arguments = self._block.arguments if done else {}
        return {
            "type": "tool_search_call",
            "call_id": self._block.call_id,
            "execution": "client",
            "arguments": self._block.text if arguments is None else arguments,
        }

    def grow(self, text: str) -> Iterator[NamedFields]:
        return iter(())

    def close(self) -> Iterator[NamedFields]:
        return iter(())


def call_for(start: CallStart, block: Block, origin: ToolOrigin) -> FunctionCall:
    if origin.kind == "custom":
        return CustomCall(block, origin, is_plain_text=start.kind == "custom")
    return (SearchCall if origin.kind == "tool_search" else FunctionCall)(block, origin)
