"""Defines the result of one of `doctor`'s checks."""

from typing import Literal, NamedTuple


class Diagnosis(NamedTuple):
    level: Literal["ok", "warning", "error"]
    topic: str
    text: str
    hint: str = ""
