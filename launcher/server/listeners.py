"""Opens the launcher's addresses, or takes over those that systemd has opened."""

import contextlib
import logging
import os
import socket
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, replace

from aiohttp import web

from launcher.errors import LauncherError
from launcher.proxy.app_keys import SUPERVISOR
from launcher.server import access_log
from launcher.system import systemd
from launcher.system.http_client import is_loopback

OLLAMA_SOCKET = "ollama"  # A socket unit gives this as its FileDescriptorName.
_BACKLOG = 1024

log = logging.getLogger(__name__)
log.addFilter(access_log.is_our_fault)


@dataclass(frozen=True)
class Listener:
    host: str | None  # Empty is every interface. None is that with keys, and loopback without.
    port: int
    as_ollama: bool = False
    opened: socket.socket | None = None

    def settled(self, has_keys: bool) -> "Listener":
        """Chooses the host if none was given, and warns of an open one that has no keys."""
        if has_keys:
            return self
        if self.host is None:
            log.warning(
                "with no apiKeys, only this machine is served. To serve the network, set apiKeys "
                "and restart, or open it to everyone with: -listen :%d",
                self.port,
            )
            return replace(self, host="127.0.0.1")
        if not (is_loopback(self.host) or (self.opened and not self.port)):
            log.warning(
                "open to the network with no API key: anyone who can reach port %d can use "
                "these models. Set apiKeys, or listen on 127.0.0.1:%d",
                *(self.port, self.port),
            )
        return self


def activated_or(listeners: Sequence[Listener]) -> list[Listener]:
    """Puts systemd's sockets in the place of the listeners of the same kind."""
    try:
        sockets = systemd.activated_sockets()
    except OSError as error:
        raise LauncherError(f"cannot use the sockets that systemd gave: {error.strerror}") from None
    given = []
    for name, opened in sockets:
        address = opened.getsockname()
        host, port = address[:2] if isinstance(address, tuple) else (str(address), 0)
        given.append(Listener(host, port, name == OLLAMA_SOCKET, opened))
    taken = {listener.as_ollama for listener in given}
    return [*given, *(listener for listener in listeners if listener.as_ollama not in taken)]


def new_runner(app: web.Application) -> web.AppRunner:
    return web.AppRunner(
        app,
        handler_cancellation=True,  # A client that leaves then ends its generation.
        auto_decompress=False,
        # This also bounds a head that never ends.
        keepalive_timeout=app[SUPERVISOR].catalog.settings.client_timeout,
        logger=log,
        access_log=access_log.log,
        access_log_class=access_log.AccessLogger,
        shutdown_timeout=1,
    )


async def start(
    listener: Listener,
    app: web.Application,
    tls: ssl.SSLContext | None,
    stack: contextlib.AsyncExitStack,
) -> web.AppRunner:
    """Starts serving. Closing `stack` ends the connections."""
    is_default = listener.host is None
    listener = listener.settled(app[SUPERVISOR].catalog.keyring.is_required)
    runner, host, port = new_runner(app), listener.host or "", listener.port
    tls = None if listener.as_ollama else tls
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    site: web.BaseSite
    if listener.opened:
        site = web.SockSite(runner, listener.opened, backlog=_BACKLOG, ssl_context=tls)
    else:
        site = web.TCPSite(runner, host or None, port, backlog=_BACKLOG, ssl_context=tls)
    try:
        await site.start()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise LauncherError(f"cannot listen on {host}:{port}: {cause}; try -listen") from None
    if is_default and host:  # A client may take `localhost` for either address.
        with contextlib.suppress(OSError):
            await web.TCPSite(runner, "::1", port, backlog=_BACKLOG, ssl_context=tls).start()
    log.info("listening on %s", site.name)
    return runner
