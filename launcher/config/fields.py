"""Defines the types of the config's values. Each accepts what llama-swap accepts."""

import math
import re
import warnings
from collections.abc import Callable
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema
from yarl import URL

from launcher.chat import nesting
from launcher.config import flags, scalars
from launcher.config.macros import PORT
from launcher.quantities import seconds_in

_SHORTEST_PERIOD = 5
_SMALLEST_CONTEXT, _LARGEST_CONTEXT = 256, 1 << 26
HTTP_TOKEN = r"[A-Za-z0-9!#$%&'*+.^_`|~-]+"
_SIZE = re.compile(
    r"(?P<amount>\d{1,18}(\.\d{1,9})?) ?((?P<unit>[kmgt])(?P<binary>i)?)?(?P<bytes>b)?",
    re.IGNORECASE,
)
_USER_INFO = re.compile(r"(?<=://)[^/]*@")


def _text(value: Any) -> str:
    if isinstance(value, dict | list):
        kind = "mapping" if isinstance(value, dict) else "list"
        raise ValueError(f"expected text, not a {kind}; put it in quotes or after '|'")
    text = scalars.as_written(value)
    if "\0" in text:
        raise ValueError("holds a NUL character; remove it")
    return text


def _number(value: Any) -> float:
    number = scalars.as_number(value)
    if number is None:
        raise ValueError("expected a plain number with no unit, such as 300 (times are in seconds)")
    return number


def _switch(value: Any) -> bool:
    switch = scalars.as_switch(value)
    if switch is None:
        raise ValueError("expected true or false")
    return switch


def _matching(pattern: str, message: str) -> Callable[[str], str]:
    # The message never quotes the value, which may be a secret.
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value, re.DOTALL):
            raise ValueError(message)
        return value

    return check


def _url(value: str) -> str:
    """Both parsers read the URL later, and each refuses some that the other takes."""
    try:
        parts, url = urlsplit(sample := value.replace(PORT, "1")), URL(sample)
        has_address = parts.scheme in ("http", "https") and url.host and parts.port != 0
        valid = has_address and ":" not in (url.user or "")  # Basic credentials cannot hold one.
    except ValueError:
        valid = False
    if value and not valid:
        raise ValueError(f"expected a URL, such as http://127.0.0.1:{PORT}")
    return value.rstrip("/")


def _age(value: Any) -> float:
    """A bare number is refused, since 30 meant as days would delete nearly everything."""
    if value in (0, "0"):
        return math.inf
    seconds = None
    if isinstance(value, str) and scalars.as_number(value) is None:
        days = scalars.as_number(value.removesuffix("d"))
        seconds = seconds_in(value) if days is None else days * 86400
    if seconds is None or not seconds > 0:
        raise ValueError("expected a time with its unit, such as 30d or 12h, or 0 for no limit")
    return seconds


def _duration(value: Any) -> float:
    seconds = scalars.as_number(value)
    if seconds is None and isinstance(value, str):
        seconds = seconds_in(value)
    if seconds is None or not _SHORTEST_PERIOD <= seconds < math.inf:
        raise ValueError(f"expected a time of at least {_SHORTEST_PERIOD}s, such as 15s or 1m30s")
    return seconds


def _size(value: Any) -> int:
    found = _SIZE.fullmatch(_text(value).strip())
    if not found:
        raise ValueError("expected a size, such as 20GiB or 512MB")
    base = 1000 if found["unit"] and not found["binary"] and found["bytes"] else 1024
    return int(float(found["amount"]) * base ** " kmgt".index((found["unit"] or " ").lower()))


def _context_size(value: Any) -> int | str:
    text = _text(value).strip().lower()
    if found := re.fullmatch(r"([1-9][0-9]{0,7})(k?)", text):
        tokens = int(found[1]) * (1024 if found[2] else 1)
        if _SMALLEST_CONTEXT <= tokens <= _LARGEST_CONTEXT:
            return tokens
    if text != "auto":
        raise ValueError(f"expected auto, or at least {_SMALLEST_CONTEXT} tokens, such as 64k")
    return text


