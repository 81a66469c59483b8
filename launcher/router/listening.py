"""Opens the launcher's addresses, or takes over those that systemd has opened."""

import contextlib
import logging
import os
import socket
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, replace

from aiohttp import web

from launcher import systemd
from launcher.errors import LauncherError
from launcher.process import ports
from launcher.router import application
from launcher.router.parts import Parts

OLLAMA_SOCKET = "ollama"  # a socket unit's FileDescriptorName
_BACKLOG = 1024
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Door:
    host: str | None  # Empty is every interface. None is that with keys, and loopback without.
    port: int
    as_ollama: bool = False
    opened: socket.socket | None = None

    @property
    def is_private(self) -> bool:
        return ports.is_loopback(self.host or "") or bool(self.opened and not self.port)


def activated_or(doors: Sequence[Door]) -> list[Door]:
    """systemd's sockets take the place of the doors of the same kind."""
    try:
        sockets = systemd.activated_sockets()
    except OSError as error:
        raise LauncherError(f"cannot use the sockets that systemd gave: {error.strerror}") from None
    given = []
    for name, opened in sockets:
        address = opened.getsockname()
        host, port = address[:2] if isinstance(address, tuple) else (str(address), 0)
        given.append(Door(host, port, name == OLLAMA_SOCKET, opened))
    taken = {door.as_ollama for door in given}
    return [*given, *(door for door in doors if door.as_ollama not in taken)]


async def open_door(
    door: Door, parts: Parts, tls: ssl.SSLContext | None, stack: contextlib.AsyncExitStack
) -> web.BaseSite:
    """`stack` ends its connections."""
    if door.host is None and not parts.catalog.keyring.is_required:
        door = replace(door, host="127.0.0.1")
        log.warning(
            "with no apiKeys, only this machine is served. To serve the network, set apiKeys and "
            "restart, or open it to everyone with: -listen :%d",
            door.port,
        )
    runner, tls = application.new_runner(parts, door.as_ollama), None if door.as_ollama else tls
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    site: web.BaseSite
    if door.opened:
        site = web.SockSite(runner, door.opened, backlog=_BACKLOG, ssl_context=tls)
    else:
        site = web.TCPSite(runner, door.host or None, door.port, backlog=_BACKLOG, ssl_context=tls)
    try:
        await site.start()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise LauncherError(
            f"cannot listen on {door.host or ''}:{door.port}: {cause}; try -listen"
        ) from None
    log.info("listening on %s", site.name)
    return site
