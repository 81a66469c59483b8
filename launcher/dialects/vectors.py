"""Shortens embeddings to the `dimensions` that a client asks for, which llama-server ignores."""

import base64
import math
import struct
from typing import Any

from launcher.chat.decoder import malformed
from launcher.chat.types import Json
from launcher.dialects.base import UntranslatableError
from launcher.errors import bad_field


def check(fields: Json) -> None:
    dimensions = fields.get("dimensions")
    if dimensions is not None and (type(dimensions) is not int or dimensions < 1):
        raise UntranslatableError("dimensions", "expected a positive integer")
    if fields.get("encoding_format") not in (None, "float", "base64"):
        raise UntranslatableError("encoding_format", "expected float or base64")


def shortened(vector: list[float], dimensions: int) -> list[float]:
    """Keeps the first numbers, and scales them to a length of 1."""
    if dimensions > len(vector):
        raise bad_field("dimensions", f"this model's embeddings have only {len(vector)}")
    if dimensions == len(vector):
        return vector
    length = math.hypot(*vector[:dimensions]) or 1
    return [value / length for value in vector[:dimensions]]


def shortened_reply(reply: Any, dimensions: int) -> Any:
    """Takes OpenAI's shape, or llama-server's own, which is a list of rows of several vectors."""

    def shorten(value: Any) -> Any:
        if isinstance(value, str):
            packed = base64.b64decode(value)
            vector = shortened([*struct.unpack(f"<{len(packed) // 4}f", packed)], dimensions)
            return base64.b64encode(struct.pack(f"<{dimensions}f", *vector)).decode()
        if isinstance(value[0], list):
            return [shortened(it, dimensions) for it in value]
        return shortened(value, dimensions)

    try:
        rows = reply if isinstance(reply, list) else reply["data"]
        rows = [row | {"embedding": shorten(row["embedding"])} for row in rows]
    except (TypeError, ValueError, LookupError, struct.error):  # llama-server writes NaN as null.
        raise malformed("data") from None
    return rows if isinstance(reply, list) else reply | {"data": rows}
