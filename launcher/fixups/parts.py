"""These fixups repair what a turn holds: its fields and the parts of its content."""

import re
from typing import Any

from launcher.chat import attachments, codec, content, nesting, tools, turns
from launcher.chat.types import Json, Message, Part, Request, ToolCall
from launcher.fixups.base import ModelTraits

_MESSAGE_FIELDS = ("name", "tool_call_id", "tool_calls", turns.REASONING)
_MEDIA = ("image_url", "input_audio", "input_video", "video_url", "media_marker")
_THOUGHTS = ("thinking", "reasoning", "reasoning_text", "redacted_thinking")
_MODALITIES = {
    "image_url": ("vision", "image"),
    "input_audio": ("audio", "audio"),
    "input_video": ("video", "video"),
    "video_url": ("video", "video"),
}
_BILLING = "x-anthropic-billing-header:"
_BILLING_HEADER = re.compile(rf"^(?:{_BILLING}(?:[ \t]*[\w.-]+=[^;\s]*;?)++\s*)+", re.MULTILINE)
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_ESCAPES = re.compile(r"\\(?:ud[89ab]\w\w\\ud[c-f]\w\w|(?P<lone>ud[89a-f]\w\w)|.)", re.IGNORECASE)


def null_fields(request: Request, traits: ModelTraits) -> Request:
    """Removes the nulls that SDKs write and adds absent `content`, as llama-server requires."""
    request = tools.map_functions(
        request, lambda it: _without_nulls(it, "description", "parameters")
    )
    return turns.map_messages(request, _repair_nulls)


def _repair_nulls(message: Message) -> Message:
    message = _without_nulls(message, *_MESSAGE_FIELDS)
    if message.get("tool_calls") == []:
        message = turns.without(message, "tool_calls")
    if content.of(message) is None and not turns.calls(message):
        return content.replace(message, str(message.get("refusal") or ""))
    return message


def _without_nulls(mapping: Json, *keys: str) -> Json:
    nulls = [key for key in keys if key in mapping and mapping[key] is None]
    return turns.without(mapping, *nulls) if nulls else mapping


def unknown_parts(request: Request, traits: ModelTraits) -> Request:
    """Converts any part that llama-server does not accept into text, media or reasoning."""
    return turns.map_messages(request, _convert_parts)


def _convert_parts(message: Message) -> Message:
    said = content.of(message)
    if not isinstance(message.get("content"), str | list | None):
        return content.replace(message, said)
    if isinstance(said, list) and turns.role(message) == "assistant":
        message = _extract_reasoning(message, said)
    return content.map_parts(message, _known_part)


def _extract_reasoning(message: Message, parts: list[Part]) -> Message:
    def is_thought(part: Any) -> bool:
        return isinstance(part, dict) and part.get("type") in _THOUGHTS

    thoughts = [_text_of(part) or "" for part in parts if is_thought(part)]
    if not thoughts:
        return message
    message = content.replace(message, [part for part in parts if not is_thought(part)] or "")
    reasoning = content.paragraphs(turns.reasoning(message), *thoughts)
    return message | {turns.REASONING: reasoning} if reasoning else message


def _known_part(part: Any) -> Part:
    if not isinstance(part, dict):
        return content.text_part(part if isinstance(part, str) else codec.dumps_text(part))
    if content.is_text(part):
        return part
    if isinstance(url := part.get("image_url"), str):
        return {**part, "type": "image_url", "image_url": {"url": url}}
    if part.get("type") in _MEDIA:
        return part
    if part.get("type") in ("file", "input_file"):
        file = part["file"] if isinstance(part.get("file"), dict) else part
        return content.text_part(attachments.openai_file(file))
    words = _text_of(part)
    return content.text_part(attachments.describe(part) if words is None else words)


def _text_of(part: Part) -> str | None:
    """Returns the text of a part that is plain text under another name."""
    if part.get("type") not in (None, "text", "input_text", "output_text", "refusal", *_THOUGHTS):
        return None
    for key in ("text", "thinking", "reasoning", "refusal"):
        if key in part:
            return content.text(content.coerce(part[key]))
    return None


def unsupported_media(request: Request, traits: ModelTraits) -> Request:
    """Replaces media that the model cannot read with a note, so that it can say so.

    Otherwise one image in the history makes a text-only model refuse every later request.
    """

    def readable(part: Part) -> Part:
        modality, noun = _MODALITIES.get(str(part.get("type")), ("", ""))
        if not modality or traits.modalities.get(modality):
            return part
        return content.text_part(attachments.omitted(noun))

    if not traits.modalities:  # This server does not report them.
        return request
    return turns.map_messages(request, lambda message: content.map_parts(message, readable))


def billing_header(request: Request, traits: ModelTraits) -> Request:
    """Removes Claude Code's billing line, which changes every session and defeats the cache."""

    def strip(text: str) -> str:
        return _BILLING_HEADER.sub("", text) if _BILLING in text else text

    messages = (
        content.map_text(it, strip) if it.get("role") in turns.INSTRUCTING else it
        for it in request["messages"]
    )
    return turns.with_messages(request, list(messages))


def lone_surrogates(request: Request, traits: ModelTraits) -> Request:
    """Replaces half a character with U+FFFD, also where a call's arguments hold it escaped.

    JavaScript clients send one when they cut a string inside an emoji, and llama-server refuses it.
    """
    if codec.has_lone_surrogate(request):
        request = nesting.map_scalars(request, codec.without_surrogates)
    return turns.map_calls(request, _repair_escapes)


def _repair_escapes(call: ToolCall) -> ToolCall:
    text = turns.function(call).get("arguments")
    if not (isinstance(text, str) and _SURROGATE_ESCAPE.search(text)):
        return call
    return turns.with_arguments(
        call, _ESCAPES.sub(lambda it: "\ufffd" if it["lone"] else it[0], text)
    )


def flatten_text(request: Request, traits: ModelTraits) -> Request:
    """Joins a list of text parts, which some templates drop, print as code or run together."""
    return turns.map_messages(request, _flatten)


def _flatten(message: Message) -> Message:
    said = content.of(message)
    if isinstance(said, list) and content.is_all_text(said):
        return content.replace(message, content.text(said))
    return message
