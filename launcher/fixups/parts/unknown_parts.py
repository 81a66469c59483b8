"""llama-server takes only text and media parts. Any other becomes one of those, or reasoning."""

from typing import Any

from launcher.chat import attachments, codec, content, turns
from launcher.chat.types import Message, Part, Request
from launcher.fixups.base import Fixup, ModelTraits, Scope

_MEDIA = ("image_url", "input_audio", "input_video", "video_url", "media_marker")
_THOUGHTS = ("thinking", "reasoning", "reasoning_text", "redacted_thinking")


def apply(request: Request, target: ModelTraits) -> Request:
    return turns.map_messages(request, _mend)


def _mend(message: Message) -> Message:
    said = content.of(message)
    if not content.is_well_typed(message):
        return content.replace(message, said)
    if isinstance(said, list) and turns.role(message) == "assistant":
        message = _lift_thoughts(message, said)
    return content.map_parts(message, _known_part)


def _lift_thoughts(message: Message, parts: list[Part]) -> Message:
    def is_thought(part: Any) -> bool:
        return isinstance(part, dict) and part.get("type") in _THOUGHTS

    thoughts = [_words(part) or "" for part in parts if is_thought(part)]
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
    words = _words(part)
    return content.text_part(attachments.describe(part) if words is None else words)


def _words(part: Part) -> str | None:
    """Of a part that is plain text under another name."""
    if part.get("type") not in (None, "text", "input_text", "output_text", "refusal", *_THOUGHTS):
        return None
    for key in ("text", "thinking", "reasoning", "refusal"):
        if key in part:
            return content.text(content.coerce(part[key]))
    return None


FIXUP = Fixup("unknown-parts", apply, scope=Scope.IRREGULAR_TURNS)
