"""Spells sizes, durations and times as configs and the APIs do."""

import re
from datetime import UTC, datetime

MIB = 1 << 20
GIB = 1 << 30
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"(?:[0-9]++\.?[0-9]*+|\.[0-9]++)"
_TERM = re.compile(rf"({_NUMBER})({'|'.join(_SECONDS)}|$)")
_DURATION = re.compile(rf"[+-]?(?:{_NUMBER}|(?:{_NUMBER}(?:{'|'.join(_SECONDS)}))++)")


def seconds_in(text: str) -> float | None:
    """Parses a bare number, or a Go duration such as `1m30s`. The result may be infinite."""
    if not _DURATION.fullmatch(text):
        return None
    seconds = sum(float(amount) * _SECONDS.get(unit, 1) for amount, unit in _TERM.findall(text))
    return -seconds if text.startswith("-") else seconds


def size_text(size: float) -> str:
    return f"{size / GIB:.1f} GiB" if size >= GIB else f"{size / MIB:.1f} MiB"


def count_text(count: int) -> str:
    """Spells a number of parameters as Ollama does, such as `20.9B`."""
    scale, letter = (1e9, "B") if count >= 1e9 else (1e6, "M") if count >= 1e6 else (1e3, "K")
    return f"{count / scale:.1f}{letter}" if count else ""


def timestamp(seconds: float) -> str:
    """Formats a time as RFC 3339, in UTC."""
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")
