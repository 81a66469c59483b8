"""Encodes a reply as a Response, or as the events that build one.

Codex runs any call that gets an `output_item.done`, whatever its status, and other clients run what
is in a Response's `output`. A call that was cut off therefore gets neither, and is not stored.
"""

import itertools
import re
import time
import uuid
from collections.abc import Iterable, Iterator

from launcher.chat import nesting, sse
from launcher.chat.events import CallEnd, CallStart, ReplyEvent
from launcher.chat.types import Json
from launcher.dialects.base import Dialect, Encoder, StoredItems
from launcher.dialects.blocks import Block, BlockChange, Blocks, BlockStep
from launcher.dialects.openai.reply import error_body
from launcher.dialects.responses.calls import FunctionCall, NamedFields, call_for
from launcher.dialects.responses.history import to_store
from launcher.dialects.responses.settings import ResponseTools
from launcher.dialects.writing import given
from launcher.errors import CONTEXT_OVERFLOW, ApiError, context_overflow

# A Response repeats its request's settings; these are what it says of those left out.
_ECHOED: Json = {
    "model": "",
    **dict.fromkeys(("instructions", "max_output_tokens", "previous_response_id")),
    **dict.fromkeys(("reasoning", "temperature", "top_p")),
    "metadata": {},
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "text": {"format": {"type": "text"}},
    "store": True,
}
_ID_PREFIXES = {"reasoning": "rs", "text": "msg"}
_CUT_OFF = {"length": "max_output_tokens", "content_filter": "content_filter"}


class ResponseEncoder(Encoder):
    def __init__(self, request: Json, toolset: ResponseTools, history: list[Json] | None) -> None:
        """`history` is the input to store with the response, or None to store nothing."""
        self._unique = uuid.uuid4().hex
        self._settings = _ECHOED | given(**{key: request.get(key) for key in _ECHOED})
        self._created = int(time.time())
        self._toolset = toolset
        self._history = history
        self._to_store: StoredItems = {}
        self._blocks = Blocks()
        self._calls: dict[int, FunctionCall] = {}  # These are listed by their block's index.
        self._unfinished: set[int] = set()
        self._numbers = itertools.count()
        self._started = False

    def feed(self, chunk: list[ReplyEvent]) -> bytes:
        return self._start() + self._changes(self._take(chunk))

    def finish(self) -> bytes:
        closing = self._start() + self._changes(self._blocks.close())
        if self._blocks.finish.filled_the_context:  # Codex would end its turn, and not compact.
            tokens = self._blocks.usage.prompt + self._blocks.usage.generated
            return closing + self.fail(context_overflow(tokens + 1, tokens))
        response = self._final()
        return closing + self._frame(response["status"], {"response": response})

    def fail(self, error: ApiError) -> bytes:
        response = self._response("failed") | {"error": _failure(error)}
        return self._start() + self._frame("failed", {"response": response})

    def keep_alive(self) -> bytes:
        # Codex does not count comments, and OpenAI's SDK wants `response.created` first.
        started = self._start()
        event = {"type": "keepalive", "sequence_number": next(self._numbers)}
        return started + sse.frame(event, "keepalive")

    def whole(self, events: list[ReplyEvent]) -> Json:
        self._take(events)
        return self._final()

    def items_to_store(self) -> StoredItems:
        return self._to_store

    def _take(self, chunk: list[ReplyEvent]) -> list[BlockChange]:
        blocks, changes = self._blocks, []
        for event in chunk:
            changes += blocks.feed([event])
            last = len(blocks.all) - 1
            if isinstance(event, CallStart) and not event.choice:
                origin = self._toolset.origin(event.name)
                self._calls[last] = call_for(event, blocks.all[last], origin)
                self._unfinished.add(last)
            elif isinstance(event, CallEnd) and not event.choice:
                self._unfinished.discard(last)
        return changes

    def _is_cut_off(self, block: Block) -> bool:
        is_at_the_cut = self._blocks.was_cut_off and block is self._blocks.all[-1]
        if block.kind != "call":
            return is_at_the_cut
        # A gate that repairs nothing also ends a call whose arguments broke off.
        is_broken = is_at_the_cut and nesting.loads_object(block.text) is None
        return is_broken or block.index in self._unfinished

    def _is_withheld(self, block: Block) -> bool:
        return block.kind == "call" and self._is_cut_off(block)

    def _start(self) -> bytes:
        if self._started:
            return b""
        self._started = True
        fields = {"response": self._response("in_progress")}
        return self._frame("created", fields) + self._frame("in_progress", fields)

    def _final(self) -> Json:
        reason = _CUT_OFF.get(self._blocks.finish_reason)
        cut_off = bool(reason or self._unfinished)
        kept = (block for block in self._blocks.all if not self._is_withheld(block))
        usage = self._blocks.usage
        response = self._response("incomplete" if cut_off else "completed") | {
            "output": [self._item(block, done=True) for block in kept],
            "incomplete_details": given(reason=reason) if cut_off else None,
            "usage": {
                "input_tokens": usage.prompt,
                "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
                "output_tokens": usage.generated,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning},
                "total_tokens": usage.prompt + usage.generated,
            },
        }
        if self._history is not None:
            self._to_store = to_store(self._history, response)
        return response

    def _response(self, status: str) -> Json:
        return _empty_response(self._unique, self._created, status) | self._settings

    def _item(self, block: Block, done: bool) -> Json:
        status = "in_progress"
        if done:
            status = "incomplete" if self._is_cut_off(block) else "completed"
        item: Json = {"id": self._item_id(block), "status": status}
        if block.kind == "call":
            return item | self._calls[block.index].fields(done)
        parts = [_part(block, block.text)] if done else []
        if block.kind == "reasoning":
            return item | {"type": "reasoning", "summary": [], "content": parts}
        return item | {"type": "message", "role": "assistant", "content": parts}

    def _item_id(self, block: Block) -> str:
        call = self._calls.get(block.index)
        return f"{call.id_prefix if call else _ID_PREFIXES[block.kind]}_{self._unique}{block.index}"

    def _changes(self, changes: Iterable[BlockChange]) -> bytes:
        frames = []
        for step, block, text in changes:
            if step == "close" and self._is_withheld(block):
                continue
            place = {"output_index": block.index}
            inner = place | {"item_id": self._item_id(block)}
            if step == "open":
                item = self._item(block, done=False)
                frames.append(self._frame("output_item.added", place | {"item": item}))
            events = self._call_events if block.kind == "call" else _text_events
            frames += (self._frame(name, inner | it) for name, it in events(step, block, text))
            if step == "close":
                item = self._item(block, done=True)
                frames.append(self._frame("output_item.done", place | {"item": item}))
        return b"".join(frames)

    def _call_events(self, step: BlockStep, block: Block, text: str) -> Iterator[NamedFields]:
        if step == "grow":
            yield from self._calls[block.index].grow(text)
        elif step == "close":
            yield from self._calls[block.index].close()

    def _frame(self, name: str, fields: Json) -> bytes:
        kind = f"response.{name}"
        return sse.frame({"type": kind, "sequence_number": next(self._numbers), **fields}, kind)


