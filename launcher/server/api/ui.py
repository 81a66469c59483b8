"""Serves the dashboard's files. Every address in them is relative, so any sub-path works."""

import functools
from pathlib import Path

from aiohttp import web

from launcher.proxy.responses import redirect, text_response

_FOLDER = Path(__file__).parents[2] / "ui"
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_PAGES = ("models", "activity", "timeline", "logs", "playground")
_HEADERS = {
    # With Trusted Types and no policy, no string can become markup, even by our own mistake.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data: blob:; media-src blob: data:; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "Cache-Control": "no-cache",
    "Referrer-Policy": "same-origin",
}


async def without_slash(request: web.Request) -> web.Response:
    return redirect("ui/")


async def file(request: web.Request) -> web.Response:
    """Also serves /favicon.ico, whose route has no name in it."""
    name = request.match_info.get("name", "icon.svg") or "index.html"
    if name in _PAGES:  # llama-swap has its pages at these addresses.
        return redirect(f"./#/{name}")
    if (path := _files().get(name)) is None:
        return text_response("404 page not found", 404)
    response = text_response(path.read_text("utf-8"), kind=_TYPES[path.suffix])
    response.headers.update(_HEADERS)
    return response


@functools.cache
def _files() -> dict[str, Path]:
    return {
        it.relative_to(_FOLDER).as_posix(): it for it in _FOLDER.rglob("*") if it.suffix in _TYPES
    }
