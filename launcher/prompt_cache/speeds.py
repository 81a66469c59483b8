"""Weighs moving a saved prompt against computing it again, by the speeds that were measured."""

import math
from dataclasses import dataclass

_NOTICEABLE = 0.25  # Anything that takes fewer seconds than this is always worth doing.
_BRIEF = 2  # A short reply takes about this many seconds.
# Less than these says more about latency than about speed.
_LEAST_TOKENS, _LEAST_BYTES = 64, 32 << 20
_SLOW_DISK = 100e6
_DOUBT = 1.25


@dataclass
class Speeds:
    tokens_per_second: float
    bytes_per_second: float = math.inf  # Every transfer is made until one has been timed.

    def prefilled(self, tokens: int, seconds: float) -> None:
        if tokens >= _LEAST_TOKENS and seconds > 0:
            self.tokens_per_second = (self.tokens_per_second + tokens / seconds) / 2

    def moved(self, size: int, seconds: float) -> None:
        if size >= _LEAST_BYTES:
            speed, known = size / seconds, self.bytes_per_second
            self.bytes_per_second = speed if math.isinf(known) else (known + speed) / 2

    def gain(self, tokens: int, size: int) -> float:
        """Returns the seconds saved by reading `size` bytes instead of computing `tokens`."""
        return tokens / self.tokens_per_second - size / self.bytes_per_second

    def approve(self, tokens: int, size: int) -> bool:
        """Tells whether to transfer. A refusal raises the estimate, so it is measured again."""
        if self.gain(tokens, size) > 0 or size / self.bytes_per_second < _NOTICEABLE:
            return True
        self.bytes_per_second *= _DOUBT
        return False

    def patience(self, tokens: int) -> float:
        """Returns how long it pays to wait for another request to compute these tokens."""
        return 2 * tokens / self.tokens_per_second + _BRIEF

    def allowance(self, tokens: int, size: int) -> float:
        """Returns how long a transfer may take, which is never more than the prefill would."""
        slowest = min(self.bytes_per_second / 4, _SLOW_DISK)
        return min(size / slowest, tokens / self.tokens_per_second)
