"""A template that writes channel markup, as gpt-oss's does, refuses or nests it in an answer.

An answer that is such markup is sorted into reasoning and text. One that only mentions a tag keeps
it, with a space put in so that it is no longer a tag.
"""

import re
from collections.abc import Callable

from launcher.chat import content, turns
from launcher.chat.types import Message, Request
from launcher.fixups.base import Fixup, ModelTraits

_STARTS = ("<|channel|>", "<|start|>")
_HEADER = re.compile(
    r"(?:<\|start\|>[^<]{0,99})?<\|channel\|>([^<]{0,99})(?:<\|constrain\|>[^<]{0,99})?<\|message\|>"
)
_ENDING = re.compile(r"<\|(?:end|return|call)\|>\s*$")
_TAG = re.compile(r"<\|(?=(?:channel|message|start|end|return|call|constrain)\|>)")


def apply(request: Request, target: ModelTraits) -> Request:
    if "<|channel|>" not in target.template:
        return request
    return turns.map_role(request, "assistant", _mend)


def _mend(message: Message) -> Message:
    thoughts = [_split(turns.reasoning(message), lambda thought: thought)]

    def set_aside(thought: str) -> str:
        thoughts.append(thought)
        return ""

    message = content.map_text(message, lambda text: _split(text, set_aside))
    reasoning = content.paragraphs(*thoughts)
    return (
        message if reasoning == turns.reasoning(message) else message | {turns.REASONING: reasoning}
    )


def _split(text: str, on_analysis: Callable[[str], str]) -> str:
    if "<|channel|>" not in text:
        return text
    if not text.lstrip().startswith(_STARTS):
        return _TAG.sub("< |", text)
    before, *pieces = _HEADER.split(text.lstrip())
    kept = [_TAG.sub("< |", before)]
    for channel, body in zip(pieces[::2], pieces[1::2], strict=True):
        words = _TAG.sub("< |", _ENDING.sub("", body))
        kept.append(on_analysis(words) if channel.startswith("analysis") else words)
    return content.paragraphs(*kept)


FIXUP = Fixup("channel-tags", apply)
