"""OpenAI's chat completions: the launcher's own dialect, so there is nothing to translate."""

import re
from typing import Any

from launcher.chat import sse, tools
from launcher.chat.memory import Shelf
from launcher.chat.types import Chunk, Json
from launcher.dialects import sampling
from launcher.dialects.base import Dialect, Translation, UntranslatableError
from launcher.dialects.reading import Reader
from launcher.errors import ApiError

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def translate(body: Json, shelf: Shelf) -> Translation:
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


class ChatEncoder:
    def feed(self, chunk: Chunk) -> bytes:
        return sse.frame(chunk)

    def finish(self) -> bytes:
        return sse.DONE

    def fail(self, error: ApiError) -> bytes:
        return stream_error(error)

    def keep_alive(self) -> bytes:
        return DIALECT.keep_alive

    def whole(self, reply: Json) -> Json:
        return reply


def error_body(error: ApiError) -> Json:
    """llama-swap's envelope, which its users' scripts read, around OpenAI's error."""
    default_type = "server_error" if error.status >= 500 else "invalid_request_error"
    detail = {
        "message": error.message,
        "type": _ERROR_TYPES.get(error.status, default_type),
        "param": error.param,
        "code": error.code,
    }
    return {"src": "llama-swap", "error": detail | error.details}


def stream_error(error: ApiError) -> bytes:
    return sse.frame(error_body(error)) + sse.DONE


DIALECT = Dialect(
    "openai",
    error_body,
    stream_error,
    # llama-server's own /completions ends with `stop`.
    re.compile(rb'data: ?\[DONE\]|"finish_reason" ?: ?"|"stop" ?: ?true|data: ?\{ ?"error"'),
    b": keep-alive\n\n",
)
