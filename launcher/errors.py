"""Defines the errors that reach a person, at the terminal or in a client."""

from collections.abc import Callable
from typing import Any


class LauncherError(Exception):
    """Its message names the cause, and is shown as it is, with no traceback."""


class ApiError(LauncherError):
    """Fails a request. Each dialect puts the error in its own shape."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        param: str | None = None,
        details: dict[str, Any] | None = None,
        is_a_servers: bool = False,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.param = param
        self.details = details or {}
        self.is_a_servers = is_a_servers  # Its words may then quote anything in the request.

    def masked(self, mask: Callable[[str], str]) -> "ApiError":
        """Returns a copy without secrets, since a server's own error may quote its key."""
        details = {k: mask(v) if isinstance(v, str) else v for k, v in self.details.items()}
        more: dict[str, Any] = {"param": self.param, "is_a_servers": self.is_a_servers}
        return ApiError(self.status, self.code, mask(self.message), details=details, **more)


class StoppedError(ApiError):
    """The model was stopped on purpose, so no other should be started in its place."""


class ClientGoneError(Exception):
    """Any write raises this once the client has left, or has read nothing for `clientTimeout`."""


def is_the_servers_fault(status: int) -> bool:
    """Tells whether another server might do better with the same request."""
    return status >= 500 or status == 429


def internal_error(error: Exception) -> ApiError:
    """Reports a bug. Its text may quote a secret, so only the log shows it, masked."""
    message = f"the launcher went wrong ({type(error).__name__}); its log has the details"
    return ApiError(500, "internal_error", message)


def too_many_requests() -> ApiError:
    return ApiError(429, "concurrency_limit", "Too many requests")


def bad_field(field: str, complaint: str) -> ApiError:
    return ApiError(400, "bad_request", f"{field}: {complaint}", param=field)


def forbidden(reason: str) -> ApiError:
    return ApiError(403, "forbidden", f"forbidden: {reason}")


def bad_gateway(message: str) -> ApiError:
    return ApiError(502, "bad_gateway", message)


CONTEXT_OVERFLOW = "context_length_exceeded"


def context_overflow(tokens: int, limit: int) -> ApiError:
    """Uses OpenAI's words, by which agents know to compact their conversation."""
    message = (
        f"This model's maximum context length is {limit} tokens. However, your messages resulted "
        f"in {tokens} tokens. Please reduce the length of the messages."
    )
    details = {"n_prompt_tokens": tokens, "n_ctx": limit}
    return ApiError(400, CONTEXT_OVERFLOW, message, param="messages", details=details)
