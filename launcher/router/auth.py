"""Checks API keys, in constant time."""

import base64
import hmac
from collections.abc import Sequence

from aiohttp import web

from launcher.errors import ApiError


def check(request: web.Request, keys: Sequence[str]) -> None:
    if not keys:
        return
    offered = presented_key(request)
    matches = [hmac.compare_digest(offered, _as_bytes(key)) for key in keys]
    if not any(matches):
        raise ApiError(401, "unauthorized", "unauthorized: invalid or missing API key")


def presented_key(request: web.Request) -> bytes:
    """The first of a Basic password, a Bearer token and `x-api-key`, as in llama-swap."""
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    key = b""
    if scheme.lower() == "bearer":
        key = _as_bytes(credentials.strip())
    elif scheme.lower() == "basic":
        try:
            key = base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            key = b""
    return key or _as_bytes(request.headers.get("x-api-key", ""))


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
