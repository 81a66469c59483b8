"""Ollama's chat, generate and embed requests, as requests to llama-server."""

import sys
from typing import Any

from launcher.chat import codec, nesting
from launcher.chat.types import Json
from launcher.dialects import writing
from launcher.dialects.base import StoredItems, Translation
from launcher.dialects.ollama import conversation, settings
from launcher.dialects.ollama.reply import ChatLines, Embeddings, GenerateLines
from launcher.dialects.reading import Reader
from launcher.dialects.writing import given
from launcher.errors import ApiError


def translate_chat(body: Json, stored: StoredItems) -> Translation:
    source = Reader(body)
    messages = conversation.messages(source)
    for tool in source.children("tools"):
        tool.optional("function", dict)
        tool.rest()
    fields = given(messages=messages, tools=source.take("tools") or None) if messages else None
    return _translation(source, fields, ChatLines)


def translate_generate(body: Json, stored: StoredItems) -> Translation:
    source = Reader(body)
    prompt, suffix = source.optional("prompt", str) or "", source.optional("suffix", str)
    if source.take("template"):
        raise source.refuse("template", "is not supported; fill it in yourself, and set 'raw'")
    if suffix:
        around = {"input_prefix": prompt, "input_suffix": suffix}
        return _translation(source, around, GenerateLines, "/infill")
    if source.optional("raw", bool) and prompt:
        return _translation(source, {"prompt": prompt}, GenerateLines, "/v1/completions")
    said, system = conversation.with_images(prompt, source), source.optional("system", str)
    messages = [{"role": "system", "content": system}] if system else []
    fields = {"messages": [*messages, {"role": "user", "content": said}]} if said else None
    return _translation(source, fields, GenerateLines)


def translate_embed(body: Json, stored: StoredItems) -> Translation:
    """Also for the older /api/embeddings, which has `prompt` and gives one vector."""
    source = Reader(body)
    texts = _texts_to_embed(source) or source.optional("prompt", str)
    only_one = not body.get("input")
    encoder = Embeddings(_model(source), only_one, source.optional("dimensions", int))
    request = _parsable({"model": source.take("model"), "input": texts}) if texts else {}
    keep_alive = settings.keep_alive(source)
    source.drop_rest()
    return Translation(request, encoder, source.dropped, "/v1/embeddings", keep_alive)


def _translation(
    source: Reader, fields: Json | None, lines: type[ChatLines], route: str | None = None
) -> Translation:
    """With no `fields` there is nothing to answer, which asks for the model to be loaded."""
    streams = source.optional("stream", bool) is not False
    request = given(model=source.take("model")) | (fields or {}) | settings.options(source)
    request |= settings.reply_format(source, is_chat=route is None)
    request |= writing.streaming(streams or None)
    request = _parsable(request) if route else request | settings.thinking(source)
    keep_alive = settings.keep_alive(source)
    source.drop_rest()
    encoder = lines(_model(source), unloads=keep_alive == 0)
    return Translation(request if fields else {}, encoder, source.dropped, route, keep_alive)


def _model(source: Reader) -> str:
    return str(source.take("model") or "")


def _texts_to_embed(source: Reader) -> Any:
    """Ollama's texts, which may each be in an object; or llama-server's lists of tokens."""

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
    """For a request that passes no fixups. llama-server answers 500 to JSON that it cannot read."""

    def mend(value: Any) -> Any:
        if codec.is_number(value) and abs(value) > sys.float_info.max:
            raise ApiError(400, "bad_request", "a number in the request is too large")
        return codec.without_surrogates(value)

    return dict(nesting.map_scalars(request, mend))
