"""Applies `security.cors`. The launcher alone decides, so a server's own headers are removed."""

import re

from aiohttp import web

from launcher.config.fields import HTTP_TOKEN
from launcher.config.schema import Cors
from launcher.proxy.app_keys import SUPERVISOR
from launcher.server import browsers

_PREFIX = "Access-Control-"
_NAMES = (
    *("Allow-Origin", "Allow-Credentials", "Allow-Methods", "Allow-Headers"),
    *("Expose-Headers", "Max-Age"),
)
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_HEADERS = ("Content-Type", "Authorization", "Accept", "X-Requested-With")
_TOKEN = re.compile(HTTP_TOKEN)
_ECHOING_PATHS = ("/v1/models", "/models")  # llama-swap echoes the origin on these.


async def decorate(request: web.Request, response: web.StreamResponse) -> None:
    catalog = request.app[SUPERVISOR].catalog
    headers, origin = response.headers, request.headers.get("Origin")
    security, cors = catalog.settings.security, catalog.settings.security.cors
    for name in _NAMES:
        headers.popall(_PREFIX + name, None)
    is_preflight = request.method == "OPTIONS"
    if origin is None and not is_preflight:
        return
    if not catalog.keyring.is_required and browsers.check_use(request, security, may_load=False):
        return
    echoes = not cors.allows_any_origin or (request.path in _ECHOING_PATHS and not is_preflight)
    if echoes:
        headers.add("Vary", "Origin")
    if not (cors.allows_any_origin or (origin and _is_listed(origin, cors))):
        return
    asked = map(str.strip, request.headers.get(f"{_PREFIX}Request-Headers", "").split(","))
    preflight = {
        "Allow-Methods": ", ".join(cors.allowed_methods or _METHODS),
        "Allow-Headers": ", ".join(
            cors.allowed_headers or [*filter(_TOKEN.fullmatch, asked)] or _HEADERS
        ),
        "Max-Age": str(cors.max_age),
    }
    granted = {
        "Allow-Origin": origin if echoes and origin and origin.isascii() else "*",
        "Allow-Credentials": "true" if cors.allow_credentials else "",
        "Expose-Headers": ", ".join(cors.exposed_headers),
        **(preflight if is_preflight else {}),
    }
    headers.update({_PREFIX + name: value for name, value in granted.items() if value})


def _is_listed(origin: str, cors: Cors) -> bool:
    return origin.isascii() and origin.lower() in map(str.lower, cors.allowed_origins)
