"""Keeps responses, for `previous_response_id` and for items that are sent by reference."""

from launcher.chat.types import Json
from launcher.dialects.base import StoredItems, UntranslatableError
from launcher.dialects.reading import Reader

_WHY = "it may have expired; send the whole conversation in 'input'"


def earlier_items(source: Reader, stored: StoredItems) -> list[Json]:
    previous = source.optional("previous_response_id", str)
    items: list[Json] | None = stored.get(f"response {previous}") if previous else []
    if items is None:
        complaint = f"{previous!r:.200} was not found: {_WHY}"
        raise UntranslatableError("previous_response_id", complaint, "previous_response_not_found")
    return items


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
            if (item := stored.get(key)) is None:
                raise UntranslatableError(f"input[{index}].id", f"was not found: {_WHY}")
        items.append(item)
    return items


def references(body: Json) -> list[str]:
    """Names what a request needs from the store."""
    items, previous = body.get("input"), body.get("previous_response_id")
    names = [f"item {it['id']}" for it in items if _is_reference(it)] if type(items) is list else []
    return [f"response {previous}", *names] if previous else names


def to_store(items: list[Json], response: Json) -> StoredItems:
    outputs = {f"item {item['id']}": item for item in response["output"]}
    return {f"response {response['id']}": items + response["output"], **outputs}


def _is_reference(item: object) -> bool:
    if not (isinstance(item, dict) and "id" in item):
        return False
    return not item.get("role") and item.get("type") in (None, "item_reference")
