"""Which headers pass through the launcher."""

from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy

_HOP_BY_HOP = (
    *("Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection"),
    *("TE", "Trailer", "Transfer-Encoding", "Upgrade", "Content-Length"),
)
# `Expect` has already been answered, and the body inflated.
_CONSUMED = ("Expect", "Content-Encoding")


def forwarded(request: web.Request) -> CIMultiDict[str]:
    headers = end_to_end(request.headers)
    for name in _CONSUMED:
        headers.popall(name, None)
    if request.remote:
        hops = [*headers.getall("X-Forwarded-For", []), request.remote]
        headers["X-Forwarded-For"] = ", ".join(hops)
    return headers


def end_to_end(received: CIMultiDictProxy[str] | CIMultiDict[str]) -> CIMultiDict[str]:
    headers = received.copy()
    for name in _HOP_BY_HOP:
        headers.popall(name, None)
    for name in received["Connection"].split(",") if "Connection" in received else ():
        headers.popall(name.strip(), None)
    return headers
