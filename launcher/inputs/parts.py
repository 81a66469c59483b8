"""Finds the PDFs and images in a chat request, and replaces them with what the model can read."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from launcher.chat import attachments, content, turns
from launcher.chat.content import text_part
from launcher.chat.types import Message, Part, Request
from launcher.dialects import files, writing
from launcher.inputs import formats, limits
from launcher.inputs.results import Conversion, Task

_ADDRESS = re.compile(r"(?!data:)[a-zA-Z][\w+.-]{0,30}:")
_IMAGE_PREFIX = re.compile(r"data:image/[^,]*;base64,")
# llama-server stops decoding at any of these, and then finds the image damaged.
_NOT_BASE64 = {" ": None, "\r": None, "\n": None, "-": "+", "_": "/"}


@dataclass(frozen=True)
class _Attachment:
    name: str
    data: str  # This is base64, or a data URL.
    is_sent_as_image: bool = False

    @property
    def encoded(self) -> str:
        return self.data[files.start(self.data) :]

    @property
    def label(self) -> str:
        return "image" if self.is_sent_as_image else f"file {self.name}".strip()


def has_any(request: Request) -> bool:
    lists = (said for it in request["messages"] if type(said := it.get("content")) is list)
    return any(_attachment(part) for parts in lists for part in parts)


def files_as_notes(request: Request) -> Request:
    def note(part: Part) -> Part:
        match part:
            case {"type": "file", "file": dict(file)}:
                return text_part(attachments.openai_file(file))
        return part

    def change(message: Message) -> Message:
        noted = content.map_parts(message, note)
        return message if noted is message else _joined(noted, noted["content"])

    return turns.map_messages(request, change)


class PartConverter:
    """Converts one request's files in order, so that a new one changes no earlier one."""

    def __init__(self, convert: Callable[[Task, str], Awaitable[Conversion]], sees: bool) -> None:
        self._convert = convert
        self._sees = sees
        self._room = limits.REQUEST_BYTES

    async def pdfs(self, request: Request) -> Request:
        return await _replaced(request, self._pdf)

    async def images(self, request: Request) -> Request:
        return await _replaced(request, self._image)

    async def _pdf(self, file: _Attachment) -> list[Part] | None:
        if not files.is_pdf(file.data):
            is_called_one = file.data.startswith("data:application/pdf")
            is_called_one |= file.name.lower().endswith(".pdf")
            if not is_called_one or formats.is_image(file.data):
                return None
            if attachments.decode_text(file.data) is not None:
                return None
        task = Task.PDF_WITH_IMAGES if self._sees else Task.PDF_TEXT
        return await self._converted(task, _Attachment(file.name, file.data))

    async def _image(self, file: _Attachment) -> list[Part] | None:
        if not (file.is_sent_as_image or formats.is_image(file.data)):
            return None
        if (kind := formats.readable_format(file.data)) is None:
            return await self._converted(Task.IMAGE, file)
        encoded = file.encoded
        if any(it in encoded for it in _NOT_BASE64):
            encoded = encoded.translate(str.maketrans(_NOT_BASE64))
        elif file.is_sent_as_image and _IMAGE_PREFIX.match(file.data):
            return None
        return [*_heading(file), writing.image_part(f"data:image/{kind};base64,{encoded}")]

    async def _converted(self, task: Task, file: _Attachment) -> list[Part]:
        conversion = await self._convert(task, file.encoded) if self._room >= 0 else Conversion()
        pieces, failure = conversion.get("pieces", []), conversion.get("failure")
        self._room -= sum(len(it.get("text") or it.get("image", "")) for it in pieces)
        if self._room < 0:
            failure = f"the conversation's files come to over {limits.REQUEST_BYTES >> 20} MiB"
        if failure:
            return [text_part(f"[{file.label} omitted: {failure}]")]
        parts = (
            writing.image_part(it["image"]) if "image" in it else text_part(it["text"])
            for it in pieces
        )
        return [*_heading(file), *parts]


def _heading(file: _Attachment) -> list[Part]:
    return [] if file.is_sent_as_image else [text_part(f"[{file.label}]")]


async def _replaced(
    request: Request, change: Callable[[_Attachment], Awaitable[list[Part] | None]]
) -> Request:
    messages = []
    for message in request["messages"]:
        said = message.get("content")
        before = said if type(said) is list else []
        after = [await change(it) if (it := _attachment(part)) else None for part in before]
        parts = [it for new, old in zip(after, before, strict=True) for it in new or [old]]
        messages.append(_joined(message, parts) if any(after) else message)
    return turns.with_messages(request, messages)


def _joined(message: Message, parts: list[Part]) -> Message:
    """Puts a blank line between texts, since some templates run them together."""
    joined = content.join(*([part] for part in parts))
    return content.replace(message, content.simplest(content.parts(joined)))


def _attachment(part: Any) -> _Attachment | None:
    """Reads each shape that clients send to chat completions. An address is never fetched."""
    match part:
        case {"type": "text"}:
            return None
        case {"image_url": {"url": str(data)}} | {"image_url": str(data)}:
            found = _Attachment("", data, is_sent_as_image=True)
        case {"type": "file" | "input_file"}:
            file = part["file"] if isinstance(part.get("file"), dict) else part
            if not isinstance(inline := file.get("file_data") or file.get("file_url"), str):
                return None
            found = _Attachment(str(file.get("filename") or ""), inline)
        case {"type": "document" | "image", "source": {"type": "base64", "data": str(data)}}:
            found = _Attachment(str(part.get("title") or ""), data)
        case _:
            return None
    return None if _ADDRESS.match(found.data) else found
