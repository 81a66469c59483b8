"""Reads query parameters. A bad one is a 400 that names it, and an empty one is absent."""

from collections.abc import Collection
from datetime import datetime

from aiohttp import web

from launcher.errors import bad_field

LARGEST = 10**15


def as_whole_number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdecimal() and len(text) <= 15 else None


def number(request: web.Request, name: str, most: int = LARGEST) -> int | None:
    if not (text := request.query.get(name)):
        return None
    value = as_whole_number(text)
    if value is None or not 1 <= value <= most:
        bounds = "from 1" + (f" to {most}" if most < LARGEST else "")
        raise bad_field(name, f"expected a whole number {bounds}")
    return value


def moment(request: web.Request, name: str) -> float | None:
    if not (text := request.query.get(name)):
        return None
    try:
        # An unescaped + arrives as a space.
        parsed = datetime.fromisoformat(text.replace(" ", "+"))
        if parsed.tzinfo:
            return parsed.timestamp()
    except (ValueError, OverflowError):
        pass
    raise bad_field(name, "expected an RFC 3339 time, such as 2026-01-31T12:00:00Z")


def choice(request: web.Request, name: str, known: Collection[str]) -> str:
    """Returns the parameter's value, or the first of `known` if it is absent."""
    text = request.query.get(name, "").lower() or next(iter(known))
    if text not in known:
        raise bad_field(name, f"expected one of {', '.join(known)}")
    return text
