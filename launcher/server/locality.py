"""Tells whether a caller is on this machine, and neither behind a proxy nor another site's page.

A reverse proxy on this machine connects from loopback too. Most say so in a header. One that does
not is known by the host name that it passes on, or else by its account or its program.
"""

import asyncio
import contextlib
import os
import pwd
import re
import socket
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from aiohttp import HttpVersion11, web

from launcher.errors import forbidden
from launcher.system.http_client import is_loopback

_PROXY_HEADER = re.compile(
    r"forwarded|via|x-forwarded-.*|x-original-.*|x-envoy-.*|tailscale-.*|cf-.*|.*-(real|client)-ip"
)
_PROXIES = {"nginx", "haproxy", "caddy", "traefik", "apache", "apache2", "httpd", "envoy", "socat"}
_PROXY_ACCOUNTS = {*_PROXIES, "www-data", "http", "nobody"}
_THROUGH_A_PROXY = "this came through a proxy"


async def require(request: web.Request) -> None:
    if reason := await _why_not_local(request):
        hint = "with no apiKeys, models can be changed only from this machine itself"
        raise forbidden(f"{reason}; {hint}")


async def _why_not_local(request: web.Request) -> str | None:
    own, peer = (request.get_extra_info(name) for name in ("sockname", "peername"))
    headers = request.headers
    if (
        any(_PROXY_HEADER.fullmatch(it.lower()) for it in headers)
        or request.version < HttpVersion11
    ):
        return _THROUGH_A_PROXY
    page = headers.get("Origin")
    is_own_page = page in (None, f"{request.scheme}://{headers.get('Host')}")
    if not is_own_page or headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
        return "this came from another site's page"
    if not (isinstance(own, tuple) and isinstance(peer, tuple)):
        return _THROUGH_A_PROXY  # Nothing else uses a Unix socket, which only systemd can give us.
    if not (is_loopback(peer[0]) or peer[0] == own[0]):
        return "this came from another machine"
    if not _names_us(request, own[0], own[1]) or await asyncio.to_thread(
        _is_a_proxy, peer[1], own[1]
    ):
        return _THROUGH_A_PROXY
    return None


def _names_us(request: web.Request, address: str, port: int) -> bool:
    try:
        url = urlsplit(f"//{request.headers.get('Host', '')}")
        name, named_port = url.hostname or "", url.port or (443 if request.secure else 80)
    except ValueError:
        return False
    own_names = address, "0.0.0.0", "::", socket.gethostname().lower()
    return named_port == port and (is_loopback(name) or name in own_names)


def _is_a_proxy(its_port: int, our_port: int) -> bool:
    ends = re.compile(rf":{its_port:04X} \w+:{our_port:04X} 01 (?:\S+ ){{3}}\s*(\d+)")
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with contextlib.suppress(OSError, KeyError):
            found = ends.search(Path(table).read_text())
            account = pwd.getpwuid(int(found[1])) if found else None
            if account and account.pw_name in _PROXY_ACCOUNTS and account.pw_uid != os.getuid():
                return True
    for process in psutil.process_iter(["name"]):
        with contextlib.suppress(psutil.Error):
            links = process.net_connections("tcp") if process.info["name"] in _PROXIES else ()
            if any(
                it.raddr and (it.laddr.port, it.raddr.port) == (its_port, our_port) for it in links
            ):
                return True
    return False