def _text_events(step: BlockStep, block: Block, text: str) -> Iterator[NamedFields]:
    kind = _part(block, "")["type"]
    first: Json = {"content_index": 0}
    scored = first | {"logprobs": []} if block.kind == "text" else first
    if step == "open":
        yield "content_part.added", first | {"part": _part(block, "")}
    elif step == "grow":
        yield f"{kind}.delta", scored | {"delta": text}
    else:
        yield f"{kind}.done", scored | {"text": block.text}
        yield "content_part.done", first | {"part": _part(block, block.text)}


def _part(block: Block, text: str) -> Json:
    if block.kind == "reasoning":
        return {"type": "reasoning_text", "text": text}
    return {"type": "output_text", "text": text, "annotations": []}


def _empty_response(unique: str, created: int, status: str) -> Json:
    head = {"id": f"resp_{unique}", "object": "response", "created_at": created, "status": status}
    return head | {"output": []} | dict.fromkeys(("error", "incomplete_details", "usage"))


def _failure(error: ApiError) -> Json:
    """The API has a closed list of codes. Codex compacts on the one for an overflow."""
    if error.code == CONTEXT_OVERFLOW:
        code = CONTEXT_OVERFLOW
    elif error.status == 429:
        code = "rate_limit_exceeded"
    else:
        code = "server_error" if error.status >= 500 else "invalid_prompt"
    return {"code": code, "message": error.message}


def _stream_error(error: ApiError) -> bytes:
    """Ends another server's stream, whose id, settings and numbering are unknown."""
    response = _empty_response("", int(time.time()), "failed") | _ECHOED
    event = {"sequence_number": 0, "response": response | {"error": _failure(error)}}
    return sse.frame({"type": "response.failed", **event}, "response.failed")


DIALECT = Dialect(
    "responses",
    error_body,
    _stream_error,
    re.compile(rb'"type": ?"(response\.(completed|incomplete|failed)|error)"|data: ?\{ ?"error"'),
    sse.frame({"type": "keepalive"}, "keepalive"),
    keep_alive_opens_the_reply=True,
)
