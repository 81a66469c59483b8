"""What `doctor` has to say of one thing."""

from typing import Literal, NamedTuple


class Diagnosis(NamedTuple):
    level: Literal["ok", "warning", "error"]
    topic: str
    text: str
    mend: str = ""
