"""Speaks systemd's protocols. None of this does anything when the launcher is run by hand."""

import logging
import os
import socket
import sys
import time

# No child may inherit these variables, or it could speak for the service.
OWN_VARIABLES = (
    *("NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"),
    *("LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES"),
)
_FIRST_SOCKET = 3
log = logging.getLogger(__name__)


def ready(text: str) -> None:
    _notify("READY=1", _status(text))


def status(text: str) -> None:
    _notify(_status(text))


def reloading() -> None:
    _notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")


def stopping(at_most: float) -> None:
    """The seconds count only if they are more than the unit's own TimeoutStopSec."""
    _notify("STOPPING=1", f"EXTEND_TIMEOUT_USEC={int(min(at_most, 86400) * 1e6)}")


def feed_watchdog() -> None:
    _notify("WATCHDOG=1")


def watchdog_seconds() -> float | None:
    """Returns the time after which systemd kills a service that has not fed the watchdog."""
    given = os.environ.get("WATCHDOG_USEC", "")
    is_ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
    return int(given) / 1e6 if is_ours and given.isdecimal() and int(given) else None


def activated_sockets() -> list[tuple[str, socket.socket]]:
    """Returns the sockets that a socket unit has opened, with their names. Raises OSError."""
    count = os.environ.get("LISTEN_FDS", "")
    if os.environ.get("LISTEN_PID") != str(os.getpid()) or not count.isdecimal():
        return []
    names = os.environ.get("LISTEN_FDNAMES", "").split(":") + [""] * int(count)
    sockets = [socket.socket(fileno=_FIRST_SOCKET + index) for index in range(int(count))]
    for each in sockets:
        each.set_inheritable(False)
    return list(zip(names, sockets, strict=False))


def stdout_is_the_journal() -> bool:
    try:
        stat = os.fstat(sys.stdout.fileno())
    except (OSError, ValueError, AttributeError):
        return False
    return os.environ.get("JOURNAL_STREAM") == f"{stat.st_dev}:{stat.st_ino}"


def _status(text: str) -> str:
    return f"STATUS={' '.join(text.split())}"


def _notify(*lines: str) -> None:
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):
        address = "\0" + address[1:]
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.setblocking(False)  # This runs on the event loop.
            channel.sendto("\n".join(lines).encode(errors="replace"), address)
    except OSError as error:
        log.warning("cannot notify systemd: %s", error)
