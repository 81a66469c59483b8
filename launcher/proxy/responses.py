"""Builds the responses that the launcher writes itself."""

import html
import re
from collections.abc import Mapping
from typing import Any

from aiohttp import web

from launcher.chat import codec
from launcher.dialects.openai.reply import DIALECT as OPENAI
from launcher.errors import ApiError
from launcher.proxy.endpoints import dialect_at

_ERROR_HEADERS = {
    401: {"WWW-Authenticate": 'Basic realm="llama-swap"'},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


def json_response(
    value: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> web.Response:
    body = codec.dumps(value)
    return web.Response(body=body, status=status, headers=headers, content_type="application/json")


def text_response(text: str, status: int = 200, kind: str = "text/plain") -> web.Response:
    return web.Response(
        body=text.encode(errors="replace"),
        status=status,
        headers={"X-Content-Type-Options": "nosniff"},
        content_type=kind,
        charset="utf-8",
    )


def redirect(location: str, status: int = 302) -> web.Response:
    return web.Response(status=status, headers={"Location": location})


def sub_path(request: web.Request) -> str:
    """Returns the path under which a reverse proxy says that it serves the launcher."""
    prefix = request.headers.get("X-Forwarded-Prefix", "").rstrip("/")
    return prefix if re.fullmatch(r"(/[\w.~-]+)*", prefix, re.ASCII) else ""


def error_response(
    request: web.Request, error: ApiError, offers_a_link: bool = False
) -> web.Response:
    """Words an error for the route's dialect. A page can offer a link that asks again."""
    dialect, accepted = dialect_at(request.path), request.headers.get("Accept", "")
    is_for_a_program = "json" in accepted or error.status == 429 or dialect is not OPENAI
    if not is_for_a_program and "text/plain" in accepted:
        response = text_response(f"llama-swap: {error.message}", error.status)
    elif not is_for_a_program and "text/html" in accepted:
        text = html.escape(error.message)
        page = f"<!doctype html><title>{error.status}</title><pre>{text}</pre>"
        if offers_a_link:
            page += '<a href="">Continue</a>'
        response = text_response(page, error.status, "text/html")
        response.headers["Content-Security-Policy"] = "frame-ancestors 'none'"
    else:
        response = json_response(dialect.error_body(error), error.status)
    response.headers.update(_ERROR_HEADERS.get(error.status, {}))
    return response
