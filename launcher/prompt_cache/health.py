"""Tracks whether saving one model's prompts has paid off since the launcher started."""

import time
from dataclasses import dataclass, field

import aiohttp

from launcher.chat import codec
from launcher.llama.client import LlamaClient
from launcher.prompt_cache.conversations import ServedRequest

MISSES_TO_GIVE_UP = 2
_SLOW_FAILURE_SECONDS = 1
_PAUSE_AFTER_FAILURES = 600
_LEAST_SHARED = 0.2  # llama-server passes over a slot that shares under a tenth of a prompt.


@dataclass
class CacheHealth:
    # The key is the file's number.
    saved: dict[int, ServedRequest | None] = field(default_factory=dict)
    misses: int = 0
    is_useless: bool = False
    _slow_failures: int = 0
    _paused_until: float = 0

    @property
    def may_bring_back(self) -> bool:
        return time.monotonic() >= self._paused_until

    def tried_to_bring_back(self, has_worked: bool, seconds: float) -> None:
        """A failure can cost a batch of prefill. It may be the server's fault, or one prompt's."""
        is_slow = seconds > _SLOW_FAILURE_SECONDS
        self._slow_failures = 0 if has_worked else self._slow_failures + is_slow
        if self._slow_failures >= MISSES_TO_GIVE_UP:
            self._slow_failures, self._paused_until = 0, time.monotonic() + _PAUSE_AFTER_FAILURES


async def should_have_reused(
    client: LlamaClient, earlier: ServedRequest, later: ServedRequest
) -> bool:
    """Compares the rendered prompts, since a template may move or drop earlier turns."""
    first, second = (codec.loads_object(it.body) or {} for it in (earlier, later))
    if second.get("cache_prompt") is False or "lora" in second:
        return False
    if later.is_chat:
        try:
            before, after = [(await client.render(it)).prompt for it in (first, second)]
        except aiohttp.ClientError:
            return False
    else:
        before, after = (codec.dumps_text(it.get("prompt") or "")[1:-1] for it in (first, second))
    needed = int(max(len(before) / 2, len(after) * _LEAST_SHARED))
    return 0 < needed <= len(before) and after.startswith(before[:needed])
