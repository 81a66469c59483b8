"""Decides which headers and query parameters pass through the launcher."""

from urllib.parse import unquote

from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy

from launcher.activity.records import is_credential
from launcher.proxy.app_keys import CALLER
from launcher.routing.callers import secret_in

# With this header, newer builds of llama-server go on generating after the connection has closed.
CONVERSATION_ID = "X-Conversation-Id"

_HOP_BY_HOP = (
    *("Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection"),
    *("TE", "Trailer", "Transfer-Encoding", "Upgrade", "Content-Length"),
)
DASHBOARD_TOKEN = "X-Llama-Launcher-Token"
# `Expect` has been answered and the body inflated. Cookies are meant for the launcher's own host.
_CONSUMED = ("Expect", "Content-Encoding", "Cookie", DASHBOARD_TOKEN)
_SHORT_KEY = 8  # Any header may contain a shorter key, such as "none", by chance.


class Forwarder:
    """Copies a client's headers and query for a server, without what the server must not see."""

    def __init__(self, request: web.Request, is_for_peer: bool) -> None:
        self._request = request
        self._is_for_peer = is_for_peer
        caller = request[CALLER]
        self._secrets = [key.secret for key in caller.rights.keyring.keys]
        if is_for_peer and caller.presented:
            self._secrets.append(caller.presented.decode(errors="surrogateescape"))

    def headers(self) -> CIMultiDict[str]:
        kept: CIMultiDict[str] = CIMultiDict()
        for name, value in end_to_end(self._request.headers).items():
            if name.lower() == "sec-websocket-protocol":  # Browsers put a key among these.
                value = ",".join(it for it in value.split(",") if not self._is_secret(it, it))
            if not self._is_secret(name, value):
                kept.add(name, value)
        for name in _CONSUMED:
            kept.popall(name, None)
        if self._request.remote:
            hops = [*kept.getall("X-Forwarded-For", []), self._request.remote]
            kept["X-Forwarded-For"] = ", ".join(hops)
        return kept

    def target(self, path_and_query: str) -> str:
        path, _, query = path_and_query.partition("?")
        # A `+` stays as it is, since a key that was not escaped may hold one.
        pairs = ((pair, *map(unquote, pair.partition("=")[::2])) for pair in query.split("&"))
        kept = "&".join(pair for pair, name, value in pairs if not self._is_secret(name, value))
        return f"{path}?{kept}" if kept else path

    def _is_secret(self, name: str, value: str) -> bool:
        if not (self._secrets or self._is_for_peer):
            return False
        is_named_so = is_credential(name)
        if self._is_for_peer and is_named_so:
            return True
        decoded = secret_in(value).decode(errors="surrogateescape")
        text = f"{value} {unquote(value)} {decoded}"
        short_keys_count = is_named_so or self._is_for_peer
        return any(
            key in text if len(key) >= _SHORT_KEY else short_keys_count and key in text.split()
            for key in self._secrets
        )


def end_to_end(received: CIMultiDictProxy[str] | CIMultiDict[str]) -> CIMultiDict[str]:
    headers = received.copy()
    for name in _HOP_BY_HOP:
        headers.popall(name, None)
    for name in received["Connection"].split(",") if "Connection" in received else ():
        headers.popall(name.strip(), None)
    return headers
