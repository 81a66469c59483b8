"""The token counts of a reply."""

from dataclasses import dataclass
from typing import Any

from launcher.chat import codec
from launcher.chat.types import Chunk

_LARGEST_FIGURE = 2**40


@dataclass(frozen=True)
class Usage:
    prompt: int = 0  # the cached tokens included
    cached: int = 0
    generated: int = 0  # the reasoning included
    reasoning: int = 0  # which llama-server does not count

    @classmethod
    def of(cls, chunk: Chunk) -> "Usage | None":
        """Older builds count cached tokens in `timings` only."""
        if not chunk.get("usage") and not chunk.get("timings"):
            return None

        def count(*paths: str) -> int:
            return int(next(filter(None, (figure(chunk, path) for path in paths)), 0))

        cached = count("usage.prompt_tokens_details.cached_tokens", "timings.cache_n")
        prompt = count("usage.prompt_tokens", "usage.input_tokens")
        return cls(
            max(prompt, cached) if prompt else cached + count("timings.prompt_n"),
            cached,
            count("usage.completion_tokens", "usage.output_tokens", "timings.predicted_n"),
            count("usage.completion_tokens_details.reasoning_tokens"),
        )


def figure(holder: Any, path: str) -> float:
    """The count or time at a dotted path. 0 if it is absent or absurd, which spoils no answer."""
    for key in path.split("."):
        holder = holder.get(key) if type(holder) is dict else None
    return holder if codec.is_number(holder) and 0 < holder < _LARGEST_FIGURE else 0
