"""The fields of Ollama's requests that say how to answer."""

import math
import re

from launcher.chat.types import Json
from launcher.dialects import sampling, writing
from launcher.dialects.reading import Reader
from launcher.dialects.writing import given

# Other options, such as num_ctx, are settled by the model's command line.
_SAMPLING = (
    *("temperature", "top_k", "top_p", "min_p", "typical_p", "seed", "repeat_penalty"),
    *("repeat_last_n", "presence_penalty", "frequency_penalty", "mirostat", "mirostat_tau"),
    "mirostat_eta",
)
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"(?:[0-9]++\.?[0-9]*+|\.[0-9]++)"
_TERM = re.compile(rf"({_NUMBER})({'|'.join(_SECONDS)}|$)")
_DURATION = re.compile(rf"[+-]?(?:{_NUMBER}|(?:{_NUMBER}(?:{'|'.join(_SECONDS)}))++)")
_FOR_EVER = 1e9  # seconds


def options(source: Reader) -> Json:
    chosen = source.child("options")
    fields = given(**{name: chosen.number(name) for name in _SAMPLING})
    sampling.check(fields, "options.")
    stop, limit = chosen.take("stop"), chosen.number("num_predict")
    return fields | given(
        stop=stop if isinstance(stop, str) else chosen.strings("stop"),
        n_keep=chosen.number("num_keep"),
        max_tokens=int(limit) if limit is not None and 0 <= limit < 2**31 else None,
    )


def thinking(source: Reader) -> Json:
    think = source.take("think")
    if not isinstance(think, bool | str | None):
        raise source.refuse("think", "expected true, false or a level")
    if think is None:
        return {}
    level = think if think and isinstance(think, str) else None
    switch = writing.thinking_switch(think not in (False, "", "none"))
    return switch | given(reasoning_effort=level)


def reply_format(source: Reader, is_chat: bool) -> Json:
    """Only llama-server's chat route knows `response_format`."""
    shape = source.take("format")
    if shape in (None, ""):
        return {}
    if shape != "json" and not isinstance(shape, dict):
        raise source.refuse("format", 'expected "json" or a JSON schema')
    if not is_chat:
        return {"json_schema": {"type": "object"} if shape == "json" else shape}
    wanted = {"type": "json_object"} if shape == "json" else writing.schema_format(shape)
    return {"response_format": wanted}


def keep_alive(source: Reader) -> float | None:
    """Seconds, from a number or a duration as Go spells it. A negative time is for ever."""
    value = source.take("keep_alive")
    if isinstance(value, str) and _DURATION.fullmatch(value):
        seconds = sum(float(n) * _SECONDS.get(unit, 1) for n, unit in _TERM.findall(value))
        value = -seconds if value.startswith("-") else seconds
    if value is None:
        return None
    if type(value) not in (int, float):
        raise source.refuse("keep_alive", 'expected seconds, or a duration such as "10m"')
    return float(value) if 0 <= value < _FOR_EVER else math.inf
