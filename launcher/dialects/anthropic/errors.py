"""Errors in Anthropic's shape."""

import re

from launcher.chat import sse
from launcher.chat.types import Json
from launcher.dialects.base import Dialect
from launcher.errors import CONTEXT_OVERFLOW, ApiError

_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def error_body(error: ApiError) -> Json:
    kind = _TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    message = error.message
    if error.code == CONTEXT_OVERFLOW:  # Claude Code compacts on these very words
        tokens, limit = error.details.get("n_prompt_tokens"), error.details.get("n_ctx")
        excess = f"{tokens} tokens > {limit} maximum" if tokens else message
        message = f"prompt is too long: {excess}"
    return {"type": "error", "error": {"type": kind, "message": message}}


def stream_error(error: ApiError) -> bytes:
    return sse.frame(error_body(error), "error")


DIALECT = Dialect(
    "anthropic",
    error_body,
    stream_error,
    re.compile(rb'event: ?(message_stop|error)\r?\n|"type": ?"(message_stop|error)"'),
    sse.frame({"type": "ping"}, "ping"),
)
