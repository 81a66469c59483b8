"""Weighs moving a saved prompt against computing it again, by the speeds that were measured."""

from dataclasses import dataclass

_NOTICEABLE = 0.25  # Anything that takes fewer seconds than this is always worth doing.
_BRIEF = 2  # A short reply takes about this many seconds.
_LEAST_TOKENS = 64  # A shorter prefill says more about latency than about speed.
_SAFETY_FACTOR = 4


@dataclass
class Speeds:
    tokens_per_second: float
    bytes_per_second: float = 500e6  # This is assumed until a transfer takes long enough to time.

    def prefilled(self, tokens: int, seconds: float) -> None:
        if tokens >= _LEAST_TOKENS and seconds > 0:
            self.tokens_per_second = (self.tokens_per_second + tokens / seconds) / 2

    def moved(self, size: int, seconds: float) -> None:
        # A small file that was slow has only waited for the server's current batch.
        if size / self.bytes_per_second > _NOTICEABLE / _SAFETY_FACTOR:
            self.bytes_per_second = (self.bytes_per_second + size / seconds) / 2

    def gain(self, tokens: int, size: int) -> float:
        """Returns the seconds saved by reading `size` bytes instead of computing `tokens`."""
        return tokens / self.tokens_per_second - size / self.bytes_per_second

    def is_worth_moving(self, tokens: int, size: int) -> bool:
        return self.gain(tokens, size) > 0 or size / self.bytes_per_second < _NOTICEABLE

    def patience(self, tokens: int) -> float:
        """Returns how long it pays to wait for another request to compute these tokens."""
        return 2 * tokens / self.tokens_per_second + _BRIEF

    def allowance(self, tokens: int, size: int) -> float:
        """Returns how long a transfer may take, which is never more than the prefill would."""
        return min(_SAFETY_FACTOR * size / self.bytes_per_second, tokens / self.tokens_per_second)
