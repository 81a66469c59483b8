"""Lists a stored response's input as the API does: each item has an id, a type and a status."""

from typing import Any

from launcher.chat.types import Json
from launcher.errors import bad_field

_ID_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc"}
_TEXT_TYPES = ("input_text", "output_text", "text")
_RESULTS = ("function_call_output", "custom_tool_call_output")


def page(response_id: str, items: list[Json], after: str, limit: int, ascends: bool) -> Json:
    listed = list(_by_id(response_id, items).items())[:: 1 if ascends else -1]
    ids = [item_id for item_id, _ in listed]
    if after and after not in ids:
        raise bad_field("after", "names no input item of this response")
    start = ids.index(after) + 1 if after else 0
    data = [_in_full(item) | {"id": item_id} for item_id, item in listed[start : start + limit]]
    first, last = (data[0]["id"], data[-1]["id"]) if data else ("", "")
    has_more = start + limit < len(listed)
    ends = {"first_id": first, "last_id": last}
    return {"object": "list", "data": data, **ends, "has_more": has_more}


def _by_id(response_id: str, items: list[Json]) -> dict[str, Json]:
    """Makes up an id for an item that lacks one or repeats one, since pages are found by id."""
    named: dict[str, Json] = {}
    for index, item in enumerate(items):
        item_id = item.get("id")
        if not (item_id and isinstance(item_id, str)) or item_id in named:
            prefix = _ID_PREFIXES.get(item.get("type") or "message", "item")
            item_id = f"{prefix}_{response_id.removeprefix('resp_')}i{index}"
        named[item_id] = item
    return named


def _in_full(item: Json) -> Json:
    """Fills in what a request may leave out."""
    kind = item.get("type") or "message"
    item = item | {"type": kind, "status": item.get("status") or "completed"}
    if kind == "message":
        content = item.get("content") or []
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        return item | {"content": [_part(it, item.get("role") == "assistant") for it in parts]}
    if kind in _RESULTS and isinstance(output := item.get("output"), list):
        return item | {"output": [_part(it, is_output=False) for it in output]}
    if kind in ("tool_search_call", "tool_search_output"):
        return {"execution": "client"} | item
    return item | {"summary": item.get("summary") or []} if kind == "reasoning" else item


def _part(part: Any, is_output: bool) -> Any:
    if part["type"] in _TEXT_TYPES and is_output:
        return part | {"type": "output_text", "annotations": part.get("annotations") or []}
    if part["type"] in _TEXT_TYPES:
        return part | {"type": "input_text"}
    if part["type"] == "input_image":
        return part | {"detail": part.get("detail") or "auto"}
    return part
