"""Bounds the depth of JSON, also where a string holds it, as it does a call's arguments."""

from collections.abc import Callable, Iterator
from typing import Any

from launcher.chat import codec
from launcher.chat.types import Json

DEEPEST = 128  # Python's stack has room to walk this, and to write it out again.
_CONTAINERS = (dict, list)


def levels(value: Any) -> Iterator[list[Any]]:
    """Yields the objects and lists at each depth, without recursion."""
    items = [value]
    while found := [it for it in items if isinstance(it, _CONTAINERS)]:
        yield found
        items = [item for it in found for item in (it.values() if isinstance(it, dict) else it)]


def is_too_deep(value: Any, deepest: int = DEEPEST) -> bool:
    return any(depth >= deepest for depth, _ in enumerate(levels(value)))


def map_scalars(value: Any, change: Callable[[Any], Any]) -> Any:
    """Returns a copy, with `change` applied to each key and to each scalar value."""
    if isinstance(value, dict):
        return {change(key): map_scalars(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_scalars(item, change) for item in value]
    return change(value)


def loads(text: str) -> Any:
    """Raises ValueError if `text` is not JSON, or is nested too deeply."""
    value = codec.loads(text)
    if len(text) > 2 * DEEPEST and is_too_deep(value):
        raise ValueError("nested too deeply")
    return value


def loads_object(text: str) -> Json | None:
    return codec.loads_object(text, loads)
