"""Keeps responses, for `previous_response_id` and for items that are sent by reference.

A response is stored as one list: its input, its output, its long settings, and then the rest of it.
The store keeps equal values once, so a conversation costs only what each turn adds.
"""

from collections.abc import Sequence
from typing import NamedTuple

from launcher.chat import turns
from launcher.chat.types import Json
from launcher.dialects.base import StoredItems, UntranslatableError
from launcher.dialects.reading import Reader

_WHY = "it may have expired; send the whole conversation in 'input'"
_LONG_SETTINGS = ("instructions", "tools", "text")


class Exchange(NamedTuple):
    items: list[Json]  # These are the input, with that of the earlier turns.
    response: Json


def name_of(response_id: object) -> str:
    return f"response {response_id}"


def earlier_items(source: Reader, stored: StoredItems) -> list[Json]:
    if not (previous := source.optional("previous_response_id", str)):
        return []
    if (values := stored.get(name_of(previous))) is None:
        complaint = f"{previous!r:.200} was not found: {_WHY}"
        raise UntranslatableError("previous_response_id", complaint, "previous_response_not_found")
    items, response = exchange_in(values)
    return [*items, *response["output"]]


def new_items(source: Reader, stored: StoredItems) -> list[Json]:
    given = source.take("input")
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    if not isinstance(given, list | None):
        raise source.refuse("input", "expected a string or a list")
    items, referred_to = [], set()
    for index, item in enumerate(given or []):
        if _is_reference(item):
            key = f"item {item['id']}"
            if key in referred_to:  # A small request could otherwise grow without bound.
                raise source.refuse(f"input[{index}].id", "refers to an item a second time")
            referred_to.add(key)
            if key not in stored:
                raise UntranslatableError(f"input[{index}].id", f"was not found: {_WHY}")
            (item,) = stored[key]
        items.append(item)
    return items


def references(body: Json) -> list[str]:
    """Names what a request needs from the store."""
    items, previous = body.get("input"), body.get("previous_response_id")
    names = [f"item {it['id']}" for it in items if _is_reference(it)] if type(items) is list else []
    return [name_of(previous), *names] if previous else names


def to_store(items: list[Json], response: Json) -> StoredItems:
    output, settings = response["output"], {key: response[key] for key in _LONG_SETTINGS}
    rest = turns.without(response, *_LONG_SETTINGS) | {"output": len(output)}
    outputs = {f"item {item['id']}": [item] for item in output}
    return {name_of(response["id"]): [*items, *output, settings, rest], **outputs}


def exchange_in(values: Sequence[Json]) -> Exchange:
    """Undoes `to_store`."""
    *items, settings, rest = values
    count = len(items) - rest["output"]
    return Exchange(items[:count], rest | settings | {"output": items[count:]})


def _is_reference(item: object) -> bool:
    if not (isinstance(item, dict) and "id" in item):
        return False
    return not item.get("role") and item.get("type") in (None, "item_reference")
