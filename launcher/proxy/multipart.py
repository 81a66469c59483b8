"""Finds one field in a multipart form. A full parser could not give the other bytes back."""

import re

from launcher.errors import ApiError

_LONGEST_HEAD = 8192
_MOST_PARTS = 10_000
_BOUNDARY = re.compile(r';\s*boundary\s*=\s*(?:"([^"]+)"|([^;\s]+))', re.IGNORECASE)
_NAME = re.compile(
    rb"^content-disposition:[^\r\n]*?;\s*name=(?:\"([^\"]*)\"|([^;\s]+))", re.IGNORECASE | re.M
)


def find_field(body: bytes, content_type: str, name: str) -> slice | None:
    """Returns the place of the field's value. Raises ApiError if the form has too many parts."""
    if not (boundary := _BOUNDARY.search(content_type)):
        return None
    delimiter = b"\r\n--" + (boundary[1] or boundary[2]).encode(errors="surrogateescape")
    check_parts(body.count(delimiter))
    start = body.find(delimiter[2:])
    while (end := body.find(delimiter, start + 1)) >= 0:
        gap = body.find(b"\r\n\r\n", start, min(end, start + _LONGEST_HEAD))
        found = _NAME.search(body[start:gap]) if gap >= 0 else None
        if found and (found[1] or found[2]) == name.encode():
            return slice(gap + 4, end)
        start = end
    return None


def check_parts(count: int) -> None:
    if count > _MOST_PARTS:
        raise ApiError(400, "bad_request", f"the form has over {_MOST_PARTS:,} parts")
