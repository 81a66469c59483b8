"""Refuses the sampling settings that would take llama-server down, and others' requests with it."""

from launcher.chat.types import Json
from launcher.dialects.base import UntranslatableError

_LONGEST_WINDOW = 2**24
_RANGES = {
    "mirostat": (0, 2),  # Any other value fails an assertion.
    "repeat_last_n": (-1, _LONGEST_WINDOW),  # The whole window is allocated at once.
    "dry_penalty_last_n": (-1, _LONGEST_WINDOW),
}


def check(fields: Json, prefix: str = "") -> None:
    """llama-server ignores a value that is no number."""
    for name, (least, most) in _RANGES.items():
        value = fields.get(name)
        if isinstance(value, int | float) and not least <= value <= most:
            raise UntranslatableError(prefix + name, f"expected a number from {least} to {most}")
