"""Reads token counts and speeds from a reply in any dialect and from any server."""

import contextlib
import itertools
import json
import re
import time
from typing import Any

from launcher.chat import codec
from launcher.chat.types import Json

_SECTIONS = ("usage", "timings", "metrics")
_KEYS = {name: re.compile(rf'"{name}"\s*:'.encode()) for name in _SECTIONS}
_DECODER = json.JSONDecoder()
_LONGEST_SECTION = 4096
_UNKNOWN = -1
COLUMNS = (
    *("cache_tokens", "draft_tokens", "draft_acc_tokens", "input_tokens", "output_tokens"),
    *("prompt_per_second", "tokens_per_second"),
)


class UsageCounter:
    def __init__(self) -> None:
        self.chunks = 0
        self.expected: tuple[int, int] | None = (
            None  # These are the prompt's and the reused tokens.
        )
        self._found: dict[str, Json] = {}
        self._asked_at = self._first_chunk_at = 0.0

    def begin(self) -> None:
        """Notes that the server has been asked."""
        self.chunks, self._asked_at = 0, time.monotonic()

    def count_chunks(self, events: bytes) -> None:
        """Counts a stream's events, which from llama-server are a token each."""
        if not self.chunks:
            self._first_chunk_at = time.monotonic()
        self.chunks += max(events.count(b"data:") - events.count(b'"role"'), 0)

    def estimate(self) -> bool:
        """Fills in the figures of a reply that ended before its server gave any, if it did."""
        if not self.was_asked or "timings" in self._found or self.figures()[4] > 1:
            return False
        now = time.monotonic()
        first = self._first_chunk_at if self.chunks else now
        timings = {"prompt_ms": 1000 * (first - self._asked_at), "predicted_n": self.chunks}
        if self.chunks:
            timings["predicted_ms"] = 1000 * (now - first)
        if self.expected:
            timings |= {
                "prompt_n": self.expected[0] - self.expected[1],
                "cache_n": self.expected[1],
            }
        self._found["timings"] = timings
        return True

    @property
    def was_asked(self) -> bool:
        return bool(self._asked_at)

    @property
    def is_known(self) -> bool:
        return bool(self._found)

    @property
    def prompt(self) -> int:
        """Counts the whole prompt, with the part that was cached."""
        cached, _, _, read, *_ = self.figures()
        return int(read if self.counts_cached_as_input() else read + max(cached, 0))

    def count(self, reply: Json) -> None:
        """Takes a reply, or one chunk of it. Later figures replace earlier ones."""
        for name in _SECTIONS:
            if isinstance(section := reply.get(name), dict):
                self._found[name] = self._found.get(name, {}) | section

    def scan(self, data: bytes) -> None:
        """Counts from raw bytes. Quotes in text are escaped, so no text can pass for a section."""
        for name, key in _KEYS.items():
            starts = [found.end() for found in key.finditer(data)]
            for start in starts[:1] + starts[1:][-1:]:
                text = data[start : start + _LONGEST_SECTION].decode(errors="replace")
                with contextlib.suppress(ValueError, RecursionError):
                    self.count({name: _DECODER.raw_decode(text.lstrip())[0]})

    def milliseconds(self) -> tuple[float, float]:
        """Returns the times of prefill and of generation, where the server tells them."""
        timings = self._found.get("timings", {})
        return _first(timings.get("prompt_ms")), _first(timings.get("predicted_ms"))

    def slot_use(self) -> tuple[int, ...]:
        """Counts the tokens that llama-server reused, the prompt's, and all in its slot now."""
        timings = self._found.get("timings", {})
        counts = [int(_first(timings.get(name))) for name in ("cache_n", "prompt_n", "predicted_n")]
        return () if _UNKNOWN in counts else tuple(itertools.accumulate(counts))

    def counts_cached_as_input(self) -> bool:
        """Tells whether the input count includes cached tokens, as only OpenAI's `usage` does."""
        usage, timings = (self._found.get(name, {}) for name in ("usage", "timings"))
        return "prompt_n" not in timings and "cache_read_input_tokens" not in usage

    def figures(self) -> tuple[float, ...]:
        """The order is that of COLUMNS. With `timings`, the input leaves out cached tokens."""
        if not self._found:
            return (0,) * len(COLUMNS)
        usage, timings, metrics = (self._found.get(name, {}) for name in _SECTIONS)
        details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
        cached = details.get("cached_tokens") if isinstance(details, dict) else None
        prompt = _first(
            timings.get("prompt_n"), usage.get("prompt_tokens"), usage.get("input_tokens")
        )
        generated = (
            timings.get("predicted_n"),
            usage.get("completion_tokens"),
            usage.get("output_tokens"),
        )
        # vLLM gives times instead of rates.
        waited = _first(metrics.get("time_to_first_token_ms"))
        gap = _first(metrics.get("mean_itl_ms"))
        prefill = 1000 * prompt / waited if waited > 0 else None
        decoding = metrics.get("tokens_per_second"), 1000 / gap if gap > 0 else None
        counts = (
            _first(timings.get("cache_n"), cached, usage.get("cache_read_input_tokens")),
            _first(timings.get("draft_n")),
            _first(timings.get("draft_n_accepted")),
            max(prompt, 0),
            max(_first(*generated), 0),
        )
        return (
            *map(int, counts),
            _first(timings.get("prompt_per_second"), prefill),
            # The first token comes with the prefill, so one alone has taken no time.
            _first(timings.get("predicted_per_second"), *decoding) if counts[4] != 1 else _UNKNOWN,
        )


def _first(*values: Any) -> float:
    """Returns the first that is a plausible number."""
    for value in values:
        if codec.is_number(value) and 0 <= value < 1e15:
            return value
    return _UNKNOWN
