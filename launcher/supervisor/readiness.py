"""Waits until a server answers, and makes sure that it is the one we started."""

import asyncio
import contextlib
from collections.abc import Iterable
from urllib.parse import urlsplit

from yarl import URL

from launcher.catalog.entries import LaunchSpec
from launcher.errors import LauncherError
from launcher.llama import arguments, gguf
from launcher.process import ports
from launcher.supervisor.health import HealthCheck

_PORT_POLL = 0.025
_UNCHECKED_WAIT = 3
_RPC_TIMEOUT = 3


class PortTakenError(LauncherError):
    def __init__(self, port: int) -> None:
        super().__init__(
            f"port {port} is in use by another program. Stop that program or use ${{PORT}}; "
            "if it is meant to answer for this model, set 'externalServer: true'"
        )


async def require_vacant_port(spec: LaunchSpec) -> None:
    address = _own_address(spec)
    if address and await _is_answering(*address):
        raise PortTakenError(address[1])


def damage_in_weights(spec: LaunchSpec) -> str:
    """Names the first damaged file of a llama-server that has exited, if any. It blocks.

    The server's own log cannot be relied on for that, as newer builds exit without flushing it.
    """
    for file in arguments.weights(spec.command.argv) if spec.runs_llama_server else ():
        try:
            gguf.check_length(file)
        except gguf.GgufError as error:
            return f"{file} {error}"
        except OSError:  # It may be in a container.
            continue
    return ""


async def unreachable(servers: Iterable[str]) -> list[str]:
    """Returns those of the HOST:PORT addresses that accept no connection."""
    addresses = list(servers)
    accepted = await asyncio.gather(*map(_accepts, addresses))
    return [it for it, is_up in zip(addresses, accepted, strict=True) if not is_up]


async def _accepts(server: str) -> bool:
    host, _, port = server.rpartition(":")
    try:
        async with asyncio.timeout(_RPC_TIMEOUT):
            _, writer = await asyncio.open_connection(host.strip("[]"), int(port))
    except (OSError, ValueError, OverflowError):
        return False
    writer.close()
    return True


async def wait_until_healthy(check: HealthCheck, spec: LaunchSpec, root_pid: int) -> str:
    """Returns the server's URL."""
    address = _own_address(spec)
    if spec.check_endpoint is None:
        # The wait lets us recognise a llama-server behind a script, as it listens before it loads.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_UNCHECKED_WAIT):
                while address is not None and not await _is_answering(*address):
                    await asyncio.sleep(_PORT_POLL)
        return spec.proxy
    await check.until_it_passes(spec.proxy + spec.check_endpoint)
    if address is None:
        return spec.proxy

    # The port was vacant a moment ago, but another program may have taken it before our server.
    listener = await asyncio.to_thread(ports.find_listener, root_pid, address[1])
    if listener.address is None:
        if listener.may_be_elsewhere or ports.delegates(spec.command):
            return spec.proxy
        raise PortTakenError(address[1])
    url = spec.proxy
    # It has two addresses, and another program may hold one.
    if url.startswith("http://localhost"):
        url = str(URL(url).with_host(listener.address)).rstrip("/")
    await check.until_it_passes(url + spec.check_endpoint)
    return url


async def _is_answering(host: str, port: int) -> bool:
    return await asyncio.to_thread(ports.is_answering, host, port)


def _own_address(spec: LaunchSpec) -> tuple[str, int] | None:
    """Returns where on this machine the command is expected to listen, if it is."""
    parts = urlsplit(spec.proxy)
    if spec.external_server or not parts.hostname or not ports.is_local(parts.hostname):
        return None
    return parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
