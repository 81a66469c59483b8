"""Turns what a server sends into reply events, and checks its types on the way.

It reads a stream's chunks and whole replies alike, from chat completions, text completions and
llama-server's own completion routes. A field of the wrong type raises a 502.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from launcher.chat import codec, content, tools, turns
from launcher.chat.events import (
    CallArguments,
    CallKind,
    CallStart,
    ChoiceFields,
    Finish,
    ParserFailed,
    Reasoning,
    ReplyEvent,
    ReplyFields,
    Text,
    Usage,
)
from launcher.chat.types import Json
from launcher.errors import ApiError, bad_gateway

_LARGEST_FIGURE = 2**40


class Decoder:
    """Decodes one reply."""

    def __init__(self, reads_synonyms: bool = True) -> None:
        """With `reads_synonyms`, other servers' `reasoning` and `refusal` count as text."""
        self._reads_synonyms = reads_synonyms
        # This holds the latest call for each choice and index.
        self._calls: dict[tuple[int, int], CallStart] = {}
        self._is_finished: dict[int, bool] = {}
        self._is_chat = False  # In a chat reply, a choice's `text` is only one more field.

    def feed(self, chunk: Json) -> list[ReplyEvent]:
        events: list[ReplyEvent] = [ReplyFields(turns.without(chunk, "choices"))]
        for choice in _objects(chunk, "choices") if "choices" in chunk else _native_choices(chunk):
            events += self._choice(choice)
        if chunk.get("usage") or chunk.get("timings"):
            events.append(_usage(chunk))
        return events

    def end(self) -> list[ReplyEvent]:
        """Finishes the choices for which the server gave no finish reason."""
        return [Finish("stop", index) for index, done in self._is_finished.items() if not done]

    def parser_failed(self, text: str) -> list[ReplyEvent]:
        self._is_finished[0] = True
        return [ParserFailed(text), Finish("stop")]

    def _choice(self, choice: Json) -> Iterator[ReplyEvent]:
        index, reason = _field(choice, "index", int) or 0, _field(choice, "finish_reason", str)
        is_whole = "message" in choice
        delta = _field(choice, "message" if is_whole else "delta", dict) or {}
        said, thought, unread = self._texts(delta)
        self._is_chat |= bool(delta)
        fields = turns.without(choice, "index", "finish_reason", "delta", "message")
        yield ChoiceFields(fields, unread, index)
        if thought:
            yield Reasoning(thought, index)
        if said := said if self._is_chat else _field(choice, "text", str):
            yield Text(said, index)
        for position, call in enumerate(_objects(delta, "tool_calls")):
            number = position if is_whole else _field(call, "index", int) or 0
            yield from self._call(call, index, number, is_whole)
        was_finished = self._is_finished.setdefault(index, False)
        if reason and not was_finished:
            self._is_finished[index] = True
            yield Finish(reason, index)

    def _texts(self, delta: Json) -> tuple[str, str, Json]:
        """Returns what a delta says, what it thinks, and its other fields."""
        thought = _field(delta, turns.REASONING, str) or ""
        if type(delta.get("content")) is list:
            said, inner_thought = _joined_parts(_objects(delta, "content"))
            thought += inner_thought
        else:
            said = _field(delta, "content", str) or ""
        if self._reads_synonyms:
            said = said or (it if type(it := delta.get("refusal")) is str else "")
            thought = thought or (it if type(it := delta.get("reasoning")) is str else "")
        is_empty = delta.get("content") in (None, "")  # Clients expect this in the first chunk.
        read = ("tool_calls", turns.REASONING, *(() if is_empty else ("content",)))
        return said, thought, turns.without(delta, *read)

    def _call(self, call: Json, choice: int, index: int, is_whole: bool) -> Iterator[ReplyEvent]:
        kind: CallKind = "custom" if call.get("custom") else "function"
        body = _field(call, kind, dict) or {}
        name = _field(body, "name", str) or ""
        call_id = str(call["id"]) if type(call.get("id")) is int else _field(call, "id", str) or ""
        extra = turns.without(call, "index", "id", "type", "function", "custom")
        known = None if is_whole else self._calls.get((choice, index))
        # Some servers give every call the same index, or none.
        if known is None or (name and call_id and known.id and call_id != known.id):
            start = CallStart(object(), call_id, name, kind, extra, choice)
        else:
            start = replace(
                known, id=known.id or call_id, name=name or known.name, extra=known.extra | extra
            )
        if start != known:
            self._calls[choice, index] = start
            yield start
        if text := tools.arguments_text(body.get("input" if kind == "custom" else "arguments")):
            yield CallArguments(start.key, text, choice)


def malformed(field: str) -> ApiError:
    return bad_gateway(f"the server's reply has a malformed '{field}'")


def figure(holder: Any, path: str) -> float:
    """Returns the count or time at a dotted path, or 0, since a bad one must spoil no answer."""
    for key in path.split("."):
        holder = holder.get(key) if type(holder) is dict else None
    return holder if codec.is_number(holder) and 0 < holder < _LARGEST_FIGURE else 0


def _usage(chunk: Json) -> Usage:
    def count(*paths: str) -> int:
        return int(next(filter(None, (figure(chunk, path) for path in paths)), 0))

    cached = count("usage.prompt_tokens_details.cached_tokens", "timings.cache_n")
    prompt = count("usage.prompt_tokens", "usage.input_tokens")
    return Usage(
        max(prompt, cached) if prompt else cached + count("timings.prompt_n"),
        cached,
        count("usage.completion_tokens", "usage.output_tokens", "timings.predicted_n"),
        count("usage.completion_tokens_details.reasoning_tokens"),
        figure(chunk, "timings.prompt_ms"),
        figure(chunk, "timings.predicted_ms"),
    )


def _native_choices(chunk: Json) -> list[Json]:
    """llama-server's own completion routes have no choices, and end with `stop`."""
    if "content" not in chunk:
        return []
    reason = "length" if chunk.get("stop_type") == "limit" else "stop"
    return [{"text": chunk["content"], "finish_reason": reason if chunk.get("stop") else None}]


def _joined_parts(parts: list[Json]) -> tuple[str, str]:
    """Some servers give content as parts, and reasoning as parts inside one of them."""
    said, thought = [], list[str]()
    for part in parts:
        if part.get("type") == "thinking":
            inner = content.parts(content.coerce(part.get("thinking")))
            thought += (it["text"] for it in inner if content.is_text(it))
        else:
            said.append(part["text"] if content.is_text(part) else codec.dumps_text(part))
    return "".join(said), "".join(thought)


def _objects(holder: Json, key: str) -> list[Json]:
    items: list[Json] = _field(holder, key, list) or []
    if any(type(item) is not dict for item in items):
        raise malformed(key)
    return items


def _field(holder: Json, key: str, kind: type) -> Any:
    value = holder.get(key)
    if value is not None and type(value) is not kind:
        raise malformed(key)
    return value
