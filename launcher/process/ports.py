"""Finds a port for a server, and tells whether the one who answers on it is ours."""

import contextlib
import errno
import itertools
import socket
import sys
from dataclasses import dataclass
from pathlib import Path, PurePath

import psutil

from launcher.process.command import Command, script_text
from launcher.system import process_tree
from launcher.system.http_client import is_loopback

# These have the server started outside our process tree, or as another user.
_DELEGATORS = {
    *("docker", "docker-compose", "podman", "podman-compose", "nerdctl", "kubectl", "incus", "lxc"),
    *("distrobox", "distrobox-enter", "toolbox", "flatpak-spawn", "machinectl", "ssh", "sudo"),
    *("systemctl", "systemd-run", "launchctl", "doas"),
}
_TCP_LISTEN, _TCP_ROW_BYTES = "0A", 150  # These describe /proc/net/tcp.
_LOOPBACKS = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}


def is_local(host: str) -> bool:
    return is_loopback(host) or host in ("0.0.0.0", "::")


def choose(preferred: int) -> int:
    """Returns `preferred` if a server could bind it now, and else a port that the kernel picks."""
    return preferred if _can_bind(preferred) else unused()


def unused() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _can_bind(port: int) -> bool:
    for family, address in _LOOPBACKS.items():
        try:
            with socket.socket(family) as probe:
                # This binds as current llama-server does, so it fails just where that would.
                # Some builds leave closed connections that block the port for a minute.
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind((address, port))
        except OSError as error:
            if error.errno in (errno.EADDRINUSE, errno.EACCES):
                return False
    return True


def is_answering(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=1).close()
    except OSError:
        return False
    return True


def delegates(command: Command) -> bool:
    """Looks inside arguments and scripts too, for the sake of `sh -c 'docker run ...'`."""
    texts = (*command.argv, *command.stop_argv, script_text(command.argv[0]))
    return any(PurePath(word).name in _DELEGATORS for text in texts for word in text.split())


@dataclass(frozen=True)
class PortOwner:
    address: str | None  # A process of the tree listens on the port here, if any does.
    may_be_elsewhere: bool  # The tree hands its work to others, or cannot be inspected.
    pid: int | None


def find_listener(root_pid: int, port: int) -> PortOwner:
    addresses = []
    may_be_elsewhere, pid = False, None
    for process in process_tree.descendants(root_pid):
        try:
            may_be_elsewhere |= process.name() in _DELEGATORS
            if found := _ipv4_listeners(process.pid, port) or _listeners(process, port):
                addresses += found
                pid = process.pid
        except psutil.AccessDenied:
            may_be_elsewhere = True
        except psutil.NoSuchProcess:
            continue
    reachable = ({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(each, each) for each in addresses)
    return PortOwner(min(reachable, default=None), may_be_elsewhere, pid)


def _listeners(process: psutil.Process, port: int) -> list[str]:
    listening = (it for it in process.net_connections("tcp") if it.status == psutil.CONN_LISTEN)
    return [it.laddr.ip for it in listening if it.laddr.port == port]


def _ipv4_listeners(pid: int, port: int) -> list[str]:
    """Reads only the listeners, which Linux lists first. psutil would add 20 ms to a swap."""
    found = []
    with contextlib.suppress(OSError, ValueError, IndexError):
        held = {str(it.readlink()) for it in Path(f"/proc/{pid}/fd").iterdir()}
        with Path(f"/proc/{pid}/net/tcp").open("rb", buffering=_TCP_ROW_BYTES) as table:
            rows = (line.decode().split() for line in itertools.islice(table, 1, None))
            for row in itertools.takewhile(lambda row: row[3] == _TCP_LISTEN, rows):
                address, its_port = (int(it, 16) for it in row[1].split(":"))
                if its_port == port and f"socket:[{row[9]}]" in held:
                    found.append(socket.inet_ntoa(address.to_bytes(4, sys.byteorder)))
    return found
