"""Keeps a stranger's web page from using a visitor's browser to reach the launcher.

A browser names the page behind a request in `Origin` or `Referer`, and says how it relates to the
launcher in `Sec-Fetch-Site`. A script can forge none of these, so only they are believed. Over
plain HTTP a page can still send a GET that has none of them. It can also point its own host name at
this machine (DNS rebinding), and is then its own origin.

Each check returns why the request is refused, or None.
"""

import socket
from urllib.parse import SplitResult, urlsplit

from aiohttp import web

from launcher.config.schema import Security
from launcher.system.http_client import as_address

# No stranger can serve a page under these.
_LOCAL_SUFFIXES = (".localhost", ".local", ".localdomain", ".lan", ".home.arpa", ".internal")
# A stranger cannot point a name under this at us, but can serve a public page under one.
_TAILSCALE = ".ts.net"

_OTHER_PAGE = "a page from another origin may not do this; see security.cors.allowedOrigins"
_PUBLIC_HOST = "with no apiKeys, this needs a host name that is in security.allowedHosts"
UNNAMED_PAGE = "this browser did not say which page sent it here"


def check_use(request: web.Request, security: Security, may_load: bool) -> str | None:
    """Allows programs, desktop apps, extensions, and pages on this machine or its network."""
    headers, site = request.headers, request.headers.get("Sec-Fetch-Site")
    if "*" in security.cors.allowed_origins:
        return None
    may_lack_origin = _may_lack_origin(request)
    if page := headers.get("Origin") or (may_lack_origin and headers.get("Referer")):
        return None if _is_trusted_page(page, request, security) else _OTHER_PAGE
    if not (site or (request.method in ("GET", "HEAD") and _is_browser(request))):
        return None
    if site == "cross-site":
        # Only a desktop app can make a CORS request that has no Origin.
        return None if headers.get("Sec-Fetch-Mode") == "cors" else _OTHER_PAGE
    return (_check_unnamed(request) if may_load else None) or check_host(request, security)


def check_host(request: web.Request, security: Security) -> str | None:
    """Allows only the host names that no stranger can point at this machine."""
    name = _host_name(request)
    is_safe = _is_local_name(name, security) or name.endswith(_TAILSCALE) or as_address(name)
    return None if is_safe else _PUBLIC_HOST


def check_same_origin(request: web.Request, security: Security, may_load: bool) -> str | None:
    """Allows programs, the launcher's own pages, and the origins that the config names."""
    headers = request.headers
    site, page = headers.get("Sec-Fetch-Site"), headers.get("Origin") or headers.get("Referer")
    if site in ("same-origin", "none"):
        return None
    if page is None:
        return _OTHER_PAGE if site else _check_unnamed(request) if may_load else None
    url = _split(page)
    if _is_listed(url, security):
        return None
    # A reverse proxy may have replaced the Host.
    own = (headers.get("Host", "").lower(), *map(str.lower, security.allowed_hosts))
    return None if url.netloc and url.netloc in own and not site else _OTHER_PAGE


def _check_unnamed(request: web.Request) -> str | None:
    """An <img> on any page looks just like an address that the user has typed."""
    is_unnamed = _may_lack_origin(request) and "Sec-Fetch-Site" not in request.headers
    return UNNAMED_PAGE if is_unnamed and _is_browser(request) else None


def _may_lack_origin(request: web.Request) -> bool:
    """Another page's request has an Origin, unless it is a plain GET with no header of its own."""
    headers = request.headers
    has_token = "x-api-key" in headers or headers.get("Authorization", "").startswith("Bearer")
    return request.method in ("GET", "HEAD") and not has_token


def _is_browser(request: web.Request) -> bool:
    headers = request.headers
    # Firefox lets a script replace its User-Agent, but not remove these two.
    is_firefox = "Priority" in headers and headers.get("Accept-Encoding") == "gzip, deflate"
    return is_firefox or "Gecko" in headers.get("User-Agent", "")


def _is_trusted_page(page: str, request: web.Request, security: Security) -> bool:
    url, host = _split(page), _host_name(request)
    if _is_listed(url, security):
        return True
    if page == "null":  # A sandboxed frame on any site has this origin, as has an Electron app.
        return "Electron/" in request.headers.get("User-Agent", "")
    if url.scheme not in ("http", "https"):  # The other schemes belong to apps and extensions.
        return bool(url.scheme)
    name = (url.hostname or "").rstrip(".")
    if address := as_address(name):
        return name == host or not address.is_global
    is_on_our_tailnet = name.endswith(_TAILSCALE) and name.split(".")[1:] == host.split(".")[1:]
    return is_on_our_tailnet or _is_local_name(name, security)


def _is_listed(url: SplitResult, security: Security) -> bool:
    origin = f"{url.scheme}://{url.netloc}" if url.scheme else url.path
    return origin != "*" and origin in map(str.lower, security.cors.allowed_origins)


def _is_local_name(name: str, security: Security) -> bool:
    own = (socket.gethostname(), *security.allowed_hosts)
    is_bare = bool(name) and "." not in name
    return is_bare or name.endswith(_LOCAL_SUFFIXES) or name in map(str.lower, own)


def _host_name(request: web.Request) -> str:
    return (_split(f"//{request.headers.get('Host', 'localhost')}").hostname or "").rstrip(".")


def _split(url: str) -> SplitResult:
    try:
        return urlsplit(url.lower())
    except ValueError:
        return urlsplit("")
