"""Keeps responses, for `previous_response_id` and for items that are sent by reference."""

from launcher.chat.memory import Shelf
from launcher.chat.types import Json
from launcher.dialects.base import UntranslatableError
from launcher.dialects.reading import Reader

_WHY = "it may have expired; send the whole conversation in 'input'"


def earlier_items(source: Reader, shelf: Shelf) -> list[Json]:
    previous = source.optional("previous_response_id", str)
    items: list[Json] | None = shelf.get(f"response {previous}") if previous else []
    if items is None:
        complaint = f"{previous!r:.200} was not found: {_WHY}"
        raise UntranslatableError("previous_response_id", complaint, "previous_response_not_found")
    return items


def new_items(source: Reader, shelf: Shelf) -> list[Json]:
    given = source.take("input")
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    if not isinstance(given, list | None):
        raise source.refuse("input", "expected a string or a list")
    items, referred_to = [], set()
    for index, item in enumerate(given or []):
        is_reference = isinstance(item, dict) and "id" in item and not item.get("role")
        if is_reference and item.get("type") in (None, "item_reference"):
            key = f"item {item['id']}"
            if key in referred_to:  # or a small request could unfold without bound
                raise source.refuse(f"input[{index}].id", "refers to an item a second time")
            referred_to.add(key)
            if (item := shelf.get(key)) is None:
                raise UntranslatableError(f"input[{index}].id", f"was not found: {_WHY}")
        items.append(item)
    return items


def keep(shelf: Shelf, items: list[Json], response: Json) -> None:
    shelf.put(f"response {response['id']}", items + response["output"])
    for item in response["output"]:
        shelf.put(f"item {item['id']}", item)
