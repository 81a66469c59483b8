"""The fields of Ollama's requests that say how to answer."""

import math

from launcher.chat import codec
from launcher.chat.types import Json
from launcher.dialects import sampling, writing
from launcher.dialects.reading import Reader
from launcher.dialects.writing import given
from launcher.quantities import seconds_in

# Other options, such as num_ctx, are settled by the model's command line.
_SAMPLING = (
    *("temperature", "top_k", "top_p", "min_p", "typical_p", "seed", "repeat_penalty"),
    *("repeat_last_n", "presence_penalty", "frequency_penalty", "mirostat", "mirostat_tau"),
    "mirostat_eta",
)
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
    if (value := source.take("keep_alive")) is None:
        return None
    value = seconds_in(value) if isinstance(value, str) else value
    if not codec.is_number(value):
        raise source.refuse("keep_alive", 'expected seconds, or a duration such as "10m"')
    return float(value) if 0 <= value < _FOR_EVER else math.inf
