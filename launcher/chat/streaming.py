"""Streams from llama-server even when the client wants a whole reply.

llama-server looks for a closed connection only after a second in which it has sent nothing to
anyone. While another request streams, a cancelled one that is not streamed runs on to its end.
"""

from typing import Any

from launcher.chat.types import Json

FIELDS: Json = {"stream": True, "stream_options": {"include_usage": True}}
_ROUTES = ("/v1/chat/completions", "/v1/completions", "/completions", "/completion", "/infill")
# A stream leaves out part of what these fields ask for.
_CUT_BY_A_STREAM = ("logprobs", "n_probs", "return_tokens", "response_fields", "verbose")
# A stream holds back what may begin a stop string, and loses it if the token limit comes first.
# With `return_progress`, it has a field that a whole reply lacks.
_NEED_A_WHOLE_REPLY = (*_CUT_BY_A_STREAM, "stop", "return_progress")


def is_single(request: Json) -> bool:
    """Tells whether a request asks for one choice."""
    return (request.get("n_cmpl") or request.get("n") or 1) == 1


def token_limit(request: Json) -> int | None:
    limits = map(request.get, ("n_predict", "max_completion_tokens", "max_tokens"))
    return next((it for it in limits if type(it) is int and it >= 0), None)


def may_stream_instead(target: str, request: Json) -> bool:
    # Some builds stream every choice's finish reason as the first one's.
    would_lose = any(map(request.get, _NEED_A_WHOLE_REPLY)) or not is_single(request)
    is_whole = request.get("stream") in (None, False)
    return is_whole and target.partition("?")[0] in _ROUTES and not would_lose


def finishes(chunk: Json) -> bool:
    match chunk:
        case {"choices": [{"finish_reason": str(reason)}, *_]}:
            return bool(reason)
    return chunk.get("stop") is True


def join_completions(chunks: list[Json]) -> Any:
    """Builds the whole reply of a text completion, which may answer several prompts."""
    is_openai = any("choices" in chunk for chunk in chunks)
    field = "text" if is_openai else "content"
    texts: dict[int, list[str]] = {}
    last: dict[int, tuple[Json, Json]] = {}
    for chunk in chunks:
        for piece in chunk["choices"] if is_openai else [chunk]:
            index = piece.get("index", 0)
            texts.setdefault(index, []).append(piece.get(field) or "")
            last[index] = chunk, piece
    results = [last[index][1] | {field: "".join(texts[index])} for index in sorted(last)]
    if is_openai:
        return last[min(last)][0] | {"choices": results}
    return results if len(results) > 1 else results[0]
