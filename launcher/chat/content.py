"""Reads and joins a message's content, be it a string, a list of parts, null or absent.

Nothing here changes its argument.
"""

import itertools
from collections.abc import Callable
from typing import Any

from launcher.chat import codec
from launcher.chat.types import Content, Message, Part

PARAGRAPH = "\n\n"


def text_part(text: str) -> Part:
    return {"type": "text", "text": text}


def is_text(part: Any) -> bool:
    return (
        isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)
    )


def of(message: Message) -> Content:
    value = message.get("content")
    return value if type(value) is str else coerce(value)


def coerce(value: Any) -> Content:
    """Reads a value of any type but a string, a list or null as its JSON text."""
    return value if value is None or isinstance(value, str | list) else codec.dumps_text(value)


def parts(content: Content) -> list[Part]:
    if isinstance(content, list):
        return content
    return [text_part(content)] if content else []


def text(content: Content) -> str:
    """Returns the text alone, with a blank line between parts."""
    if isinstance(content, str):
        return content
    first, *rest = [part["text"] for part in parts(content) if is_text(part)] or [""]
    return paragraphs(first, *(piece.removeprefix(PARAGRAPH) for piece in rest))


def is_all_text(content: Content) -> bool:
    return not isinstance(content, list) or all(map(is_text, content))


def is_empty(content: Content) -> bool:
    if not isinstance(content, list):
        return not content
    return all(is_text(part) and not part["text"] for part in content)


def paragraphs(*texts: str) -> str:
    return PARAGRAPH.join(filter(None, texts))


def simplest(pieces: list[Part]) -> Content:
    """Returns a string if there is only text, since every template takes that form."""
    if not pieces:
        return ""
    if len(pieces) == 1 and is_text(pieces[0]):
        return str(pieces[0]["text"])
    return text(pieces) if is_all_text(pieces) else pieces


def join(*contents: Content) -> Content:
    """Joins contents in order. The result is a string unless one of them is a list."""
    filled = [it for it in contents if not is_empty(it)]
    if len(filled) < 2:
        return next((it for it in (*filled, *contents) if it is not None), None)
    strings = [str(it) for it in itertools.takewhile(lambda it: isinstance(it, str), filled)]
    if len(strings) == len(filled):
        return paragraphs(*strings)
    joined = parts(paragraphs(*strings))
    for seam, *tail in map(parts, filled[len(strings) :]):
        # Some templates put nothing between two parts.
        if joined and is_text(joined[-1]) and is_text(seam):
            seam = {**seam, "text": PARAGRAPH + seam["text"]}
        joined += (seam, *tail)
    return joined


def labelled(label: str, content: Content) -> Content:
    """Puts content under a line that says whose it is, so that it can sit in another's turn."""
    return enclosed(f"[{label}]\n", content, "")


def enclosed(before: str, content: Content, after: str) -> Content:
    if is_all_text(content):
        return before + text(content) + after
    return [text_part(before), *parts(content), *parts(after)]


def replace(message: Message, content: Content) -> Message:
    return {**message, "content": content}


def append(message: Message, content: Content) -> Message:
    return replace(message, join(of(message), content))


def prepend(content: Content, message: Message) -> Message:
    return replace(message, join(content, of(message)))


def map_parts(message: Message, change: Callable[[Part], Part]) -> Message:
    """Returns `message` itself if its content is no list, or if `change` alters no part."""
    before = of(message)
    if not isinstance(before, list):
        return message
    after = [change(part) for part in before]
    unchanged = all(new is old for new, old in zip(after, before, strict=True))
    return message if unchanged else replace(message, after)


def map_text(message: Message, change: Callable[[str], str]) -> Message:
    """Returns `message` itself if `change` alters none of its text."""
    before = of(message)
    if isinstance(before, str):
        after = change(before)
        return message if after == before else replace(message, after)

    def change_part(part: Part) -> Part:
        if is_text(part) and (after := change(part["text"])) != part["text"]:
            return {**part, "text": after}
        return part

    return map_parts(message, change_part)
