"""Checks a chat-completions request. It is the launcher's own dialect, and needs no translation."""

from typing import Any

from launcher.chat import tools
from launcher.chat.types import Json
from launcher.dialects import sampling
from launcher.dialects.base import StoredItems, Translation, UntranslatableError
from launcher.dialects.openai.reply import ChatEncoder
from launcher.dialects.reading import Reader


def translate(body: Json, stored: StoredItems) -> Translation:
    """Refuses only what no fixup could make sense of."""
    request = Reader(body)
    if not request.required("messages", list):
        raise request.refuse("messages", "needs at least one message")
    # A Reader is for naming the fault, and is slow over a long conversation that has none.
    for message in () if _are_messages(body["messages"]) else request.children("messages"):
        message.required("role", str)
        for call in message.children("tool_calls"):
            call.optional("function", dict)
    for field in ("tools", "functions"):
        for tool in () if _hold_functions(body.get(field)) else request.children(field):
            tool.optional("function", dict)
    request.optional("chat_template_kwargs", dict)
    sampling.check(body)
    if isinstance(body.get("tool_choice"), dict):
        _check_choice(request.child("tool_choice"), tools.offered(body))
    return Translation(body, ChatEncoder())


def _check_choice(choice: Reader, offered: list[Json]) -> None:
    """A name is under the key that its type gives, or beside it as Responses has it."""
    kind = choice.take("type")
    if kind in ("function", "custom"):
        name = (choice.optional(kind, dict) or choice.raw).get("name")
        holders = (
            it for tool in offered for it in (tool, tool.get("function"), tool.get("custom"))
        )
        if name and all(type(it) is not dict or it.get("name") != name for it in holders):
            raise UntranslatableError("tool_choice", f"{name!r:.200} is not among the tools")
    elif kind == "allowed_tools":
        limits = choice.child(kind) if kind in choice.raw else choice
        for tool in limits.children("tools"):
            tool.optional("function", dict)
            tool.optional("custom", dict)


def _are_messages(items: list[Any]) -> bool:
    for item in items:
        if type(item) is not dict or type(item.get("role")) is not str:
            return False
        if "tool_calls" in item and not _hold_functions(item["tool_calls"]):
            return False
    return True


def _hold_functions(items: Any) -> bool:
    if type(items) is not list:
        return items is None
    return all(type(item) is dict and type(item.get("function")) is dict for item in items)
