"""Builds the pieces of a chat-completions request that every translator needs."""

from typing import Any

from launcher.chat import content, turns
from launcher.chat.types import Json, Message, Part, Request, ToolCall
from launcher.dialects import sampling
from launcher.dialects.reading import Reader

_TEMPLATE_SETTINGS = "chat_template_kwargs"


def given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def assistant_turn(parts: list[Part], thoughts: list[str], calls: list[ToolCall]) -> Message:
    message: Message = {"role": "assistant", "content": content.simplest(parts)}
    if reasoning := content.paragraphs(*thoughts):
        message[turns.REASONING] = reasoning
    if calls:
        message["tool_calls"] = calls
    return message


def tool_call(call_id: str | None, name: str, arguments: str) -> ToolCall:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def image_part(url: str) -> Part:
    return {"type": "image_url", "image_url": {"url": url}}


def function_choice(name: str) -> Json:
    return {"type": "function", "function": {"name": name}}


def schema_format(schema: Json) -> Json:
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


def thinking_switch(is_on: bool) -> Json:
    return {_TEMPLATE_SETTINGS: {"enable_thinking": is_on}}


def streaming(stream: bool | None) -> Json:
    return given(stream=stream, stream_options={"include_usage": True} if stream else None)


def with_unread_fields(request: Request, source: Reader) -> Request:
    """Passes on unknown fields, such as `min_p`, unless `request` has already set them."""
    sampling.check(source.raw)
    source.drop("n", "n_cmpl")  # The client's dialect has no place for a second answer.
    if settings := source.optional(_TEMPLATE_SETTINGS, dict):
        request = turns.with_template_settings(request, settings)
    unread = given(**source.rest())
    source.drop(*(key for key in unread if request.get(key, unread[key]) != unread[key]))
    source.drop_rest()
    return request | turns.without(unread, *request)
