"""Turns what llama-server cannot take into text: a file's own text, or a visible note."""

import base64
from typing import Any

from launcher.chat import codec
from launcher.chat.types import Json

# These are for the vendor's servers. They mean nothing to a model, and can fill its context.
_OPAQUE = {"cache_control", "signature", "encrypted_content", "encrypted_index"}
_LONGEST_INLINE_DATA = 512


def omitted(what: str) -> str:
    return f"[{what} omitted: this model cannot read it]"


def decode_text(data: Any) -> str | None:
    """Returns the text of base64 data or a data URL, or None if it is binary, as a PDF is."""
    if not isinstance(data, str):
        return None
    try:
        text = base64.b64decode("".join(data.rpartition(",")[2].split()), validate=True).decode()
    except ValueError:
        return None
    return None if "\0" in text or text.startswith("%PDF-") else text


def file_text(name: Any, text: str | None) -> str:
    label = f"file {name}" if name else "file"
    return omitted(label) if text is None else f"[{label}]\n{text}"


def openai_file(file: Json) -> str:
    name = file.get("filename") or file.get("file_url") or file.get("file_id")
    return file_text(name, decode_text(file.get("file_data")))


def describe(unknown: Json) -> str:
    """Writes a block of an unknown kind as JSON, so that the model can read what it says."""
    return codec.dumps_text(_readable(unknown))


def _readable(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {k: _readable(v, k) for k, v in value.items() if k not in _OPAQUE}
    if isinstance(value, list):
        return [_readable(item) for item in value]
    is_long_word = isinstance(value, str) and len(value) > _LONGEST_INLINE_DATA and " " not in value
    if is_long_word and (key in ("data", "result", "blob") or value.startswith("data:")):
        return decode_text(value) or omitted("data")
    return value
