"""Encodes a reply or an error as Anthropic's Message, or as the events that build one."""

import re
import uuid
from collections.abc import Iterable

from launcher.chat import sse
from launcher.chat.events import ReplyEvent
from launcher.chat.types import Json
from launcher.dialects.base import Dialect, Encoder
from launcher.dialects.blocks import Block, BlockChange, Blocks
from launcher.errors import CONTEXT_OVERFLOW, ApiError

_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}
_CUT_OFF = {"length": "max_tokens", "content_filter": "refusal"}


def _error_body(error: ApiError) -> Json:
    kind = _ERROR_TYPES.get(
        error.status, "api_error" if error.status >= 500 else "invalid_request_error"
    )
    message = error.message
    if error.code == CONTEXT_OVERFLOW:  # Claude Code compacts on these very words.
        tokens, limit = error.details.get("n_prompt_tokens"), error.details.get("n_ctx")
        excess = f"{tokens} tokens > {limit} maximum" if tokens else message
        message = f"prompt is too long: {excess}"
    return {"type": "error", "error": {"type": kind, "message": message}}


def _stream_error(error: ApiError) -> bytes:
    return sse.frame(_error_body(error), "error")


DIALECT = Dialect(
    "anthropic",
    _error_body,
    _stream_error,
    re.compile(rb'event: ?(message_stop|error)\r?\n|"type": ?"(message_stop|error)"'),
    sse.frame({"type": "ping"}, "ping"),
)


class MessageEncoder(Encoder):
    dialect = DIALECT

    def __init__(self, model: str) -> None:
        self._id = f"msg_{uuid.uuid4().hex}"
        self._model = model
        self._blocks = Blocks()
        self._started = False

    def feed(self, chunk: list[ReplyEvent]) -> bytes:
        changes = self._blocks.feed(chunk)
        # A first chunk may hold only the role, and the input's count then comes with the next.
        return self._start() + _events(changes) if changes or self._blocks.usage.prompt else b""

    def finish(self) -> bytes:
        closing = self._start() + _events(self._blocks.close())
        delta = self._ending(self._stop_reason(self._blocks.all))
        closing += _event("message_delta", delta=delta, usage=self._usage())
        return closing + _event("message_stop")

    def whole(self, events: list[ReplyEvent]) -> Json:
        self._blocks.feed(events)
        usable = []
        for block in self._blocks.all:
            if block.kind != "call" or block.arguments is not None:
                usable.append(block)
            elif note := self._blocks.note_on(block):
                usable.append(Block("text", block.index, pieces=[note]))
        return self._message([_block(it, done=True) for it in usable], self._stop_reason(usable))

    def _start(self) -> bytes:
        if self._started:
            return b""
        self._started = True
        return _event("message_start", message=self._message([], None))

    def _message(self, blocks: list[Json], stop_reason: str | None) -> Json:
        return {
            "id": self._id,
            "type": "message",
            "role": "assistant",
            "model": self._model,
            "content": blocks,
            **self._ending(stop_reason),
            "usage": self._usage(),
        }

    def _ending(self, stop_reason: str | None) -> Json:
        sequence = self._blocks.finish.stop_sequence if stop_reason == "stop_sequence" else None
        return {"stop_reason": stop_reason, "stop_sequence": sequence}

    def _stop_reason(self, blocks: list[Block]) -> str:
        finish = self._blocks.finish
        if finish.filled_the_context:
            return "model_context_window_exceeded"
        usual = "stop_sequence" if finish.stop_sequence else "end_turn"
        usual = "tool_use" if any(block.kind == "call" for block in blocks) else usual
        return _CUT_OFF.get(finish.reason, usual)

    def _usage(self) -> Json:
        usage = self._blocks.usage
        return {
            "input_tokens": usage.prompt - usage.cached,
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": usage.cached,
            "output_tokens": usage.generated,
        }


def _block(block: Block, done: bool) -> Json:
    text = block.text if done else ""
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": text, "signature": ""}
    if block.kind == "text":
        return {"type": "text", "text": text}
    arguments = block.arguments if done else {}
    return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": arguments}


def _events(changes: Iterable[BlockChange]) -> bytes:
    events = []
    for step, block, text in changes:
        if step == "open":
            empty = _block(block, done=False)
            events.append(_event("content_block_start", index=block.index, content_block=empty))
        elif step == "grow":
            kind, field = _DELTAS[block.kind]
            delta = {"type": kind, field: text}
            events.append(_event("content_block_delta", index=block.index, delta=delta))
        else:
            events.append(_event("content_block_stop", index=block.index))
    return b"".join(events)


def _event(name: str, **fields: object) -> bytes:
    return sse.frame({"type": name, **fields}, name)