def _comma_list(value: Any) -> list[str]:
    items = value if isinstance(value, list) else _text(value).split(",")
    return [text for item in items if (text := _text(item).strip())]


def _address(value: str) -> str:
    found = re.fullmatch(r"([\w.-]+|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})", value)
    if not found or not 0 < int(found[2]) <= 65535:
        raise ValueError("expected HOST:PORT, such as 192.168.1.20:50052")
    return value


def _path_pattern(value: str) -> str:
    value = value.replace(r"\z", r"\Z")  # llama-swap's RE2 spells it in lower case.
    try:
        # Python only warns about [[:alpha:]], and would misread it.
        with warnings.catch_warnings(action="error"):
            re.compile(value)
    except (re.error, RecursionError, OverflowError, Warning) as error:
        raise ValueError(f"is no regular expression: {error}") from None
    return value


def _written_as(*types: str) -> WithJsonSchema:
    """Describes a type for editors. Any value may also be a macro, and so a string."""
    return WithJsonSchema({"type": ["string", *types]})


def _without_spellings(given: Any) -> Any:
    def plain(value: Any) -> Any:
        if isinstance(value, scalars.SpelledInt):
            return int(value)
        # Go writes 4e3 as 4000, and reads only that form.
        if isinstance(value, scalars.SpelledFloat):
            return int(value) if value.is_integer() and abs(value) < 2**53 else float(value)
        return value

    return nesting.map_scalars(given, plain)


String = Annotated[str, BeforeValidator(_text), _written_as("number", "boolean", "null")]
Switch = Annotated[bool, BeforeValidator(_switch), _written_as("boolean")]
Number = Annotated[
    float, BeforeValidator(_number), Field(allow_inf_nan=False), _written_as("number")
]
Seconds = Annotated[Number, Field(ge=0)]
Duration = Annotated[float, BeforeValidator(_duration), _written_as("number")]
Age = Annotated[float, BeforeValidator(_age), _written_as("number")]
Integer = Annotated[int, BeforeValidator(lambda value: int(_number(value))), _written_as("number")]
Size = Annotated[int, BeforeValidator(_size), _written_as("number")]
ContextSize = Annotated[
    int | Literal["auto"], BeforeValidator(_context_size), _written_as("number")
]
Whole = Annotated[Integer, Field(ge=0)]
Count = Annotated[Integer, Field(ge=1)]
HostPort = Annotated[String, AfterValidator(_address)]
PathPattern = Annotated[String, AfterValidator(_path_pattern)]
CommaList = Annotated[list[str], BeforeValidator(_comma_list), _written_as("array")]
HeaderName = Annotated[
    String, AfterValidator(_matching(HTTP_TOKEN, "expected one name to an item"))
]
WebOrigin = Annotated[
    String,
    AfterValidator(
        _matching(r"\*|null|[a-z][\w+.-]*://[\w.:\[\]-]+", "expected *, or scheme://host[:port]")
    ),
]
Url = Annotated[String, AfterValidator(_url)]
# llama-swap ignores a `user:password@` in a model's URL too.
BareUrl = Annotated[String, AfterValidator(lambda url: _url(_USER_INFO.sub("", url, count=1)))]
Variable = Annotated[String, AfterValidator(_matching(r"[^=]+=.*", "expected NAME=value"))]
Variables = Annotated[
    list[Variable],  # A macro that is empty on this machine leaves an empty item.
    BeforeValidator(lambda given: [*filter(None, given)] if isinstance(given, list) else given),
]
ApiKey = Annotated[
    String, AfterValidator(_matching(r"\S+", "a key cannot be empty or hold spaces; remove them"))
]
Flags = Annotated[list[String], BeforeValidator(flags.to_arguments), _written_as("array", "object")]
Metadata = Annotated[dict[str, Any], BeforeValidator(_without_spellings)]
Params = Annotated[Metadata, BeforeValidator(lambda given: {} if given is None else given)]
