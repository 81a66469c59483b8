"""Reads and writes JSON. Every number keeps its value, however many digits it has.

msgspec does the work, but it refuses lone surrogates, which JavaScript clients send when they cut a
string in half. Those must get through, so that a fixup can repair them or another server can have
them. The slower standard library therefore takes over when msgspec refuses.
"""

import decimal
import json
import re
from collections.abc import Callable
from typing import Any, AnyStr, NoReturn, TypeGuard

import msgspec

from launcher.chat.types import Json

DEEPEST = 254  # A request body may have this many levels of lists and objects.
_SURROGATE = re.compile("[\ud800-\udfff]")
_LONE_ESCAPE = re.compile(rb"(?<!\\)((?:\\\\)*)(\\ud[89a-f])")
_NO_TRAPS = decimal.Context(traps=[])  # An absurd exponent then gives NaN, which equals nothing.


class ExactFloat(float):
    """Holds a number that a float would round. It computes as one, and keeps its own text."""

    __slots__ = ("text",)
    text: str

    def __repr__(self) -> str:
        return self.text


def is_number(value: Any) -> TypeGuard[float]:
    return type(value) in (int, float, ExactFloat)


def _parse_float(text: str) -> float:
    value = float(text)
    if (short := repr(value)) == text or decimal.Decimal(short) == decimal.Decimal(text, _NO_TRAPS):
        return value
    exact = ExactFloat(value)
    exact.text = text
    return exact


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not valid JSON")


def _exact_text(value: Any) -> msgspec.Raw:
    if not isinstance(value, ExactFloat):
        raise TypeError(f"cannot write {type(value).__name__} as JSON")
    return msgspec.Raw(value.text)


_FAST_ENCODER = msgspec.json.Encoder(enc_hook=_exact_text)
_FAST_DECODER = msgspec.json.Decoder(float_hook=_parse_float)
_FIELDS_DECODER = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ENCODER = json.JSONEncoder(ensure_ascii=False)


def loads(data: bytes | str, strict: bool = True) -> Any:
    """Raises ValueError if `data` is not JSON. Unless `strict`, a string may hold line breaks."""
    try:
        try:
            return _FAST_DECODER.decode(data)
        except (msgspec.DecodeError, UnicodeError):
            return json.loads(
                data, parse_float=_parse_float, parse_constant=_refuse_constant, strict=strict
            )
    except RecursionError:
        raise ValueError("nested too deeply") from None


def loads_object(data: AnyStr, parse: Callable[[AnyStr], Any] = loads) -> Json | None:
    """Returns the object that `data` holds, or None if it holds anything else."""
    try:
        value = parse(data)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def dumps(value: Any) -> bytes:
    try:
        # The copy sheds msgspec's spare room, which is up to half as much again and is not counted.
        return bytes(memoryview(_FAST_ENCODER.encode(value)))
    except (TypeError, UnicodeError):
        return _write(value).encode(errors="backslashreplace")


def _write(value: Any) -> str:
    """Writes lone surrogates and unusual keys. `json.dumps` alone would round an ExactFloat."""
    if isinstance(value, dict):
        keys = (_write(key if isinstance(key, str) else _write(key)) for key in value)
        return "{" + ",".join(map("{}:{}".format, keys, map(_write, value.values()))) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_write, value)) + "]"
    if isinstance(value, msgspec.Raw):
        return bytes(value).decode(errors="surrogatepass")
    return repr(value) if is_number(value) else _ENCODER.encode(value)


def indented(value: Any) -> str:
    """Writes JSON for people to read. A lone surrogate is shown as its escape."""
    escaped = _LONE_ESCAPE.sub(rb"\1\\\2", dumps(value))
    return msgspec.json.format(escaped, indent=2).decode()


def patch(original: bytes, before: Json, after: Json) -> bytes:
    """Writes `after`, keeping the original bytes of each field that is still `before`'s."""
    if after is before:
        return original
    try:
        if before and all(key in after and after[key] is it for key, it in before.items()):
            added = dumps({key: it for key, it in after.items() if key not in before})
            if added != b"{}" and original.rstrip().endswith(b"}"):
                return original.rstrip()[:-1] + b"," + added[1:]
        written = _FIELDS_DECODER.decode(original)
    except (msgspec.DecodeError, UnicodeError):  # It has a lone surrogate, or is not UTF-8.
        return dumps(after)
    kept = {key: written[key] for key in after if key in before and before[key] is after[key]}
    return dumps(after | kept)


def dumps_text(value: Any) -> str:
    return dumps(value).decode()


def has_lone_surrogate(value: Any) -> bool:
    try:
        _FAST_ENCODER.encode(value)
    except (TypeError, UnicodeError):
        return bool(_SURROGATE.search(_write(value)))
    return False


def without_surrogates(value: Any) -> Any:
    return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value
