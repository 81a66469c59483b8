"""Reads an unquoted YAML scalar as llama-swap does.

PyYAML would read `on` as true and `1:30` as 90. Numbers remember their spelling, so that a model
called `3.10` or a flag value of `0.70` stays as it was written.
"""

import math
import re

Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_SWITCH_WORDS = {
    **dict.fromkeys(("true", "on", "yes", "y"), True),
    **dict.fromkeys(("false", "off", "no", "n"), False),
}
_OCTAL = re.compile(r"[-+]?0[0-7]{1,64}")
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,64}|0x[0-9a-fA-F]{1,64}|0o[0-7]{1,64}|0b[01]{1,64})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")


class SpelledInt(int):
    spelling: str


class SpelledFloat(float):
    spelling: str


def resolve(text: str) -> Scalar:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text.replace("_", "")
    number: SpelledInt | SpelledFloat
    if _OCTAL.fullmatch(digits):
        number = SpelledInt(digits, 8)
    elif _INTEGER.fullmatch(digits):
        number = SpelledInt(digits, 0)
    elif _FLOAT.fullmatch(digits) and math.isfinite(float(digits)):
        number = SpelledFloat(digits)
    else:
        return text
    number.spelling = text
    return number


def as_written(value: Scalar) -> str:
    if isinstance(value, SpelledInt | SpelledFloat):
        return value.spelling
    return as_macro_text(value)


def as_macro_text(value: Scalar) -> str:
    """Formats a value as llama-swap does inside text, such as `true`, or `1` for 1.0."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def as_number(value: object) -> int | float | None:
    """Returns the number that a value holds, in quotes or not, or else None."""
    number = resolve(value.strip()) if isinstance(value, str) else value
    return number if isinstance(number, int | float) and not isinstance(number, bool) else None


def as_switch(value: object) -> bool | None:
    """Returns the meaning of a boolean or of a word such as `on`, or else None."""
    if isinstance(value, bool):
        return value
    return _SWITCH_WORDS.get(value.lower()) if isinstance(value, str) else None
