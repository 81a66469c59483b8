"""JSON in and out: orjson, and the standard library for what orjson refuses.

JavaScript clients send lone surrogates when they cut a string in half. They must parse, so that
a fixup can mend them.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NoReturn

import orjson

from launcher.chat.types import Json

DEEPEST = 254  # levels of lists and objects; what orjson can write
_SURROGATE = re.compile("[\ud800-\udfff]")
_COLON = re.compile(r"\s*:\s*")
_DECODER = json.JSONDecoder()


def loads(data: bytes | str) -> Any:
    """Raises ValueError if `data` is not JSON."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        try:
            return json.loads(data, parse_constant=_refuse_constant)
        except RecursionError:
            raise ValueError("nested too deeply") from None


def loads_object(data: bytes | str) -> Json | None:
    """The object that `data` holds, or None if it holds anything else."""
    try:
        value = loads(data)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return json.dumps(value, separators=(",", ":")).encode()


def compact(data: bytes) -> bytes:
    """A copy, for keeping. What `dumps` gives holds on to a buffer of up to ten times its size."""
    return bytes(memoryview(data))


def patch(original: bytes, before: Json, after: Json) -> bytes:
    """`after` as JSON, in which each field that is still `before`'s keeps its original bytes."""
    if after is before:
        return original
    try:
        spellings = dict(_fields(original.decode()))
    except (ValueError, RecursionError):  # not UTF-8, or too deep for this parser
        return dumps(after)
    fields = (
        spellings[key].encode()
        if key in before and before[key] is value
        else dumps(key) + b":" + dumps(value)
        for key, value in after.items()
    )
    return b"{" + b",".join(fields) + b"}"


def _fields(text: str) -> Iterator[tuple[str, str]]:
    """The name and the text of each field of an object that is known to be valid."""
    end = 0
    while (start := text.find('"', end)) >= 0:
        name, end = _DECODER.raw_decode(text, start)
        colon = _COLON.match(text, end)
        _, end = _DECODER.raw_decode(text, colon.end() if colon else end)
        yield name, text[start:end]


def dumps_text(value: Any) -> str:
    return dumps(value).decode()


def is_ordinary(value: Any) -> bool:
    """No deeper than DEEPEST, with no lone surrogate or huge integer. Much quicker than a walk."""
    try:
        orjson.dumps(value)
    except orjson.JSONEncodeError:
        return False
    return True


def has_lone_surrogate(value: Any) -> bool:
    return not is_ordinary(value) and bool(_SURROGATE.search(json.dumps(value, ensure_ascii=False)))


def without_surrogates(value: Any) -> Any:
    return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not valid JSON")
