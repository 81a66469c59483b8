"""Encodes replies as Ollama does: one JSON object to a line, the last with `done` set."""

import math
import re
import time
from typing import Any

from launcher.chat import codec
from launcher.chat.decoder import figure, malformed
from launcher.chat.events import Reasoning, ReplyEvent, ReplyFields, Text, joined
from launcher.chat.types import Json
from launcher.dialects.base import Dialect, Encoder
from launcher.dialects.blocks import Blocks
from launcher.dialects.vectors import shortened
from launcher.dialects.writing import given
from launcher.errors import ApiError
from launcher.quantities import timestamp


def _error_body(error: ApiError) -> Json:
    return {"error": error.message}


def _line(value: Json) -> bytes:
    return codec.dumps(value) + b"\n"


def _stream_error(error: ApiError) -> bytes:
    return _line(_error_body(error))


DIALECT = Dialect(
    "ollama", _error_body, _stream_error, re.compile(b'"done":true'), b"", "application/x-ndjson"
)


class OllamaChatEncoder(Encoder):
    dialect = DIALECT

    def __init__(self, model: str, unloads: bool = False) -> None:
        self._model = model
        self._unloads = unloads
        self._began = time.monotonic_ns()
        self._blocks = Blocks()

    def feed(self, chunk: list[ReplyEvent]) -> bytes:
        text, thought = self._read(chunk)
        return _line(self._object(text, thought, [], done=False)) if text or thought else b""

    def finish(self) -> bytes:
        calls, notes = self._calls()
        held = _line(self._object(notes, "", calls, done=False)) if calls or notes else b""
        return held + _line(self._last("", "", []))

    def keep_alive(self) -> bytes:
        return _line(self._object("", "", [], done=False))

    def whole(self, events: list[ReplyEvent]) -> Json:
        """With no events, it answers a request that only loads or unloads the model."""
        text, thought = self._read(events)
        calls, notes = self._calls()
        last = self._last(text + notes, thought, calls)
        return last if events else last | {"done_reason": "unload" if self._unloads else "load"}

    def _read(self, events: list[ReplyEvent]) -> tuple[str, str]:
        self._blocks.feed(events)
        return joined(events, Text), joined(events, Reasoning)

    def _calls(self) -> tuple[list[Json], str]:
        """Returns the whole calls, and the text that stands in for the others."""
        calls: list[Json] = []
        notes = []
        for block in (it for it in self._blocks.all if it.kind == "call"):
            if (arguments := block.arguments) is None:
                notes.append(self._blocks.note_on(block))
            else:
                function = {"index": len(calls), "name": block.name, "arguments": arguments}
                calls.append({"id": block.call_id, "function": function})
        return calls, "".join(notes)

    def _last(self, text: str, thought: str, calls: list[Json]) -> Json:
        usage, total = self._blocks.usage, time.monotonic_ns() - self._began
        prefill, generation = round(usage.prefill_ms * 1e6), round(usage.generation_ms * 1e6)
        return self._object(text, thought, calls, done=True) | {
            "done_reason": "length" if self._blocks.finish_reason == "length" else "stop",
            "total_duration": total,
            "load_duration": max(total - prefill - generation, 0),
            "prompt_eval_count": usage.prompt,
            "prompt_eval_cached_count": usage.cached,
            "prompt_eval_duration": prefill,
            "eval_count": usage.generated,
            "eval_duration": generation,
        }

    def _object(self, text: str, thought: str, calls: list[Json], done: bool) -> Json:
        head = {"model": self._model, "created_at": timestamp(time.time())}
        return head | self._said(text, thought, calls) | {"done": done}

    def _said(self, text: str, thought: str, calls: list[Json]) -> Json:
        extras = given(thinking=thought or None, tool_calls=calls or None)
        return {"message": {"role": "assistant", "content": text, **extras}}


class GenerateEncoder(OllamaChatEncoder):
    def _said(self, text: str, thought: str, calls: list[Json]) -> Json:
        return given(response=text, thinking=thought or None)


class EmbeddingsEncoder(OllamaChatEncoder):
    def __init__(self, model: str, only_one: bool, dimensions: int | None) -> None:
        super().__init__(model)
        self._only_one = only_one
        self._dimensions = dimensions

    def whole(self, events: list[ReplyEvent]) -> Json:
        if not events:  # Nothing tells which of the two routes was asked to load the model.
            return {"model": self._model, "embeddings": [], "embedding": []}
        self._blocks.feed(events)
        rows = next((it.fields.get("data") for it in events if isinstance(it, ReplyFields)), None)
        if type(rows) is not list or not all(map(_holds_a_vector, rows)):
            raise malformed("data")
        rows = sorted(rows, key=lambda row: figure(row, "index"))
        vectors = [row["embedding"] for row in rows]
        if not all(vectors) or len(set(map(len, vectors))) > 1:
            raise malformed("data")
        if self._dimensions:
            vectors = [shortened(it, self._dimensions) for it in vectors]
        if self._only_one:
            return {"embedding": next(iter(vectors), [])}
        return {
            "model": self._model,
            "embeddings": vectors,
            "total_duration": time.monotonic_ns() - self._began,
            "prompt_eval_count": self._blocks.usage.prompt,
        }


def _holds_a_vector(row: Any) -> bool:
    vector = row.get("embedding") if type(row) is dict else None
    try:
        return type(vector) is list and math.isfinite(sum(vector, 0.0))
    except (TypeError, OverflowError):  # llama-server writes NaN as null.
        return False
