"""Keeps other web pages from using a visitor's browser to run this box.

Each function returns why a request is not to be trusted, or None. Neither believes a header that a
page's script may set, such as X-Forwarded-Host.
"""

import ipaddress
import socket
from urllib.parse import urlsplit

from aiohttp import web

from launcher.config.schema import Security

# No stranger can point a name under these at this box.
_PRIVATE_SUFFIXES = (
    ".localhost",
    ".local",
    ".localdomain",
    ".lan",
    ".home.arpa",
    ".internal",
    ".ts.net",
)
_OTHER_PAGE = "a page from another origin may not do this; see security.cors.allowedOrigins"


def strange_host(request: web.Request, security: Security) -> str | None:
    """A page whose own name has been rebound to this box counts as the same origin."""
    name = _split(f"//{request.headers.get('Host', 'localhost')}")[0]
    is_private = "." not in name or name.endswith(_PRIVATE_SUFFIXES) or _is_address(name)
    if name and (is_private or name == socket.gethostname().lower() or _is_allowed(name, security)):
        return None
    return "with no apiKeys, this needs a host name that is in security.allowedHosts"


def other_page(request: web.Request, security: Security) -> str | None:
    headers = request.headers
    site, page = headers.get("Sec-Fetch-Site"), headers.get("Origin") or headers.get("Referer")
    if site in ("same-origin", "none"):
        return None
    if page is None:
        # Over plain HTTP, a browser may say nothing of the page whose <img> asks for this.
        is_untraceable = request.path == "/unload" and "Gecko" in headers.get("User-Agent", "")
        return _OTHER_PAGE if site or is_untraceable else None
    name, authority, origin = _split(page)
    if origin in map(str.lower, security.cors.allowed_origins):
        return None
    # A reverse proxy may have replaced the Host.
    is_own = name and (
        authority == headers.get("Host", "").lower() or _is_allowed(authority, security)
    )
    return None if is_own and not site else _OTHER_PAGE


def _split(url: str) -> tuple[str, str, str]:
    """Its host name, that with the port, and its origin."""
    try:
        parts = urlsplit(url.lower())
    except ValueError:
        return "", "", ""
    return (parts.hostname or "").rstrip("."), parts.netloc, f"{parts.scheme}://{parts.netloc}"


def _is_allowed(name: str, security: Security) -> bool:
    return name in map(str.lower, security.allowed_hosts)


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
