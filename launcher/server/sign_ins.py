"""Lets the dashboard stay signed in, though the browser never stores the key.

A model's own pages under /upstream can read the dashboard's storage, and a cookie goes to every
port of the host. So a key is split into two halves, each of which is random by itself. One is a
cookie that no script can read. The other is a token, which only the launcher's own origin has, and
which it sends in a header. The launcher keeps neither, so a sign-in outlasts a restart.
"""

import re
import secrets

from aiohttp import web

from launcher.proxy.headers import DASHBOARD_TOKEN

SIGNING_IN = "new"  # With this token, the key itself comes in `x-api-key`.
_TOKEN = re.compile(r"([0-9a-f]{8})\.((?:[0-9a-f]{2})+)")
_LASTS = 90 * 24 * 3600


def is_from_the_dashboard(request: web.Request) -> bool:
    return DASHBOARD_TOKEN in request.headers


def is_signing_in(request: web.Request) -> bool:
    return request.headers.get(DASHBOARD_TOKEN) == SIGNING_IN


def key_in(request: web.Request) -> bytes | None:
    """Returns None if there is no token, and an empty key if its cookie is missing or spoilt."""
    if not (token := _token_in(request)):
        return None
    try:
        pad = bytes.fromhex(request.cookies.get(_cookie_name(token[1]), ""))
        return _mixed(bytes.fromhex(token[2]), pad)
    except ValueError:
        return b""


def begin(request: web.Request, response: web.Response, key: bytes) -> str:
    """Sets the cookie, and returns the token. Its number keeps one host's launchers apart."""
    number, pad = secrets.token_hex(4), secrets.token_bytes(len(key))
    is_https = request.secure or request.headers.get("Origin", "").startswith("https:")
    response.set_cookie(
        _cookie_name(number),
        pad.hex(),
        max_age=_LASTS,
        secure=is_https,
        httponly=True,
        samesite="Strict",
    )
    return f"{number}.{_mixed(key, pad).hex()}"


def end(request: web.Request, response: web.Response) -> None:
    if token := _token_in(request):
        response.del_cookie(_cookie_name(token[1]))


def _token_in(request: web.Request) -> re.Match[str] | None:
    return _TOKEN.fullmatch(request.headers.get(DASHBOARD_TOKEN, ""))


def _cookie_name(number: str) -> str:
    return f"llama-launcher-{number}"


def _mixed(one: bytes, other: bytes) -> bytes:
    return bytes(a ^ b for a, b in zip(one, other, strict=True))
