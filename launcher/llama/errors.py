"""Reads the errors that a server reports."""

import re

from launcher.chat import codec
from launcher.errors import ApiError, context_overflow

CROWDED = "context_shared"

# Later builds say only that the output did not match, and quote none of it.
_PARSER_FAILED = re.compile(
    r"Failed to parse input at pos \d+(?:: (?P<text>.*))?|.{0,80}does not match the expected.*",
    re.DOTALL,
)


def reported(status: int, body: bytes) -> ApiError:
    """Reads the error in a reply's body, or in an event of its stream."""
    reply = codec.loads_object(body) or {}
    detail = reply.get("error", reply)
    if not isinstance(detail, dict):
        detail = {"message": detail}
    message = detail.get("message") or body[:2000].decode(errors="replace") or f"HTTP {status}"
    if status < 400:
        status = detail["code"] if detail.get("code") in range(400, 600) else 500
    extras = {k: v for k, v in detail.items() if k not in ("message", "code", "type", "param")}
    code = str(detail.get("type", "upstream_error"))
    return ApiError(status, code, str(message), details=extras, is_a_servers=True)


def for_client(error: ApiError, model: str, context: int, ran_alone: bool) -> ApiError:
    """Rewords an error, so that a client retries or compacts only where that would help."""
    words = error.message[:200].lower()
    if error.status == 500 and "too large to process" in words:
        return ApiError(400, "bad_request", error.message)
    # Every running request is told this when the context that the slots share is full.
    is_full = "context size has been exceeded" in words
    if is_full and not ran_alone:
        return crowded(model)
    is_too_long = error.code == "exceed_context_size_error" or "exceeds the available cont" in words
    if not (is_full or is_too_long):
        return error
    limit = error.details.get("n_ctx") or context
    return context_overflow(error.details.get("n_prompt_tokens") or limit + 1, limit)


def crowded(model: str) -> ApiError:
    hint = "raise its -c, or set 'serialize: true'"
    return ApiError(503, CROWDED, f"the requests running on {model} filled its context; {hint}")


def unparsed_text(error: ApiError) -> str | None:
    """Returns what the server quotes of a reply that it could not parse, if that is the error."""
    failure = _PARSER_FAILED.fullmatch(error.message) if error.status == 500 else None
    return failure and (failure["text"] or "")


def may_be_the_templates(error: ApiError) -> bool:
    return error.code in ("invalid_request_error", "server_error")
