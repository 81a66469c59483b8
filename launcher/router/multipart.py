"""Finds one field in a multipart form. A full parser could not give the other bytes back."""

import re
from email.message import Message

_LONGEST_HEAD = 8192
_MOST_PARTS = 10_000
_NAME = re.compile(
    rb"^content-disposition:[^\r\n]*?;\s*name=(?:\"([^\"]*)\"|([^;\s]+))", re.IGNORECASE | re.M
)


def find_field(body: bytes, content_type: str, name: str) -> slice | None:
    """Where its value is."""
    header = Message()
    header["Content-Type"] = content_type
    boundary = header.get_boundary()
    if not boundary:
        return None
    delimiter = b"\r\n--" + boundary.encode(errors="replace")
    start = body.find(delimiter[2:])
    for _ in range(_MOST_PARTS):
        end = body.find(delimiter, start + 1)
        if start < 0 or end < 0:
            break
        gap = body.find(b"\r\n\r\n", start, min(end, start + _LONGEST_HEAD))
        found = _NAME.search(body[start:gap]) if gap >= 0 else None
        if found and (found[1] or found[2]) == name.encode():
            return slice(gap + 4, end)
        start = end
    return None
