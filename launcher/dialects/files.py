"""Reads a file that came inline, as base64 or as a data URL."""

import base64

from launcher.chat import attachments
from launcher.chat.content import text_part
from launcher.chat.types import Part
from launcher.dialects.writing import given

_PDF = b"%PDF-"
_PDF_HEAD = 1024  # Readers accept this many bytes before the signature.
_LONGEST_PREFIX = 1024


def part(name: str | None, data: str, media_type: str | None = None) -> Part:
    """Returns a file's text. A binary file goes on whole, to be converted for its model."""
    if not is_pdf(data) and (text := attachments.decode_text(data)) is not None:
        return text_part(attachments.file_text(name, text))
    if not data.startswith("data:"):
        data = f"data:{media_type or 'application/octet-stream'};base64,{data}"
    return {"type": "file", "file": given(filename=name, file_data=data)}


def start(data: str) -> int:
    """Tells where the base64 begins."""
    return data.find(",", 0, _LONGEST_PREFIX) + 1


def head(data: str, size: int) -> bytes:
    """Decodes about this many of the first bytes, or none if they are not base64."""
    at = start(data)
    letters = "".join(data[at : at + size * 4 // 3 + 4].split())
    if len(letters) % 4 == 1:
        letters = letters[:-1]
    try:
        return base64.urlsafe_b64decode(letters + "==")
    except ValueError:
        return b""


def is_pdf(data: str) -> bool:
    """Judges by the bytes. Text that only mentions the signature is no PDF."""
    before, signature, _ = head(data, _PDF_HEAD).partition(_PDF)
    if not signature:
        return False
    return not before.strip(b"\xef\xbb\xbf \t\r\n") or attachments.decode_text(data) is None
