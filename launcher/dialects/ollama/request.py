"""Translates Ollama's chat, generate and embed requests to requests for llama-server."""

import math
import sys
from typing import Any

from launcher.chat import codec, nesting
from launcher.chat.types import Json
from launcher.dialects import sampling, vectors, writing
from launcher.dialects.base import StoredItems, Translation
from launcher.dialects.ollama import conversation
from launcher.dialects.ollama.reply import EmbeddingsEncoder, GenerateEncoder, OllamaChatEncoder
from launcher.dialects.reading import Reader
from launcher.dialects.writing import given
from launcher.errors import ApiError
from launcher.quantities import seconds_in

# Other options, such as num_ctx, are settled by the model's command line.
_SAMPLING = (
    *("temperature", "top_k", "top_p", "min_p", "typical_p", "seed", "repeat_penalty"),
    *("repeat_last_n", "presence_penalty", "frequency_penalty", "mirostat", "mirostat_tau"),
    "mirostat_eta",
)
_FOR_EVER_SECONDS = 1e9


def translate_chat(body: Json, stored: StoredItems) -> Translation:
    source = Reader(body)
    messages = conversation.messages(source)
    for tool in source.children("tools"):
        tool.optional("function", dict)
        tool.rest()
    fields = given(messages=messages, tools=source.take("tools") or None) if messages else None
    return _translation(source, fields, OllamaChatEncoder)


def translate_generate(body: Json, stored: StoredItems) -> Translation:
    source = Reader(body)
    prompt, suffix = source.optional("prompt", str) or "", source.optional("suffix", str)
    if source.take("template"):
        raise source.refuse("template", "is not supported; fill it in yourself, and set 'raw'")
    if suffix:
        around = {"input_prefix": prompt, "input_suffix": suffix}
        return _translation(source, around, GenerateEncoder, "/infill")
    if source.optional("raw", bool) and prompt:
        return _translation(source, {"prompt": prompt}, GenerateEncoder, "/v1/completions")
    said, system = conversation.with_images(prompt, source), source.optional("system", str)
    messages = [{"role": "system", "content": system}] if system else []
    fields = {"messages": [*messages, {"role": "user", "content": said}]} if said else None
    return _translation(source, fields, GenerateEncoder)


def translate_embed(body: Json, stored: StoredItems) -> Translation:
    """Also serves the older /api/embeddings, which has `prompt` and gives one vector."""
    source = Reader(body)
    texts = _texts_to_embed(source) or source.optional("prompt", str)
    only_one = not body.get("input")
    dimensions = source.optional("dimensions", int) or None  # Ollama reads 0 as not set.
    vectors.check({"dimensions": dimensions})
    encoder = EmbeddingsEncoder(_model(source), only_one, dimensions)
    request = _parsable({"model": source.take("model"), "input": texts}) if texts else {}
    keep_alive, truncates = _keep_alive(source), _truncates(source)
    source.drop_rest()
    return Translation(request, encoder, source.dropped, "/v1/embeddings", keep_alive, truncates)


def _translation(
    source: Reader,
    fields: Json | None,
    encoder_type: type[OllamaChatEncoder],
    route: str | None = None,
) -> Translation:
    """With no `fields` there is nothing to answer, which asks for the model to be loaded."""
    streams = source.optional("stream", bool) is not False
    request = given(model=source.take("model")) | (fields or {}) | _options(source)
    request |= _reply_format(source, is_chat=route is None)
    request |= writing.streaming(streams or None)
    request = _parsable(request) if route else request | _thinking(source)
    keep_alive, truncates = _keep_alive(source), route is None and _truncates(source)
    source.drop_rest()
    encoder = encoder_type(_model(source), unloads=keep_alive == 0)
    request = request if fields else {}
    return Translation(request, encoder, source.dropped, route, keep_alive, truncates)


def _truncates(source: Reader) -> bool:
    return source.optional("truncate", bool) is not False


def _model(source: Reader) -> str:
    return str(source.take("model") or "")


def _texts_to_embed(source: Reader) -> Any:
    """Reads Ollama's texts, which may each be in an object, or llama-server's lists of tokens."""

    def is_token(value: Any) -> bool:
        return type(value) is int and 0 <= value < 2**31

    def text_of(item: Any) -> Any:
        if type(item) is dict and item.keys() == {"text"}:
            item = item["text"]
        if type(item) is str or (type(item) is list and all(map(is_token, item))):
            return item
        raise source.refuse("input", "expected a text or a list of texts")

    texts = source.take("input")
    if not texts or (type(texts) is list and all(map(is_token, texts))):
        return texts
    return [text_of(item) for item in texts] if type(texts) is list else text_of(texts)


def _parsable(request: Json) -> Json:
    """Checks a request that skips the fixups, since llama-server answers 500 to odd JSON."""

    def repair(value: Any) -> Any:
        if codec.is_number(value) and abs(value) > sys.float_info.max:
            raise ApiError(400, "bad_request", "a number in the request is too large")
        return codec.without_surrogates(value)

    return dict(nesting.map_scalars(request, repair))


def _options(source: Reader) -> Json:
    chosen = source.child("options")
    fields = given(**{name: chosen.number(name) for name in _SAMPLING})
    sampling.check(fields, "options.")
    stop, limit = chosen.take("stop"), chosen.number("num_predict")
    return fields | given(
        stop=stop if isinstance(stop, str) else chosen.strings("stop"),
        n_keep=chosen.number("num_keep"),
        max_tokens=int(limit) if limit is not None and 0 <= limit < 2**31 else None,
    )


def _thinking(source: Reader) -> Json:
    think = source.take("think")
    if not isinstance(think, bool | str | None):
        raise source.refuse("think", "expected true, false or a level")
    if think is None:
        return {}
    level = think if think and isinstance(think, str) else None
    switch = writing.thinking_switch(think not in (False, "", "none"))
    return switch | given(reasoning_effort=level)


def _reply_format(source: Reader, is_chat: bool) -> Json:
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


def _keep_alive(source: Reader) -> float | None:
    """Returns seconds, from a number or a Go duration. A negative time means for ever."""
    if (value := source.take("keep_alive")) is None:
        return None
    value = seconds_in(value) if isinstance(value, str) else value
    if not codec.is_number(value):
        raise source.refuse("keep_alive", 'expected seconds, or a duration such as "10m"')
    return float(value) if 0 <= value < _FOR_EVER_SECONDS else math.inf
